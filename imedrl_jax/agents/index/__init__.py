"""What makes index policies fast: an incremental model, and a search that skips most indexes."""
