"""Array operations in the forms that XLA compiles best inside a long loop.

On a CPU a replication is compiled as one function (`one_function`). There, ordinary indexing
pays for bounds logic, float reductions stay scalar, and large reductions become library calls
that do not compile at all. The functions here avoid all three.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, ArrayLike, Bool, Float, Int

T = TypeVar("T")
Index = tuple[ArrayLike | slice, ...]

# LLVM unrolls loops up to this length into scalar code, and vectorises longer ones.
SHORT_LOOP = 32

# A GPU passes over this many numbers in about the time that it takes to launch a kernel.
_FREE_ELEMENTS = 2**20
_BATCH = "imedrl_jax.runs"


def _corner(array: Array, index: Index) -> tuple[list[Array], list[int], list[int]]:
    """Start and shape of the window that `index` selects, and the axes that it drops."""
    full = (*index, *[slice(None)] * (array.ndim - len(index)))
    dropped = [axis for axis, i in enumerate(full) if not isinstance(i, slice)]
    start = [lax.convert_element_type(0 if isinstance(i, slice) else i, np.uint32) for i in full]
    return start, [1 if axis in dropped else n for axis, n in enumerate(array.shape)], dropped


def get(array: Array, index: Index) -> Array:
    """`array[index]`, for scalars that are in range and whole slices."""
    start, shape, dropped = _corner(array, index)
    window = lax.dynamic_slice(array, start, shape, allow_negative_indices=False)
    return lax.squeeze(window, dropped)


def put(array: Array, index: Index, value: ArrayLike, when: ArrayLike = True) -> Array:
    """`array.at[index].set(value)` if `when` holds."""
    start, shape, dropped = _corner(array, index)
    window = lax.reshape(lax.convert_element_type(value, array.dtype), shape)
    masked = when is not True

    def in_place(array: Array, start: Any, window: Any, when: Any) -> Array:
        if masked:
            old = lax.dynamic_slice(array, start, shape, allow_negative_indices=False)
            window = jnp.where(when, window, old)
        return lax.dynamic_update_slice(array, window, start, allow_negative_indices=False)

    def elementwise(array: Array, start: Any, window: Any, when: Any) -> Array:
        """On a GPU a scatter is a kernel of its own, whereas this fuses with its neighbours."""
        if lax.axis_size(_BATCH) * array.size > _FREE_ELEMENTS:
            return in_place(array, start, window, when)
        for axis in dropped:
            when &= lax.broadcasted_iota(np.uint32, array.shape, axis) == start[axis]
        return jnp.where(when, window, array)

    return unless_batched(in_place, elementwise)(array, start, window, when)


def select(when: ArrayLike, new: T, old: T) -> T:
    """`new` if `when` holds, else `old`. Leaves that are the same object cost nothing."""
    if when is True:
        return new
    return jax.tree.map(lambda x, y: x if x is y else jnp.where(when, x, y), new, old)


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


def extremes(values: Float[Array, " n"]) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The least and the greatest value."""
    if len(values) <= 8:
        return least(values), greatest(values)
    # Integer reductions vectorise, and floats order as their sign-and-magnitude bits do.
    integers = np.iinfo(f"int{8 * values.dtype.itemsize}")

    def flip(bits: Array) -> Array:
        return bits ^ ((bits >> (integers.bits - 1)) & integers.max)

    ranks = flip(lax.bitcast_convert_type(values, integers.dtype))
    low, high = lax.reduce(
        (ranks, ranks),
        (integers.dtype.type(integers.max), integers.dtype.type(integers.min)),
        lambda x, y: (lax.min(x[0], y[0]), lax.max(x[1], y[1])),
        (0,),
    )
    return (
        lax.bitcast_convert_type(flip(low), values.dtype),
        lax.bitcast_convert_type(flip(high), values.dtype),
    )


def greatest_row(rows: Float[Array, "m n"]) -> Float[Array, " n"]:
    """`rows.max(axis=0)`, by folding the rows in half."""
    while (m := len(rows)) > 1:
        rows = larger(rows[: (m + 1) // 2], rows[m // 2 :])
    return rows[0]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded(values: Float[Array, " n"]) -> Float[Array, " m"]:
    """`values`, and zeros up to a length at which a loop has no scalar remainder."""
    if len(values) <= 8:
        return values
    size = round_up(max(len(values), SHORT_LOOP + 1), 16)
    return lax.dynamic_update_slice(jnp.zeros(size, values.dtype), values, (0,))


def unless_batched(alone: Callable[..., T], batched: Callable[..., T]) -> Callable[..., T]:
    """One function in two forms: `alone` may loop over its data; under `vmap`, `batched` runs.

    Both take all their arrays as arguments.
    """
    function = custom_vmap(alone)

    @function.def_vmap
    def _(_size: int, is_batched: list[Any], *args: Any) -> tuple[T, Any]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))
        out = jax.vmap(batched, in_axes=axes, axis_name=_BATCH)(*args)
        return out, jax.tree.map(lambda _: True, out)

    return function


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
    if len(vector) <= SHORT_LOOP:
        return dot(vector, matrix)
    return unless_batched(_row_by_row, dot)(vector, matrix)


def one_function(function: Callable[..., T]) -> Callable[..., T]:
    """Have XLA's CPU back end compile `function` whole, not as a kernel for each operation.

    It must not be batched, nor hold a scatter, a sort, a callback or a library call.
    """

    # JAX 0.10 aborts the process if XLA simplifies away all uses of an argument. So one entry of
    # each is an extra output, and the barriers hide constant inputs and keep those outputs alive.
    @jax.jit
    def whole_loop(args: Any) -> tuple[T, list[Array]]:
        return function(*args), [x.ravel()[:1] for x in jax.tree.leaves(args)]

    def tagged(*args: Any) -> T:
        outputs = whole_loop(lax.optimization_barrier(args))
        outputs = set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")
        return lax.optimization_barrier(outputs)[0]

    return tagged
