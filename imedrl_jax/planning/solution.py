"""What both planners return."""

from dataclasses import dataclass, field
from typing import NamedTuple

from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Float, Int

from imedrl_jax.kernels.wide import Packed


class Digits(NamedTuple):
    """Parts of a solution in 64 bits, for sums that would cancel in 32."""

    gain: Packed
    bias: Packed  # its greatest entry is 0
    gaps: Packed
    shortfalls: Packed  # the gain minus each pair's mean reward


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Solution:
    """A solution of g + b(s) = max over a of m(s, a) + p(·|s, a)·b."""

    gain: Float[Array, "*batch"]
    gain_lower: Float[Array, "*batch"]
    gain_upper: Float[Array, "*batch"]
    """These two enclose every state's optimal gain, whether or not the planner converged."""
    bias: Float[Array, "*batch S"]
    """Its least entry is 0."""
    gaps: Float[Array, "*batch S A"]
    """g + b(s) − m(s, a) − p·b: exactly 0 for an optimal action, ∞ for an unavailable one."""
    policy: Int[Array, "*batch S"]
    converged: Bool[Array, "*batch"]
    """If false, `solve` gives NaN, and `value_iteration` its best attempt."""
    iterations: Int[Array, "*batch"]
    digits: Digits | None = field(default=None, repr=False)
    """From `solve` alone."""

    @property
    def bias_span(self) -> Float[Array, "*batch"]:
        return self.bias.max(-1)
