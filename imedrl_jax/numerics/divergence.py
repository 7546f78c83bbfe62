"""K_inf, the divergence in IMED-RL's index, through its dual (Proposition 2 of the paper).

For a law on values v ≤ B and a threshold γ < B, put u = (γ − v)/(B − γ). Then

    K = max over 0 ≤ λ ≤ 1 of D(λ) = E log(1 + λ·u).

With an atom at B the maximiser can be closer to 1 than floats resolve, so the variable here is
the odds λ/(1 − λ), from which λ and y = 1 − λ both follow without cancellation. y·D′ is convex
in y and has no pole, so Newton's method on it converges monotonically from λ = 0.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from imedrl_jax._xla.compilation import side_by_side_on_cpu
from imedrl_jax._xla.logarithm import logarithm
from imedrl_jax._xla.products import dot
from imedrl_jax._xla.reductions import larger
from imedrl_jax._xla.rows import sum_over_rows
from imedrl_jax.common.errors import InputError, is_concrete

Scalar = Float[Array, ""]

MAX_NEWTON_STEPS = 100
MAX_ODDS = 1e17


class Dual(NamedTuple):
    """The dual at one point. Each field is an expectation, so the parts of a law add up."""

    value: Array  # D, a lower bound on K
    slope: Array  # dD/dλ
    curvature: Array  # −d²D/dλ²
    tilt: Array  # E max(λ·u/(1 + λ·u), 0): how far the tilted law is from the law itself


def terms(below_threshold: Array, below_bound: Array, odds: Array) -> Dual:
    """The dual of each single atom at γ − v and B − v, both in units of B − γ."""
    y = 1 / (1 + odds)
    lift = odds * y * below_threshold
    ratio = y + odds * y * below_bound  # 1 + lift, but exact near 0
    # Near 1, `ratio` has lost the last digits of `lift`: restore them.
    log = logarithm(ratio) + jnp.where(jnp.abs(lift) < 0.5, lift - (ratio - 1), 0)
    score = below_threshold / ratio
    return Dual(log, score, score * score, larger(odds * y * score, 0))


def evaluate(
    below_threshold: Float[Array, " n"],
    below_bound: Float[Array, " n"],
    weights: Float[Array, " n"],
    odds: Scalar,
) -> Dual:
    """The dual of a law on such atoms."""
    return Dual(*dot(jnp.stack(terms(below_threshold, below_bound, odds)), weights))


def least_odds(floats: Any) -> float:
    """Stands for 0, where the curvature of a law with a huge penalty would overflow."""
    return 10 * float(jnp.finfo(jax.dtypes.canonicalize_dtype(floats)).tiny) ** 0.5


def improve(dual: Dual, odds: Array, max_odds: ArrayLike = MAX_ODDS) -> Array:
    """The odds after one Newton step."""
    step = dual.slope / jnp.maximum(dual.curvature, jnp.finfo(odds.dtype).tiny)
    return jnp.clip(odds + step * (1 + odds) ** 2, least_odds(odds.dtype), max_odds)


def slack(dual: Dual, odds: Array, max_odds: ArrayLike = MAX_ODDS) -> Array:
    """An upper bound on K − D; exactly 0 once it is below the rounding error of D.

    It is the lesser of the tangent's rise to the end of the range, and of Newton's decrement
    inflated by the most that the curvature can fall on the way to the maximiser.
    """
    y = 1 / (1 + odds)
    ahead = y * jnp.where(dual.slope > 0, (max_odds - odds) / (1 + max_odds), odds)
    behind = jnp.where(dual.slope > 0, odds * y, y)
    slope = jnp.abs(dual.slope)
    firmness = dual.curvature * behind - 2 * slope
    decrement = jnp.where(firmness > 0, slope * slope * behind / (2 * firmness), jnp.inf)
    bound = jnp.minimum(slope * ahead, decrement)
    eps = jnp.finfo(odds.dtype).eps
    return jnp.where(bound > eps * (jnp.abs(dual.value) + dual.tilt + 4 * eps), bound, 0)


def kinf(values: Any, weights: Any, threshold: ArrayLike, upper: ArrayLike) -> Scalar:
    """The least KL divergence from a law to one on (−∞, upper] with a mean above `threshold`.

    It is 0 if the mean already reaches the threshold, and otherwise infinite if the threshold
    reaches `upper`. It works under `jit`, `vmap` and `grad`; there, invalid input gives NaN.

    Args:
        values: The law's atoms [n].
        weights: Their probabilities, or counts [n].
        threshold: The mean to exceed.
        upper: The known bound on the values.

    >>> print(f"{kinf([0, 1], [0.7, 0.3], 0.6, 1):.5f}")  # kl(0.3, 0.6)
    0.18379
    """
    arrays = [jnp.asarray(x, float) for x in (values, weights, threshold, upper)]
    chex.assert_rank(arrays, [1, 1, 0, 0], exception_type=InputError)
    chex.assert_equal_shape(arrays[:2], exception_type=InputError)
    result = _kinf(*arrays)
    if is_concrete(result) and np.isnan(result):
        raise InputError(
            "kinf needs finite values that are at most `upper`, and weights that are not "
            "negative and not all 0."
        )
    return result


@jax.jit
def _kinf(values: Array, weights: Array, threshold: Array, upper: Array) -> Array:
    values = jnp.where(weights > 0, values, threshold)
    valid = jnp.all((weights == 0) | ((weights > 0) & (values <= upper))) & (weights.sum() > 0)
    weights = weights * (1 / weights.sum())
    gap = dot(threshold - values, weights)
    regular = (gap > 0) & (threshold < upper) & jnp.isfinite(upper)
    ends = jnp.where(regular, threshold, 0), jnp.where(regular, upper, 1)
    law = jnp.where(regular, values, 0), weights, ends
    value = jnp.where(regular, jnp.maximum(_maximum(law, regular), 0), 0)
    value = jnp.where((gap > 0) & (threshold >= upper), jnp.inf, value)
    return jnp.where(valid & ~jnp.isnan(gap), value, jnp.nan)


def _atom(value: Array, weight: Array, shared: tuple[Any, Array]) -> Dual:
    (threshold, upper), odds = shared
    unit = 1 / (upper - threshold)
    found = terms((threshold - value) * unit, (upper - value) * unit, odds)
    return Dual(*(weight * x for x in found))


def _newton(dual_at: Callable[[Array], Dual], wanted: Array) -> Array:
    """The maximising odds and the maximum, of one dual or of many."""

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        odds, open_, steps = carry
        # The value would only set the tolerance, as the tilt does, and costs a logarithm.
        dual = dual_at(odds)._replace(value=jnp.zeros_like(odds))
        open_ &= (slack(dual, odds) > 0) & (steps < MAX_NEWTON_STEPS)
        return jnp.where(open_, improve(dual, odds), odds), open_, steps + 1

    start = jnp.full(wanted.shape, least_odds(float), float), wanted, jnp.int32(0)
    odds = lax.while_loop(lambda carry: carry[1].any(), step, start)[0]
    return jnp.stack([odds, dual_at(odds).value], -1)


def _dual_of_one(law: Any, odds: Array) -> Dual:
    values, weights, ends = law
    return jax.tree.map(jnp.sum, _atom(values, weights, (ends, odds)))


def _of_one(law: Any, wanted: Array) -> Array:
    return _newton(functools.partial(_dual_of_one, law), wanted)


def _of_columns(law: Any, wanted: Array) -> Array:
    return _newton(lambda odds: sum_over_rows(_atom, law[:2], (law[2], odds)), wanted)


_maximiser = side_by_side_on_cpu(_of_one, _of_columns)


@jax.custom_jvp
def _maximum(law: Any, wanted: Array) -> Array:
    """Of the dual of a law, which is its values, its weights, and the threshold and the bound."""
    return _maximiser(law, wanted)[1]


@_maximum.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """By the envelope theorem, the maximiser stays put."""
    odds = _maximiser(*lax.stop_gradient(primals))[0]
    return jax.jvp(lambda law: _dual_of_one(law, odds).value, primals[:1], tangents[:1])
