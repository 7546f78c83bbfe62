"""IMED-RL (Pesquerel and Maillard, 2022), Algorithm 1."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Float, Int

from imedrl_jax import divergence
from imedrl_jax.agents.base import choose_among
from imedrl_jax.agents.index.base import IndexAgent, IndexState
from imedrl_jax.agents.index.certificates import Certificates
from imedrl_jax.agents.index.contest import NOWHERE, Contest, tie_tolerance
from imedrl_jax.agents.index.model import EmpiricalModel
from imedrl_jax.agents.index.stretches import Stretch
from imedrl_jax.agents.parameters import choice
from imedrl_jax.kernels.indexing import ALL, Index, get, put, select
from imedrl_jax.kernels.reductions import first, greatest, larger, smaller
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.pytrees import register_variant

_SKELETON_STEPS = np.exp(np.sqrt(np.arange(463))).clip(max=2**31 - 1).astype(np.int32)
"""Entry k is the greatest n with log² n ≤ k. One more visit raises log² n by less than 1."""


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class IMEDRLState(IndexState):
    certificates: Certificates
    odds: Float[Array, "*batch A S"]
    """Where each pair's dual is to be evaluated next."""
    last_actions: Int[Array, "*batch S"]


@register_variant
@dataclass(frozen=True, kw_only=True)
class IMEDRL(IndexAgent[IMEDRLState]):
    """Play an action of least index N·K + log N (Pesquerel and Maillard, 2022, Eq. 13).

    N counts the pair's visits. K is `kinf` of its estimated law of reward plus next bias, with
    the state's best estimated potential as the threshold. The bias is that of the estimated MDP
    on the skeleton (Eq. 12). Each index is enclosed in an interval, which is narrowed only until
    the least index is known. Ties are broken at random.
    """

    certificates: bool = choice(True, "Whether bounds on K carry over. It changes only speed.")

    def init(self, task: Task, key: Array) -> IMEDRLState:
        return IMEDRLState(
            **self._start(task),
            certificates=Certificates.none(task.available.T),
            odds=jnp.full(task.available.T.shape, divergence.least_odds(float), float),
            last_actions=jnp.zeros(task.num_states, jnp.int32),
        )

    def choose(self, state: IMEDRLState, s: Array, key: Array) -> tuple[IMEDRLState, Array]:
        return state, choose_among(state.contest.contenders, key)

    def recall(self, state: IMEDRLState, s: Array, key: Array) -> tuple[Array, Array]:
        """The last action played in `s`, if it is the best and certificates rule out the rest."""
        if not self.certificates:
            return super().recall(state, s, key)
        model, action = state.model, get(state.last_actions, (s,))
        advantages, visits = (
            get(model.plan.advantages, (ALL, s)),
            get(model.seen.visits, (action, s)),
        )
        own = get(model.plan.advantages, (action, s))
        return action, self._is_certain(state, s, action, own - advantages, visits)

    @property
    def leaps(self) -> bool:
        return self.certificates

    def habit(self, state: IMEDRLState) -> Array:
        return state.last_actions

    def leap(self, state: IMEDRLState, steps: Transition, most: Array) -> tuple[IMEDRLState, Array]:
        """Apply the test of `recall` to every step, in the state that the earlier ones leave."""
        model, (reward_weight, weight) = state.model, self.prior.weights
        stretch = Stretch.of(model, weight, self._rescaled(state, steps))

        def is_sure(now: Stretch, offset: Array) -> Array:
            s, a = now.steps.state, now.steps.action
            plan = replace(
                model.plan,
                residual_low=now.residual_low,
                residual_high=now.residual_high,
                sweeps=jnp.where(offset > 0, 0, model.plan.sweeps),
            )
            then = replace(state, model=replace(model, plan=plan), steps=state.steps + offset)
            certain = self._is_certain(then, s, a, now.advantages[a] - now.advantages, now.visits)
            return (
                certain
                & now.is_routine
                & ~_raises_skeleton(model.skeleton_visits[s], now.visits + 1)
            )

        sure = jax.vmap(is_sure)(stretch, jnp.arange(len(steps.state), dtype=jnp.int32))
        count = jnp.minimum(first(~sure | (reward_weight != weight)), most)
        model = stretch.added_to(model, count)
        return replace(
            state,
            model=model,
            certificates=state.certificates.revoke_all(model.seen.visits > state.model.seen.visits),
            contest=select(
                count > 0, replace(state.contest, state=jnp.int32(NOWHERE)), state.contest
            ),
            steps=state.steps + count,
        ), count

    def update(
        self, state: IMEDRLState, transition: Transition, when: ArrayLike = True
    ) -> IMEDRLState:
        s, a = transition.state, transition.action
        return replace(
            super().update(state, transition, when),
            certificates=state.certificates.revoke(s, a, when),
            last_actions=put(state.last_actions, (s,), a, when),
        )

    def indexes(self, state: IMEDRLState, s: ArrayLike) -> Float[Array, " A"]:
        """The indexes of the actions of `s`: −∞ if never played, ∞ if unavailable."""
        return self._settle(state, jnp.asarray(s, jnp.int32))[1]

    def _skeleton_visits(self, before: Array, visits: Int[Array, " A"], a: Array) -> Array:
        """log² of the state's greatest count (Eq. 12), rounded up."""
        return before + _raises_skeleton(before, get(visits, (a,)))

    def _planned(self, state: IMEDRLState, model: EmpiricalModel, move: Array) -> IMEDRLState:
        return replace(state, model=model, certificates=state.certificates.weaken(move))

    def _is_certain(
        self, state: IMEDRLState, s: Array, action: Array, gaps: Array, visits: Array
    ) -> Array:
        """Whether `action`, with these visits and these leads, has the least index already."""
        lower = self._index(state, (ALL, s), gaps, self._certified(state, s, gaps))
        own = state.certificates.log_ceiling(s, action, visits) + tie_tolerance(gaps.dtype)
        beaten = ((gaps >= 0) & (lower > own)) | (jnp.arange(len(gaps)) == action)
        return beaten.all() & ~self._is_stale(state)

    def _certified(self, state: IMEDRLState, s: Array, gaps: Array) -> Array:
        """A lower bound on K for each action of `s`."""
        return state.certificates.lower_bounds(s, gaps)

    def _index(self, state: IMEDRLState, pairs: Index, gaps: Array, kinf: Array) -> Array:
        """The indexes of played pairs, given as (action, state). They increase with `kinf`."""
        visits = get(state.model.seen.visits, pairs)
        return visits * kinf + get(state.certificates.log_visits, pairs)

    def _max_odds(self, state: IMEDRLState, headroom: Array) -> ArrayLike:
        """The end of the dual's range."""
        return divergence.MAX_ODDS

    def _open(
        self, state: IMEDRLState, s: Array, key: Array | None = None, exhaustive: bool = False
    ) -> IMEDRLState:
        """Enclose the indexes of `s` in intervals, in O(A)."""
        visits = get(state.model.seen.visits, (ALL, s))
        state = replace(state, certificates=state.certificates.with_exact_logs(s, visits))
        gaps, headroom = state.model.gaps(self._prior(state), s)
        certified = state.certificates.lower_bounds(s, gaps) if self.certificates else 0
        # By Jensen's inequality, K ≤ log(1 + gap/headroom) ≤ gap/headroom.
        upper = jnp.where(gaps > 0, gaps / headroom, 0)
        lower = jnp.where(headroom > 0, smaller(certified, upper), upper)
        infinities = get(state.certificates.log_visits, (ALL, s))
        lower, upper = (
            jnp.where(visits > 0, self._index(state, (ALL, s), gaps, kinf), infinities)
            for kinf in (lower, upper)
        )
        return replace(state, contest=Contest.between(s, lower, upper, exhaustive))

    def _narrow(self, state: IMEDRLState, s: Array, key: Array | None) -> IMEDRLState:
        """Take one Newton step on the dual of the action in doubt."""
        model, prior, a = state.model, self._prior(state), state.contest.doubtful
        gap, headroom = (get(x, (a,)) for x in model.gaps(prior, s))
        max_odds = self._max_odds(state, headroom)
        odds = smaller(get(state.odds, (a, s)), max_odds)
        dual = model.dual(
            prior, s, a, greatest(get(model.plan.advantages, (ALL, s))), headroom, odds
        )
        lower, upper = (
            self._index(state, (a, s), gap, larger(kinf, 0))
            for kinf in (dual.value, dual.value + divergence.slack(dual, odds, max_odds))
        )
        return replace(
            state,
            certificates=state.certificates.issue(s, a, dual, odds / (1 + odds) / headroom, gap),
            odds=put(state.odds, (a, s), divergence.improve(dual, odds, max_odds)),
            contest=state.contest.narrowed(lower, upper),
        )


def _raises_skeleton(skeleton_visits: Array, visits: Array) -> Array:
    """Whether a pair's visits have outgrown the count that its state's skeleton was set for."""
    return visits > get(jnp.asarray(_SKELETON_STEPS), (skeleton_visits,))
