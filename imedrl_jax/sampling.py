"""Draws from finite laws, by comparing random bits with integer thresholds.

Probabilities are rounded to multiples of 2⁻³¹. One that is zero stays zero and one that is
positive stays positive, which sums of floats do not guarantee.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from imedrl_jax.kernels.indexing import Index, get

Noise = UInt32[Array, "2"]
"""The random bits of one step: a word for the next state, and a word for the reward."""

_CERTAIN = 2**31


def to_thresholds(probabilities: Float[Array, "*batch n"]) -> UInt32[Array, "*batch n"]:
    """Cumulative integer masses along the last axis. The likeliest outcome absorbs rounding."""
    mass = jnp.round(probabilities * float(_CERTAIN)).astype(jnp.uint32)
    mass = jnp.where(probabilities > 0, jnp.maximum(mass, 1), 0)
    missing = jnp.uint32(_CERTAIN) - mass.sum(-1, keepdims=True, dtype=jnp.uint32)
    outcomes = lax.broadcasted_iota(jnp.int32, mass.shape, mass.ndim - 1)
    likeliest = outcomes == mass.argmax(-1, keepdims=True)
    return jnp.cumsum(mass + jnp.where(likeliest, missing, 0), -1, dtype=jnp.uint32)


def draw(thresholds: UInt32[Array, "*batch n"], row: Index, bits: ArrayLike) -> Int[Array, ""]:
    """An outcome of the law `thresholds[row]`, from one random word."""
    point = jnp.right_shift(bits, 1)
    outcome, remaining = jnp.int32(0), thresholds.shape[-1]
    if remaining <= 16:
        return (get(thresholds, row)[:-1] <= point).sum(dtype=jnp.int32)
    while remaining > 1:
        half = remaining // 2
        beyond = get(thresholds, (*row, outcome + (half - 1))) <= point
        outcome, remaining = jnp.where(beyond, outcome + half, outcome), remaining - half
    return outcome


def to_uniform(bits: ArrayLike) -> Float[Array, "..."]:
    """A uniform number strictly between 0 and 1, from each word."""
    value = (jnp.asarray(bits).astype(float) + 0.5) * 2.0**-32
    return jnp.minimum(value, 1 - jnp.finfo(value.dtype).epsneg)


def to_key(words: UInt32[Array, "2"]) -> Array:
    """The random key made of two words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def to_quick_key(key: Array) -> Array:
    """A key of Philox, which a CPU computes several times faster, independent of `key`'s draws."""
    words = jnp.resize(jax.random.key_data(key)[-2:], (2,))
    return jax.random.wrap_key_data(words, impl="philox4x32")


def quick_bits(key: Array, shape: tuple[int, ...] = ()) -> UInt32[Array, "..."]:
    """Random words from `to_quick_key(key)`."""
    return jax.random.bits(to_quick_key(key), shape, jnp.uint32)
