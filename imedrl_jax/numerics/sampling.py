"""Draws from finite laws, by comparing random bits with integer thresholds.

Probabilities are rounded to multiples of 2⁻³¹. One that is zero stays zero and one that is
positive stays positive, which sums of floats do not guarantee.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, UInt32

from imedrl_jax._xla.indexing import Index, get
from imedrl_jax._xla.wide import in_64_bits

Noise = UInt32[Array, "2"]
"""The random bits of one step: a word for the next state, and a word for the reward."""

_CERTAIN = 2**31
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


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


def quick_words(key: Array, counter: tuple[ArrayLike, ...]) -> tuple[Array, ...]:
    """Four random words for each counter of four words, independent of `key`'s own draws.

    This is Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), which a CPU computes several
    times faster than JAX's default. JAX 0.10's own does not compile for several devices.
    """
    words = jnp.broadcast_arrays(*(jnp.asarray(x, jnp.uint32) for x in counter))
    return in_64_bits(_philox, jax.random.key_data(key)[-2:], tuple(words))


def quick_key(key: Array, counter: tuple[ArrayLike, ...]) -> Array:
    """A new key for each counter."""
    return to_key(jnp.stack(quick_words(key, counter)[:2], -1))


def quick_bits(key: Array, size: int | None = None) -> UInt32[Array, "..."]:
    """One random word, or a vector of them."""
    a, b, c, d = quick_words(key, (0, 0 if size is None else jnp.arange(size), 0, 0))
    return a ^ b ^ c ^ d


def quick_uniform(key: Array, size: int | None = None) -> Float[Array, "..."]:
    """One number or a vector, uniform on (0, 1). It is several times faster than JAX's own."""
    return to_uniform(quick_bits(key, size))


def _philox(key: Array, words: tuple[Array, ...]) -> tuple[Array, ...]:
    def half_round(word: Array, other: Array, factor: int, salt: Array) -> tuple[Array, Array]:
        product = word.astype(np.uint64) * np.uint64(factor)
        return (product >> 32).astype(np.uint32) ^ other ^ salt, word * np.uint32(factor)

    for turn in range(10):
        salts = [key[i] + np.uint32(turn * x % 2**32) for i, x in enumerate(_KEY_STEPS)]
        words = (
            *half_round(words[2], words[1], 0xCD9E8D57, salts[0]),
            *half_round(words[0], words[3], 0xD2511F53, salts[1]),
        )
    return words
