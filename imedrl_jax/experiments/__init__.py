"""Work made of many simulations: sweeps, resuming, and statistics."""
