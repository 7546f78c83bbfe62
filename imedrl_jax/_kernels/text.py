"""The body of a kernel, as it is being written."""

import contextlib
import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from imedrl_jax._kernels.arrays import SMALL, Array, Buffer, Entries, Index, Position
from imedrl_jax._kernels.scalars import type_of


class Text:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.tables: list[str] = []
        """The declarations of constants."""
        self.slots: list[Buffer] = []
        """Room for large temporaries, which take turns in it. `source` declares them."""
        self._numbers, self._depth = itertools.count(), 1
        self._known: ChainMap[Any, str] = ChainMap()

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def write(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    @contextlib.contextmanager
    def braces(self, heading: str, ending: str = "") -> Iterator[None]:
        self.write(f"{heading} {{")
        self._depth, self._known = self._depth + 1, self._known.new_child()
        yield
        self._depth, self._known = self._depth - 1, self._known.parents
        self.write(f"}}{ending}")

    @contextlib.contextmanager
    def loops(self, shape: Sequence[int]) -> Iterator[Index]:
        """Over every index of that shape."""
        index: list[Position] = []
        with contextlib.ExitStack() as stack:
            for axis, length in enumerate(shape):
                index.append(i := 0 if length == 1 else self.name("k"))
                if length != 1:
                    hint = _hint(length, math.prod(shape[axis + 1 :]))
                    stack.enter_context(
                        self.braces(f"{hint} for (int {i} = 0; {i} < {length}; {i}++)")
                    )
            yield index

    def let(self, dtype: Any, expression: str) -> str:
        """A name for its present value."""
        self.write(f"const {type_of(np.dtype(dtype))} {(name := self.name('x'))} = {expression};")
        return name

    def shared(self, dtype: np.dtype, expression: Entries) -> Entries:
        """Entries that are each computed once, for all their uses within the same braces."""

        def entries(index: Index) -> str:
            if (key := (expression, *index)) not in self._known:
                self._known[key] = self.let(dtype, expression(index))
            return self._known[key]

        return entries

    def variable(self, size: int, dtype: np.dtype, busy: Callable[[], set[str]]) -> Buffer:
        """A new one. If it is large, it takes over a slot whose name is not `busy`."""
        if size <= SMALL:
            name = self.name("v")
            self.write(f"{type_of(dtype)} {name}{f'[{size}]' if size > 1 else ''};")
            return Buffer(name, size, dtype)
        taken = busy()
        for slot in self.slots:
            if (slot.size, slot.dtype) == (size, dtype) and slot.name not in taken:
                return Buffer(slot.name, size, dtype)
        self.slots.append(Buffer(self.name("t"), size, dtype))
        return self.slots[-1]

    def copy(self, target: Array, value: Array) -> None:
        with self.loops(target.shape) as i:
            self.write(f"{target[i]} = {value[i]};")


def _hint(length: int, inner: int) -> str:
    """Left to itself, CUDA's compiler unrolls so much that it takes minutes."""
    if length * inner <= SMALL:
        return "UNROLLED"
    return "PARTLY_UNROLLED" if inner == 1 else "ROLLED"
