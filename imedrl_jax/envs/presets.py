"""The environments of Pesquerel and Maillard's experiments, by name."""

import json
from collections.abc import Callable
from functools import partial
from importlib import resources
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from imedrl_jax.envs.grids import grid
from imedrl_jax.envs.simple import river_swim
from imedrl_jax.errors import look_up
from imedrl_jax.mdp import MDP, mix
from imedrl_jax.tables import make_mdp


def _paper() -> dict[str, Any]:
    return json.loads(resources.files(__package__).joinpath("paper.json").read_bytes())


def _drawn(name: str, noise: float = 0.0) -> MDP:
    return grid(_paper()["layouts"][name], noise=noise)


def _tabulated(name: str) -> MDP:
    table = _paper()["tables"][name]
    R = np.array(table["mean_reward"])
    P = np.zeros((*R.shape, len(R)))
    for state, action, next_state, probability in table["transitions"]:
        P[state, action, next_state] = probability
    return make_mdp(P, R, initial=table["initial"])


PRESETS: dict[str, Callable[[], MDP]] = {
    "river-swim-6": partial(river_swim, 6),
    "river-swim-25": partial(river_swim, 25, right_reward=0.99),
    **{name: partial(_drawn, name) for name in ("four-room", "two-room")},
    **{name: partial(_drawn, name, 0.01) for name in ("grid-8x8", "grid-12x12", "grid-16x16")},
    **{name: partial(_tabulated, name) for name in ("reward-rich", "nasty")},
}


def make_env(name: str, *, epsilon: ArrayLike | None = None) -> MDP:
    """A preset or, given `epsilon`, its ergodic version (see `mix`; the paper uses 1e-3)."""
    mdp = look_up(name, PRESETS, "environment")()
    return mdp if epsilon is None else mix(mdp, epsilon)
