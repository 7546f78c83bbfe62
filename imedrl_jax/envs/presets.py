"""Environments by name: those of Pesquerel and Maillard's experiments, traps and graphs."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import resources
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from imedrl_jax.common.errors import look_up
from imedrl_jax.envs import traps
from imedrl_jax.envs.graphs import line_search, state_rewards
from imedrl_jax.envs.grids import grid
from imedrl_jax.envs.simple import river_swim
from imedrl_jax.mdp import MDP, mix
from imedrl_jax.mdp.tables import make_mdp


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


@dataclass(frozen=True)
class Preset:
    build: Callable[[], MDP]
    description: str
    rewards_by_state: bool = False
    """Whether a learner may know that a reward depends only on the state entered."""

    def __call__(self) -> MDP:
        return self.build()


PRESETS = {
    "river-swim-6": Preset(
        partial(river_swim, 6), "A chain that pays 1 upstream, 0.005 downstream"
    ),
    "river-swim-25": Preset(
        partial(river_swim, 25, right_reward=0.99), "A longer one, which pays 0.99 upstream"
    ),
    **{
        name: Preset(partial(_drawn, name), "Slippery rooms whose goal pays 0.99")
        for name in ("four-room", "two-room")
    },
    **{
        name: Preset(partial(_drawn, name, 0.01), "A random toric grid with a noisy goal")
        for name in ("grid-8x8", "grid-12x12", "grid-16x16")
    },
    "reward-rich": Preset(partial(_tabulated, "reward-rich"), "Most pairs pay at least 0.4"),
    "nasty": Preset(partial(_tabulated, "nasty"), "Two cycles of close value, and a bottleneck"),
    **{
        f"trap-river-{size}": Preset(
            partial(river_swim, size, left_reward=bait, right_reward=0.99),
            f"RiverSwim that pays {bait} downstream, and 0.99 upstream",
        )
        for size, bait in ((6, 0.3), (25, 0.05))
    },
    "trap-lock-10": Preset(traps.lock, "Nine unpaid steps lead to 0.99; a slip leads back to 0.5"),
    "trap-bottleneck": Preset(traps.bottleneck, "Stay for 0.5, or reach 0.9 once in 100 tries"),
    "trap-line-5": Preset(traps.line, "A line with Bernoulli rewards of 0.5 and 0.6 at its ends"),
    "line-search-5": Preset(
        partial(line_search, [0.3, 0.2, 0.6, 0.8], [0.5, 0.4, 0.3, 0.6]),
        "A deterministic line whose links pay Bernoulli rewards",
    ),
    "state-rewards-5": Preset(
        partial(state_rewards, [0.5, 0.2, 0.6, 0.3, 0.8]),
        "A deterministic line whose states pay Bernoulli rewards",
        rewards_by_state=True,
    ),
}


def make_env(name: str, *, epsilon: ArrayLike | None = None) -> MDP:
    """A preset or, given `epsilon`, its ergodic version (see `mix`; the paper uses 1e-3)."""
    mdp = look_up(name, PRESETS, "environment")()
    return mdp if epsilon is None else mix(mdp, epsilon)
