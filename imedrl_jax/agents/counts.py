"""What an agent has seen of each pair, and the estimates that follow."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float, Int

from imedrl_jax._xla.indexing import add, get, put
from imedrl_jax._xla.reductions import compensated_add, larger, smaller
from imedrl_jax.agents.estimates import RewardUnits
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.planning.extended import as_row, by_state


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Counts:
    """Rewards are rescaled to [0, 1], so their range must be finite."""

    time: Int[Array, "*batch"]
    """The number of the coming decision, from 1."""
    visits: Int[Array, "*batch S A"]
    arrivals: Int[Array, "*batch S P"]
    """`successors`, as the planners read them."""
    reward_sums: Float[Array, "*batch S A 2 2"]
    """The sums of r and of r², and then what rounding has left out of each."""
    units: RewardUnits

    @classmethod
    def none(cls, task: Task) -> "Counts":
        S, A = task.available.shape
        return cls(
            time=jnp.int32(1),
            visits=jnp.zeros((S, A), jnp.int32),
            arrivals=jnp.zeros((S, S * A), jnp.int32),
            reward_sums=jnp.zeros((S, A, 2, 2)),
            units=RewardUnits.of_range(task),
        )

    def add(self, transition: Transition) -> "Counts":
        s, a = pair = transition.state, transition.action
        reward = smaller(larger(self.units.own(transition.reward), 0), 1)
        totals, remainders = get(self.reward_sums, pair)
        sums = compensated_add(totals, remainders, jnp.stack([reward, reward * reward]))
        return replace(
            self,
            time=self.time + 1,
            visits=add(self.visits, pair, 1),
            arrivals=add(self.arrivals, (transition.next_state, a * len(self.visits) + s), 1),
            reward_sums=put(self.reward_sums, pair, jnp.stack(sums)),
        )

    @property
    def samples(self) -> Float[Array, "S A"]:
        """N⁺ = max(1, N)."""
        return jnp.maximum(self.visits, 1).astype(float)

    @property
    def successors(self) -> Int[Array, "S A S"]:
        return by_state(self.arrivals, len(self.visits))

    @property
    def transitions(self) -> Float[Array, "S A S"]:
        """The empirical laws; all 0 for an unvisited pair."""
        return by_state(self.arrivals * as_row(1 / self.samples), len(self.visits))

    @property
    def total_rewards(self) -> Float[Array, "S A"]:
        return self.reward_sums[..., 0, 0]

    @property
    def mean_rewards(self) -> Float[Array, "S A"]:
        return self.total_rewards / self.samples

    @property
    def reward_variances(self) -> Float[Array, "S A"]:
        return larger(self.reward_sums[..., 0, 1] / self.samples - self.mean_rewards**2, 0)

    def optimistic_rewards(self, bonus: Float[Array, "S A"]) -> Float[Array, "S A"]:
        """The mean plus the bonus, but at most 1, which is also what an unvisited pair gets."""
        return jnp.where(self.visits > 0, smaller(self.mean_rewards + bonus, 1), 1)
