"""What to run, the host's loop over a driver, results, their files and their statistics."""
