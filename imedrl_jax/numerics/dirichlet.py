"""Gamma, Dirichlet and Beta draws that vectorise, and so are far faster than `jax.random`'s."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from imedrl_jax._xla.reductions import larger
from imedrl_jax._xla.rows import column_maxima, column_sums, only_where
from imedrl_jax.numerics.sampling import quick_bits, quick_key, quick_words, to_uniform

_MAX_ATTEMPTS = 64
"""Each succeeds at least 95 times in 100, unless a shape is NaN."""


def log_gammas(key: Array, shapes: Float[Array, "..."]) -> Float[Array, "..."]:
    """Logarithms of Gamma draws, which unlike the draws do not underflow for tiny shapes."""
    plain_key, general_key = (quick_key(key, (0, 0, 0, i)) for i in (0, 1))
    flat, entries = shapes.ravel(), jnp.arange(shapes.size, dtype=jnp.int32)
    # A Gamma(1) variable is exponential, and under a flat prior most entries are such.
    exponential = jnp.log(-jnp.log(to_uniform(quick_bits(plain_key, len(flat)))))
    logs = only_where(flat != 1, _log_gamma, (flat, entries), general_key, exponential)
    return logs.reshape(shapes.shape)


def to_dirichlet(logs: Float[Array, "n columns"]) -> Float[Array, "n columns"]:
    """From `log_gammas` of some weights, a draw from Dirichlet(weights) in each column."""
    masses = jnp.exp(logs - column_maxima(logs)[None])
    return masses * (1 / column_sums(masses))[None]


def beta(key: Array, first: Array, second: Array) -> Float[Array, ""]:
    """One draw from Beta(first, second)."""
    logs = _log_gamma(jnp.stack([first, second]), jnp.arange(2, dtype=jnp.int32), key)
    return jax.nn.sigmoid(logs[0] - logs[1])


def _log_gamma(
    shapes: Float[Array, " n"], entries: Int[Array, " n"], key: Array
) -> Float[Array, " n"]:
    """Logarithms of Gamma draws, by Marsaglia and Tsang's rejection method.

    An entry's draw depends only on the key and on its number, so not on what is drawn with it.
    """
    d = jnp.where(shapes < 1, shapes + 1, shapes) - 1 / 3

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        logs, number = carry
        words = quick_words(quick_key(key, (0, 0, 0, number)), (0, 0, 0, entries))
        first, second = to_uniform(jnp.stack(words[:2]))
        y = lax.erf_inv(2 * first - 1) * lax.rsqrt(4.5 * d)
        log = jnp.log1p(y)
        # log(1 + y) beyond its cubic term. For a large shape only the series keeps any digits.
        series = -(y**4) * (1 / 4 - y * (1 / 5 - y * (1 / 6 - y / 7)))
        tail = jnp.where(jnp.abs(y) < 0.03, series, log - y * (1 - y * (1 / 2 - y / 3)))
        margin = jnp.log(second) - 3 * d * tail
        # Given acceptance, the margin is again the logarithm of a uniform variable U, and
        # Gamma(a) is Gamma(a + 1)·U^(1/a).
        drawn = jnp.log(d) + 3 * log + jnp.where(shapes < 1, larger(margin / shapes, -1e37), 0)
        return jnp.where((logs == jnp.inf) & (margin < 0), drawn, logs), number + 1

    def pending(carry: tuple[Array, Array]) -> Array:
        return (carry[0] == jnp.inf).any() & (carry[1] < _MAX_ATTEMPTS)

    return lax.while_loop(pending, attempt, (jnp.full_like(shapes, jnp.inf), jnp.int32(0)))[0]
