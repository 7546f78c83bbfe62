"""Bounds on each pair's K that stay true while the run goes on.

Let D be the dual's value at a feasible x = λ/(B − γ), computed when the pair's gap γ − φ was Δ₀.
Until the pair is played again, whatever happens to the threshold and to the bias,

    K ≥ D + x·(Δ − Δ₀) − U·(tilt + U),    U = x·span(b − b₀),

where Δ is the present gap and b − b₀ the bias's move since. docs/imed-rl.md has the proof.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float

from imedrl_jax._xla.indexing import ALL, get, put
from imedrl_jax._xla.reductions import extremes, larger
from imedrl_jax.numerics.divergence import Dual
from imedrl_jax.planning.extended import rounding_of


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Certificates:
    """The terms of that bound, for every pair."""

    intercept: Float[Array, "*batch A S"]
    """D − x·Δ₀ less its rounding error, or −∞ where nothing is known."""
    slope: Float[Array, "*batch A S"]
    tilt: Float[Array, "*batch A S"]
    drift: Float[Array, "*batch A S"]
    """At least span(b − b₀)."""

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> "Certificates":
        zeros = jnp.zeros(shape)
        return cls(intercept=zeros - jnp.inf, slope=zeros, tilt=zeros, drift=zeros)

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

    def revoke(self, s: Array, a: Array) -> "Certificates":
        """Forget a pair's bound, because its estimates changed."""
        return replace(self, intercept=put(self.intercept, (a, s), -jnp.inf))

    def weaken(self, move: Float[Array, " S"]) -> "Certificates":
        """Allow for a move of the bias."""
        least, greatest = extremes(move)
        return replace(self, drift=self.drift + (greatest - least))
