"""The empirical MDP of an index policy: observations plus a prior, its skeleton, and a plan for it.

Rewards here are at most 0: the agent measures them from their upper bound.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float

from imedrl_jax._xla.compilation import unless_batched
from imedrl_jax._xla.control import unhoisted
from imedrl_jax._xla.indexing import ALL, add, get, put
from imedrl_jax._xla.products import dot, padded, sparse_product
from imedrl_jax._xla.reductions import greatest, larger, least, smaller
from imedrl_jax.agents.index.observations import Observations
from imedrl_jax.agents.index.prior import PseudoObservation, for_pairs
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.numerics.divergence import Dual, evaluate
from imedrl_jax.planning.extended import Iterate, converge, rounding_of
from imedrl_jax.planning.incremental import DAMPING, Plan

_GAIN_DEPTHS = 8


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class EmpiricalModel:
    """Its plan's advantages are always those of the present estimates, under the plan's bias."""

    seen: Observations
    skeleton: Bool[Array, "*batch A S"]
    running_means: Float[Array, "*batch A S"]
    """Of the rewards. They serve only where a reward's prior has a weight of its own."""
    plan: Plan
    shallowest: Float[Array, "*batch"]
    deepest: Float[Array, "*batch"]
    """Of the rewards so far that lie below their bound, the least and the greatest depth."""

    @classmethod
    def start(cls, task: Task, prior: PseudoObservation, capacity: int) -> "EmpiricalModel":
        available, zeros = task.available.T, jnp.zeros(task.num_states)
        rewards = for_pairs(prior.reward, available)
        depths = jnp.where(available, -rewards, 0).ravel()
        return cls(
            shallowest=least(jnp.where(depths > 0, depths, jnp.inf)),
            deepest=greatest(depths),
            seen=Observations.none(task, capacity),
            skeleton=available,
            running_means=rewards,
            plan=Plan.start(zeros, jnp.where(available, rewards, -jnp.inf), available),
        )

    @property
    def scale(self) -> Float[Array, ""]:
        """The unit of tolerances: how far below their bound the rewards that matter lie.

        The deepest reward sets it, unless that is a penalty which a good policy avoids.
        """
        return smaller(larger(-_GAIN_DEPTHS * self.plan.gain, self.shallowest), self.deepest)

    def add(self, prior: PseudoObservation, transition: Transition) -> "EmpiricalModel":
        """Take in one observation. `with_skeleton` must follow."""
        s, a, plan = transition.state, transition.action, self.plan
        pair = a, s
        seen = self.seen.add(transition)
        visits = get(seen.visits, pair).astype(float)
        reward_weight, successor_weight = prior.weights

        pull = (transition.reward - get(self.running_means, pair)) / (visits + reward_weight)
        advantage = get(plan.advantages, pair)
        climb = get(plan.bias, (transition.next_state,)) - get(plan.bias, (s,))
        surprise = (transition.reward - plan.gain) + climb - advantage
        surprise += pull * (successor_weight - reward_weight)
        advantage += surprise / (visits + successor_weight)
        depth = -transition.reward
        return replace(
            self,
            shallowest=jnp.where(depth > 0, smaller(depth, self.shallowest), self.shallowest),
            deepest=larger(depth, self.deepest),
            seen=seen,
            running_means=add(self.running_means, pair, pull),
            plan=replace(plan, advantages=put(plan.advantages, pair, advantage)),
        )

    def with_skeleton(self, s: Array, kept: Bool[Array, " A"]) -> "EmpiricalModel":
        skeleton = put(self.skeleton, (ALL, s), kept)
        kept, advantages = (get(x, (ALL, s)) for x in (skeleton, self.plan.advantages))
        residual = greatest(jnp.where(kept, advantages, -jnp.inf))
        return replace(self, skeleton=skeleton, plan=self.plan.with_residual(s, residual))

    def iterate(
        self, prior: PseudoObservation, tolerance: ArrayLike, damping: float = DAMPING
    ) -> tuple["EmpiricalModel", Float[Array, " S"]]:
        """One iteration on the skeleton (see `Plan.iterate`)."""
        visits, weight = unhoisted(self.seen.visits, self.plan.iterations), prior.weights[1]

        def expectation(move: Array) -> Array:
            observed = sparse_product(move, self.seen.arrivals)[: visits.size].reshape(visits.shape)
            return (observed + weight * prior.expectation(self.plan, move)) / (visits + weight)

        plan, move = self.plan.iterate(expectation, self.skeleton, tolerance, damping)
        return replace(self, plan=plan), move

    def mean_rewards(self, prior: PseudoObservation) -> Float[Array, "A S"]:
        seen, weight = self.seen, prior.weights[0]
        sums = dot(seen.reward_values * seen.reward_counts, jnp.ones(seen.reward_values.shape[-1]))
        return (sums.T + weight * for_pairs(prior.reward, seen.visits)) / (seen.visits + weight)

    def laws(self, prior: PseudoObservation, bias: Array) -> Float[Array, "S P"]:
        visits, weight = self.seen.visits, prior.weights[1]
        pseudo = for_pairs(partial(prior.successors, bias), visits).reshape(visits.size, -1)
        counts = self.seen.arrivals[:, : visits.size] + weight * pseudo.T
        return counts / (visits.reshape(1, -1) + weight)

    def replan(
        self, prior: PseudoObservation, tolerance: Array, time: Array, most: ArrayLike
    ) -> "EmpiricalModel":
        """Plan afresh from the counts, which also clears the advantages' rounding errors."""
        plan, model = self.plan, replace(self, seen=unhoisted(self.seen, self.plan.iterations))
        visits, weight = model.seen.visits, prior.weights[1]
        flat = replace(plan, bias=0 * plan.bias, bias_high=0 * plan.bias_high)
        rewards = jnp.where(plan.advantages > -jnp.inf, model.mean_rewards(prior), -jnp.inf)

        def improve(now: Iterate) -> Iterate:
            observed = dot(now.bias, model.seen.arrivals)[: visits.size].reshape(visits.shape)
            pseudo = weight * prior.expectation(flat, now.bias)
            values = rewards + (observed + pseudo) / (visits + weight)
            kept = jnp.where(self.skeleton, values, -jnp.inf)
            return now.improved(kept.ravel(), DAMPING)._replace(hint=values)

        start = Iterate.start(plan.bias - plan.bias_high, visits.size, rewards)
        start = start._replace(iterations=plan.iterations)
        limits = tolerance / 2, most, prior.horizon(time) * len(plan.bias), self.deepest
        found = converge(improve, lambda now: model.laws(prior, now.bias), start, *limits)
        bias, gain = found.before, found.gain
        advantages = (found.hint - bias[None]) - gain
        settled = jnp.abs(found.residuals - gain) <= 2 * rounding_of(bias)
        settled |= (found.discount > 0) & ~found.exceeds(tolerance)
        plan = Plan.of(gain, bias, advantages, self.skeleton, found.iterations, settled)
        return replace(self, plan=plan)

    def headroom(self, prior: PseudoObservation, s: Array, level: Array) -> Float[Array, " A"]:
        """B − γ for each action of `s`, where γ is the potential of the advantage `level`.

        It is 0 if it would be negative, or within rounding error of 0.
        """
        plan = self.plan
        headroom = prior.bounds(plan, s) - get(plan.bias, (s,)) - (plan.gain + level)
        return jnp.where(headroom > rounding_of(self.scale), headroom, 0)

    def dual(
        self,
        prior: PseudoObservation,
        s: Array,
        a: Array,
        level: Array,
        headroom: Array,
        odds: Array,
    ) -> Dual:
        """The dual for a pair's law of reward plus next bias, at the threshold of `headroom`."""
        plan, seen = self.plan, self.seen
        visits, (reward_weight, weight) = get(seen.visits, (a, s)).astype(float), prior.weights
        counts, pseudo = get(seen.successors, (s, a)), prior.successors(plan.bias, s, a)
        next_states: tuple[Array, Array | None] = counts * (1 / visits), pseudo
        if not prior.optimistic:
            next_states = (counts + weight * pseudo) * (1 / (visits + weight)), None
        threshold = plan.gain + level  # γ − b(s)
        reward_counts = jnp.append(reward_weight, get(seen.reward_counts, (s, a)))
        rewards = jnp.append(prior.reward(s, a), get(seen.reward_values, (s, a)))
        unit = 1 / headroom  # here and below, one division instead of one for each entry
        law = _Law(
            rewards=rewards * unit,
            reward_weights=reward_counts * (1 / (visits + reward_weight)),
            next_states=_NextStates(
                (threshold - (plan.bias - get(plan.bias, (s,)))) * unit,
                (get(prior.bounds(plan, s), (a,)) - plan.bias) * unit,
                *next_states,
            ),
        )
        return unless_batched(_over_seen_rewards, _over_all_slots)(law, odds)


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

    def with_slot(slot: Array, total: Dual) -> Dual:
        return jax.tree.map(jnp.add, total, _given_reward(law, odds, slot))

    zero = jnp.zeros_like(odds)
    return lax.fori_loop(0, (law.reward_weights > 0).sum(), with_slot, Dual(zero, zero, zero, zero))
