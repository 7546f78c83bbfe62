"""Reads and writes of one entry or one slice, and masking a function that makes such writes."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from imedrl_jax._xla.compilation import BATCH, unless_batched

T = TypeVar("T")
Index = tuple[ArrayLike | slice, ...]
ALL = slice(None)

_FREE_ELEMENTS = 2**20
"""A GPU passes over this many numbers in about the time that it takes to launch a kernel."""

_mask: ContextVar[tuple[Any, dict[int, tuple[Array, Array]]]] = ContextVar("mask")
"""Within `masked`: its condition and, by id, each array that equals a leaf unless that holds."""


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


def put(array: Array, index: Index, value: ArrayLike) -> Array:
    """`array.at[index].set(value)`, likewise."""
    start, shape, dropped = _corner(array, index)
    window = lax.reshape(lax.convert_element_type(value, array.dtype), shape)
    when, known = _mask.get((True, {}))
    _, leaf = known.get(id(array), (None, None))

    def in_place(array: Array, start: Any, window: Any, when: Any) -> Array:
        if leaf is not None:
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

    write = unless_batched(in_place, elementwise)
    written = write(array, start, window, True if leaf is None else when)
    if leaf is not None:
        known[id(written)] = written, leaf
    return written


def add(array: Array, index: Index, value: ArrayLike) -> Array:
    """`array.at[index].add(value)`, likewise."""
    return put(array, index, get(array, index) + value)


def masked(when: Array, function: Callable[[T], T], state: T) -> T:
    """`function(state)` if `when` holds, and otherwise `state`, with no branch.

    A table that the function changes only through `put` costs one masked write, and not a copy.
    """
    known = {id(x): (x, x) for x in jax.tree.leaves(state)}
    token = _mask.set((when, known))
    try:
        changed = function(state)
    finally:
        _mask.reset(token)

    def merged(new: Array, old: Array) -> Array:
        return new if known.get(id(new), (None, None))[1] is old else jnp.where(when, new, old)

    return jax.tree.map(merged, changed, state)
