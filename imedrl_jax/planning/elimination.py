"""Poisson's equation for one policy, in code that can be compiled into a run's loop."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from imedrl_jax._xla.indexing import ALL, get, put
from imedrl_jax._xla.reductions import totals


def bias_of(
    laws: Float[Array, "S S"], rewards: Float[Array, " S"], pinned: Int[Array, ""], rate: Array
) -> Float[Array, " S"]:
    """The bias that is 0 at the state `pinned`, for a chain with a law in each row.

    The chain also jumps to that state at a small `rate`, so that every chain has a solution.
    States are eliminated in turn (Grassmann, Taksar and Heyman, 1985). No probability is ever
    subtracted, so moves that are far too rare for iterations keep their digits. It needs 64 bits.
    """
    S = len(rewards)
    states = jnp.arange(S, dtype=jnp.int32)

    def eliminate(k: Array, tables: tuple[Array, ...]) -> tuple[Array, ...]:
        """A step from another state now lasts until the chain is past `k`."""
        moves, paid, duration = tables
        onward = jnp.where((states > k) | (states == pinned), get(moves, (k,)), 0)
        entering = jnp.where((states > k) | (states == pinned), get(moves, (ALL, k)), 0)
        stays = jnp.where(k == pinned, 0, entering / totals(onward)[0])
        paid, duration = (x + stays * get(x, (k,)) for x in (paid, duration))
        return moves + stays[:, None] * onward[None], paid, duration

    start = laws + rate * (states == pinned)[None], rewards, jnp.ones_like(rewards)
    moves, paid, duration = lax.fori_loop(jnp.int32(0), S, eliminate, start)
    paid -= duration * (get(paid, (pinned,)) / get(duration, (pinned,)))

    def substitute(done: Array, bias: Array) -> Array:
        k = S - 1 - done
        onward = jnp.where((states > k) | (states == pinned), get(moves, (k,)), 0)
        total, mass = totals(onward * bias, onward)
        return put(bias, (k,), jnp.where(k != pinned, (get(paid, (k,)) + total) / mass, 0))

    return lax.fori_loop(jnp.int32(0), S, substitute, jnp.zeros_like(rewards))
