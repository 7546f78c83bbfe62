"""What both planners return."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Float, Int

from imedrl_jax._xla.wide import Packed
from imedrl_jax.common.errors import is_concrete


class Digits(NamedTuple):
    """Parts of a solution in 64 bits, for sums that would cancel in 32."""

    gain: Packed
    bias: Packed  # its greatest entry is 0
    gaps: Packed
    shortfalls: Packed  # the gain minus each pair's mean reward


@register_dataclass
@dataclass(frozen=True, kw_only=True, repr=False)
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
    digits: Digits | None = None
    """From `solve` alone."""

    @property
    def bias_span(self) -> Float[Array, "*batch"]:
        return self.bias.max(-1)

    def __repr__(self) -> str:
        if not is_concrete(self) or getattr(self.policy, "ndim", 0) != 1:
            return f"Solution(gain={self.gain!r})"
        policy = np.array2string(np.asarray(self.policy), threshold=24, max_line_width=200)
        parts = f"gain {self.gain:.6g}, bias span {self.bias_span:.4g}, policy {policy}"
        return f"Solution({parts}{'' if self.converged else ', not converged'})"
