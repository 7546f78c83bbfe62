"""Relative value iteration, in an incremental form that suits a model which keeps changing.

A plan stores advantages, m + p·b − b(s) − g, rather than values. Those of good actions are near
0, where floats are dense, so they can absorb one observation in a billion. An iteration moves only
the states whose residual stands out, and its cost falls with their number.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax._xla.indexing import put
from imedrl_jax._xla.products import sparse_product
from imedrl_jax._xla.reductions import extremes, greatest_row, larger, mean, smaller
from imedrl_jax.common.errors import InputError, is_concrete
from imedrl_jax.common.pytrees import Held
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning.extended import PLAIN_ITERATIONS, by_pair, rounding_of
from imedrl_jax.planning.solution import Solution

DAMPING = 0.9
"""Below 1, so that periodic chains converge."""

_LARGEST_ROUNDING = 1e-3
"""In reward scales. `value_iteration` has not converged if rounding leaves it more."""


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Plan:
    """An approximate solution of the optimality equation. Actions come first, to vectorise."""

    gain: Float[Array, ""]
    bias: Float[Array, " S"]
    bias_low: Float[Array, ""]
    bias_high: Float[Array, ""]
    advantages: Float[Array, "A S"]
    residuals: Float[Array, " S"]
    """Each state's best advantage among its allowed actions."""
    residual_low: Float[Array, ""]
    residual_high: Float[Array, ""]
    """These two enclose the residuals, tightly after an iteration."""
    iterations: Int[Array, ""]
    """Iterations since the model last changed."""

    @classmethod
    def start(cls, bias: Array, advantages: Array, allowed: Array) -> "Plan":
        """The plan with a gain of 0 and the given bias."""
        return cls.of(jnp.zeros((), bias.dtype), bias, advantages, allowed, jnp.int32(0))

    @classmethod
    def of(
        cls,
        gain: Array,
        bias: Array,
        advantages: Array,
        allowed: Array,
        iterations: Array,
        settled: ArrayLike = False,
    ) -> "Plan":
        """The residuals of the states that are `settled` count as 0."""
        residuals = jnp.where(settled, 0, greatest_row(jnp.where(allowed, advantages, -jnp.inf)))
        bias_low, bias_high = extremes(bias)
        residual_low, residual_high = extremes(residuals)
        return cls(
            gain=gain,
            bias=bias,
            bias_low=bias_low,
            bias_high=bias_high,
            advantages=advantages,
            residuals=residuals,
            residual_low=residual_low,
            residual_high=residual_high,
            iterations=iterations,
        )

    def exceeds(self, tolerance: ArrayLike) -> Bool[Array, ""]:
        """Whether the residuals' span may be above `tolerance`."""
        return self.residual_high - self.residual_low > tolerance

    @property
    def rounding(self) -> Float[Array, ""]:
        """The span that rounding alone can leave them, through the state of least bias."""
        return 2 * rounding_of(self.bias_high - self.bias_low)

    def iterate(
        self,
        expectation: Callable[[Array], Array],
        allowed: Bool[Array, "A S"],
        tolerance: ArrayLike,
        damping: float = DAMPING,
    ) -> tuple["Plan", Float[Array, " S"]]:
        """One iteration: the new plan, and how far each state's bias moved.

        Args:
            expectation: From a move of the bias [S] to the move of each pair's p·b [A, S].
            allowed: The actions to maximise over.
            tolerance: States whose residual is within a quarter of it of the mean stay put.
            damping: The share of its residual by which a state moves.
        """
        gain = self.gain + mean(self.residuals)
        excess = self.residuals - (gain - self.gain)
        # In the end every state moves: that is the iteration whose convergence is proved.
        threshold = jnp.where(self.iterations < PLAIN_ITERATIONS, 0.25 * tolerance, 0)
        step = jnp.where(jnp.abs(excess) > threshold, damping * excess, 0)
        # The bias is defined up to a constant. The best states stay near 0, where floats are dense.
        wandered = rounding_of(self.bias_high) > tolerance / 4
        bias = self.bias + (step - jnp.where(wandered, self.bias_high, 0))
        move = bias - self.bias  # as rounded, so that the advantages stay true to the bias
        advantages = self.advantages + (expectation(move) - move[None] - (gain - self.gain))
        return self.of(gain, bias, advantages, allowed, self.iterations + 1), move

    def with_residual(self, state: Array, residual: Array) -> "Plan":
        """Take note, in O(1), that the model changed at one state."""
        return replace(
            self,
            residual_low=smaller(self.residual_low, residual),
            residual_high=larger(self.residual_high, residual),
            residuals=put(self.residuals, (state,), residual),
            iterations=jnp.int32(0),
        )


