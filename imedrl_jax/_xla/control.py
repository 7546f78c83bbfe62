"""Keeping work where it was written."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

T = TypeVar("T")


def once_if(condition: Array, function: Callable[[T], T], state: T) -> T:
    """`function(state)` if the condition holds, and otherwise `state`.

    For a `cond`, XLA would copy the state, and under `vmap` the function would always run. This
    loop of at most one turn runs it only if some entry of the batch needs it.
    """

    def turn(carry: tuple[T, Array]) -> tuple[T, Array]:
        return function(carry[0]), jnp.bool(False)

    return lax.while_loop(lambda carry: carry[1], turn, (state, condition))[0]


def unhoisted(tables: T, changing: Any) -> T:
    """`tables`, tied to something that changes in the loop around them.

    Otherwise XLA moves the work on them out of a loop that seldom runs at all, into every step.
    """
    return lax.optimization_barrier((tables, changing))[0]


def computed_once(array: Array) -> Array:
    """`array`. XLA repeats an expression for each entry that uses it, but never a reduction."""
    bits = lax.bitcast_convert_type(array, f"int{8 * array.dtype.itemsize}")
    bits = lax.reduce(lax.broadcast(bits, (2,)), jnp.zeros((), bits.dtype), lax.bitwise_or, (0,))
    return lax.bitcast_convert_type(bits, array.dtype)
