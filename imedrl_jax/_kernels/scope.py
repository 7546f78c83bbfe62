"""Writing one block: what each of its values is now, and which arrays it may overwrite.

An array is updated in place if this block owns it, and no other value that is still needed reads
it. Small views of it are first given arrays of their own. Otherwise the update is made to a copy.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from imedrl_jax._kernels.arrays import Array, Buffer, Entries, sources_of
from imedrl_jax._kernels.graph import Block, Operation, UntranslatableError, Value
from imedrl_jax._kernels.plan import fusible, ordered
from imedrl_jax._kernels.text import Text

Rule = Callable[["Scope", Operation], Array | Sequence[Array]]


class Scope:
    def __init__(
        self, text: Text, rules: Mapping[str, Rule], parent: "Scope | None" = None
    ) -> None:
        self.text, self._rules, self._parent = text, rules, parent
        self._arrays: dict[Value, Array] = {}
        self._uses = Counter[Value]()
        self._owned: set[Buffer] = set()
        # Of the operation in hand:
        self._unspent: list[Value] = []
        self._held: list[Buffer] = []

    def __getitem__(self, value: Value) -> Array:
        return self._arrays[value]

    def run(
        self,
        block: Block,
        given: Mapping[Value, Array],
        targets: Sequence[Array] = (),
    ) -> list[Array]:
        """Write a block within this one, and return its results or put them in the `targets`.

        It is `given` its arguments, and may overwrite the targets.
        """
        inner = Scope(self.text, self._rules, self)
        inner._owned = {x.buffer for x in targets if x.buffer}
        inner._uses = Counter(x for step in block.operations for x in step.inputs)
        inner._uses.update(block.results)
        for value in *block.arguments, *block.captured:
            inner._define(value, given[value] if value in given else self[value], True)
        fused = fusible(block)
        for operation in ordered(block):
            inner._write(operation, fused)
        results = [inner[x] for x in block.results]
        if targets:
            inner._assign(targets, results)
        return results

    def apply(self, block: Block, *entries: str) -> list[str]:
        """Write a block whose arguments and results are scalars."""
        pairs = zip(block.arguments, entries, strict=True)
        given = {x: uniform(x, self.text.let(x.dtype, entry)) for x, entry in pairs}
        return [x.first for x in self.run(block, given)]

    def fold(self, block: Block, targets: Sequence[str], entries: Sequence[str]) -> None:
        """Replace the `targets` by what such a block makes of them and the `entries`."""
        for target, entry in zip(targets, self.apply(block, *targets, *entries), strict=True):
            self.text.write(f"{target} = {entry};")

    def new(self, like: Value | Array) -> Array:
        buffer = self.text.variable(like.size, like.dtype, self._busy)
        self._owned.add(buffer)
        self._held.append(buffer)
        return Array.of(buffer, like.shape)

    def copy(self, array: Array) -> Array:
        self.text.copy(copy := self.new(array), array)
        return copy

    def cheap(self, value: Value) -> Array:
        """For an operation that reads an entry many times."""
        if self[value].costly:
            self._arrays[value] = self.copy(self[value])
        return self[value]

    def computed(self, like: Value, operands: Iterable[Array], entries: Entries) -> Array:
        """An array whose entries are worked out from any of the operands'."""
        sources, entries = sources_of(operands), self.text.shared(like.dtype, entries)
        return Array(like.shape, like.dtype, entries, sources, sources, costly=True)

    def claim(self, value: Value) -> Array:
        """An input, in a buffer to overwrite. Other inputs may move, so fetch those afterwards."""
        array, buffer = self[value], self[value].buffer
        self._unspent.remove(value)
        self._uses[value] -= 1
        readers = [x for x, y in self._arrays.items() if self._uses[x] and buffer in y.sources]
        if buffer not in self._owned or sum(x.size for x in readers) >= max(1, array.size):
            return self.copy(array)
        for reader in readers:
            self._arrays[reader] = self.copy(self[reader])
        return array

    def _write(self, operation: Operation, fused: set[Value]) -> None:
        if operation.kind not in self._rules:
            raise UntranslatableError(f"the operation {operation.kind}")
        self._unspent = list(operation.inputs)
        found: Any = self._rules[operation.kind](self, operation)
        arrays = [found] if isinstance(found, Array) else found
        for value, array in zip(operation.results, arrays, strict=True):
            self._define(value, array, value in fused)
        self._uses.subtract(self._unspent)
        for value in operation.inputs:
            if not self._uses[value]:
                self._arrays.pop(value, None)
        self._held = []

    def _define(self, value: Value, array: Array, fused: bool) -> None:
        """A scalar gets a name, so that it never depends on a buffer."""
        if not self._uses[value]:
            return
        if value.size == 0:
            array = uniform(value, "0")
        elif value.size == 1 and (array.sources or array.costly):
            entry = array.first
            is_named = array.costly and entry.isidentifier()
            array = uniform(value, entry if is_named else self.text.let(value.dtype, entry))
        elif array.costly and not fused:
            array = self.copy(array)
        self._arrays[value] = array

    def _assign(self, targets: Sequence[Array], values: Sequence[Array]) -> None:
        """All at once: a value is set aside first if it reads what is written before it."""
        moves = {x: y for x, y in zip(targets, values, strict=True) if x.buffer is not y.buffer}

        def is_read(target: Array) -> bool:
            others = (y for x, y in moves.items() if x is not target)
            return target.buffer in moves[target].shuffled | sources_of(others)

        while moves:
            target = next((x for x in moves if not is_read(x)), next(iter(moves)))
            if is_read(target):
                moves |= {x: self.copy(y) for x, y in moves.items() if target.buffer in y.sources}
            self.text.copy(target, moves.pop(target))

    def _busy(self) -> set[str]:
        own = {x.name for x in (*sources_of(self._arrays.values()), *self._held)}
        return own | self._parent._busy() if self._parent else own


def uniform(like: Value | Array, entry: str) -> Array:
    return Array(like.shape, np.dtype(like.dtype), lambda _: entry)
