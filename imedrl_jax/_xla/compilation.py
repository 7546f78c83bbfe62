"""Telling XLA how to compile a function: whole on a CPU, or in another form when batched."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array

T = TypeVar("T")

BATCH = "imedrl_jax.runs"
"""The name of the axis that the batched form of `unless_batched` is mapped over."""

BRIEFLY = {"xla_backend_optimization_level": 1}
"""Compiler options for a program that runs so seldom that more would not pay."""

IN_PLACE = {"xla_cpu_copy_insertion_use_region_analysis": True}
"""Without these, older XLA copies a table that a step both reads and writes."""
if jax.__version_info__ >= (0, 12):
    IN_PLACE = {}


def unless_batched(alone: Callable[..., T], batched: Callable[..., T]) -> Callable[..., T]:
    """One function in two forms: `alone` may loop over its data; under `vmap`, `batched` runs.

    Both take all their arrays as arguments.
    """
    function = custom_vmap(alone)

    @function.def_vmap
    def _(_size: int, is_batched: list[Any], *args: Any) -> tuple[T, Any]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))
        out = jax.vmap(batched, in_axes=axes, axis_name=BATCH)(*args)
        return out, jax.tree.map(lambda _: True, out)

    return function


def one_function(function: Callable[..., T]) -> Callable[..., T]:
    """Have XLA's CPU back end compile `function` whole, not as a kernel for each operation.

    It must not be batched, nor hold a library call: `programs.for_cpu` sees to that.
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


def side_by_side_on_cpu(
    alone: Callable[..., Array], columns: Callable[..., Array]
) -> Callable[..., Array]:
    """`alone`, but with a `vmap` that is fast on a CPU.

    There, the innermost batch goes to `columns` on the last axis of every argument, and is compiled
    as `one_function`. The entries of any outer batch take turns, so that each stays in the cache.
    """
    function = custom_vmap(alone)

    @function.def_vmap
    def _(size: int, is_batched: list[Any], *args: Any) -> tuple[Array, bool]:
        def on_cpu(*args: Any) -> Array:
            last = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), args)
            return sequential_vmap(one_function(columns))(*last)

        def spread(x: Array, flag: bool) -> Array:
            return x if flag else jnp.broadcast_to(x, (size, *x.shape))

        args = jax.tree.map(spread, args, tuple(is_batched))
        return lax.platform_dependent(*args, cpu=on_cpu, default=jax.vmap(alone)), True

    return function


def in_turn_on_cpu(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, whose `vmap` on a CPU is a loop: it stays in the cache, and no entry waits."""

    @jax.custom_jvp
    def looping(*args: Any) -> T:
        return lax.platform_dependent(*args, cpu=sequential_vmap(function), default=function)

    looping.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    return looping
