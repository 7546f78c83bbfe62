"""Discounted Q-learning with optimistic initial values, as run in the IMED-RL paper."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import jax.numpy as jnp
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax.agents.base import ReactiveAgent, choose_among, require_bounds
from imedrl_jax.agents.parameters import number
from imedrl_jax.kernels.indexing import get, put
from imedrl_jax.kernels.reductions import compensated_add, greatest, position_of_least
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.pytrees import register_variant
from imedrl_jax.sampling import quick_bits, to_uniform


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class QLearningState:
    values: Float[Array, "*batch S A"]
    """Q minus its initial value; −∞ for an unavailable action."""
    remainders: Float[Array, "*batch S A"]
    """What rounding has left out of `values`."""
    visits: Int[Array, "*batch S A"]
    reward_top: float = field(metadata={"static": True})


@register_variant
@dataclass(frozen=True, kw_only=True)
class QLearning(ReactiveAgent[QLearningState]):
    """Play greedily for a discounted Q that starts at its upper bound.

    Q(s, a) starts at m_max/(1 − γ), and each visit moves it by N^(−ω) of the way to
    r + γ·max Q(next state, ·).
    """

    compiles_whole: ClassVar[bool] = True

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
            values=jnp.where(task.available, zeros, -jnp.inf),
            remainders=zeros,
            visits=zeros.astype(jnp.int32),
            reward_top=task.reward_range[1],
        )

    def react(self, state: QLearningState, s: Array, key: Array) -> Array:
        values = get(state.values, (s,))

        def explores() -> Bool[Array, ""]:
            return to_uniform(quick_bits(key)) < self.exploration

        exploring = lax.cond(_own(jnp.greater(self.exploration, 0), s), explores, lambda: False)
        # XLA may compute the entry just updated twice, and round it differently: so name the best.
        best = position_of_least(-values)
        greedy = (values >= get(values, (best,))) | (jnp.arange(len(values)) == best)
        return choose_among(jnp.where(exploring, values > -jnp.inf, greedy), key)

    def update(
        self, state: QLearningState, transition: Transition, when: ArrayLike = True
    ) -> QLearningState:
        pair = transition.state, transition.action
        visits = put(state.visits, pair, get(state.visits, pair) + 1, when)
        n = get(visits, pair).astype(float)
        powered = _own(jnp.not_equal(self.exponent, 1), transition.state)
        rate = 1 / lax.cond(powered, lambda: n**self.exponent, lambda: n)
        reward = transition.reward - state.reward_top
        target = reward + self.discount * greatest(get(state.values, (transition.next_state,)))
        value, remainder = get(state.values, pair), get(state.remainders, pair)
        value, remainder = compensated_add(value, remainder, rate * (target - value))
        return replace(
            state,
            values=put(state.values, pair, value, when),
            remainders=put(state.remainders, pair, remainder, when),
            visits=visits,
        )


def _own(condition: Array, s: Array) -> Bool[Array, ""]:
    """`condition` as one for each run, which a GPU need not await."""
    return condition & (s >= 0)
