"""The empirical MDP of an index policy: observations plus a prior, its skeleton, and a plan for it.

Rewards here are at most 0: the agent measures them from their upper bound.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Float, Int

from imedrl_jax.agents.index.observations import Observations
from imedrl_jax.agents.index.priors import UniformPrior
from imedrl_jax.divergence import Dual, evaluate
from imedrl_jax.kernels.compilation import unless_batched
from imedrl_jax.kernels.indexing import ALL, get, put
from imedrl_jax.kernels.products import dot, padded, sparse_product
from imedrl_jax.kernels.reductions import greatest, larger, least, smaller
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.planning.extended import Iterate, converge, rounding_of
from imedrl_jax.planning.sweeps import DAMPING, Plan

_GAIN_DEPTHS = 8


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class EmpiricalModel:
    """Its plan's advantages are always those of the present estimates, under the plan's bias."""

    seen: Observations
    skeleton_visits: Int[Array, "*batch S"]
    """The visits that put an action in its state's skeleton."""
    plan: Plan
    shallowest: Float[Array, "*batch"]
    deepest: Float[Array, "*batch"]
    """Of the rewards so far that lie below their bound, the least and the greatest depth."""

    @classmethod
    def start(cls, task: Task, prior: UniformPrior, capacity: int) -> "EmpiricalModel":
        available, zeros = task.available.T, jnp.zeros(task.num_states)
        rewards = _for_pairs(prior.reward, available)
        depths = jnp.where(available, -rewards, 0).ravel()
        return cls(
            shallowest=least(jnp.where(depths > 0, depths, jnp.inf)),
            deepest=greatest(depths),
            seen=Observations.none(task, capacity),
            skeleton_visits=jnp.zeros(task.num_states, jnp.int32),
            plan=Plan.start(zeros, jnp.where(available, rewards, -jnp.inf), available),
        )

    @property
    def scale(self) -> Float[Array, ""]:
        """The unit of tolerances: how far below their bound the rewards that matter lie.

        The deepest reward sets it, unless that is a penalty which a good policy avoids.
        """
        return smaller(larger(-_GAIN_DEPTHS * self.plan.gain, self.shallowest), self.deepest)

    def add(
        self,
        prior: UniformPrior,
        skeleton_rule: Callable[[Array, Array, Array], Array],
        transition: Transition,
        when: ArrayLike,
    ) -> "EmpiricalModel":
        """Take in one observation, in O(A). The rule gives the state's new `skeleton_visits`."""
        s, a, plan = transition.state, transition.action, self.plan
        pair = a, s
        seen = self.seen.add(transition, when)
        visits = get(seen.visits, pair).astype(float)
        reward_weight, successor_weight = prior.weights

        def imbalance() -> Array:
            """What is missing from the update below if the reward has a weight of its own."""
            values, counts = get(seen.reward_values, (s, a)), get(seen.reward_counts, (s, a))
            earlier = (values * counts).sum() - transition.reward
            mean = (earlier + reward_weight * prior.reward(s, a)) / (visits - 1 + reward_weight)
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

        needed = skeleton_rule(get(self.skeleton_visits, (s,)), get(seen.visits, (ALL, s)), a)
        skeleton_visits = put(self.skeleton_visits, (s,), needed, when)
        in_skeleton = get(seen.visits, (ALL, s)) >= get(skeleton_visits, (s,))
        residual = greatest(jnp.where(in_skeleton, get(advantages, (ALL, s)), -jnp.inf))
        depth = jnp.where(when, -transition.reward, 0)
        return EmpiricalModel(
            shallowest=jnp.where(depth > 0, smaller(depth, self.shallowest), self.shallowest),
            deepest=larger(depth, self.deepest),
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

    def replan(
        self, prior: UniformPrior, tolerance: Array, time: Array, max_sweeps: ArrayLike
    ) -> "EmpiricalModel":
        """Plan afresh from the counts, which also clears the advantages' rounding errors."""
        (reward_weight, weight), plan = prior.weights, self.plan
        seen, _ = lax.optimization_barrier((self.seen, plan.sweeps))  # as in `sweep`
        visits, flat = seen.visits, replace(plan, bias=0 * plan.bias, bias_high=0 * plan.bias_high)
        sums = dot(seen.reward_values * seen.reward_counts, jnp.ones(seen.reward_values.shape[-1]))
        rewards = (sums.T + reward_weight * _for_pairs(prior.reward, visits)) / (
            visits + reward_weight
        )
        rewards = jnp.where(plan.advantages > -jnp.inf, rewards, -jnp.inf)
        skeleton = visits >= self.skeleton_visits[None]

        def improve(now: Iterate) -> Iterate:
            observed = dot(now.bias, seen.arrivals)[: visits.size].reshape(visits.shape)
            pseudo = weight * prior.expectation(flat, now.bias)
            values = rewards + (observed + pseudo) / (visits + weight)
            swept = now.swept(jnp.where(skeleton, values, -jnp.inf).ravel(), DAMPING)
            return swept._replace(hint=values)

        def laws(now: Iterate) -> Array:
            pseudo = _for_pairs(partial(prior.successors, replace(plan, bias=now.bias)), visits)
            observed = seen.arrivals[:, : visits.size]
            return (observed + weight * pseudo.reshape(visits.size, -1).T) / (
                visits.reshape(1, -1) + weight
            )

        start = Iterate.start(plan.bias - plan.bias_high, visits.size, rewards)
        limits = tolerance / 2, max_sweeps, prior.horizon(time) * len(plan.bias), self.deepest
        found = converge(improve, laws, start._replace(sweeps=plan.sweeps), *limits)
        bias, gain = found.before, found.residual_low + found.residual_span / 2
        advantages = (found.hint - bias[None]) - gain
        settled = jnp.abs(found.residuals - gain) <= 2 * rounding_of(bias)
        settled |= (found.discount > 0) & ~found.exceeds(tolerance)
        return replace(self, plan=Plan.of(gain, bias, advantages, skeleton, found.sweeps, settled))

    def headroom(self, prior: UniformPrior, s: Array, level: Array) -> Float[Array, " A"]:
        """B − γ for each action of `s`, where γ is the potential of the advantage `level`.

        It is 0 if it would be negative, or within rounding error of 0.
        """
        plan = self.plan
        headroom = prior.best_bias(plan, s) - get(plan.bias, (s,)) - (plan.gain + level)
        headroom = jnp.where(headroom > rounding_of(self.scale), headroom, 0)
        return jnp.broadcast_to(headroom, plan.advantages.shape[:1])

    def gaps(self, prior: UniformPrior, s: Array) -> tuple[Float[Array, " A"], Float[Array, " A"]]:
        """For each action of `s`, the gap γ − φ and the headroom B − γ.

        γ is the best potential φ over all actions, in the skeleton or not.
        """
        advantages = get(self.plan.advantages, (ALL, s))
        best = greatest(advantages)
        return best - advantages, self.headroom(prior, s, best)

    def dual(
        self, prior: UniformPrior, s: Array, a: Array, level: Array, headroom: Array, odds: Array
    ) -> Dual:
        """The dual for a pair's law of reward plus next bias, at the threshold of `headroom`."""
        plan, seen = self.plan, self.seen
        visits, reward_weight = get(seen.visits, (a, s)), prior.weights[0]
        next_states = prior.next_states(plan, s, a, get(seen.successors, (s, a)), visits)
        bounds = jnp.broadcast_to(prior.best_bias(plan, s), seen.visits.shape[:1])
        threshold = plan.gain + level  # γ − b(s)
        reward_counts = jnp.append(reward_weight, get(seen.reward_counts, (s, a)))
        rewards = jnp.append(prior.reward(s, a), get(seen.reward_values, (s, a)))
        unit = 1 / headroom  # here and below, one division instead of one for each entry
        law = _Law(
            rewards=rewards * unit,
            reward_weights=reward_counts * (1 / (visits + reward_weight)),
            next_states=_NextStates(
                (threshold - (plan.bias - get(plan.bias, (s,)))) * unit,
                (get(bounds, (a,)) - plan.bias) * unit,
                *next_states,
            ),
        )
        return unless_batched(_over_seen_rewards, _over_all_slots)(law, odds)


def _for_pairs(function: Callable[[Array, Array], Array], like: Array) -> Float[Array, "A S ..."]:
    return jax.vmap(jax.vmap(function))(*jnp.indices(like.shape)[::-1])


class _NextStates(NamedTuple):
    below_threshold: Array
    below_bound: Array
    weights: Array
    weights_after_prior: Array | None


class _Law(NamedTuple):
    """Rewards [V + 1], the prior's first, and next states [S], in units of the headroom."""

    rewards: Array
    reward_weights: Array
    next_states: _NextStates


def _given_reward(law: _Law, odds: Array, slot: Array) -> Dual:
    reward, weight = get(law.rewards, (slot,)), get(law.reward_weights, (slot,))
    below_threshold, below_bound, weights, weights_after_prior = law.next_states
    if weights_after_prior is not None:
        weights = jnp.where(slot == 0, weights_after_prior, weights)
    # An atom that is known to be impossible has no weight, but may lie above the bound.
    below = larger(below_threshold - reward, -1), larger(below_bound - reward, 0)
    return evaluate(*below, weights * weight, odds)


def _over_all_slots(law: _Law, odds: Array) -> Dual:
    parts = jax.vmap(_given_reward, (None, None, 0))(law, odds, jnp.arange(len(law.rewards)))
    return jax.tree.map(jnp.sum, parts)


def _over_seen_rewards(law: _Law, odds: Array) -> Dual:
    law = law._replace(next_states=jax.tree.map(padded, law.next_states))

    def add(slot: Array, total: Dual) -> Dual:
        return jax.tree.map(jnp.add, total, _given_reward(law, odds, slot))

    zero = jnp.zeros_like(odds)
    return lax.fori_loop(0, (law.reward_weights > 0).sum(), add, Dual(zero, zero, zero, zero))
