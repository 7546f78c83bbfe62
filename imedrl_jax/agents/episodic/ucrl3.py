"""UCRL3 (Bourel, Maillard and Talebi, 2020): as run in the IMED-RL paper, and as designed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from imedrl_jax.agents.episodic.base import EpisodicState, Model
from imedrl_jax.agents.episodic.box import Box
from imedrl_jax.agents.episodic.optimistic import Optimistic
from imedrl_jax.agents.episodic.statistics import Statistics
from imedrl_jax.agents.parameters import choice
from imedrl_jax.kernels.products import dot
from imedrl_jax.kernels.reductions import extremes, larger, position_of_least, smaller
from imedrl_jax.kernels.rows import column_sums, descending, only_where, pour, ranks
from imedrl_jax.planning.extended import PLAIN_SWEEPS, Iterate
from imedrl_jax.pytrees import register_variant

_PEELING = 1.12  # η
_NO_BOUND = 3  # an ℓ at which the Bernstein radius is at least 1
_LAZY_SWEEPS = 5
_HALVINGS = 20


class Intervals(NamedTuple):
    rewards: Float[Array, " P"]  # their upper ends
    lower: Float[Array, "S P"]
    upper: Float[Array, "S P"]


@register_variant
@dataclass(frozen=True, kw_only=True)
class UCRL3(Optimistic):
    """Optimism in time-uniform intervals, after Bourel, Maillard and Talebi (2020).

    "lazy" is the form behind the IMED-RL paper's figures. A pair may lead to its observed
    successors and to the best state, the best laws are renewed every five sweeps, each plan starts
    from 0, and ties go to the most visited actions. "noss" is Algorithm 4 of their paper: each
    sweep adds successors until those left out are worth little.
    """

    variant: str = choice("lazy", "The form: 'lazy' or 'noss'.", among=("lazy", "noss"))
    floor: bool = choice(
        True, "In 'lazy', give a sole successor at least 2^(−1/N): only a 50% bound, but faster."
    )

    @property
    def _lazy(self) -> bool:
        return self.variant == "lazy"

    def model(self, state: EpisodicState, key: Array) -> Model:
        seen = state.seen
        t, (rewards, lower, upper) = seen.time.astype(float), self.intervals(seen)
        states, room = jnp.arange(seen.num_states, dtype=jnp.int32), upper - lower
        box = Box.of(lower, jnp.where(seen.arrivals > 0, room, 0), room)

        def lazy_laws(plan: Iterate) -> Array:
            return box.best_laws(jnp.where(states[::-1] == plan.hint, jnp.inf, plan.bias))

        def lazily(plan: Iterate, rewards: Array) -> Iterate:
            plan = _with_supports(plan, position_of_least(-plan.bias[::-1]))
            laws, sweeps = lazy_laws(plan), jnp.where(plan.sweeps < _LAZY_SWEEPS, 1, _LAZY_SWEEPS)
            return lax.fori_loop(
                0, sweeps, lambda _, x: x.swept(rewards + dot(x.bias, laws), 1), plan
            )

        def noss_laws(plan: Iterate) -> Array:
            return _Supports(seen, lower, room, descending(plan.bias)).best_laws(plan.hint, lower)

        def by_noss(plan: Iterate, rewards: Array) -> Iterate:
            supports = _Supports(seen, lower, room, descending(plan.bias))
            plan = _with_supports(plan, supports.near_optimal(plan.bias))
            return plan.swept(rewards + dot(plan.bias, noss_laws(plan)), 1)

        if self._lazy:
            return Model(rewards, lazily, lazy_laws, 1 / t, hint=states[0])
        return Model(rewards, by_noss, noss_laws, lax.rsqrt(t), hint=seen.arrivals > 0)

    def intervals(self, seen: Statistics) -> Intervals:
        """The confidence intervals of all pairs."""
        n, S = seen.samples, seen.num_states
        surprise = math.log(seen.num_pairs * (3 + 3 * S)) - jnp.log(self.delta)  # log(1/δ′)
        # The paper has log n, so one sample gives no Bernstein bound. The authors' code has log ηn.
        epochs = jnp.log(_PEELING * n if self._lazy else n) / math.log(_PEELING)
        peeled = _PEELING * (jnp.log(epochs * (epochs + 1)) + surprise) / n  # ℓ
        peeled = jnp.where(epochs > 0, peeled, _NO_BOUND)
        mixed = (1 + 1 / n) * (jnp.log(n + 1) / 2 + surprise) / n
        bernstein = jnp.sqrt(2 * seen.reward_variances * peeled) + 7 / 3 * peeled
        either = smaller if self._lazy else larger
        rewards = seen.optimistic_rewards(either(jnp.sqrt(mixed / 2), bernstein))

        levels = peeled, 2 * (mixed + self._lazy * (1 + 1 / n) * math.log(2) / n)
        unseen = jnp.where(seen.visits > 0, _ends(jnp.zeros_like(n), *levels, None)[1], 1)

        def flat(x: Array) -> Array:
            return jnp.broadcast_to(x, seen.arrivals.shape).ravel()

        inputs = flat(seen.transitions), *map(flat, levels)
        defaults = flat(jnp.zeros_like(n)), flat(unseen)
        bounds = only_where(flat(seen.arrivals > 0), _ends, inputs, None, defaults)
        lower, upper = (x.reshape(S, -1) for x in bounds)
        if self._lazy and self.floor:
            sole = seen.arrivals == jnp.maximum(seen.visits, 1)[None]
            lower = jnp.where(sole, larger(lower, jnp.exp2(-1 / n)[None]), lower)
        return Intervals(rewards, lower, larger(upper, lower))

    def _first_bias(self, state: EpisodicState) -> Array:
        return jnp.zeros_like(state.episode.bias)

    def _preference(self, visits: Array) -> Array:
        return visits if self._lazy else -visits


def _ends(p: Array, peeled: Array, mixed: Array, _: None) -> tuple[Array, Array]:
    """The least and the greatest q within both a Bernstein and a sub-Gaussian radius of p."""
    reach = jnp.sqrt(peeled / 2) + peeled / 3  # the Bernstein radius at its widest

    def farthest(limit: Array, proxy: Callable[[Array], Array]) -> Array:
        def halve(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            near, step = carry
            q = near + step
            bernstein = jnp.sqrt(2 * q * (1 - q) * peeled) + peeled / 3
            within = jnp.abs(q - p) <= smaller(bernstein, jnp.sqrt(mixed * proxy(q)))
            return jnp.where(within, q, near), step / 2

        return lax.fori_loop(0, _HALVINGS, halve, (p, (limit - p) / 2))[0]

    def upper_proxy(q: Array) -> Array:
        return jnp.where(q >= 0.5, q * (1 - q), _variance_proxy(q))

    return farthest(larger(p - reach, 0), _variance_proxy), farthest(
        smaller(p + reach, 1), upper_proxy
    )


def _variance_proxy(q: Array) -> Array:
    """(1/2 − q)/log(1/q − 1): the least sub-Gaussian variance of a Bernoulli(q)."""
    near_half = 1 / 4 - (0.5 - q) ** 2 / 3
    return jnp.where(jnp.abs(q - 0.5) < 0.01, near_half, (0.5 - q) / jnp.log((1 - q) / q))


def _with_supports(plan: Iterate, supports: Array) -> Iterate:
    """Supports that follow the bias can flip for ever, so a long plan keeps those that it has."""
    return plan._replace(hint=jnp.where(plan.sweeps < PLAIN_SWEEPS, supports, plan.hint))


class _Supports(NamedTuple):
    """Each pair's best laws on some of the states, for a bias that ranks them in this `order`."""

    seen: Statistics
    lower: Float[Array, "S P"]
    room: Float[Array, "S P"]
    order: Int[Array, " S"]

    def best_laws(self, support: Bool[Array, "S P"], lower: Array) -> Float[Array, "S P"]:
        allowed = jnp.where(support, self.room, 0)
        return pour(1 - column_sums(lower), self.order, lower, allowed, allowed[self.order[0]])

    def near_optimal(self, bias: Array) -> Bool[Array, "S P"]:
        """NOSS: the observed successors and the j best states.

        j is the least for which the other states are worth nothing, or less than both those and a
        margin κ. That only gets easier as j grows, so j is found by bisection.
        """
        seen, lower, (least, greatest) = self.seen, self.lower, extremes(bias)
        observed, rank, most_visits = seen.arrivals > 0, ranks(bias), extremes(seen.samples)[1]
        margin = 10 * (greatest - least) * column_sums(1.0 * observed) / most_visits ** (2 / 3)

        def support(j: Array) -> Array:
            return observed | (rank[:, None] < j[None])

        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            j = (bracket[0] + bracket[1]) // 2
            inside = dot(bias - least, self.best_laws(support(j), lower))
            outside = dot(bias - least, self.best_laws(~support(j), jnp.zeros_like(lower)))
            enough = (outside == 0) | (outside < smaller(margin, inside))
            return jnp.where(enough, bracket[0], j + 1), jnp.where(enough, j, bracket[1])

        ones, S = jnp.ones_like(seen.visits), seen.num_states
        return support(lax.fori_loop(0, (S - 1).bit_length(), halve, (ones, S * ones))[1])
