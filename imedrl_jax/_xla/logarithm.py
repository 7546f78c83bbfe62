"""A logarithm that vectorises in 64 bits, where XLA calls the C library for each entry."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_ROOT_HALF = np.float64(math.sqrt(0.5)).view(np.int64)


@jax.custom_jvp
def logarithm(x: Array) -> Array:
    """`jnp.log` of positive, finite numbers."""
    if x.dtype != np.float64:
        return jnp.log(x)
    # x = m·2^e with m within a factor √2 of 1, and log m = 2·atanh(s).
    bits = lax.bitcast_convert_type(x, np.int64)
    exponent = (bits - _ROOT_HALF) >> 52
    m = lax.bitcast_convert_type(bits - (exponent << 52), np.float64)
    s, series = (m - 1) / (m + 1), jnp.zeros_like(x)
    for power in range(21, 0, -2):
        series = series * (s * s) + 2 / power
    return exponent.astype(np.int32) * math.log(2) + s * series


logarithm.defjvps(lambda tangent, _, x: tangent / x)
