"""What both planners return."""

from dataclasses import dataclass

from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Float, Int


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Solution:
    """A solution of g + b(s) = max over a of m(s, a) + p(·|s, a)·b."""

    gain: Float[Array, "*batch"]
    bias: Float[Array, "*batch S"]
    """Its least entry is 0."""
    gaps: Float[Array, "*batch S A"]
    """g + b(s) − m(s, a) − p·b: exactly 0 for an optimal action, ∞ for an unavailable one."""
    policy: Int[Array, "*batch S"]
    converged: Bool[Array, "*batch"]
    """If false, the planner reached its limit and the other fields are only its best attempt."""
    iterations: Int[Array, "*batch"]

    @property
    def bias_span(self) -> Float[Array, "*batch"]:
        return self.bias.max(-1)
