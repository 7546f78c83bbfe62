"""The environment that a command's ENV and --epsilon stand for."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from imedrl_jax.bounds import deterministic_lower_bound, lower_bound, structure
from imedrl_jax.common.errors import InputError, canonical_name
from imedrl_jax.envs import PRESETS, make_env
from imedrl_jax.io.mdp_files import load_mdp
from imedrl_jax.mdp import MDP, mix


@dataclass(frozen=True)
class Environment:
    name: str
    epsilon: float | None
    mdp: MDP

    @classmethod
    def read(cls, text: str, epsilon: float | None = None) -> "Environment":
        """A file if there is one of that name, or the name has a suffix. Otherwise a preset."""
        if (path := Path(text)).is_file() or path.suffix:
            mdp = load_mdp(path)
            return cls(path.name, epsilon, mdp if epsilon is None else mix(mdp, epsilon))
        name = canonical_name(text, PRESETS, "environment")
        return cls(name, epsilon, make_env(name, epsilon=epsilon))

    @property
    def title(self) -> str:
        return self.name + (f", epsilon {self.epsilon:g}" if self.epsilon else "")

    @cached_property
    def bounds(self) -> dict[str, Callable[[], Any]]:
        """The lower bounds for MDPs of this class, by name, not yet computed."""
        mdp = self.mdp
        bounds: dict[str, Callable[[], Any]] = {}
        tables = np.asarray(mdp.transitions) > 0, np.asarray(mdp.available)
        if structure.is_ergodic(*tables):
            bounds |= {
                "Proposition 2": partial(lower_bound, mdp),
                "Proposition 2, known supports": partial(lower_bound, mdp, known_support=True),
            }
            if not mdp.pays_by_next_state:
                bounds["Eq. 9"] = partial(lower_bound, mdp, independent=True)
                bounds["Eq. 9, known supports"] = partial(lower_bound, mdp, True, True)
        if structure.is_deterministic(*tables):
            shared = self.name in PRESETS and PRESETS[self.name].rewards_by_state
            for kind in ["states"] * shared + ["edges"]:
                name = f"known transitions, rewards by {kind[:-1]}"
                bounds[name] = partial(deterministic_lower_bound, mdp, structure=kind)
        return bounds

    @property
    def why_no_bound(self) -> str:
        return (
            "No lower bound applies: the MDP is neither ergodic nor deterministic. With --epsilon, "
            "a communicating MDP becomes ergodic."
        )

    def main_bound(self) -> dict[str, Any]:
        """The first of `bounds` that can be computed, if any, under its name."""
        for name, compute in self.bounds.items():
            with contextlib.suppress(InputError):
                return {name: compute()}
        return {}
