"""Compiled code that takes a batch of runs to their stopping times. It knows no agent by name."""
