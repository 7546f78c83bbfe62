"""What every layer may use: errors, safe writing, the machine's limits, and the base of pytrees."""
