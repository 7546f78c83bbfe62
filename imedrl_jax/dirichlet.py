"""Dirichlet draws for a whole table at once, far faster than one `jax.random.gamma` per entry."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from imedrl_jax.kernels.reductions import larger
from imedrl_jax.kernels.rows import column_maxima, column_sums, only_where
from imedrl_jax.sampling import quick_bits, to_quick_key, to_uniform

_MAX_ATTEMPTS = 64
"""Each succeeds at least 95 times in 100, unless a weight is NaN."""


def dirichlet(key: Array, weights: Float[Array, "n columns"]) -> Float[Array, "n columns"]:
    """A law from Dirichlet(weights) in each column. Logarithms keep tiny weights from underflow."""
    plain_key, general_key = jax.random.split(to_quick_key(key))
    shapes = weights.ravel()
    # A Gamma(1) variable is exponential, and under a flat prior most entries are such.
    exponential = jnp.log(-jnp.log(to_uniform(quick_bits(plain_key, shapes.shape))))
    entries = jnp.arange(shapes.size, dtype=jnp.int32)
    logs = only_where(shapes != 1, _log_gamma, (shapes, entries), general_key, exponential)
    logs = logs.reshape(weights.shape)
    masses = jnp.exp(logs - column_maxima(logs)[None])
    return masses * (1 / column_sums(masses))[None]


def _log_gamma(
    shapes: Float[Array, " n"], entries: Int[Array, " n"], key: Array
) -> Float[Array, " n"]:
    """Logarithms of Gamma draws, by Marsaglia and Tsang's rejection method.

    An entry's draw depends only on the key and on its number, so not on what is drawn with it.
    """
    d = jnp.where(shapes < 1, shapes + 1, shapes) - 1 / 3

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        logs, number = carry
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, number), entries)
        first, second = to_uniform(jax.random.key_data(keys)).T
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
