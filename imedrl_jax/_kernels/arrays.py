"""Arrays as the kernel sees them: most are never stored, but give an expression for each entry."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

Position = int | str
"""Along one axis: a number, or an expression of the type `int`."""

Index = Sequence[Position]
Entries = Callable[[Index], str]

SMALL = 16
"""Loops over so few entries are unrolled, so that such arrays can live in registers."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """A variable. With less than two entries, it is no array."""

    name: str
    size: int
    dtype: np.dtype


@dataclass(frozen=True, eq=False)
class Array:
    shape: tuple[int, ...]
    dtype: np.dtype
    entries: Entries
    sources: frozenset[Buffer] = frozenset()
    """Those that its entries read."""
    shuffled: frozenset[Buffer] = frozenset()
    """Those of them that an entry may read at another place than its own."""
    costly: bool = False
    """Whether an entry takes arithmetic, and so should be asked for only once."""
    buffer: Buffer | None = None
    """If it is just that, in row-major order. Its entries can then be assigned."""

    @classmethod
    def of(cls, buffer: Buffer, shape: Sequence[int]) -> "Array":
        def entries(index: Index) -> str:
            return f"{buffer.name}[{flattened(index, shape)}]" if buffer.size > 1 else buffer.name

        return cls(tuple(shape), buffer.dtype, entries, frozenset([buffer]), buffer=buffer)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def first(self) -> str:
        return self[[0] * len(self.shape)]

    def __getitem__(self, index: Index) -> str:
        return self.entries(index)

    def view(self, shape: Sequence[int], place: Callable[[Index], Index]) -> "Array":
        """The array whose entry at each index is this one's at `place(index)`."""

        def entries(index: Index) -> str:
            return self[place(index)]

        return Array(tuple(shape), self.dtype, entries, self.sources, self.sources, self.costly)


def sources_of(arrays: Iterable[Array]) -> frozenset[Buffer]:
    return frozenset().union(*(x.sources for x in arrays))


def affine(position: Position, factor: int, offset: Position = 0) -> Position:
    """position·factor + offset."""
    if isinstance(position, int):
        position *= factor
    elif factor != 1:
        position = f"{position} * {factor}"
    if isinstance(position, int) and isinstance(offset, int):
        return position + offset
    return offset if position == 0 else position if offset == 0 else f"({position} + {offset})"


def flattened(index: Index, shape: Sequence[int]) -> Position:
    flat: Position = 0
    for position, length in zip(index, shape, strict=True):
        flat = affine(flat, length, position) if length > 1 else flat
    return flat


def replaced(index: Index, axis: int, position: Position) -> Index:
    return [*index[:axis], position, *index[axis + 1 :]]
