"""All that a run has seen, in tables of fixed shape."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float, Int

from imedrl_jax._xla.indexing import add, get, put
from imedrl_jax._xla.logarithm import logarithm
from imedrl_jax._xla.products import round_up
from imedrl_jax._xla.reductions import position_of_least
from imedrl_jax.mdp import Task, Transition


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Observations:
    """Counts of each pair's visits, next states and rewards.

    A pair's reward law is exact while it has at most V distinct values. After that, a new value
    is averaged into the nearest one, which keeps the mean and can only shrink the spread.
    """

    visits: Int[Array, "*batch A S"]
    log_visits: Float[Array, "*batch A S"]
    successors: Int[Array, "*batch S A S"]
    arrivals: Float[Array, "*batch S pairs"]
    """`successors` in the form that the planner reads: floats, by next state, in padded rows."""
    reward_values: Float[Array, "*batch S A V"]
    reward_counts: Int[Array, "*batch S A V"]
    """The slots in use come first."""

    @classmethod
    def none(cls, task: Task, capacity: int) -> "Observations":
        S, A = task.num_states, task.num_actions
        return cls(
            visits=jnp.zeros((A, S), jnp.int32),
            log_visits=jnp.full((A, S), -jnp.inf, float),
            successors=jnp.zeros((S, A, S), jnp.int32),
            arrivals=jnp.zeros((S, round_up(A * S, 8))),
            reward_values=jnp.zeros((S, A, capacity)),
            reward_counts=jnp.zeros((S, A, capacity), jnp.int32),
        )

    def add(self, transition: Transition) -> "Observations":
        s, a = transition.state, transition.action
        x, reward = transition.next_state, transition.reward
        slot, value = self._place(s, a, reward)
        visits, successors = add(self.visits, (a, s), 1), add(self.successors, (s, a, x), 1)
        column = a * len(self.arrivals) + s
        return Observations(
            visits=visits,
            log_visits=put(self.log_visits, (a, s), logarithm(get(visits, (a, s)).astype(float))),
            successors=successors,
            arrivals=put(self.arrivals, (x, column), get(successors, (s, a, x))),
            reward_values=put(self.reward_values, (s, a, slot), value),
            reward_counts=add(self.reward_counts, (s, a, slot), 1),
        )

    def _place(self, s: Array, a: Array, reward: Array) -> tuple[Array, Array]:
        """The slot with `reward`, else the first empty, else the nearest; and its new value."""

        def search() -> tuple[Array, Array]:
            values, counts = get(self.reward_values, (s, a)), get(self.reward_counts, (s, a))
            empty = jnp.finfo(reward.dtype).tiny
            slot = position_of_least(jnp.where(counts > 0, jnp.abs(values - reward), empty))
            value = get(values, (slot,))
            return slot, value + (reward - value) / (get(counts, (slot,)) + 1)

        usual = get(self.reward_values, (s, a, 0)) == reward
        return lax.cond(usual, lambda: (jnp.int32(0), reward), search)
