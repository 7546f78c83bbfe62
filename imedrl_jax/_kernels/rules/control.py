"""Loops and branches. What they change stays in one buffer throughout."""

from imedrl_jax._kernels.arrays import Array
from imedrl_jax._kernels.graph import Operation
from imedrl_jax._kernels.plan import overwritten
from imedrl_jax._kernels.scope import Scope


def loop(scope: Scope, operation: Operation) -> list[Array]:
    test, body = operation.blocks
    state = [scope.claim(x) for x in operation.operands]
    for value in *test.captured, *body.captured:
        scope.cheap(value)
    with scope.text.braces("ROLLED for (;;)"):
        (goes_on,) = scope.run(test, dict(zip(test.arguments, state, strict=True)))
        scope.text.write(f"if (!{goes_on.first}) break;")
        scope.run(body, dict(zip(body.arguments, state, strict=True)), state)
    return state


def branch(scope: Scope, operation: Operation) -> list[Array]:
    """An index that is out of range picks the last branch."""
    origins = overwritten(operation)
    claimed = {x: scope.claim(x) for x in origins.values()}
    results = [claimed[origins[x]] if x in origins else scope.new(x) for x in operation.results]
    for value in operation.inputs:
        if value not in claimed:
            scope.cheap(value)
    index = scope[operation.operands[0]].first
    for number, block in enumerate(operation.blocks):
        test = f"if ({index} == {number})" * (block is not operation.blocks[-1])
        with scope.text.braces(("else " * (number > 0) + test).strip()):
            scope.run(block, claimed, results)
    return results
