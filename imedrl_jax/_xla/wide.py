"""64-bit arithmetic inside a 32-bit program.

`jax.enable_x64` alone does not survive `vmap`, `grad` or lowering, which all trace a function again
after the block has ended. So the function becomes one primitive, whose rules enter the block anew.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, UInt32

T = TypeVar("T")
Packed = UInt32[Array | np.ndarray, "... 2"]
"""64-bit floats as pairs of words, which a 32-bit program passes on unchanged."""

_wide = Primitive("in_64_bits")
_wide.multiple_results = True


def in_64_bits(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)` with x64 on. Floats are widened on the way in, and rounded on the way out.

    The function must take all its arrays as arguments, and return no 64-bit integer.
    """
    if jax.config.read("jax_enable_x64"):
        return function(*args)
    leaves, structure = jax.tree.flatten(args)
    returned = []

    def flat(*leaves: Array) -> list[Array]:
        found = function(*jax.tree.unflatten(structure, _cast(leaves, np.float64)))
        returned.append(jax.tree.structure(found))
        return _cast(jax.tree.leaves(found), np.float32)

    outputs = _bind(flat, *map(jnp.asarray, leaves))
    return jax.tree.unflatten(returned[0], outputs)


def pack(values: Any) -> Packed:
    """Floats of 64 bits, in NumPy or in JAX, as words."""
    if isinstance(values, jax.Array):
        return lax.bitcast_convert_type(values, np.uint32)
    return np.array(values, order="C")[..., None].view(np.uint32)


def unpack(words: Packed) -> Any:
    """The reverse. In JAX it needs x64, or `in_64_bits`."""
    if isinstance(words, jax.Array):
        return lax.bitcast_convert_type(words, np.float64)
    return np.ascontiguousarray(words).view(np.float64)[..., 0]


def _is_float(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def _cast(arrays: Sequence[Array], dtype: Any) -> list[Array]:
    return [x.astype(dtype) if _is_float(x) else x for x in arrays]


def _bind(function: Callable[..., Any], *args: Any) -> list[Array]:
    return _wide.bind(*args, function=jax.jit(function))


def _with(args: Sequence[Any], places: list[int], values: Sequence[Any]) -> list[Any]:
    changes = dict(zip(places, values, strict=True))
    return [changes.get(place, x) for place, x in enumerate(args)]


@_wide.def_impl
def _(*args: Array, function: Any) -> list[Array]:
    with jax.enable_x64(True):
        return function(*args)


@_wide.def_abstract_eval
def _(*avals: Any, function: Any) -> list[Any]:
    with jax.enable_x64(True):
        return jax.make_jaxpr(function)(*avals).out_avals


@functools.partial(mlir.register_lowering, _wide)
def _(context: Any, *args: Any, function: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(function)(context, *args)


def _batched(args: Sequence[Any], axes: Sequence[Any], *, function: Any) -> tuple[Any, Any]:
    outputs = _bind(jax.vmap(function, tuple(axes)), *args)
    return outputs, [0] * len(outputs)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, function: Any) -> tuple[Any, Any]:
    outputs, count = _wide.bind(*primals, function=function), len(primals)
    moving = [place for place, x in enumerate(tangents) if type(x) is not ad.Zero]
    floats = [place for place, x in enumerate(outputs) if _is_float(x)]

    def pushed(*args: Array) -> list[Array]:
        point = tuple(args[place] for place in moving)
        _, moves = jax.jvp(
            lambda *x: function(*_with(args[:count], moving, x)), point, args[count:]
        )
        return [moves[place] for place in floats]

    moves = _bind(pushed, *primals, *(tangents[place] for place in moving))
    still = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in outputs]
    return outputs, _with(still, floats, moves)


def _transposed(cotangents: Sequence[Any], *args: Any, function: Any) -> list[Any]:
    linear = [place for place, x in enumerate(args) if ad.is_undefined_primal(x)]
    count, zeros = len(args), [jnp.zeros(args[i].aval.shape, args[i].aval.dtype) for i in linear]

    def pulled(*args: Array) -> tuple[Array, ...]:
        point = [args[place] for place in linear]
        _, pull = jax.vjp(lambda *x: function(*_with(args[:count], linear, x)), *point)
        return pull(list(args[count:]))

    pulls = _bind(pulled, *_with(args, linear, zeros), *map(ad.instantiate_zeros, cotangents))
    return _with([None] * count, linear, pulls)


batching.primitive_batchers[_wide] = _batched
ad.primitive_jvps[_wide] = _jvp
ad.primitive_transposes[_wide] = _transposed
