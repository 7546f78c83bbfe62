"""Matrix-vector products, and the padding that lets them vectorise."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from imedrl_jax._xla.compilation import unless_batched
from imedrl_jax._xla.indexing import get

_SHORT_LOOP = 32
"""LLVM unrolls loops up to this length into scalar code, and vectorises longer ones."""


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded(values: Float[Array, " n"]) -> Float[Array, " m"]:
    """`values`, and zeros up to a length at which a loop has no scalar remainder."""
    if len(values) <= 8:
        return values
    size = round_up(max(len(values), _SHORT_LOOP + 1), 16)
    return lax.dynamic_update_slice(jnp.zeros(size, values.dtype), values, (0,))


def dot(x: Array, y: Array) -> Array:
    """`x @ y` at full precision. A GPU must be asked for it; a CPU that is asked runs slower."""
    exact = functools.partial(jnp.dot, precision="highest")
    return lax.platform_dependent(x, y, cpu=jnp.dot, default=exact)


def _row_by_row(vector: Float[Array, " m"], matrix: Float[Array, "m n"]) -> Float[Array, " n"]:
    size = len(vector)
    guarded = jnp.append(vector, 1)

    def next_nonzero(row: Array) -> Array:
        return lax.while_loop(lambda i: get(guarded, (i,)) == 0, lambda i: i + 1, row)

    def add_row(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        row, total = carry
        return next_nonzero(row + 1), total + get(vector, (row,)) * get(matrix, (row,))

    start = next_nonzero(jnp.int32(0)), jnp.zeros(matrix.shape[1], matrix.dtype)
    return lax.while_loop(lambda carry: carry[0] < size, add_row, start)[1]


def sparse_product(vector: Float[Array, " m"], matrix: Float[Array, "m n"]) -> Float[Array, " n"]:
    """`vector @ matrix`, for a vector that is mostly zeros."""
    if len(vector) <= _SHORT_LOOP:
        return dot(vector, matrix)
    return unless_batched(_row_by_row, dot)(vector, matrix)
