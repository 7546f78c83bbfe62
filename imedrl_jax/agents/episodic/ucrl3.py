"""UCRL3 (Bourel, Maillard and Talebi, 2020): as run in the IMED-RL paper, and as designed."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from imedrl_jax.agents.episodic.base import EpisodicState, Model
from imedrl_jax.agents.episodic.box import Box
from imedrl_jax.agents.episodic.optimistic import Optimistic
from imedrl_jax.agents.episodic.statistics import Statistics
from imedrl_jax.agents.parameters import choice
from imedrl_jax.kernels.products import dot
from imedrl_jax.kernels.reductions import extremes, larger, smaller
from imedrl_jax.kernels.rows import column_sums, descending, only_where, pour, ranks
from imedrl_jax.planning.extended import Iterate
from imedrl_jax.pytrees import register_variant

_PEELING = 1.12  # η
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
    from 0, and ties go to the most visited actions. "noss" is after the authors' own design: each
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
        if not self._lazy:
            next_values = functools.partial(_on_near_optimal_supports, seen, lower, upper - lower)
            return Model.of(rewards, next_values, lax.rsqrt(t))
        box = Box.of(lower, jnp.where(seen.arrivals > 0, upper - lower, 0), upper - lower)

        def improve(plan: Iterate, rewards: Array) -> Iterate:
            laws = box.best_laws(plan.bias)
            sweeps = jnp.where(plan.sweeps < _LAZY_SWEEPS, 1, _LAZY_SWEEPS)
            return lax.fori_loop(
                0, sweeps, lambda _, x: x.swept(rewards + dot(x.bias, laws), 1), plan
            )

        return Model(rewards, improve, 1 / t)

    def intervals(self, seen: Statistics) -> Intervals:
        """The confidence intervals of all pairs."""
        n, S = seen.samples, seen.num_states
        surprise = math.log(seen.num_pairs * (3 + 3 * S)) - jnp.log(self.delta)  # log(1/δ′)
        epochs = jnp.log(_PEELING * n) / math.log(_PEELING)
        peeled = _PEELING * (jnp.log(epochs * (epochs + 1)) + surprise) / n  # ℓ
        mixed = (1 + 1 / n) * (jnp.log(n + 1) / 2 + surprise) / n
        bernstein = jnp.sqrt(2 * seen.reward_variances * peeled) + 7 / 3 * peeled
        rewards = seen.optimistic_rewards(smaller(jnp.sqrt(mixed / 2), bernstein))

        levels = peeled, 2 * (mixed + (1 + 1 / n) * math.log(2) / n)
        ends = functools.partial(_ends, tapered=self._lazy)
        unseen = jnp.where(seen.visits > 0, ends(jnp.zeros_like(n), *levels, None)[1], 1)

        def flat(x: Array) -> Array:
            return jnp.broadcast_to(x, seen.arrivals.shape).ravel()

        inputs = flat(seen.transitions), *map(flat, levels)
        defaults = flat(jnp.zeros_like(n)), flat(unseen)
        bounds = only_where(flat(seen.arrivals > 0), ends, inputs, None, defaults)
        lower, upper = (x.reshape(S, -1) for x in bounds)
        if self._lazy and self.floor:
            sole = seen.arrivals == jnp.maximum(seen.visits, 1)[None]
            lower = jnp.where(sole, larger(lower, jnp.exp2(-1 / n)[None]), lower)
        return Intervals(rewards, lower, larger(upper, lower))

    def _first_bias(self, state: EpisodicState) -> Array:
        return jnp.zeros_like(state.episode.bias) if self._lazy else state.episode.bias

    def _preference(self, visits: Array) -> Array:
        return visits if self._lazy else -visits


def _ends(p: Array, peeled: Array, mixed: Array, _: None, tapered: bool) -> tuple[Array, Array]:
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
        return jnp.where(tapered & (q >= 0.5), q * (1 - q), _variance_proxy(q))

    return farthest(larger(p - reach, 0), _variance_proxy), farthest(
        smaller(p + reach, 1), upper_proxy
    )


def _variance_proxy(q: Array) -> Array:
    """(1/2 − q)/log(1/q − 1): the least sub-Gaussian variance of a Bernoulli(q)."""
    near_half = 1 / 4 - (0.5 - q) ** 2 / 3
    return jnp.where(jnp.abs(q - 0.5) < 0.01, near_half, (0.5 - q) / jnp.log((1 - q) / q))


def _on_near_optimal_supports(seen: Statistics, lower: Array, room: Array, bias: Array) -> Array:
    """Each pair's best next value on its observed successors and the j best states.

    j is the least for which the other states are worth nothing, or less than both those and a
    margin κ. That only gets easier as j grows, so j is found by bisection.
    """
    observed, order, rank = seen.arrivals > 0, descending(bias), ranks(bias)
    least, greatest = extremes(bias)
    most_visits = extremes(seen.samples)[1]
    margin = 10 * (greatest - least) * column_sums(observed.astype(float)) / most_visits ** (2 / 3)

    def best_on(support: Array, lower: Array) -> Array:
        allowed = jnp.where(support, room, 0)
        return pour(1 - column_sums(lower), order, lower, allowed, allowed[order[0]])

    def support(j: Array) -> Array:
        return observed | (rank[:, None] < j[None])

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        j = (bracket[0] + bracket[1]) // 2
        inside = dot(bias - least, best_on(support(j), lower))
        outside = dot(bias - least, best_on(~support(j), jnp.zeros_like(lower)))
        enough = (outside == 0) | (outside < smaller(margin, inside))
        return jnp.where(enough, bracket[0], j + 1), jnp.where(enough, j, bracket[1])

    ones, S = jnp.ones_like(seen.visits), seen.num_states
    _, j = lax.fori_loop(0, (S - 1).bit_length(), halve, (ones, S * ones))
    return dot(bias, best_on(support(j), lower))
