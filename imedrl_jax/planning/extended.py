"""Value iteration for a model in which the next state's law may depend on the values.

So that work on all pairs vectorises, a pair is here the single index a·S + s, of which there are P,
and tables of transitions have a row for each next state. The bias is measured from its greatest
entry, so that a pair which leads only to the best states has a next value of exactly 0, and true
ties stay exact.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from imedrl_jax._xla.control import computed_once, once_if, unhoisted
from imedrl_jax._xla.indexing import get
from imedrl_jax._xla.reductions import extremes, greatest_row, larger, position_of_least
from imedrl_jax._xla.wide import in_64_bits
from imedrl_jax.planning.elimination import bias_of

PLAIN_ITERATIONS = 100
"""A plan that needs more has a periodic policy, or states that hardly reach each other."""

_LATE_DAMPING = 0.5
_LEAST_PERIOD = 20
_FIRST_RATE, _RATE_FACTOR = 1e-4, 0.1

_EXACT_STEPS = 10

HORIZON_PER_STATE = 1000
"""The usual `horizon` of `converge`, for each state of the model."""


def by_pair(table: Array) -> Array:
    """A table [S, A] or [S, A, S] as [P] or [S, P]. XLA cancels this against `by_state`."""
    return table.T.reshape(*table.shape[2:], -1)


def as_row(table: Array) -> Array:
    """A table [S, A] as [1, P], to go with each next state."""
    return computed_once(by_pair(computed_once(table)))[None]


def by_state(table: Array, num_states: int) -> Array:
    """The reverse."""
    return table.reshape(*table.shape[:-1], -1, num_states).T


def value_tolerance(below_best: Array, unit: ArrayLike) -> Array:
    """A state's values closer than this are tied, given how far its bias lies below the best."""
    return (1e-12 if below_best.dtype == jnp.float64 else 1e-6) * larger(below_best, unit)


def rounding_of(bias: Array) -> Array:
    """The error of each state's residual that is due to its own bias."""
    return 4 * jnp.finfo(bias.dtype).eps * jnp.abs(bias)


class Iterate(NamedTuple):
    """A plan, as far as it has got."""

    bias: Float[Array, " S"]
    before: Float[Array, " S"]  # the bias that the last iteration started from
    values: Float[Array, " P"]  # Q under that bias
    residuals: Float[Array, " S"]
    residual_low: Float[Array, ""]
    residual_span: Float[Array, ""]  # beyond each state's rounding error
    discount: Float[Array, ""]  # a rate, which is 0 unless the model has no single gain
    iterations: Int[Array, ""]
    hint: Any = None  # whatever the model wants to keep from one iteration to the next

    @classmethod
    def start(cls, bias: Array, pairs: int, hint: Any = None) -> "Iterate":
        zero, values = jnp.zeros((), bias.dtype), jnp.zeros(pairs, bias.dtype)
        residuals = jnp.zeros_like(bias)
        return cls(bias, bias, values, residuals, zero, zero + jnp.inf, zero, jnp.int32(0), hint)

    @property
    def gain(self) -> Float[Array, ""]:
        return self.residual_low + self.residual_span / 2

    @property
    def potentials(self) -> Float[Array, "S A"]:
        """Each pair's reward plus next bias."""
        return by_state(self.values, len(self.bias))

    def improved(self, values: Float[Array, " P"], damping: ArrayLike) -> "Iterate":
        """One iteration, given each pair's reward plus next value under `bias`."""
        best = greatest_row(values.reshape(-1, len(self.bias)))
        residuals, rounding = (best - self.bias) - self.discount * self.bias, rounding_of(self.bias)
        low, high = extremes(residuals + rounding, residuals - rounding)
        damping = jnp.where(self.iterations < PLAIN_ITERATIONS, damping, _LATE_DAMPING)
        return self.at(self.bias + damping * residuals)._replace(
            before=self.bias,
            values=values,
            residuals=residuals,
            residual_low=low,
            residual_span=high - low,
            iterations=self.iterations + 1,
        )

    def at(self, bias: Float[Array, " S"]) -> "Iterate":
        return self._replace(bias=bias - extremes(bias)[1])

    def exceeds(self, tolerance: ArrayLike) -> Bool[Array, ""]:
        """Whether the residuals' span is above `tolerance`, and above the gain's rounding error."""
        return self.residual_span > larger(tolerance, 2 * rounding_of(self.residual_low))

    def greedy(self, preference: Real[Array, "S A"]) -> Bool[Array, "S A"]:
        """Each state's best actions and, of those, the ones of greatest `preference`."""
        values, preference = self.potentials.T, preference.T
        best = values >= greatest_row(values)[None] - value_tolerance(-self.bias, 1)[None]
        preference = jnp.where(best, preference, -greatest_row(-preference)[None])
        return (best & (preference == greatest_row(preference)[None])).T


def converge(
    improve: Callable[[Iterate], Iterate],
    laws: Callable[[Iterate], Float[Array, "S P"]],
    plan: Iterate,
    tolerance: ArrayLike,
    most: ArrayLike,
    horizon: ArrayLike,
    unit: ArrayLike = 1,
) -> Iterate:
    """Iterate until the plan is within the tolerance, or the iterations run out.

    Where states hardly reach each other, that would take millions of iterations. So a long plan now
    and then takes a step of policy iteration, with the `laws` of the pairs' next states.

    A model whose gain depends on the state has no solution. So if those steps do not settle, or the
    bias spreads over more than `horizon` steps of the rewards' `unit`, that horizon discounts it.
    """
    S, widest = len(plan.bias), jnp.multiply(horizon, unit)
    period = max(_LEAST_PERIOD, S // 2)  # iterations that cost about as much as one such step

    def unsettled(plan: Iterate) -> Array:
        return plan.exceeds(tolerance) & (plan.iterations < most)

    def evaluate(plan: Iterate) -> Iterate:
        plan = unhoisted(plan, plan.iterations)
        plan = plan._replace(bias=plan.before)
        best = (values := plan.values.reshape(-1, S)) >= greatest_row(values)[None]
        actions = jnp.arange(len(values), dtype=jnp.int32)[:, None]
        chosen = actions == greatest_row(jnp.where(best, actions, 0))[None]
        chain = greatest_row(jnp.where(chosen.ravel()[None], laws(plan), 0).T.reshape(-1, S, S))
        top = position_of_least(-plan.bias)
        excess = plan.residuals - get(plan.residuals, (top,))
        # Between classes of one gain, a low rate would blow up rounding. So it falls slowly.
        steps = (plan.iterations - PLAIN_ITERATIONS) // period
        rate = larger(_FIRST_RATE * _RATE_FACTOR**steps, tolerance / (4 * widest))
        rate = jnp.where(plan.discount > 0, plan.discount, rate)
        plan = plan.at(plan.bias + in_64_bits(bias_of, chain, excess, top, rate))
        endless = (extremes(plan.bias)[0] < -widest) | (steps >= _EXACT_STEPS)
        discount = jnp.where(endless, 1 / horizon, plan.discount)
        bias = larger(plan.bias, -widest)
        return plan._replace(bias=bias, discount=discount)

    def iterate_and_evaluate(plan: Iterate) -> Iterate:
        due = jnp.maximum(plan.iterations + period, PLAIN_ITERATIONS)
        plan = lax.while_loop(lambda x: unsettled(x) & (x.iterations < due), improve, plan)
        return once_if(unsettled(plan), evaluate, plan)

    return lax.while_loop(unsettled, iterate_and_evaluate, plan)
