"""Finding the least of several indexes, each known only to lie in an interval."""

from dataclasses import dataclass, field, replace

import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Float, Int

from imedrl_jax._xla.indexing import get, put
from imedrl_jax._xla.reductions import larger, least, position_of_least, smaller
from imedrl_jax.numerics.divergence import MAX_NEWTON_STEPS

NOWHERE = -1


def tie_tolerance(dtype: jnp.dtype) -> float:
    """Indexes closer than this are tied."""
    return 1e-9 if dtype == jnp.float64 else 1e-4


@register_dataclass
@dataclass(frozen=True)
class IndexSearch:
    """Intervals for the indexes of one state's actions, and which of them to narrow next."""

    state: Int[Array, "*batch"]
    """The state in question, or `NOWHERE`."""
    lower: Float[Array, "*batch A"]
    upper: Float[Array, "*batch A"]
    doubtful: Int[Array, "*batch"]
    """The action to narrow next, or A if the search is over."""
    rounds: Int[Array, "*batch"]
    exhaustive: bool = field(metadata={"static": True})
    """Whether to find every index, and not only which is least."""

    @classmethod
    def none(cls, num_actions: int, exhaustive: bool) -> "IndexSearch":
        zeros, zero = jnp.zeros(num_actions), jnp.int32(0)
        return cls(jnp.int32(NOWHERE), zeros, zeros, zero, zero, exhaustive)

    def opened(self, s: Array, lower: Array, upper: Array) -> "IndexSearch":
        """At `s`, with these bounds on its actions' indexes."""
        return replace(self, state=s, lower=lower, upper=upper, rounds=jnp.int32(0))._reviewed()

    @property
    def contenders(self) -> Bool[Array, " A"]:
        """The actions that may have the least index, or tie with it."""
        lower = smaller(self.lower, self.upper)  # rounding can make the bounds cross
        return lower <= least(self.upper) + tie_tolerance(self.lower.dtype)

    @property
    def undecided(self) -> Bool[Array, ""]:
        actions = len(self.lower)
        return (self.doubtful < actions) & (self.rounds < MAX_NEWTON_STEPS * actions)

    def closed(self) -> "IndexSearch":
        """After the estimates or the plan have changed."""
        return replace(self, state=jnp.int32(NOWHERE))

    def narrowed(self, lower: Array, upper: Array) -> "IndexSearch":
        """With new bounds on the index of the action in doubt."""
        action = (self.doubtful,)
        return replace(
            self,
            lower=put(self.lower, action, larger(lower, get(self.lower, action))),
            upper=put(self.upper, action, smaller(upper, get(self.upper, action))),
            rounds=self.rounds + 1,
        )._reviewed()

    def _reviewed(self) -> "IndexSearch":
        wide = self.upper > self.lower + tie_tolerance(self.lower.dtype) / 16
        if not self.exhaustive:
            wide &= self.contenders & (self.contenders.sum() > 1)
        return replace(self, doubtful=position_of_least(jnp.where(wide, self.lower, jnp.inf)))
