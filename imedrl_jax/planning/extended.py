"""Value iteration for a model in which the next state's law may depend on the values.

Pairs are flattened as a·S + s. The bias is measured from its greatest entry, so that a pair which
leads only to the best states has a next value of exactly 0, and true ties stay exact.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax.kernels.reductions import extremes, greatest_row, larger


def value_tolerance(span: Float[Array, ""]) -> Float[Array, ""]:
    """Values closer than this are tied, given the span of the bias."""
    return (1e-12 if span.dtype == jnp.float64 else 1e-6) * larger(span, 1)


class Iterate(NamedTuple):
    bias: Float[Array, " S"]
    bias_span: Float[Array, ""]
    values: Float[Array, " P"]  # Q in the last sweep
    residual_span: Float[Array, ""]
    sweeps: Int[Array, ""]
    hint: Any = None  # whatever the model wants to keep from one sweep to the next

    @classmethod
    def start(cls, bias: Array, pairs: int, hint: Any = None) -> "Iterate":
        span, infinity = -extremes(bias)[0], jnp.asarray(jnp.inf, bias.dtype)
        return cls(bias, span, jnp.zeros(pairs, bias.dtype), infinity, jnp.int32(0), hint)

    def swept(self, values: Float[Array, " P"], damping: ArrayLike) -> "Iterate":
        """One sweep, given each pair's reward plus next value under `bias`."""
        residuals = greatest_row(values.reshape(-1, len(self.bias))) - self.bias
        least, greatest = extremes(residuals)
        bias = self.bias + damping * residuals
        low, high = extremes(bias)
        return Iterate(
            bias - high, high - low, values, greatest - least, self.sweeps + 1, self.hint
        )

    def exceeds(self, tolerance: ArrayLike) -> Bool[Array, ""]:
        """Whether the residuals' span is above `tolerance`, and above rounding error."""
        rounding = 8 * jnp.finfo(self.bias.dtype).eps * larger(self.bias_span, 1)
        return self.residual_span >= larger(tolerance, rounding)

    def greedy(self, preference: Int[Array, " P"]) -> Bool[Array, "A S"]:
        """Each state's best actions and, of those, the ones of greatest `preference`."""
        values, preference = (x.reshape(-1, len(self.bias)) for x in (self.values, preference))
        best = values >= greatest_row(values)[None] - value_tolerance(self.bias_span)
        preference = jnp.where(best, preference, jnp.iinfo(preference.dtype).min)
        return best & (preference == greatest_row(preference)[None])
