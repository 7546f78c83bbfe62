"""What every episodic agent records of its experience.

In this package a pair (s, a) is the single index a·S + s, of which there are P. Tables of
transitions have a row for each next state, so that work on all pairs vectorises. Rewards are
rescaled to [0, 1].
"""

from dataclasses import dataclass, field, replace

import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Float, Int

from imedrl_jax.kernels.indexing import get, put
from imedrl_jax.kernels.reductions import compensated_add, larger, smaller
from imedrl_jax.mdp import Task, Transition


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Statistics:
    time: Int[Array, "*batch"]
    """The number of the coming decision, from 1."""
    visits: Int[Array, "*batch P"]
    arrivals: Int[Array, "*batch S P"]
    reward_sums: Float[Array, "*batch P 2 2"]
    """The sums of r and of r², and then what rounding has left out of each."""
    reward_range: tuple[float, float] = field(metadata={"static": True})

    @classmethod
    def none(cls, task: Task) -> "Statistics":
        pairs = task.available.size
        return cls(
            time=jnp.int32(1),
            visits=jnp.zeros(pairs, jnp.int32),
            arrivals=jnp.zeros((task.num_states, pairs), jnp.int32),
            reward_sums=jnp.zeros((pairs, 2, 2)),
            reward_range=task.reward_range,
        )

    def pair(self, s: Array, a: Array) -> Array:
        return a * self.num_states + s

    def rescaled(self, reward: Array) -> Array:
        low, high = self.reward_range
        return smaller(larger((reward - low) / (high - low), 0), 1)

    def add(self, transition: Transition, when: ArrayLike) -> "Statistics":
        pair = (self.pair(transition.state, transition.action),)
        edge, reward = (transition.next_state, *pair), self.rescaled(transition.reward)
        totals, remainders = get(self.reward_sums, pair)
        sums = compensated_add(totals, remainders, jnp.stack([reward, reward * reward]))
        return replace(
            self,
            time=self.time + jnp.asarray(when, jnp.int32),
            visits=put(self.visits, pair, get(self.visits, pair) + 1, when),
            arrivals=put(self.arrivals, edge, get(self.arrivals, edge) + 1, when),
            reward_sums=put(self.reward_sums, pair, jnp.stack(sums), when),
        )

    @property
    def num_states(self) -> int:
        return self.arrivals.shape[-2]

    @property
    def num_pairs(self) -> int:
        return self.arrivals.shape[-1]

    @property
    def samples(self) -> Float[Array, " P"]:
        """N⁺ = max(1, N)."""
        return jnp.maximum(self.visits, 1).astype(float)

    @property
    def transitions(self) -> Float[Array, "S P"]:
        """The empirical laws; all 0 for an unvisited pair."""
        return self.arrivals * (1 / self.samples)[None]

    @property
    def mean_rewards(self) -> Float[Array, " P"]:
        return self.reward_sums[:, 0, 0] / self.samples

    @property
    def reward_variances(self) -> Float[Array, " P"]:
        return larger(self.reward_sums[:, 0, 1] / self.samples - self.mean_rewards**2, 0)

    def optimistic_rewards(self, radius: Float[Array, " P"]) -> Float[Array, " P"]:
        """The top of each mean reward's interval, which is 1 for an unvisited pair."""
        return jnp.where(self.visits > 0, smaller(self.mean_rewards + radius, 1), 1)
