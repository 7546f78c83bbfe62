"""Where each run has got to, kept compactly on the host so that it can go on later."""

import zlib
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np


@dataclass(frozen=True, eq=False)
class Snapshots:
    """Each run's carry as 32-bit words: a bit for each word, and then those that are not 0.

    A learner's large tables are mostly zeros, so this is far smaller than the carry itself.
    """

    layout: int
    """A checksum of the carry's names, shapes and types."""
    runs: list[np.ndarray | None]

    @classmethod
    def none(cls, count: int) -> "Snapshots":
        return cls(0, [None] * count)

    def take(self, rows: Any) -> "Snapshots":
        return Snapshots(self.layout, [self.runs[row] for row in rows])


def layout_of(carry: Any) -> int:
    leaves = jax.tree.leaves_with_path(carry)
    names = [f"{jax.tree_util.keystr(path)} {x.dtype} {x.shape}" for path, x in leaves]
    return zlib.crc32(",".join(names).encode())


def pack(carries: Any, slots: np.ndarray) -> list[np.ndarray]:
    """The snapshots of the runs in `slots`."""
    columns = [_as_bytes(x)[slots] for x in jax.tree.leaves(carries)]
    padding = np.zeros((len(slots), -sum(x.shape[1] for x in columns) % 128), np.uint8)
    words = np.concatenate([*columns, padding], axis=1).view(np.uint32)
    used = words != 0
    masks = np.packbits(used, axis=1).view(np.uint32)
    return [np.concatenate([m, w[u]]) for m, w, u in zip(masks, words, used, strict=True)]


def unpack(carries: Any, slots: np.ndarray, snapshots: list[Any]) -> Any:
    """`carries` on the host, with the runs in `slots` replaced by their snapshots."""
    leaves, structure = jax.tree.flatten(carries)
    columns = [_as_bytes(x).copy() for x in leaves]
    edges = np.cumsum([0, *(x.shape[1] for x in columns)])
    mask_size = -(-edges[-1] // 128)
    words = np.zeros((len(slots), 32 * mask_size), np.uint32)
    for row, snapshot in zip(words, snapshots, strict=True):
        row[np.unpackbits(snapshot[:mask_size].view(np.uint8)).view(bool)] = snapshot[mask_size:]
    for column, start, end in zip(columns, edges, edges[1:], strict=False):
        column[slots] = words.view(np.uint8)[:, start:end]
    return jax.tree.unflatten(structure, map(_from_bytes, columns, leaves))


def zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """A leaf of a carry, without compiling anything unless it is a key."""
    is_key = jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    return jax.numpy.zeros(shape, dtype) if is_key else np.zeros(shape, dtype)


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_bytes(leaf: Any) -> np.ndarray:
    array = np.ascontiguousarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return array.reshape(len(array), array.size // len(array)).view(np.uint8)


def _from_bytes(column: np.ndarray, like: Any) -> Any:
    if not _is_key(like):
        return column.view(like.dtype).reshape(like.shape)
    data: Any = column.view(np.uint32).reshape(*like.shape, -1)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(like))
