"""Writing a computation once, for NumPy on the host and for JAX in compiled code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class Backend(NamedTuple):
    xp: Any
    loop: Callable[..., Any]  # as `lax.while_loop`
    total: Callable[[Any], Any]  # the sum along the last axis, which it keeps

    def repeat(self, times: int, body: Callable[[Any], Any], carry: Any) -> Any:
        return self.loop(lambda c: c[0] < times, lambda c: (c[0] + 1, body(c[1])), (0, carry))[1]


def _host_loop(goes_on: Callable[[Any], Any], body: Callable[[Any], Any], carry: Any) -> Any:
    while goes_on(carry):
        carry = body(carry)
    return carry


def _inline_total(x: Any) -> Any:
    """XLA hands a large plain sum to a library, but not a sum of two arrays at once."""
    zeros = (np.zeros((), x.dtype),) * 2
    sums = lax.reduce((x, -x), zeros, lambda a, b: (a[0] + b[0], a[1] + b[1]), (x.ndim - 1,))
    return (sums[0] - sums[1])[..., None] / 2


def backend_of(array: Any) -> Backend:
    if isinstance(array, jax.Array):
        return Backend(jnp, lax.while_loop, _inline_total)
    return Backend(np, _host_loop, lambda x: x.sum(-1, keepdims=True))
