"""Operations whose entries each come from a fixed place. Nearly all need no loop of their own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from imedrl_jax._kernels.arrays import (
    Array,
    Buffer,
    Index,
    Position,
    affine,
    flattened,
    replaced,
)
from imedrl_jax._kernels.graph import Operation
from imedrl_jax._kernels.scalars import expression, literal, type_of
from imedrl_jax._kernels.scope import Scope, uniform


def constant(scope: Scope, operation: Operation) -> Array:
    (result,), numbers = operation.results, operation.constant()
    if numbers.size <= 1:
        return uniform(result, literal(numbers.item() if numbers.size else 0, result.dtype))
    # Floats are given by their bits, since a table cannot hold the call that makes a NaN.
    words = numbers.view(f"u{numbers.itemsize}") if result.dtype.kind == "f" else numbers
    name, entries = scope.text.name("c"), ", ".join(literal(x, words.dtype) for x in words.flat)
    scope.text.tables.append(f"TABLE {type_of(words.dtype)} {name}[] = {{{entries}}};")
    table = Array.of(Buffer(name, result.size, words.dtype), result.shape)
    return Array(result.shape, result.dtype, lambda i: f"bits<{type_of(result.dtype)}>({table[i]})")


def iota(scope: Scope, operation: Operation) -> Array:
    (result,), axis = operation.results, operation.integer("iota_dimension")
    return Array(result.shape, result.dtype, lambda i: f"{type_of(result.dtype)}({i[axis]})")


def elementwise(scope: Scope, operation: Operation) -> Array:
    operands = [scope[x] for x in operation.operands]

    def entries(index: Index) -> str:
        return expression(operation, *(x[index if x.shape else ()] for x in operands))

    array = scope.computed(operation.results[0], operands, entries)
    return replace(array, shuffled=frozenset().union(*(x.shuffled for x in operands)))


def bitcast(scope: Scope, operation: Operation) -> Array:
    """Between types of two widths, the narrow one has a last axis, with the low bits first."""
    (given,), (result,) = operation.operands, operation.results
    if given.shape == result.shape:
        return elementwise(scope, operation)
    x, before, after = scope.cheap(given), 8 * given.dtype.itemsize, 8 * result.dtype.itemsize

    def entries(i: Index) -> str:
        if before > after:
            word = f"bits<u{before}>({x[i[:-1]]}) >> {affine(i[-1], after)}"
        else:
            parts = (f"bits<u{before}>({x[[*i, k]]})" for k in range(after // before))
            word = " | ".join(f"u{after}({part}) << {k * before}" for k, part in enumerate(parts))
        return f"bits<{type_of(result.dtype)}>(u{after}({word}))"

    return scope.computed(result, [x], entries)


def broadcast(scope: Scope, operation: Operation) -> Array:
    (given,), (result,) = operation.operands, operation.results
    x = scope.cheap(given) if result.size > given.size else scope[given]
    axes = list(zip(operation.integers("broadcast_dimensions"), x.shape, strict=True))
    if x.buffer and x.size == result.size and axes == sorted(axes):
        return Array.of(x.buffer, result.shape)
    return x.view(result.shape, lambda i: [i[axis] if length > 1 else 0 for axis, length in axes])


def reshape(scope: Scope, operation: Operation) -> Array:
    """A view, unless that would take divisions."""
    x, shape = scope[operation.operands[0]], operation.results[0].shape
    before, after = ([n for n in lengths if n != 1] for lengths in (x.shape, shape))
    if x.buffer or (len(before) > 1 and before != after):
        buffer = x.buffer or scope.copy(x).buffer
        assert buffer
        return Array.of(buffer, shape)

    def place(index: Index) -> Index:
        long = [i for i, n in zip(index, shape, strict=True) if n != 1]
        positions = iter(long if before == after else [flattened(index, shape)])
        return [0 if n == 1 else next(positions) for n in x.shape]

    return x.view(shape, place)


def transpose(scope: Scope, operation: Operation) -> Array:
    x, axes = scope[operation.operands[0]], np.argsort(operation.integers("permutation"))
    return x.view(operation.results[0].shape, lambda i: [i[axis] for axis in axes])


def reverse(scope: Scope, operation: Operation) -> Array:
    x, axes = scope[operation.operands[0]], operation.integers("dimensions")
    steps = [(-1, n - 1) if axis in axes else (1, 0) for axis, n in enumerate(x.shape)]
    return _strided(x, x.shape, steps)


def strided_slice(scope: Scope, operation: Operation) -> Array:
    steps = zip(operation.integers("strides"), operation.integers("start_indices"), strict=True)
    return _strided(scope[operation.operands[0]], operation.results[0].shape, list(steps))


def concatenate(scope: Scope, operation: Operation) -> Array:
    whole, axis, start = scope.new(operation.results[0]), operation.integer("dimension"), 0
    for part in operation.operands:
        with scope.text.loops(part.shape) as i:
            place = replaced(i, axis, affine(i[axis], 1, start))
            scope.text.write(f"{whole[place]} = {scope[part][i]};")
        start += part.shape[axis]
    return whole


def pad(scope: Scope, operation: Operation) -> Array:
    x, filler = (scope[x] for x in operation.operands)
    gaps = [n + 1 for n in operation.integers("interior_padding")]

    def entries(index: Index) -> str:
        place, inside = unpadded(scope, x, index, operation.integers("edge_padding_low"), gaps)
        return f"{inside} ? {x[place]} : {filler.first}"

    return scope.computed(operation.results[0], [x], entries)


def unpadded(
    scope: Scope, x: Array, index: Index, margins: Sequence[int], gaps: Sequence[int]
) -> tuple[Index, str]:
    """From an index of `x` once padded and spread out: a valid one of `x`, and whether it is it."""
    place: list[Position] = []
    tests = []
    for position, length, margin, gap in zip(index, x.shape, margins, gaps, strict=True):
        at = scope.text.let(np.int32, str(affine(position, 1, -margin)))
        tests.append(f"{at} >= 0 && {at} <= {(length - 1) * gap} && {at} % {gap} == 0")
        place.append(f"clamped({at} / {gap}, {max(0, length - 1)})")
    return place, scope.text.let(bool, " && ".join(tests) or "true")


def _strided(x: Array, shape: Sequence[int], steps: Sequence[tuple[int, int]]) -> Array:
    return x.view(shape, lambda i: [affine(at, *step) for at, step in zip(i, steps, strict=True)])
