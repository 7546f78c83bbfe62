"""Where each run has got to, kept compactly on the host so that it can go on later.

A snapshot is a signature of the run's names, shapes and types, and then its compressed bytes.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import zstandard

from imedrl_jax.common.pytrees import is_key


def pack(carries: Any, slots: np.ndarray) -> np.ndarray:
    """The snapshots of the runs in `slots`, as an array of `bytes`."""
    rows = np.concatenate([_as_bytes(x)[slots] for x in jax.tree.leaves(carries)], axis=1)
    signature, compressor = _signature(carries), zstandard.ZstdCompressor(level=-5)
    return np.array([signature + compressor.compress(row) for row in rows], object)


def usable(carries: Any, snapshots: Sequence[bytes] | np.ndarray) -> np.ndarray:
    """Which of the snapshots are of runs like these."""
    signature = _signature(carries)
    return np.array([x.startswith(signature) for x in snapshots], bool)


def unpack(carries: Any, slots: np.ndarray, snapshots: np.ndarray) -> Any:
    """`carries` on the host, with the runs in `slots` replaced by their snapshots."""
    leaves, structure = jax.tree.flatten(carries)
    columns, reader = [_as_bytes(x).copy() for x in leaves], zstandard.ZstdDecompressor()
    edges = np.cumsum([0, *(x.shape[1] for x in columns)])
    rows = np.array(
        [np.frombuffer(reader.stream_reader(x[4:]).read(edges[-1]), np.uint8) for x in snapshots]
    )
    for column, start, end in zip(columns, edges, edges[1:], strict=False):
        column[slots] = rows[:, start:end]
    return jax.tree.unflatten(structure, map(_from_bytes, columns, leaves))


def zeros(shapes: Any, count: int) -> Any:
    """So many carries, without compiling anything unless they hold a key."""
    return jax.tree.map(
        lambda x: (jax.numpy if is_key(x) else np).zeros((count, *x.shape), x.dtype), shapes
    )


def _signature(carries: Any) -> bytes:
    leaves = jax.tree.leaves_with_path(carries)
    names = [f"{jax.tree_util.keystr(path)} {x.dtype} {x.shape[1:]}" for path, x in leaves]
    return zlib.crc32(",".join(names).encode()).to_bytes(4)


def _as_bytes(leaf: Any) -> np.ndarray:
    array = np.ascontiguousarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    return array.reshape(len(array), array.size // len(array)).view(np.uint8)


def _from_bytes(column: np.ndarray, like: Any) -> Any:
    if not is_key(like):
        return column.view(like.dtype).reshape(like.shape)
    data: Any = column.view(np.uint32).reshape(*like.shape, -1)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(like))
