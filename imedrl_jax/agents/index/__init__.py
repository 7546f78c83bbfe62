"""Index policies, which keep an empirical MDP planned and compare its actions at every step."""
