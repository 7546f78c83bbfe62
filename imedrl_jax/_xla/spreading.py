"""Splitting a batch over the devices of the program around it.

XLA cannot split a loop over rows, nor a kernel of ours, so every device would do all the work.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")


def spread(function: Callable[..., T], batched: Any, *args: Any) -> T:
    """`function(*args)`, whose results have rows, as do the leaves that are flagged `batched`."""
    meshes = [jax.typeof(x).sharding.mesh for x in jax.tree.leaves(args)]
    mesh = max(jax.sharding.get_abstract_mesh(), *meshes, key=lambda mesh: mesh.size)
    if mesh.size <= 1 or not mesh.are_all_axes_auto:
        return function(*args)
    pairs = zip(jax.tree.leaves(args), jax.tree.leaves(batched), strict=True)
    rows, split = next(len(x) for x, flag in pairs if flag), jax.P(mesh.axis_names)
    filled = np.arange(rows + -rows % mesh.size) % rows
    args = jax.tree.map(lambda x, flag: x[filled] if flag else x, args, batched)
    specs = jax.tree.map(lambda flag: split if flag else jax.P(), batched)
    on_each = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return jax.tree.map(lambda x: x[:rows], on_each(*args))
