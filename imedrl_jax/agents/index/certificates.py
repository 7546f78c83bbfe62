"""Bounds on each pair's K and log N that stay true while the run goes on.

Let D be the dual's value at a feasible x = λ/(B − γ), computed when the pair's gap γ − φ was Δ₀.
Until the pair is played again, whatever happens to the threshold and to the bias,

    K ≥ D + x·(Δ − Δ₀) − U·(tilt + U),    U = x·span(b − b₀),

where Δ is the present gap and b − b₀ the bias's move since. docs/imed-rl.md has the proof.
log N lies between its last computed value and the tangent there.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax.divergence import Dual
from imedrl_jax.kernels.indexing import ALL, get, put
from imedrl_jax.kernels.reductions import extremes, larger
from imedrl_jax.planning.extended import rounding_of


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Certificates:
    """The terms of those bounds, for every pair."""

    intercept: Float[Array, "*batch A S"]
    """D − x·Δ₀ less its rounding error, or −∞ where nothing is known."""
    slope: Float[Array, "*batch A S"]
    tilt: Float[Array, "*batch A S"]
    drift: Float[Array, "*batch A S"]
    """At least span(b − b₀)."""
    logged_visits: Int[Array, "*batch A S"]
    log_visits: Float[Array, "*batch A S"]
    """The logarithm of `logged_visits`; ∞ for an unavailable action."""

    @classmethod
    def none(cls, available: Bool[Array, "A S"]) -> "Certificates":
        zeros = jnp.zeros(available.shape)
        return cls(
            intercept=zeros - jnp.inf,
            slope=zeros,
            tilt=zeros,
            drift=zeros,
            logged_visits=zeros.astype(jnp.int32),
            log_visits=zeros + jnp.where(available, -jnp.inf, jnp.inf),
        )

    def with_exact_logs(self, s: Array, visits: Int[Array, " A"]) -> "Certificates":
        """Bring log N up to date for the actions of `s`."""
        state = ALL, s
        logs = jnp.where(visits > 0, jnp.log(visits.astype(float)), get(self.log_visits, state))
        return replace(
            self,
            logged_visits=put(self.logged_visits, state, visits),
            log_visits=put(self.log_visits, state, logs),
        )

    def log_ceiling(self, s: Array, a: Array, visits: Array) -> Float[Array, ""]:
        """An upper bound on log(visits), without the cost of a logarithm; NaN if none is known."""
        logged = get(self.logged_visits, (a, s))
        return get(self.log_visits, (a, s)) + (visits - logged).astype(float) / logged

    def lower_bounds(self, s: Array, gaps: Float[Array, " A"]) -> Float[Array, " A"]:
        """A lower bound on K for each action of `s`."""
        state = ALL, s
        slope = get(self.slope, state)
        drift = slope * get(self.drift, state)
        bound = get(self.intercept, state) + slope * gaps - drift * (get(self.tilt, state) + drift)
        return larger(bound, 0)

    def issue(self, s: Array, a: Array, dual: Dual, x: Array, gap: Array) -> "Certificates":
        """Record a fresh evaluation of a pair's dual."""
        return replace(
            self,
            intercept=put(self.intercept, (a, s), dual.value - x * gap - rounding_of(x * gap)),
            slope=put(self.slope, (a, s), x),
            tilt=put(self.tilt, (a, s), dual.tilt),
            drift=put(self.drift, (a, s), 0),
        )

    def revoke(self, s: Array, a: Array, when: ArrayLike) -> "Certificates":
        """Forget a pair's bound, because its estimates changed."""
        return replace(self, intercept=put(self.intercept, (a, s), -jnp.inf, when))

    def revoke_all(self, pairs: Bool[Array, "A S"]) -> "Certificates":
        return replace(self, intercept=jnp.where(pairs, -jnp.inf, self.intercept))

    def weaken(self, move: Float[Array, " S"]) -> "Certificates":
        """Allow for a move of the bias."""
        least, greatest = extremes(move)
        return replace(self, drift=self.drift + (greatest - least))
