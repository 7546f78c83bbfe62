"""Extremes and sums that compile to short or vectorised code, and never to a library call."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real


def larger(x: ArrayLike, y: ArrayLike) -> Array:
    """`jnp.maximum` in one instruction instead of five: a NaN in `x` does not propagate."""
    return jnp.where(jnp.greater(x, y), x, y)


def smaller(x: ArrayLike, y: ArrayLike) -> Array:
    """`jnp.minimum`, likewise."""
    return jnp.where(jnp.less(x, y), x, y)


def greatest(values: Float[Array, " n"]) -> Float[Array, ""]:
    """`values.max()`, likewise."""
    return lax.reduce(
        values, np.array(-np.inf, values.dtype), lambda x, y: lax.select(lax.gt(x, y), x, y), (0,)
    )


def least(values: Float[Array, " n"]) -> Float[Array, ""]:
    """`values.min()`, likewise."""
    return lax.reduce(
        values, np.array(np.inf, values.dtype), lambda x, y: lax.select(lax.lt(x, y), x, y), (0,)
    )


def position_of_least(values: Float[Array, " n"]) -> Int[Array, ""]:
    """`values.argmin()`, likewise, except that it is n if no value is below ∞."""

    def lesser(x: tuple[Array, Array], y: tuple[Array, Array]) -> tuple[Array, Array]:
        takes = lax.lt(y[0], x[0]) | (lax.eq(y[0], x[0]) & lax.lt(y[1], x[1]))
        return lax.select(takes, y[0], x[0]), lax.select(takes, y[1], x[1])

    size = np.int32(len(values))
    positions = jnp.where(values < np.inf, jnp.arange(size, dtype=jnp.int32), size)
    return lax.reduce((values, positions), (np.array(np.inf, values.dtype), size), lesser, (0,))[1]


def first(mask: Bool[Array, " n"]) -> Int[Array, ""]:
    """The position of the first entry that is set, or n if none is."""
    return jnp.where(mask, jnp.arange(len(mask), dtype=jnp.int32), len(mask)).min()


def totals(*arrays: Array) -> tuple[Array, ...]:
    """The sum of each array, in one pass."""
    zeros = tuple(np.zeros((), array.dtype) for array in arrays)
    axes = range(arrays[0].ndim)
    return tuple(lax.reduce(arrays, zeros, lambda x, y: tuple(map(lax.add, x, y)), axes))


def mean(values: Float[Array, " n"]) -> Float[Array, ""]:
    """`values.mean()` in eight lanes. A plain sum waits for each addition before the next."""
    if not 8 < len(values) <= 256:  # longer sums would take too long to compile
        return values.mean()
    whole = len(values) // 8 * 8
    lanes = functools.reduce(jnp.add, jnp.split(values[:whole], whole // 8))
    return (lanes.sum() + values[whole:].sum()) / len(values)


def compensated_add(total: Array, remainder: Array, term: Array) -> tuple[Array, Array]:
    """Kahan's step: the new total, and what rounding has left out of it."""
    term += remainder
    new = total + term
    return new, term - (new - total)


def extremes(
    values: Float[Array, " n"], others: Float[Array, " n"] | None = None
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The least value, and the greatest value or the greatest of the `others`."""
    others = values if others is None else others
    if len(values) <= 8:
        return least(values), greatest(others)
    # Integer reductions vectorise, and floats order as their sign-and-magnitude bits do.
    integers = np.iinfo(f"int{8 * values.dtype.itemsize}")

    def flip(bits: Array) -> Array:
        return bits ^ ((bits >> (integers.bits - 1)) & integers.max)

    low, high = lax.reduce(
        tuple(flip(lax.bitcast_convert_type(x, integers.dtype)) for x in (values, others)),
        (integers.dtype.type(integers.max), integers.dtype.type(integers.min)),
        lambda x, y: (lax.min(x[0], y[0]), lax.max(x[1], y[1])),
        (0,),
    )
    return (
        lax.bitcast_convert_type(flip(low), values.dtype),
        lax.bitcast_convert_type(flip(high), values.dtype),
    )


def maxima_of_rows(rows: Float[Array, "m n"]) -> Float[Array, " m"]:
    """`rows.max(axis=1)`."""
    return jax.vmap(lambda row: extremes(row)[1])(rows)


def greatest_row(rows: Real[Array, "m *n"]) -> Real[Array, "*n"]:
    """`rows.max(axis=0)`, by folding the rows in half."""
    while (m := len(rows)) > 1:
        rows = larger(rows[: (m + 1) // 2], rows[m // 2 :])
    return rows[0]
