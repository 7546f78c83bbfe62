"""Lower bounds on each pair's K that stay true while the run goes on.

Let D be the dual's value at a feasible x = λ/(B − γ), computed when the pair's gap γ − φ was Δ₀.
Until the pair is played again, whatever happens to the threshold and to the bias,

    K ≥ D + x·(Δ − Δ₀) − U·(tilt + U),    U = x·span(b − b₀),

where Δ is the present gap and b − b₀ the bias's move since. docs/imed-rl.md has the proof.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Float

from imedrl_jax.divergence import Dual
from imedrl_jax.kernels import extremes, get, put


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Certificates:
    """The terms of that bound, for every pair."""

    intercept: Float[Array, "*batch A S"]
    """D − x·Δ₀, or −∞ where nothing is known."""
    slope: Float[Array, "*batch A S"]
    tilt: Float[Array, "*batch A S"]
    drift: Float[Array, "*batch A S"]
    """At least span(b − b₀)."""

    @classmethod
    def none(cls, num_actions: int, num_states: int) -> "Certificates":
        zeros = jnp.zeros((num_actions, num_states))
        return cls(intercept=zeros - jnp.inf, slope=zeros, tilt=zeros, drift=zeros)

    def lower_bounds(self, s: Array, gaps: Float[Array, " A"]) -> Float[Array, " A"]:
        """A lower bound on K for each action of `s`."""
        state = slice(None), s
        slope = get(self.slope, state)
        drift = slope * get(self.drift, state)
        bound = get(self.intercept, state) + slope * gaps - drift * (get(self.tilt, state) + drift)
        return jnp.where(bound > 0, bound, 0)

    def issue(self, s: Array, a: Array, dual: Dual, x: Array, gap: Array) -> "Certificates":
        """Record a fresh evaluation of a pair's dual."""
        return Certificates(
            intercept=put(self.intercept, (a, s), dual.value - x * gap),
            slope=put(self.slope, (a, s), x),
            tilt=put(self.tilt, (a, s), dual.tilt),
            drift=put(self.drift, (a, s), 0),
        )

    def revoke(self, s: Array, a: Array, when: ArrayLike) -> "Certificates":
        """Forget a pair's bound, because its estimates changed."""
        return replace(self, intercept=put(self.intercept, (a, s), -jnp.inf, when))

    def weaken(self, move: Float[Array, " S"]) -> "Certificates":
        """Allow for a move of the bias."""
        least, greatest = extremes(move)
        return replace(self, drift=self.drift + (greatest - least))
