"""The body of a kernel, as it is being written."""

import contextlib
import itertools
import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from imedrl_jax._kernels.arrays import SMALL, Array, Buffer, Entries, Index
from imedrl_jax._kernels.scalars import type_of

_OWN_VARIABLE_BYTES = 64

_LONG_CALL = re.compile(r"= (log|exp|pow|sin|cos|tan|atan|cbrt|fmod)")
_CALL_COST, _UNROLLED_COST = 30, 500
"""In lines: what such a call counts as, and the most that a loop may be unrolled to."""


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
        if not shape:
            yield []
        elif shape[0] == 1:
            with self.loops(shape[1:]) as rest:
                yield [0, *rest]
        else:
            start, k, length = len(self.lines), self.name("k"), shape[0]
            with self.braces(f"for (int {k} = 0; {k} < {length}; {k}++)"):
                with self.loops(shape[1:]) as rest:
                    yield [k, *rest]
                hint = _hint(shape, self.lines[start + 1 :])
                self.lines[start] = self.lines[start].replace("for", f"{hint} for", 1)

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
        if size * dtype.itemsize <= _OWN_VARIABLE_BYTES:
            self.write(declaration(buffer := Buffer(self.name("v"), size, dtype)))
            return buffer
        taken = busy()
        for slot in self.slots:
            if (slot.size, slot.dtype) == (size, dtype) and slot.name not in taken:
                return Buffer(slot.name, size, dtype)
        self.slots.append(Buffer(self.name("t"), size, dtype))
        return self.slots[-1]

    def copy(self, target: Array, value: Array) -> None:
        with self.loops(target.shape) as i:
            self.write(f"{target[i]} = {value[i]};")


def declaration(x: Buffer) -> str:
    return f"{type_of(x.dtype)} {x.name}{f'[{x.size}]' if x.size > 1 else ''};"


def _hint(shape: Sequence[int], body: list[str]) -> str:
    """Left to itself, CUDA's compiler unrolls so much that it takes minutes."""
    cost = len(body) + _CALL_COST * sum(bool(_LONG_CALL.search(line)) for line in body)
    if (entries := math.prod(shape)) <= SMALL:
        return "UNROLLED" if entries * cost <= _UNROLLED_COST else "ROLLED"
    return "PARTLY_UNROLLED" if entries == shape[0] and 4 * cost <= _UNROLLED_COST else "ROLLED"
