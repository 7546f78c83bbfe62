"""Reads and masked writes of one entry or one slice."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from imedrl_jax.kernels.compilation import BATCH, unless_batched

T = TypeVar("T")
Index = tuple[ArrayLike | slice, ...]
ALL = slice(None)

_FREE_ELEMENTS = 2**20
"""A GPU passes over this many numbers in about the time that it takes to launch a kernel."""


def _corner(array: Array, index: Index) -> tuple[list[Array], list[int], list[int]]:
    """Start and shape of the window that `index` selects, and the axes that it drops."""
    full = (*index, *[ALL] * (array.ndim - len(index)))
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
        if lax.axis_size(BATCH) * array.size > _FREE_ELEMENTS:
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