def value_iteration(
    mdp: MDP,
    actions: Any = None,
    *,
    bias: Any = None,
    tolerance: ArrayLike = 1e-5,
    max_sweeps: ArrayLike = 100_000,
) -> Solution:
    """Solve an MDP approximately with the agents' planner, under `jit` and `vmap` too.

    Check `.converged`: a slowly mixing MDP can exhaust the iterations, and needs `solve`.

    Args:
        mdp: The model.
        actions: A mask [S, A] of the actions to plan with, by default all available ones.
            The gap of an action outside it may be negative.
        bias: A bias [S] to start from.
        tolerance: Stop when the span of the Bellman residual, which bounds the gain's error,
            is at most this share of the reward scale.
        max_sweeps: Stop after this many iterations in any case.
    """
    mdp = as_mdp(mdp)
    mask = mdp.available if actions is None else jnp.asarray(actions, bool)
    start = jnp.zeros(mdp.num_states) if bias is None else jnp.asarray(bias, float)
    chex.assert_shape(mask, mdp.available.shape, exception_type=InputError)
    chex.assert_shape(start, (mdp.num_states,), exception_type=InputError)
    mask &= mdp.available
    if is_concrete(mask) and not (covered := np.any(mask, axis=1)).all():
        raise InputError(f"actions leaves state {covered.argmin()} no available action: add one.")
    return _value_iteration(Held.of(mdp), mask.T, start, tolerance * mdp.reward_scale, max_sweeps)


@jax.jit
def _value_iteration(
    held: Held[MDP], allowed: Array, bias: Array, tolerance: Array, max_sweeps: Array
) -> Solution:
    mdp = held.value
    arrivals = by_pair(mdp.transitions)

    def expectation(values: Array) -> Array:
        return sparse_product(values, arrivals).reshape(allowed.shape)

    plan = lax.while_loop(
        lambda plan: (
            plan.exceeds(larger(tolerance, plan.rounding)) & (plan.iterations < max_sweeps)
        ),
        lambda plan: plan.iterate(expectation, allowed, tolerance)[0],
        Plan.start(bias, mdp.mean_rewards.T + expectation(bias) - bias[None], allowed),
    )
    terms = mdp.transitions * (plan.bias[None, None] - plan.bias[:, None, None])
    values = jnp.where(allowed.T, mdp.mean_rewards + terms.sum(-1), -jnp.inf)
    error = 8 * jnp.finfo(bias.dtype).eps * (jnp.abs(mdp.mean_rewards) + jnp.abs(terms).sum(-1))
    excused = smaller(plan.rounding, _LARGEST_ROUNDING * mdp.reward_scale)
    return Solution(
        gain=plan.gain + (plan.residual_low + plan.residual_high) / 2,
        gain_lower=(values - error).max(1).min(),
        gain_upper=(values + error).max(),
        bias=plan.bias - plan.bias_low,
        gaps=jnp.where(mdp.available, plan.residuals[:, None] - plan.advantages.T, jnp.inf),
        policy=jnp.where(allowed, plan.advantages, -jnp.inf).argmax(0).astype(jnp.int32),
        converged=~plan.exceeds(larger(tolerance, excused)) & jnp.isfinite(plan.residuals).all(),
        iterations=plan.iterations,
    )
