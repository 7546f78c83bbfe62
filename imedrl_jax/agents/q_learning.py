"""Discounted Q-learning with optimistic initial values, as run in the IMED-RL paper."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Float, Int

from imedrl_jax._xla.indexing import ALL, add, get, put
from imedrl_jax._xla.reductions import compensated_add, greatest, position_of_least
from imedrl_jax.agents.base import StagedAgent, choose_among, require_bounds
from imedrl_jax.agents.estimates import Estimates, RewardUnits, for_each_run
from imedrl_jax.agents.parameters import number
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.numerics.sampling import quick_uniform


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class QLearningState:
    sums: Float[Array, "*batch S A 2"]
    """`values`, and what rounding has left out of them. XLA would copy two tables at each step."""
    visits: Int[Array, "*batch S A"]
    steps: Int[Array, "*batch"]
    units: RewardUnits

    @property
    def values(self) -> Float[Array, "*batch S A"]:
        """Q minus its initial value; −∞ for an unavailable action."""
        return self.sums[..., 0]


class QLearning(StagedAgent[QLearningState]):
    """Play greedily for a discounted Q that starts at its upper bound.

    Q(s, a) starts at m_max/(1 − γ), and each visit moves it by N^(−ω) of the way to
    r + γ·max Q(next state, ·).
    """

    discount: ArrayLike = number(0.99, "γ.", most=1, open_ends=True)
    exploration: ArrayLike = number(0.0, "The probability of a uniformly random action.", most=1)
    exponent: ArrayLike = number(1.0, "ω in the learning rate N^(−ω).", most=1)

    def check(self, task: Task) -> None:
        super().check(task)
        require_bounds(self, task, lower=False)

    def init(self, task: Task, key: Array) -> QLearningState:
        self.check(task)
        zeros = jnp.zeros(task.available.shape)
        return QLearningState(
            sums=jnp.stack([jnp.where(task.available, zeros, -jnp.inf), zeros], -1),
            visits=zeros.astype(jnp.int32),
            steps=jnp.int32(0),
            units=RewardUnits.below_bound(task),
        )

    def choose(self, state: QLearningState, s: Array, key: Array) -> tuple[QLearningState, Array]:
        values = get(state.sums, (s, ALL, 0))
        rate = jnp.asarray(self.exploration)
        exploring = lax.cond(rate > 0, lambda: quick_uniform(key) < rate, lambda: False)
        # XLA may compute the entry just updated twice, and round it differently: so name the best.
        best = position_of_least(-values)
        greedy = (values >= get(values, (best,))) | (jnp.arange(len(values)) == best)
        return state, choose_among(jnp.where(exploring, values > -jnp.inf, greedy), key)

    def update(self, state: QLearningState, transition: Transition) -> QLearningState:
        pair = transition.state, transition.action
        visits = add(state.visits, pair, 1)
        n = get(visits, pair).astype(float)
        rate = 1 / lax.cond(jnp.not_equal(self.exponent, 1), lambda: n**self.exponent, lambda: n)
        reward = state.units.own(transition.reward)
        onward = greatest(get(state.sums, (transition.next_state, ALL, 0)))
        value, remainder = get(state.sums, pair)
        change = rate * (reward + self.discount * onward - value)
        sums = put(state.sums, pair, jnp.stack(compensated_add(value, remainder, change)))
        return replace(state, sums=sums, visits=visits, steps=state.steps + 1)

    @for_each_run
    def estimates(self, state: QLearningState) -> Estimates:
        """It has no model. The gain is (1 − γ)·V averaged over the visits, and the bias is V."""
        values, stays = state.values.max(1), state.visits.sum(1)
        gain = (1 - self.discount) * (values * stays).sum() / jnp.maximum(state.steps, 1)
        own = Estimates(
            visits=state.visits, mean_rewards=None, transitions=None, gain=gain, bias=values
        )
        return state.units.users(own)
