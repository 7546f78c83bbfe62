"""Sums of products, and the two operations from which JAX makes its linear solvers."""

import numpy as np
from jax.extend.mlir.dialects import stablehlo

from imedrl_jax._kernels.arrays import Array, Index, Position, affine
from imedrl_jax._kernels.graph import Operation, UntranslatableError, Value
from imedrl_jax._kernels.rules.views import unpadded
from imedrl_jax._kernels.scalars import arithmetic, converted, literal
from imedrl_jax._kernels.scope import Scope, uniform


def dot(scope: Scope, operation: Operation) -> Array:
    """The loops take the right operand's own axes last, so that both are read along their rows."""
    axes = stablehlo.DotDimensionNumbers(operation.attributes["dot_dimension_numbers"])
    left, right = (scope.cheap(x) for x in operation.operands)
    batch, summed = axes.lhs_batching_dimensions, axes.lhs_contracting_dimensions
    paired = [*axes.rhs_batching_dimensions, *axes.rhs_contracting_dimensions]
    rows = [axis for axis in range(len(left.shape)) if axis not in (*batch, *summed)]
    columns = [axis for axis in range(len(right.shape)) if axis not in paired]
    total, outer = _zeros(scope, operation.results[0]), [*batch, *rows, *summed]
    with scope.text.loops([left.shape[x] for x in outer] + [right.shape[x] for x in columns]) as i:
        at, rest = _arranged(outer, i[: len(outer)]), i[len(outer) :]
        other = _arranged([*paired, *columns], [*(at[x] for x in (*batch, *summed)), *rest])
        _add_product(
            scope, total, [*i[: len(batch) + len(rows)], *rest], (left, at), (right, other)
        )
    return total


def convolution(scope: Scope, operation: Operation) -> Array:
    if operation.integer("batch_group_count") > 1 or any(operation.integers("window_reversal")):
        raise UntranslatableError("a convolution that is reversed, or has groups of batches")
    axes = stablehlo.ConvDimensionNumbers(operation.attributes["dimension_numbers"])
    signal, weights = (scope.cheap(x) for x in operation.operands)
    total, rank = _zeros(scope, operation.results[0]), len(signal.shape) - 2
    strides, gaps, spread = (
        operation.integers(name, [1] * rank)
        for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    margins = [low for low, _ in operation.integers("padding", [[0, 0]] * rank)]
    inputs = [axes.input_batch_dimension, axes.input_feature_dimension]
    inputs += axes.input_spatial_dimensions
    summed = [axes.kernel_input_feature_dimension, *axes.kernel_spatial_dimensions]
    window = [weights.shape[axis] for axis in summed]
    per_group = total.shape[axes.output_feature_dimension]
    per_group //= operation.integer("feature_group_count")
    with scope.text.loops(total.shape) as i, scope.text.loops(window) as (channel, *k):
        feature, spatial = i[axes.output_feature_dimension], axes.output_spatial_dimensions
        steps = zip(spatial, strides, k, spread, strict=True)
        index = [
            i[axes.output_batch_dimension],
            affine(f"({feature} / {per_group})", window[0], channel),
            *(affine(i[axis], stride, affine(at, by)) for axis, stride, at, by in steps),
        ]
        order = np.argsort(inputs)
        padding = (np.take(x, order).tolist() for x in ([0, 0, *margins], [1, 1, *gaps]))
        place, inside = unpadded(scope, signal, _arranged(inputs, index), *padding)
        weight = _arranged([axes.kernel_output_feature_dimension, *summed], [feature, channel, *k])
        with scope.text.braces(f"if ({inside})"):
            _add_product(scope, total, i, (signal, place), (weights, weight))
    return total


def triangular_solve(scope: Scope, operation: Operation) -> Array:
    """By substitution. A solve from the right is one from the left, with all transposed."""
    text, x = scope.text, scope.claim(operation.operands[1])
    matrix, on_right = scope.cheap(operation.operands[0]), not operation.integer("left_side")
    flipped = (operation.word("transpose_a") != "NO_TRANSPOSE") != on_right
    a, b = _transposed(matrix, flipped), _transposed(x, on_right)
    *batch, size, columns = b.shape
    step, start = (1, 0) if operation.integer("lower") != flipped else (-1, size - 1)
    with text.loops([*batch, columns]) as (*i, column), text.loops([size]) as (turn,):
        row, k = affine(turn, step, start), text.name("k")
        target, done = b[[*i, row, column]], affine(k, step, start)
        with text.braces(f"ROLLED for (int {k} = 0; {k} < {turn}; {k}++)"):
            text.write(f"{target} -= {a[[*i, row, done]]} * {b[[*i, done, column]]};")
        if not operation.integer("unit_diagonal"):
            text.write(f"{target} /= {a[[*i, row, row]]};")
    return x


def cholesky(scope: Scope, operation: Operation) -> Array:
    """The factor of a matrix that is not positive definite is all NaN."""
    text, factor = scope.text, scope.claim(operation.operands[0])
    x, dtype = _transposed(factor, not operation.integer("lower")), factor.dtype
    with text.loops(x.shape[:-2]) as batch:
        with text.loops(x.shape[-2:]) as (i, j), text.braces(f"if ({j} <= {i})"):
            target, k = x[[*batch, i, j]], text.name("k")
            with text.braces(f"ROLLED for (int {k} = 0; {k} < {j}; {k}++)"):
                text.write(f"{target} -= {x[[*batch, i, k]]} * {x[[*batch, j, k]]};")
            root = arithmetic("sqrt", dtype, target)
            text.write(f"{target} = {j} < {i} ? {target} / {x[[*batch, j, j]]} : {root};")
        last = x[[*batch, x.shape[-1] - 1, x.shape[-1] - 1]]
        with text.braces(f"if (!({last} > 0))"), text.loops(x.shape[-2:]) as index:
            text.write(f"{x[[*batch, *index]]} = {literal(np.nan, dtype)};")
    return factor


def _zeros(scope: Scope, like: Value) -> Array:
    return scope.copy(uniform(like, "0"))


def _arranged(axes: list[int], positions: Index) -> list[Position]:
    """The index that has these positions on these axes."""
    return [position for _, position in sorted(zip(axes, positions, strict=True))]


def _transposed(x: Array, wanted: bool) -> Array:
    shape = *x.shape[:-2], *x.shape[:-3:-1]
    return x.view(shape, lambda i: [*i[:-2], i[-1], i[-2]]) if wanted else x


def _add_product(scope: Scope, total: Array, index: Index, *factors: tuple[Array, Index]) -> None:
    dtype, let = total.dtype, scope.text.let
    entries = [let(dtype, converted(x[i], x.dtype, dtype)) for x, i in factors]
    product = let(dtype, arithmetic("multiply", dtype, *entries))
    scope.text.write(f"{total[index]} = {arithmetic('add', dtype, total[index], product)};")
