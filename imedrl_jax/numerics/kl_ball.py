"""The greatest mean in a Kullback-Leibler ball: U = max{q·v : KL(p ‖ q) ≤ e}.

q may charge any value up to a bound B, seen under p or not. With the dual D(λ) of `divergence`,
taken at any threshold γ < B, every λ in (0, 1] gives an upper bound

    U ≤ γ + (B − γ)·(1 − exp(D − e))/λ.

The least of them is U. It lies where f = D + log(1 − λ·D′), which rises with λ, reaches e, or at
λ = 1 if it never does. The search is Newton's method for log f in the log-odds of λ, in a bracket.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from imedrl_jax._xla.products import dot
from imedrl_jax._xla.reductions import extremes, larger, position_of_least, smaller
from imedrl_jax._xla.rows import column_sums, sum_over_rows
from imedrl_jax.numerics.divergence import MAX_NEWTON_STEPS, Dual, terms


class Search(NamedTuple):
    """Any number of independent searches."""

    log_odds: Float[Array, "..."]  # where to evaluate the dual next
    low: Float[Array, "..."]
    high: Float[Array, "..."]
    rise: Float[Array, "..."]  # the least bound so far on (U − γ)/(B − γ)
    done: Bool[Array, "..."]

    @classmethod
    def start(cls, log_odds: Array, done: Array) -> "Search":
        ones = jnp.ones_like(log_odds)
        return cls(log_odds, -jnp.inf * ones, jnp.inf * ones, ones, done)

    def step(self, dual: Dual, radius: Array) -> "Search":
        """Take in the dual at `log_odds`."""
        here, floats = self.log_odds, jnp.finfo(self.log_odds.dtype)
        odds = jnp.exp(here)
        share = odds / (1 + odds)  # λ
        rise = smaller(-jnp.expm1(dual.value - radius) / share, self.rise)
        f = larger(dual.value + jnp.log1p(-share * dual.slope), floats.tiny)
        spread = (dual.curvature - dual.slope**2) / (1 - share * dual.slope)
        steepness = larger(share**2 / (1 + odds) * spread, floats.tiny) / f  # of log f
        newton = here + (jnp.log(radius) - jnp.log(f)) / smaller(steepness, 3)
        end = -jnp.log(floats.eps)
        newton = smaller(larger(newton, -2 * end), end)

        low, high = jnp.where(f < radius, here, self.low), jnp.where(f < radius, self.high, here)
        inside = ((low < newton) & (newton < high)) | (newton == here)
        there = jnp.where(inside, newton, (low + high) / 2)
        # The bound is convex in 1/odds, with the slope 1 − exp(f − e).
        gain = jnp.abs(jnp.expm1(f - radius) * jnp.expm1(here - there)) / odds
        done = self.done | (gain <= floats.eps)
        return Search(
            jnp.where(done, here, there), low, high, jnp.where(self.done, self.rise, rise), done
        )


def greatest_means(
    laws: Float[Array, "m n"],
    values: Float[Array, " m"],
    radii: Float[Array, " n"],
    log_odds: Float[Array, " n"],
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """U for the law in each column, with B = max(values). A column of zeros gives B.

    The searches start at `log_odds`, and where they end is returned too, for the next call.
    """
    least, bound = extremes(values)
    depths = bound - values
    headroom = dot(depths, laws)  # γ is the law's mean
    settled = (headroom <= jnp.finfo(values.dtype).eps * (bound - least)) | (radii <= 0)
    unit = 1 / jnp.where(settled, 1, headroom)

    def step(carry: tuple[Search, Array]) -> tuple[Search, Array]:
        search, steps = carry
        dual = sum_over_rows(_atom, (depths, laws), (unit, jnp.exp(search.log_odds)))
        return search.step(dual, radii), steps + 1

    search, _ = lax.while_loop(
        lambda carry: ~carry[0].done.all() & (carry[1] < MAX_NEWTON_STEPS),
        step,
        (Search.start(log_odds, settled), jnp.int32(0)),
    )
    return bound - headroom * (1 - jnp.where(settled, 0, search.rise)), search.log_odds


def best_laws(
    laws: Float[Array, "m n"],
    values: Float[Array, " m"],
    radii: Float[Array, " n"],
    log_odds: Float[Array, " n"],
) -> Float[Array, "m n"]:
    """The laws that attain `greatest_means`, given where its searches ended.

    Each is p·exp(D − e)/(1 + λ·u), with the rest of its mass on the greatest value.
    """
    depths, odds = extremes(values)[1] - values, jnp.exp(log_odds)
    unit = 1 / larger(dot(depths, laws), jnp.finfo(values.dtype).eps)
    ratios = (1 + depths[:, None] * (odds * unit)[None]) / (1 + odds)[None]
    tilted = laws / ratios * jnp.exp(column_sums(laws * jnp.log(ratios)) - radii)[None]
    best = jnp.arange(len(values)) == position_of_least(depths)
    return tilted + best[:, None] * larger(1 - column_sums(tilted), 0)[None]


def _atom(depth: Array, weights: Array, shared: tuple[Array, Array]) -> Dual:
    unit, odds = shared
    return Dual(*(weights * term for term in terms(depth * unit - 1, depth * unit, odds)))
