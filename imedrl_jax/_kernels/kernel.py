"""A function as a kernel, which is called inside `jit` on JAX's own buffers."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from imedrl_jax._kernels import cuda, graph, host
from imedrl_jax._kernels.source import Source, translate
from imedrl_jax.common.pytrees import is_key

_sources: weakref.WeakKeyDictionary[Any, dict[Any, Source]] = weakref.WeakKeyDictionary()
"""By traced program, so that each lasts as long as JAX remembers that."""

_compiling = threading.Lock()
_DLPACK_CPU = 1


class Kernel:
    """`function(state, inputs)`, which returns a new state, for each row of a batch.

    `states` has rows, and so have the leaves of `inputs` that are `batched`. Only their shapes
    matter here. Raises `UntranslatableError` for an operation that has no translation.
    """

    def __init__(
        self, function: Callable[..., Any], states: Any, inputs: Any, batched: Any
    ) -> None:
        flags = jax.tree.map(lambda _: True, states), batched
        shapes = jax.tree.map(_one_row, (states, inputs), flags)
        traced = jax.jit(function).trace(*shapes).jaxpr
        # What the function closes over is an input too, since it may be large.
        self._constants = list(traced.consts)
        rows = *jax.tree.leaves(flags), *[False] * len(self._constants)

        def closed(arguments: Any, constants: Any) -> Any:
            return jax.core.eval_jaxpr(traced.jaxpr, constants, *jax.tree.leaves(arguments))

        if rows not in (known := _sources.setdefault(traced, {})):
            program = graph.read(closed, shapes, list(map(_one_row, traced.consts)))
            known[rows] = translate(program, rows)
        self.source = known[rows]

    def prepare(self, device: Any) -> None:
        """Compile it now. Inside a compiled program, JAX would wrap an error in its own."""
        _launcher(self.source, None if device.platform == "cpu" else device.local_hardware_id)

    def __call__(self, states: Any, inputs: Any) -> Any:
        old, structure = jax.tree.flatten(states)
        arrays = [_as_numbers(x) for x in jax.tree.leaves((old, inputs, self._constants))]
        source, count, rows = self.source, len(old), len(old[0])

        def run(context: Any, outputs: Any, *given: Any) -> None:
            kind, ordinal = outputs[-1].__dlpack_device__()
            launch = _launcher(source, None if kind == _DLPACK_CPU else ordinal)
            launch(context, [*outputs[:-1], *given[count:], outputs[-1]], rows)

        scratch = jax.ShapeDtypeStruct((rows, source.scratch_bytes // 4), np.uint32)
        aliases = {i: i for i in range(count)}
        call = buffer_callback(run, [*arrays[:count], scratch], input_output_aliases=aliases)
        *new, _ = call(*arrays)
        return jax.tree.unflatten(structure, map(_like, new, old))


def _launcher(source: Source, gpu: int | None) -> Callable[..., None]:
    with _compiling:  # several devices would each do the same work
        return host.launcher(source.text) if gpu is None else cuda.launcher(source.text, gpu)


def _one_row(x: Any, batched: bool = False) -> jax.ShapeDtypeStruct:
    kind = x if isinstance(x, jax.ShapeDtypeStruct) else jax.typeof(x)
    return jax.ShapeDtypeStruct(kind.shape[batched:], kind.dtype, weak_type=kind.weak_type)


def _as_numbers(x: Any) -> Any:
    return jax.random.key_data(x) if is_key(x) else x


def _like(numbers: Any, old: Any) -> Any:
    if not is_key(old):
        return numbers
    return jax.random.wrap_key_data(numbers, impl=jax.random.key_impl(old))
