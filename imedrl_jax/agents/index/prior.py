"""The pseudo-observation with which an index policy's estimates start."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from imedrl_jax._xla.indexing import ALL, get
from imedrl_jax._xla.products import sparse_product
from imedrl_jax._xla.reductions import (
    extremes,
    larger,
    maxima_of_rows,
    mean,
    position_of_least,
)
from imedrl_jax.agents.parameters import number
from imedrl_jax.common.pytrees import Module, inherits
from imedrl_jax.planning.extended import HORIZON_PER_STATE
from imedrl_jax.planning.incremental import Plan

_LEAST_WEIGHT = 1e-12
"""Stands for a weight of 0, so that the estimates of an unplayed pair are defined."""


class UniformPrior(Module):
    """Each pair starts with one reward, and a next state spread evenly over all states.

    For another prior, override `reward` or `successors`.
    """

    reward_shortfall: ArrayLike = number(
        0.0, "How far the prior's reward lies below the upper bound, as a share of a finite range."
    )
    reward_weight: ArrayLike = number(1.0, "How many observations the prior's reward counts for.")
    transition_weight: ArrayLike = number(1.0, "The same for the prior's next state.")

    def reward(self, s: Array, a: Array) -> ArrayLike:
        """A pair's pseudo reward minus the upper bound, in the unit of `reward_shortfall`."""
        return -jnp.asarray(self.reward_shortfall, float)

    def successors(self, bias: Float[Array, " S"], s: Array, a: Array) -> Float[Array, " S"]:
        """The law of a pair's pseudo next state. Known supports are imposed on it afterwards."""
        return jnp.full_like(bias, 1 / len(bias))


def for_pairs(function: Callable[[Array, Array], Array], like: Array) -> Float[Array, "A S ..."]:
    """`function(s, a)` for each entry of a table [A, S]."""
    actions, states = (jnp.arange(n, dtype=jnp.int32) for n in like.shape)
    return jax.vmap(jax.vmap(function, (0, None)), (None, 0))(states, actions)


class PseudoObservation(NamedTuple):
    """A prior, with what the agent has been told. Rewards are measured from their upper bound."""

    prior: UniformPrior
    reward_scale: float
    optimistic: bool  # whether it leads to the best state, jointly with its reward
    laws: Float[Array, "S A S"] | None = None  # uniform on each support, with the next state first
    rewards: Float[Array, "A S"] | None = None

    @property
    def weights(self) -> tuple[Array, Array]:
        """The weights of the reward and of the next state."""
        weights = self.prior.reward_weight, self.prior.transition_weight
        return jnp.maximum(weights[0], _LEAST_WEIGHT), jnp.maximum(weights[1], _LEAST_WEIGHT)

    def reward(self, s: Array, a: Array) -> Float[Array, ""]:
        if self.rewards is not None:
            return get(self.rewards, (a, s))
        return jnp.asarray(self.prior.reward(s, a), float) * self.reward_scale

    def successors(self, bias: Array, s: Array, a: Array) -> Float[Array, " S"]:
        uniform = None if self.laws is None else get(self.laws, (ALL, a, s))
        if self.optimistic:
            bias = bias if uniform is None else jnp.where(uniform > 0, bias, -jnp.inf)
            return (jnp.arange(len(bias)) == position_of_least(-bias)).astype(float)
        if uniform is not None and inherits(self.prior, UniformPrior, "successors"):
            return uniform
        law = jnp.asarray(self.prior.successors(bias, s, a), float)
        if uniform is None:
            return law
        return law * uniform / larger((law * uniform).sum(), jnp.finfo(law.dtype).tiny)

    def expectation(self, plan: Plan, move: Float[Array, " S"]) -> Float[Array, "#A #S"]:
        """How far the pseudo next state's mean bias moves when the bias moves by `move`."""
        if self.optimistic and self.laws is None:
            return (extremes(plan.bias + move)[1] - plan.bias_high)[None, None]
        if not self.optimistic and inherits(self.prior, UniformPrior, "successors"):
            if self.laws is None:
                return mean(move)[None, None]
            return sparse_product(move, self.laws.reshape(len(move), -1)).reshape(-1, len(move))

        def of(s: Array, a: Array) -> Array:
            before, after = (self.successors(x, s, a) for x in (plan.bias, plan.bias + move))
            return after @ move + (after - before) @ plan.bias

        return for_pairs(of, plan.advantages)

    def bounds(self, plan: Plan, s: Array) -> Float[Array, " A"]:
        """B for each action of `s`: the most that its reward plus next bias can be."""
        best = jnp.broadcast_to(plan.bias_high, len(plan.advantages))
        if self.laws is not None:
            possible = get(self.laws, (ALL, ALL, s)).T > 0
            best = maxima_of_rows(jnp.where(possible, plan.bias[None], plan.bias_low))
        return best if self.rewards is None else best + get(self.rewards, (ALL, s))

    def horizon(self, time: Array) -> Float[Array, ""]:
        """That of `converge`, for each state. It outlasts the wait for a uniform next state."""
        return HORIZON_PER_STATE + time * (self.laws is None) / jnp.maximum(self.weights[1], 0.01)
