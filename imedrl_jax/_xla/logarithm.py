"""A short logarithm. XLA's own minds special values, and in 64 bits calls the C library."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array


@jax.custom_jvp
def logarithm(x: Array) -> Array:
    """`jnp.log` of positive, finite numbers."""
    # x = m·2^e with m within a factor √2 of 1, and log m = 2·atanh(s).
    digits, integer = jnp.finfo(x.dtype).nmant, f"int{8 * x.dtype.itemsize}"
    bits = lax.bitcast_convert_type(x, integer)
    exponent = (bits - np.array(math.sqrt(0.5), x.dtype).view(integer)) >> digits
    m = lax.bitcast_convert_type(bits - (exponent << digits), x.dtype)
    s, last = (m - 1) / (m + 1), 21 if digits > 23 else 7
    series: Any = 2 / last
    for power in range(last - 2, 0, -2):
        series = series * (s * s) + 2 / power
    return exponent.astype(np.int32).astype(x.dtype) * math.log(2) + s * series


logarithm.defjvps(lambda tangent, _, x: tangent / x)
