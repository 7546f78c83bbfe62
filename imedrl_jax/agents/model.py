"""The empirical MDP of IMED-RL: observations plus a prior, its skeleton, and a plan for it.

Rewards here are at most 0: the agent measures them from their upper bound.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Float, Int

from imedrl_jax.agents.observations import Observations
from imedrl_jax.agents.priors import UniformPrior
from imedrl_jax.divergence import Dual, evaluate
from imedrl_jax.kernels.compilation import unless_batched
from imedrl_jax.kernels.indexing import ALL, get, put
from imedrl_jax.kernels.products import padded, sparse_product
from imedrl_jax.kernels.reductions import greatest
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.planning.sweeps import DAMPING, Plan

_SKELETON_STEPS = np.exp(np.sqrt(np.arange(463))).clip(max=2**31 - 1).astype(np.int32)
"""Entry k is the greatest n with log² n ≤ k. One more visit raises log² n by less than 1."""


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class EmpiricalModel:
    """Its plan's advantages are always those of the present estimates, under the plan's bias."""

    seen: Observations
    skeleton_visits: Int[Array, "*batch S"]
    """The visits that put an action in the skeleton: log² of the state's greatest (Eq. 12)."""
    plan: Plan

    @classmethod
    def start(cls, task: Task, prior: UniformPrior, capacity: int) -> "EmpiricalModel":
        available, zeros = task.available.T, jnp.zeros(task.num_states)
        rewards = jnp.zeros(available.shape) - prior.reward_shortfall
        return cls(
            seen=Observations.none(task, capacity),
            skeleton_visits=jnp.zeros(task.num_states, jnp.int32),
            plan=Plan.start(zeros, jnp.where(available, rewards, -jnp.inf), available),
        )

    def add(self, prior: UniformPrior, transition: Transition, when: ArrayLike) -> "EmpiricalModel":
        """Take in one observation, in O(A)."""
        s, a, plan = transition.state, transition.action, self.plan
        pair = a, s
        seen = self.seen.add(transition, when)
        visits = get(seen.visits, pair).astype(float)
        reward_weight, successor_weight = prior.weights

        def imbalance() -> Array:
            """What is missing from the update below if the reward has a weight of its own."""
            values, counts = get(seen.reward_values, (s, a)), get(seen.reward_counts, (s, a))
            earlier = (values * counts).sum() - transition.reward
            mean = (earlier - reward_weight * prior.reward_shortfall) / (visits - 1 + reward_weight)
            rates = 1 / (visits + reward_weight) - 1 / (visits + successor_weight)
            return (transition.reward - mean) * rates

        advantage = get(plan.advantages, pair)
        climb = get(plan.bias, (transition.next_state,)) - get(plan.bias, (s,))
        surprise = (transition.reward - plan.gain) + climb - advantage
        # Testing the visits too makes the condition one for each run, which a GPU need not await.
        balanced = (reward_weight == successor_weight) | (visits == 0)
        advantage += surprise / (visits + successor_weight) + lax.cond(
            balanced, lambda: jnp.zeros_like(visits), imbalance
        )
        advantages = put(plan.advantages, pair, advantage, when)

        needed = get(self.skeleton_visits, (s,))
        needed += get(seen.visits, pair) > get(jnp.asarray(_SKELETON_STEPS), (needed,))
        skeleton_visits = put(self.skeleton_visits, (s,), needed, when)
        in_skeleton = get(seen.visits, (ALL, s)) >= get(skeleton_visits, (s,))
        residual = greatest(jnp.where(in_skeleton, get(advantages, (ALL, s)), -jnp.inf))
        return EmpiricalModel(
            seen=seen,
            skeleton_visits=skeleton_visits,
            plan=replace(plan, advantages=advantages).with_residual(s, residual, when),
        )

    def sweep(
        self, prior: UniformPrior, tolerance: ArrayLike, damping: float = DAMPING
    ) -> tuple["EmpiricalModel", Float[Array, " S"]]:
        """One sweep on the skeleton (see `Plan.sweep`)."""
        # Tied to the plan, or XLA would hoist their use out of a loop that seldom runs at all.
        visits, _ = lax.optimization_barrier((self.seen.visits, self.plan.sweeps))
        weight = prior.weights[1]

        def expectation(move: Array) -> Array:
            observed = sparse_product(move, self.seen.arrivals)[: visits.size].reshape(visits.shape)
            return (observed + weight * prior.expectation(self.plan, move)) / (visits + weight)

        skeleton = visits >= self.skeleton_visits[None]
        plan, move = self.plan.sweep(expectation, skeleton, tolerance, damping)
        return replace(self, plan=plan), move

    def gaps(self, prior: UniformPrior, s: Array) -> tuple[Float[Array, " A"], Float[Array, " A"]]:
        """For each action of `s`, the gap γ − φ and the headroom B − γ.

        γ is the best potential φ over all actions, in the skeleton or not. A headroom within
        rounding error of 0 is returned as 0.
        """
        plan = self.plan
        advantages = get(plan.advantages, (ALL, s))
        best = greatest(advantages)
        headroom = prior.best_bias(plan, s) - get(plan.bias, (s,)) - (plan.gain + best)
        headroom = jnp.where(headroom > 4 * jnp.finfo(best.dtype).eps, headroom, 0)
        return best - advantages, jnp.broadcast_to(headroom, advantages.shape)

    def dual(self, prior: UniformPrior, s: Array, a: Array, headroom: Array, odds: Array) -> Dual:
        """The dual of a pair's K, on the product of its reward and next-state laws."""
        plan, seen = self.plan, self.seen
        visits = get(seen.visits, (a, s))
        reward_weight, successor_weight = prior.weights
        successors = get(seen.successors, (s, a)) + successor_weight * prior.successors(plan, s, a)
        best_biases = jnp.broadcast_to(prior.best_bias(plan, s), seen.visits.shape[:1])
        threshold = plan.gain + greatest(get(plan.advantages, (ALL, s)))  # γ − b(s)
        reward_counts = jnp.append(reward_weight, get(seen.reward_counts, (s, a)))
        rewards = jnp.append(jnp.negative(prior.reward_shortfall), get(seen.reward_values, (s, a)))
        unit = 1 / headroom  # here and below, one division instead of one for each entry
        law = _ProductLaw(
            rewards=rewards * unit,
            reward_weights=reward_counts * (1 / (visits + reward_weight)),
            below_threshold=(threshold - (plan.bias - get(plan.bias, (s,)))) * unit,
            below_bound=(get(best_biases, (a,)) - plan.bias) * unit,
            successor_weights=successors * (1 / (visits + successor_weight)),
        )
        return unless_batched(_over_seen_rewards, _over_all_slots)(law, odds)


