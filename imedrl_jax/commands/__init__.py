"""What each `imedrl` command does. `cli` declares their options, and loads them only when run."""
