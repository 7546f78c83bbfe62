"""A function's StableHLO as plain objects, with calls inlined and dead or repeated work removed."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo

from imedrl_jax._xla.programs import operations
from imedrl_jax.common.errors import InputError

TYPES = {"i1": np.dtype(bool), "f32": np.dtype("f4"), "f64": np.dtype("f8")} | {
    f"{prefix}{8 * size}": np.dtype(f"{prefix[0]}{size}")
    for prefix in ("i", "ui")
    for size in (1, 2, 4, 8)
}

_PLATFORM = "plain"
"""JAX has no library to call on a platform that it does not know, so it spells everything out."""

_CALLS = {"call": "callee", "composite": "decomposition"}
_HINTS = "optimization_barrier", "sharding_constraint"
_RECASTS = "convert", "bitcast_convert", "reshape"

stablehlo.register_stablehlo_passes()


class UntranslatableError(InputError):
    def __init__(self, what: str) -> None:
        super().__init__(f"A fused kernel has no translation for {what}.")


@dataclass(frozen=True, eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Operation:
    kind: str
    operands: list[Value]
    results: list[Value]
    attributes: dict[str, Any]
    blocks: list["Block"]

    @functools.cached_property
    def inputs(self) -> list[Value]:
        """Its operands, and each value that its blocks take from outside."""
        return [*self.operands, *dict.fromkeys(x for block in self.blocks for x in block.captured)]

    def integer(self, name: str) -> int:
        return int(self.attributes[name].value)

    def integers(self, name: str, default: Sequence[Any] = ()) -> list[Any]:
        found = self.attributes.get(name, default)
        return np.array(found if isinstance(found, ir.DenseElementsAttr) else list(found)).tolist()

    def word(self, name: str) -> str:
        """The member of an enumeration."""
        return str(self.attributes.get(name, "")).rpartition(" ")[2].rstrip(">")

    def constant(self) -> np.ndarray:
        """Its entries. If they are all equal, just one."""
        entries = self.attributes["value"]
        entries = entries.get_splat_value().value if entries.is_splat else entries
        return np.array(entries).astype(self.results[0].dtype)


@dataclass(frozen=True, eq=False)
class Block:
    arguments: list[Value]
    operations: list[Operation]
    results: list[Value]

    @functools.cached_property
    def makers(self) -> dict[Value, Operation]:
        return {x: operation for operation in self.operations for x in operation.results}

    @functools.cached_property
    def captured(self) -> list[Value]:
        used = [x for operation in self.operations for x in operation.inputs] + self.results
        own = {*self.arguments, *self.makers}
        return [x for x in dict.fromkeys(used) if x not in own]


def read(function: Callable[..., Any], *shapes: Any) -> Block:
    traced = jax.jit(function, keep_unused=True).trace(*shapes)
    for operation in operations(traced.jaxpr):
        if operation.primitive.name.endswith(("callback", "print")):
            raise UntranslatableError(f"the operation {operation.primitive.name}")
    try:
        module: Any = traced.lower(lowering_platforms=(_PLATFORM,)).compiler_ir()
    except NotImplementedError as error:
        raise UntranslatableError(f"an operation that needs a library ({error})") from None
    expand = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
    passmanager.PassManager.parse(expand, module.context).run(module.operation)
    bodies = {x.sym_name.value: x.regions[0].blocks[0] for x in module.body if x.regions}
    return _Reader(bodies, {}).block(bodies["main"], {})


class _Reader:
    """Of one block. `names` says what each of MLIR's values has become."""

    def __init__(self, bodies: dict[str, Any], constants: dict[Value, Operation]) -> None:
        self._bodies, self._constants = bodies, constants
        self._operations: dict[Any, Operation] = {}

    def block(self, source: Any, names: dict[Any, Value]) -> Block:
        """Those of its arguments that are named already are taken from outside."""
        arguments = {x: _value(x) for x in source.arguments if x not in names}
        results = self._inline(source, names | arguments)
        needed, kept = set(results), []
        for operation in reversed(self._operations.values()):
            if needed.intersection(operation.results):
                needed.update(operation.inputs)
                kept.append(operation)
        return Block(list(arguments.values()), kept[::-1], results)

    def _inline(self, source: Any, names: dict[Any, Value]) -> list[Value]:
        *steps, last = (x.operation for x in source.operations)
        for operation in steps:
            names.update(zip(operation.results, self._results(operation, names), strict=True))
        return [names[x] for x in last.operands]

    def _results(self, source: Any, names: dict[Any, Value]) -> list[Value]:
        kind, operands = source.name.partition(".")[2], [names[x] for x in source.operands]
        blocks = [region.blocks[0] for region in source.regions]
        attributes = {name: source.attributes[name] for name in source.attributes}
        if kind in _CALLS:
            body = self._bodies[attributes[_CALLS[kind]].value]
            return self._inline(body, dict(zip(body.arguments, operands, strict=True)))
        if kind in _HINTS or (kind in _RECASTS and source.operands[0].type == source.result.type):
            return operands
        if kind == "case" and operands[0] in self._constants:
            branch = int(self._constants[operands[0]].constant())
            return self._inline(blocks[branch if 0 <= branch < len(blocks) else -1], names)
        if kind == "while":
            return self._loop(operands, blocks, names)
        if kind == "custom_call":
            raise UntranslatableError(f"the call of {attributes['call_target_name'].value}")
        results = [_value(x) for x in source.results]
        inner = [self._nested(x, names) for x in blocks]
        key = kind, *operands, *attributes.items(), *(x.type for x in source.results), *inner
        new = Operation(kind, operands, results, attributes, inner)
        operation = self._operations.setdefault(key, new)
        if kind == "constant":
            self._constants[operation.results[0]] = operation
        return operation.results

    def _loop(self, starts: list[Value], blocks: list[Any], names: dict[Any, Value]) -> list[Value]:
        """What a loop hands on unchanged is no part of its state."""
        ends = list(blocks[1].operations)[-1].operands
        varying = [i for i, x in enumerate(blocks[1].arguments) if ends[i] != x]
        fixed = {
            x.arguments[i]: y for x in blocks for i, y in enumerate(starts) if i not in varying
        }
        test, body = (self._nested(x, names | fixed) for x in blocks)
        body = Block(body.arguments, body.operations, [body.results[i] for i in varying])
        results = {i: Value(starts[i].shape, starts[i].dtype) for i in varying}
        loop = Operation(
            "while", [starts[i] for i in varying], [*results.values()], {}, [test, body]
        )
        self._operations[loop] = loop
        return [results.get(i, x) for i, x in enumerate(starts)]

    def _nested(self, source: Any, names: dict[Any, Value]) -> Block:
        return _Reader(self._bodies, self._constants).block(source, names)


def _value(source: Any) -> Value:
    name = str(getattr(source.type, "element_type", source.type))
    if name not in TYPES:
        raise UntranslatableError(f"values of the type {name}")
    if math.prod(shape := tuple(source.type.shape)) >= 2**30:  # positions have 32 bits
        raise UntranslatableError(f"an array of the shape {shape}")
    return Value(shape, TYPES[name])
