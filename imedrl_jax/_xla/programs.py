"""Looking at a traced program, and rewriting it for a CPU."""

import functools
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun, jaxprs_in_params
from jaxtyping import Array

from imedrl_jax._xla.compilation import one_function

T = TypeVar("T")

_INLINE = """
    abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type broadcast_in_dim cbrt ceil clamp closed_call clz concatenate cond
    convert_element_type copy cos cosh cumlogsumexp cummax cummin cumprod cumsum custom_jvp_call
    custom_vjp_call custom_vmap_call digamma div dynamic_slice dynamic_update_slice empty empty2 eq
    eq_to erf erf_inv erfc exp exp2 expm1 floor gather ge gt igamma igammac in_64_bits integer_pow
    iota is_finite jit le le_to lgamma log log1p log2 logistic lt lt_to max min mul mulhi ne neg
    nextafter not one_minus_square optimization_barrier or pad platform_index polygamma
    population_count pow pvary random_bits random_fold_in random_gamma random_seed random_split
    random_unwrap random_wrap reduce reduce_and reduce_or reduce_precision reduce_prod reduce_xor
    regularized_incomplete_beta rem reshape rev round rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh slice split sqrt square squeeze stack
    stop_gradient sub tan tanh threefry2x32 tile transpose unstack while xla_metadata_value xor
""".split()  # noqa: SIM905
"""Operations for which XLA writes code itself. For a sort, say, it calls a library."""

_LIBRARY_REDUCTION, _LIBRARY_PRODUCT = 4096, 512
"""From so many entries of floats, or multiplications for two matrices, it calls one too."""

_SCATTERS: dict[str, Callable[[Array, Array], Array]] = {
    "scatter-add": lax.add,
    "scatter-sub": lax.sub,
    "scatter-mul": lax.mul,
    "scatter-min": lax.min,
    "scatter-max": lax.max,
    "scatter": lambda old, new: new,
}
_LOOPS = "while", "scan"


def for_cpu(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, in which each loop that can be is compiled as `one_function`.

    A scatter would prevent that, so `x.at[i].set(y)` and the like become writes of a slice.
    """
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    program = _rewritten(_as_one_function, _rewritten(_without_scatter, program))
    return jax.tree.unflatten(
        jax.tree.structure(shapes), jaxpr_as_fun(program)(*jax.tree.leaves(args))
    )


def has_loop(function: Callable[..., Any], *args: Any) -> bool:
    """Whether `function` holds a loop whose length depends on the data."""
    return any(x.primitive.name == "while" for x in operations(jax.make_jaxpr(function)(*args)))


def operations(program: Jaxpr | ClosedJaxpr) -> Iterator[JaxprEqn]:
    """At every depth."""
    for operation in program.eqns:
        yield from _within(operation)


def _within(operation: JaxprEqn) -> Iterator[JaxprEqn]:
    yield operation
    for program in jaxprs_in_params(operation.params):
        yield from operations(program)


def _rewritten(rule: Callable[[JaxprEqn], Callable[..., Any] | None], part: Any) -> Any:
    """A program in which the outermost operations that `rule` has a function for call that."""
    if isinstance(part, JaxprEqn):
        if function := rule(part):
            (call,) = jax.make_jaxpr(jax.jit(function))(*(x.aval for x in part.invars)).eqns
            return part.replace(primitive=call.primitive, params=call.params)
        new: Any = _rewritten(rule, old := list(part.params.values()))
        return part if new is old else part.replace(params=dict(zip(part.params, new, strict=True)))
    if isinstance(part, Jaxpr):
        return part if (new := _rewritten(rule, part.eqns)) is part.eqns else part.replace(eqns=new)
    if isinstance(part, ClosedJaxpr):
        new = _rewritten(rule, part.jaxpr)
        return part if new is part.jaxpr else part.replace(jaxpr=new)
    if type(part) in (list, tuple):
        new = [_rewritten(rule, x) for x in part]
        return part if all(x is y for x, y in zip(new, part, strict=True)) else type(part)(new)
    return part


def _as_one_function(operation: JaxprEqn) -> Callable[..., Any] | None:
    if operation.primitive.name in _LOOPS and all(map(_is_inline, _within(operation))):
        return one_function(functools.partial(operation.primitive.bind, **operation.params))
    return None


def _is_inline(operation: Any) -> bool:
    name, operands = operation.primitive.name, [x.aval for x in operation.invars]
    is_plain = name == "reduce" and len(operation.params["jaxpr"].eqns) == 1
    if is_plain or name in ("reduce_sum", "reduce_max", "reduce_min"):
        is_float = jnp.issubdtype(operands[0].dtype, jnp.floating)
        return not is_float or operands[0].size < _LIBRARY_REDUCTION
    if name == "dot_general":
        summed, batched = (
            prod(operands[0].shape[i] for i in axes[0])
            for axes in operation.params["dimension_numbers"]
        )
        few, many = sorted(x.size // max(1, summed * batched) for x in operands)
        if few > 1:
            return few * many * summed * batched < _LIBRARY_PRODUCT
        return (batched == 1 and many > 1) or many * summed * batched < _LIBRARY_REDUCTION
    return name in _INLINE and not operation.effects


def _without_scatter(operation: Any) -> Callable[..., Any] | None:
    """For a scatter of one window. As XLA does, it drops a window that is out of bounds."""
    name, params = operation.primitive.name, operation.params
    if name not in _SCATTERS or operation.invars[1].aval.ndim != 1:
        return None
    if name == "scatter" and params["update_jaxpr"] is not None:  # from `x.at[i].apply`
        return None
    axes, clips = params["dimension_numbers"], params["mode"] == lax.GatherScatterMode.CLIP

    def write(array: Array, index: Array, update: Array) -> Array:
        window = lax.expand_dims(update, axes.inserted_window_dims)
        start, inside = [jnp.zeros((), index.dtype)] * array.ndim, jnp.bool(True)
        for place, axis in enumerate(axes.scatter_dims_to_operand_dims):
            start[axis] = i = index[place]
            inside &= clips | ((i >= 0) & (i <= array.shape[axis] - window.shape[axis]))
        old = lax.dynamic_slice(array, start, window.shape, allow_negative_indices=False)
        new = jnp.where(inside, _SCATTERS[name](old, window), old)
        return lax.dynamic_update_slice(array, new, start, allow_negative_indices=False)

    return write