class _ProductLaw(NamedTuple):
    """Independent rewards [V + 1] and next states [S], in units of the headroom."""

    rewards: Array
    reward_weights: Array
    below_threshold: Array
    below_bound: Array
    successor_weights: Array


def _given_reward(law: _ProductLaw, odds: Array, reward: Array, weight: Array) -> Dual:
    return evaluate(
        law.below_threshold - reward, law.below_bound - reward, law.successor_weights * weight, odds
    )


def _over_all_slots(law: _ProductLaw, odds: Array) -> Dual:
    parts = jax.vmap(_given_reward, (None, None, 0, 0))(law, odds, law.rewards, law.reward_weights)
    return jax.tree.map(jnp.sum, parts)


def _over_seen_rewards(law: _ProductLaw, odds: Array) -> Dual:
    law = law._replace(
        below_threshold=padded(law.below_threshold),
        below_bound=padded(law.below_bound),
        successor_weights=padded(law.successor_weights),
    )

    def add(slot: Array, total: Dual) -> Dual:
        reward, weight = get(law.rewards, (slot,)), get(law.reward_weights, (slot,))
        return jax.tree.map(jnp.add, total, _given_reward(law, odds, reward, weight))

    zero = jnp.zeros_like(odds)
    return lax.fori_loop(0, (law.reward_weights > 0).sum(), add, Dual(zero, zero, zero, zero))
