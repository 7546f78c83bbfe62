"""The order of a block's operations, and which of their results need no array of their own."""

import heapq
from collections import Counter, defaultdict

from imedrl_jax._kernels.graph import Block, Operation, Value
from imedrl_jax._kernels.scalars import ELEMENTWISE

_VIEWS = {"broadcast_in_dim", "dynamic_slice", "gather", "pad", "reshape", "reverse", "slice"}
_LAZY = {*ELEMENTWISE, *_VIEWS, "transpose"}
"""Operations that are only done when another asks for an entry of their result."""

_LONGEST_CHAIN = 64
"""Of lazy operations. Asking for an entry recurses along it."""


def overwritten(operation: Operation) -> dict[Value, Value]:
    """For each result that can be had by changing an input in place, that input."""
    if operation.kind in ("dynamic_update_slice", "scatter", "while"):
        return dict(zip(operation.results, operation.operands, strict=False))
    found: dict[Value, Value] = {}
    for branch in operation.blocks if operation.kind == "case" else ():
        for result, value in zip(operation.results, branch.results, strict=True):
            origin = _origin(branch, value)
            if origin.size > 1 and origin in branch.captured and origin not in found.values():
                found.setdefault(result, origin)
    return found


def ordered(block: Block) -> list[Operation]:
    """As written, but an update waits for the old array's readers, and so needs no copy."""
    last_read: dict[Value, int] = defaultdict(int)
    ranks, users, missing = {}, defaultdict(list), Counter[Operation]()
    for place, operation in reversed(list(enumerate(block.operations))):
        waits = any(x.size > 1 and last_read[x] > place for x in overwritten(operation).values())
        ranks[operation] = waits, place
        done = max(place, last_read[operation.results[0]] if _is_lazy(operation) else 0)
        for x in operation.inputs:
            last_read[x] = max(last_read[x], done)
            if x in block.makers:
                users[block.makers[x]].append(operation)
                missing[operation] += 1
    ready, order = sorted(ranks[x] for x in block.operations if not missing[x]), []
    while ready:
        order.append(operation := block.operations[heapq.heappop(ready)[1]])
        for user in users[operation]:
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, ranks[user])
    return order


def fusible(block: Block) -> set[Value]:
    """The values whose entries are all asked for within one loop, and each at most once."""
    loops: dict[Value, set[object]] = defaultdict(set)
    chains, found = Counter[Value](), set()
    for place, x in enumerate(block.results):
        loops[x].add(place)
    for operation in reversed(block.operations):
        result, own = operation.results[0], {operation}
        chain = chains[result] + 1
        if fused := _is_lazy(operation) and len(loops[result]) == 1 and chain < _LONGEST_CHAIN:
            found.add(result)
        for x in operation.inputs:
            loops[x] |= loops[result] if fused and operation.kind in ELEMENTWISE else own
            chains[x] = max(chains[x], chain * fused)
    return found


def _is_lazy(operation: Operation) -> bool:
    return operation.kind in _LAZY and operation.results[0].size > 1


def _origin(block: Block, value: Value) -> Value:
    """The array from which a chain of updates made `value`."""
    while (maker := block.makers.get(value)) and (earlier := overwritten(maker).get(value)):
        value = earlier
    return value
