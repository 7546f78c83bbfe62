"""Operations that combine or compare many entries, by a block of their own."""

from collections.abc import Sequence

import numpy as np

from imedrl_jax._kernels.arrays import Array, affine, replaced
from imedrl_jax._kernels.graph import Operation, Value
from imedrl_jax._kernels.rules.views import unpadded
from imedrl_jax._kernels.scope import Scope, uniform


def reduce(scope: Scope, operation: Operation) -> list[Array]:
    totals, axes = _started(scope, operation), operation.integers("dimensions")
    operands = [scope[x] for x in operation.operands[: len(totals)]]
    with scope.text.loops(operands[0].shape) as i:
        kept = [position for axis, position in enumerate(i) if axis not in axes]
        scope.fold(operation.blocks[0], [x[kept] for x in totals], [x[i] for x in operands])
    return totals


def reduce_window(scope: Scope, operation: Operation) -> list[Array]:
    totals, window = _started(scope, operation), operation.integers("window_dimensions")
    strides, gaps, spread = (
        operation.integers(name, [1] * len(window))
        for name in ("window_strides", "base_dilations", "window_dilations")
    )
    padding = operation.integers("padding", [[0, 0]] * len(window))
    operands = [scope.cheap(x) for x in operation.operands[: len(totals)]]
    shape, long = operands[0].shape, [axis for axis, n in enumerate(window) if n > 1]
    if len(long) == 1 and {*strides, *gaps, *spread} == {1} and totals[0].shape == shape:
        (axis,), margins = long, np.abs(padding).sum(0).tolist()
        if window[axis] == shape[axis] and margins in ([shape[axis] - 1, 0], [0, shape[axis] - 1]):
            _accumulate(scope, operation, totals, operands, axis, backwards=margins[1] > 0)
            return totals
    with scope.text.loops(totals[0].shape) as i, scope.text.loops(window) as k:
        steps = zip(i, strides, k, spread, strict=True)
        index = [affine(at, stride, affine(offset, by)) for at, stride, offset, by in steps]
        place, inside = unpadded(scope, operands[0], index, [low for low, _ in padding], gaps)
        with scope.text.braces(f"if ({inside})"):
            scope.fold(operation.blocks[0], [x[i] for x in totals], [x[place] for x in operands])
    return totals


def sort(scope: Scope, operation: Operation) -> list[Array]:
    operands, text = [scope.cheap(x) for x in operation.operands], scope.text
    shape, results = operands[0].shape, [scope.new(x) for x in operation.results]
    axis = operation.integer("dimension") % len(shape)
    rooms = (scope.new(Value((max(2, shape[axis]),), np.dtype(np.int32))) for _ in range(2))
    room, order, left, right = ", ".join(f"&{x.first}" for x in rooms), *map(text.name, "oyz")
    with text.loops([1 if k == axis else n for k, n in enumerate(shape)]) as i:
        call = f"const int* {order} = sorted({room}, {shape[axis]}, [&](int {left}, int {right})"
        with text.braces(call, ");"):
            entries = [x[replaced(i, axis, at)] for x in operands for at in (left, right)]
            text.write(f"return {scope.apply(operation.blocks[0], *entries)[0]};")
        with text.loops([shape[axis]]) as (k,):
            to, source = replaced(i, axis, k), replaced(i, axis, f"{order}[{k}]")
            for result, x in zip(results, operands, strict=True):
                text.write(f"{result[to]} = {x[source]};")
    return results


def _accumulate(
    scope: Scope,
    operation: Operation,
    totals: Sequence[Array],
    operands: Sequence[Array],
    axis: int,
    backwards: bool,
) -> None:
    """A cumulative sum or the like, whose windows each add one entry to the last."""
    step, start = (-1, totals[0].shape[axis] - 1) if backwards else (1, 0)
    with scope.text.loops(totals[0].shape) as i:
        here, last = (replaced(i, axis, affine(i[axis], step, x)) for x in (start, start - step))
        with scope.text.braces(f"if ({i[axis]} > 0)"):
            for x in totals:
                scope.text.write(f"{x[here]} = {x[last]};")
        scope.fold(operation.blocks[0], [x[here] for x in totals], [x[here] for x in operands])


def _started(scope: Scope, operation: Operation) -> list[Array]:
    starts = zip(operation.results, operation.operands[len(operation.results) :], strict=True)
    return [scope.copy(uniform(result, scope[x].first)) for result, x in starts]
