"""Environments by name (`make_env`), and the builders behind them."""

from imedrl_jax.envs.graphs import deterministic, line_search, state_rewards
from imedrl_jax.envs.grids import grid, random_grid, random_layout
from imedrl_jax.envs.presets import PRESETS, make_env
from imedrl_jax.envs.simple import bandit, random_mdp, river_swim

__all__ = [
    "PRESETS",
    "bandit",
    "deterministic",
    "grid",
    "line_search",
    "make_env",
    "random_grid",
    "random_layout",
    "random_mdp",
    "river_swim",
    "state_rewards",
]
