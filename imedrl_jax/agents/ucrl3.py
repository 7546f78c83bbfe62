"""UCRL3 (Bourel, Maillard and Talebi, 2020): as run in the IMED-RL paper, and as designed."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from imedrl_jax._xla.products import dot
from imedrl_jax._xla.reductions import extremes, larger, position_of_least, smaller
from imedrl_jax._xla.rows import column_sums, descending, only_where, pour, ranks
from imedrl_jax.agents.counts import Counts
from imedrl_jax.agents.episodic.base import EpisodicState
from imedrl_jax.agents.episodic.confidence import Backup, Box, ConfidenceSet, Laws, next_bias
from imedrl_jax.agents.episodic.model import Model
from imedrl_jax.agents.parameters import choice
from imedrl_jax.agents.ucrl2 import Optimistic
from imedrl_jax.planning.extended import PLAIN_ITERATIONS, Iterate, as_row, by_pair, by_state

_PEELING = 1.12  # η
_NO_BOUND = 3  # an ℓ at which the Bernstein radius is at least 1
_LAZY_ITERATIONS = 5
_HALVINGS = 20


class Intervals(NamedTuple):
    rewards: Float[Array, "S A"]  # their upper ends
    lower: Laws
    upper: Laws


class UCRL3(Optimistic):
    """Optimism in time-uniform intervals, after Bourel, Maillard and Talebi (2020).

    "lazy" is the form behind the IMED-RL paper's figures. A pair may lead to its observed
    successors and to the best state, the best laws are renewed every five iterations, each plan
    starts from 0, and ties go to the most visited actions. "noss" is Algorithm 4 of their paper:
    each iteration adds successors until those left out are worth little.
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
        if self._lazy:
            return Model(rewards, _LazySupports(seen, lower, upper), 1 / t, damping=1.0)
        return Model(rewards, _NearOptimalSupports(seen, lower, upper), lax.rsqrt(t), damping=1.0)

    def intervals(self, seen: Counts) -> Intervals:
        """The confidence intervals of all pairs."""
        n, S = seen.samples, len(seen.visits)
        surprise = math.log(n.size * (3 + 3 * S)) - jnp.log(self.delta)  # log(1/δ′)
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

        def flat(table: Array) -> Array:
            rows = by_pair(table) if table.ndim > 2 else as_row(table)
            return jnp.broadcast_to(rows, seen.arrivals.shape).ravel()

        inputs = flat(seen.transitions), *map(flat, levels)
        defaults = flat(jnp.zeros_like(n)), flat(unseen)
        bounds = only_where(flat(seen.successors) > 0, _ends, inputs, None, defaults)
        lower, upper = (x.reshape(S, -1) for x in bounds)
        if self._lazy and self.floor:
            sole = seen.arrivals == as_row(jnp.maximum(seen.visits, 1))
            lower = jnp.where(sole, larger(lower, as_row(jnp.exp2(-1 / n))), lower)
        return Intervals(rewards, by_state(lower, S), by_state(larger(upper, lower), S))

    def first_bias(self, state: EpisodicState) -> Array:
        return jnp.zeros_like(state.episode.bias)

    def preference(self, seen: Counts) -> Array:
        return seen.visits if self._lazy else -seen.visits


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
    return plan._replace(hint=jnp.where(plan.iterations < PLAIN_ITERATIONS, supports, plan.hint))


class _LazySupports(Box):
    """The observed successors and the best state, which the hint names, counting from the last."""

    def __init__(self, seen: Counts, lower: Laws, upper: Laws) -> None:
        observed = jnp.where(seen.arrivals > 0, by_pair(upper), by_pair(lower))
        super().__init__(lower, by_state(observed, len(lower)), best_upper=upper)
        self.hint = jnp.int32(0)

    def best_laws(self, plan: Iterate) -> Laws:
        best = jnp.arange(len(plan.bias))[::-1] == plan.hint
        return super().best_laws(plan._replace(bias=jnp.where(best, jnp.inf, plan.bias)))

    def iterate(self, plan: Iterate, backup: Backup) -> Iterate:
        plan = _with_supports(plan, position_of_least(-plan.bias[::-1]))
        laws = by_pair(self.best_laws(plan))
        turns = jnp.where(plan.iterations < _LAZY_ITERATIONS, 1, _LAZY_ITERATIONS)
        return lax.fori_loop(
            0, turns, lambda _, x: backup(x, next_bias(by_state(laws, len(laws)), x.bias)), plan
        )


class _NearOptimalSupports(ConfidenceSet):
    """NOSS: the observed successors and the j best states. The hint holds these supports.

    j is the least for which the other states are worth nothing, or less than both those and a
    margin κ. That only gets easier as j grows, so j is found by bisection.
    """

    def __init__(self, seen: Counts, lower: Laws, upper: Laws) -> None:
        self._lower, self._room = by_pair(lower), by_pair(upper) - by_pair(lower)
        self.hint, most_visits = seen.arrivals > 0, extremes(seen.samples.ravel())[1]
        self._margin = 10 * column_sums(1.0 * self.hint) / most_visits ** (2 / 3)  # κ/span

    def best_laws(self, plan: Iterate) -> Laws:
        return by_state(self._poured(descending(plan.bias), plan.hint, self._lower), len(plan.bias))

    def iterate(self, plan: Iterate, backup: Backup) -> Iterate:
        (least, greatest), S = extremes(plan.bias), len(plan.bias)
        order, rank, heights = descending(plan.bias), ranks(plan.bias), plan.bias - least
        margin, nothing = (greatest - least) * self._margin, jnp.zeros_like(self._lower)

        def support(j: Array) -> Array:
            return self.hint | (rank[:, None] < j[None])

        def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            j = (bracket[0] + bracket[1]) // 2
            inside = dot(heights, self._poured(order, support(j), self._lower))
            outside = dot(heights, self._poured(order, ~support(j), nothing))
            enough = (outside == 0) | (outside < smaller(margin, inside))
            return jnp.where(enough, bracket[0], j + 1), jnp.where(enough, j, bracket[1])

        ones = jnp.ones(len(margin), jnp.int32)
        _, j = lax.fori_loop(0, (S - 1).bit_length(), halve, (ones, S * ones))
        return super().iterate(_with_supports(plan, support(j)), backup)

    def _poured(self, order: Array, support: Bool[Array, "S P"], lower: Array) -> Array:
        """Each pair's best law on its support, for a bias that ranks the states in this order."""
        allowed = jnp.where(support, self._room, 0)
        return pour(1 - column_sums(lower), order, lower, allowed, allowed[order[0]])
