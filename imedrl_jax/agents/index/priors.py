"""The pseudo-observation with which an index policy's estimates start.

Rewards here are at most 0: the agent measures them from their upper bound.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from imedrl_jax.agents.parameters import number
from imedrl_jax.kernels.indexing import ALL, get
from imedrl_jax.kernels.products import sparse_product
from imedrl_jax.kernels.reductions import extremes, maxima_of_rows, mean, position_of_least
from imedrl_jax.planning.extended import HORIZON_PER_STATE
from imedrl_jax.planning.sweeps import Plan
from imedrl_jax.pytrees import register_variant

_LEAST_WEIGHT = 1e-12
"""Stands for a weight of 0, so that the estimates of an unplayed pair are defined."""


@register_variant
@dataclass(frozen=True, kw_only=True)
class UniformPrior:
    """Each pair starts with one reward, and a next state spread evenly over all states.

    The agent reads the prior only through its methods, so a subclass that overrides them is a new
    prior.
    """

    reward_shortfall: ArrayLike = number(
        0.0, "How far the prior's reward lies below the upper bound, as a share of a finite range."
    )
    reward_weight: ArrayLike = number(1.0, "How many observations the prior's reward counts for.")
    transition_weight: ArrayLike = number(1.0, "The same for the prior's next state.")

    @property
    def weights(self) -> tuple[Array, Array]:
        """The weights of the reward and of the next state."""
        return (
            jnp.maximum(self.reward_weight, _LEAST_WEIGHT),
            jnp.maximum(self.transition_weight, _LEAST_WEIGHT),
        )

    def reward(self, s: Array, a: Array) -> Float[Array, ""]:
        """A pair's pseudo reward."""
        return -jnp.asarray(self.reward_shortfall, float)

    def successors(self, plan: Plan, s: Array, a: Array) -> Float[Array, " S"]:
        """The law of a pair's pseudo next state."""
        return jnp.full_like(plan.bias, 1 / len(plan.bias))

    def expectation(self, plan: Plan, move: Float[Array, " S"]) -> Float[Array, "#A #S"]:
        """How far the pseudo next state's mean bias moves when the bias moves by `move`."""
        return mean(move)[None, None]

    def best_bias(self, plan: Plan, s: Array) -> Float[Array, " #A"]:
        """B for each action of `s`: the most that its reward plus next bias can be."""
        return plan.bias_high[None]

    def horizon(self, time: Array) -> Float[Array, ""]:
        """That of `converge`, for each state. It outlasts the wait for the prior's next state."""
        return HORIZON_PER_STATE + time / jnp.maximum(self.weights[1], 0.01)

    def next_states(
        self, plan: Plan, s: Array, a: Array, counts: Array, visits: Array
    ) -> tuple[Float[Array, " S"], Float[Array, " S"] | None]:
        """The estimated law of the next state and, if it differs, that after the pseudo reward."""
        weight = self.weights[1]
        return (counts + weight * self.successors(plan, s, a)) * (1 / (visits + weight)), None


@register_variant
@dataclass(frozen=True, kw_only=True)
class OptimisticPrior(UniformPrior):
    """Each pair starts with one joint observation: a reward, and the state of greatest bias."""

    def successors(self, plan: Plan, s: Array, a: Array) -> Float[Array, " S"]:
        return (jnp.arange(len(plan.bias)) == position_of_least(-plan.bias)).astype(float)

    def expectation(self, plan: Plan, move: Float[Array, " S"]) -> Float[Array, "#A #S"]:
        return (extremes(plan.bias + move)[1] - plan.bias_high)[None, None]

    def next_states(
        self, plan: Plan, s: Array, a: Array, counts: Array, visits: Array
    ) -> tuple[Float[Array, " S"], Float[Array, " S"] | None]:
        return counts * (1 / visits), self.successors(plan, s, a)


@register_variant
@dataclass(frozen=True, kw_only=True)
class InformedPrior(UniformPrior):
    """A uniform prior on each pair's known support, at its known reward, or both."""

    laws: Float[Array, "S A S"] | None = None
    """Uniform on each support, with the next state first."""
    rewards: Float[Array, "A S"] | None = None

    def reward(self, s: Array, a: Array) -> Float[Array, ""]:
        return super().reward(s, a) if self.rewards is None else get(self.rewards, (a, s))

    def successors(self, plan: Plan, s: Array, a: Array) -> Float[Array, " S"]:
        return super().successors(plan, s, a) if self.laws is None else get(self.laws, (ALL, a, s))

    def expectation(self, plan: Plan, move: Float[Array, " S"]) -> Float[Array, "#A #S"]:
        if self.laws is None:
            return super().expectation(plan, move)
        return sparse_product(move, self.laws.reshape(len(move), -1)).reshape(-1, len(move))

    def horizon(self, time: Array) -> Float[Array, ""]:
        return super().horizon(time * (self.laws is None))

    def best_bias(self, plan: Plan, s: Array) -> Float[Array, " #A"]:
        best = super().best_bias(plan, s)
        if self.laws is not None:
            possible = get(self.laws, (ALL, ALL, s)).T > 0
            best = maxima_of_rows(jnp.where(possible, plan.bias[None], plan.bias_low))
        return best if self.rewards is None else best + get(self.rewards, (ALL, s))
