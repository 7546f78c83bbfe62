"""The pseudo-observation with which IMED-RL's estimates start."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Float

from imedrl_jax.errors import InputError, is_concrete
from imedrl_jax.planning.sweeps import Plan

_LEAST_WEIGHT = 1e-12
"""Stands for a weight of 0, so that the estimates of an unplayed pair are defined."""


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class UniformPrior:
    """Each pair starts with one reward, and a next state spread evenly over all states.

    The agent learns about next states only through the last three methods, so a subclass that
    overrides them is a new prior.

    Attributes:
        reward_shortfall: How far the reward lies below the upper bound, in reward scales.
        reward_weight: How many observations the reward counts for.
        transition_weight: How many observations the next state counts for.
    """

    reward_shortfall: ArrayLike = 0.0
    reward_weight: ArrayLike = 1.0
    transition_weight: ArrayLike = 1.0

    def check(self) -> None:
        """Refuse parameters that make no sense."""
        for name, value in vars(self).items():
            if is_concrete(value) and not (np.ndim(value) == 0 and 0 <= np.asarray(value) < np.inf):
                raise InputError(f"The prior's {name} must be a number, at least 0, not {value}.")

    @property
    def weights(self) -> tuple[Array, Array]:
        """The weights of the reward and of the next state."""
        return (
            jnp.maximum(self.reward_weight, _LEAST_WEIGHT),
            jnp.maximum(self.transition_weight, _LEAST_WEIGHT),
        )

    def successors(self, plan: Plan, s: Array, a: Array) -> Float[Array, " S"]:
        """The law of a pair's pseudo next state."""
        return jnp.full_like(plan.bias, 1 / len(plan.bias))

    def expectation(self, plan: Plan, move: Float[Array, " S"]) -> Float[Array, "#A #S"]:
        """How far the pseudo next state's mean bias moves when the bias moves by `move`."""
        return move.mean()[None, None]

    def best_bias(self, plan: Plan, s: Array) -> Float[Array, " #A"]:
        """The greatest bias among the states to which each action of `s` may lead."""
        return plan.bias_high[None]
