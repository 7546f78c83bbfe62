"""Reads and writes at places that depend on the data. None ever leaves its array."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.extend.mlir.dialects import stablehlo

from imedrl_jax._kernels.arrays import Array, Index, Position, affine
from imedrl_jax._kernels.graph import Operation, Value
from imedrl_jax._kernels.scope import Scope


def dynamic_slice(scope: Scope, operation: Operation) -> Array:
    (whole, *starts), (window,) = operation.operands, operation.results
    return _window(scope, scope[whole], starts, window)


def dynamic_update_slice(scope: Scope, operation: Operation) -> Array:
    given, update, *starts = operation.operands
    whole = scope.claim(given)
    scope.text.copy(_window(scope, whole, starts, update), scope[update])
    return whole


def gather(scope: Scope, operation: Operation) -> Array:
    """A window that is out of bounds is moved inside."""
    (given, indices), (result,) = operation.operands, operation.results
    axes = stablehlo.GatherDimensionNumbers(operation.attributes["dimension_numbers"])
    windows = _Windows(
        axes.offset_dims,
        [*axes.collapsed_slice_dims, *axes.operand_batching_dims],
        axes.start_index_map,
        dict(zip(axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True)),
        axes.index_vector_dim,
    )
    x, starts = scope.cheap(given), scope.cheap(indices)
    return scope.computed(
        result, [x, starts], lambda i: x[windows.place(scope, x, starts, result, i)[0]]
    )


def scatter(scope: Scope, operation: Operation) -> list[Array]:
    """A window that is out of bounds is dropped."""
    count = len(operation.results)
    axes = stablehlo.ScatterDimensionNumbers(operation.attributes["scatter_dimension_numbers"])
    windows = _Windows(
        axes.update_window_dims,
        [*axes.inserted_window_dims, *axes.input_batching_dims],
        axes.scattered_dims_to_operand_dims,
        dict(zip(axes.input_batching_dims, axes.scatter_indices_batching_dims, strict=True)),
        axes.index_vector_dim,
    )
    wholes = [scope.claim(x) for x in operation.operands[:count]]
    starts, updates = scope.cheap(operation.operands[count]), operation.operands[count + 1 :]
    with scope.text.loops(updates[0].shape) as i:
        place, inside = windows.place(scope, wholes[0], starts, updates[0], i)
        with scope.text.braces(f"if ({inside})"):
            entries = [scope[x][i] for x in updates]
            scope.fold(operation.blocks[0], [x[place] for x in wholes], entries)
    return wholes


class _Windows(NamedTuple):
    """The axes of a gather or a scatter, which pairs windows of a whole with parts of an array."""

    within: list[int]  # of the array: those along a window. The others say which window it is
    dropped: list[int]  # of the whole: those on which a window has one entry, and no axis
    started: list[int]  # of the whole: those for which a start is given
    batched: dict[int, int]  # of the whole: those that follow an axis of the starts
    vector: int  # of the starts: the one along which a window's are listed

    def place(
        self, scope: Scope, whole: Array, starts: Array, array: Value, index: Index
    ) -> tuple[Index, str]:
        """Where in the whole the array's entry belongs, and whether its window was in bounds."""
        which = [i for axis, i in enumerate(index) if axis not in self.within]
        along = iter((index[axis], array.shape[axis]) for axis in self.within)
        place, tests = [], []
        for axis, length in enumerate(whole.shape):
            offset, width = (0, 1) if axis in self.dropped else next(along)
            corner: Position = 0
            if axis in self.started:
                listed = [*which[: self.vector], self.started.index(axis), *which[self.vector :]]
                start = starts[listed[: len(starts.shape)]]
                corner = _clamped(scope, start, length - width)
                tests.append(f"{start} == {corner}")
            elif axis in self.batched:
                corner = which[self.batched[axis] - (self.batched[axis] > self.vector)]
            place.append(affine(corner, 1, offset))
        return place, " && ".join(tests) or "true"


def _window(scope: Scope, whole: Array, starts: Sequence[Value], like: Value) -> Array:
    sizes = zip(starts, whole.shape, like.shape, strict=True)
    corner = [_clamped(scope, scope[x].first, length - width) for x, length, width in sizes]
    return whole.view(
        like.shape, lambda i: [affine(a, 1, b) for a, b in zip(corner, i, strict=True)]
    )


def _clamped(scope: Scope, start: str, last: int) -> Position:
    return scope.text.let(np.int32, f"clamped({start}, {last})") if last > 0 else 0
