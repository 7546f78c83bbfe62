"""IMED-RL (Pesquerel and Maillard, 2022), Algorithm 1.

Inside the agent, rewards are measured from their upper bound in units of the reward scale, so
m_max = 0, and shifting or scaling a task changes no action.
"""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar

import jax.numpy as jnp
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Float, Int

from imedrl_jax import divergence
from imedrl_jax.agents.base import Stage, StagedAgent, choose_among, finish
from imedrl_jax.agents.certificates import Certificates
from imedrl_jax.agents.contest import NOWHERE, Contest, tie_tolerance
from imedrl_jax.agents.model import EmpiricalModel
from imedrl_jax.agents.priors import UniformPrior
from imedrl_jax.errors import InputError, is_concrete, whole_number
from imedrl_jax.kernels.indexing import ALL, Index, get, put, select
from imedrl_jax.kernels.reductions import larger, smaller
from imedrl_jax.mdp import Task, Transition

_TOLERANCES = [min(1e-3, 0.1 / math.sqrt(2 ** (31 - zeros))) for zeros in range(32)]
"""By the number of leading zeros of the time."""


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class IMEDRLState:
    model: EmpiricalModel
    certificates: Certificates
    odds: Float[Array, "*batch A S"]
    """Where each pair's dual is to be evaluated next."""
    contest: Contest
    last_actions: Int[Array, "*batch S"]
    steps: Int[Array, "*batch"]
    limit_hits: Int[Array, "*batch"]
    reward_top: float = field(metadata={"static": True})
    reward_scale: float = field(metadata={"static": True})


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class IMEDRL(StagedAgent[IMEDRLState]):
    """Play an action of least index N·K + log N (Eq. 13), breaking ties at random.

    N counts the pair's visits. K is `kinf` of its estimated law of reward plus next bias, with
    the state's best estimated potential as the threshold. The bias is that of the estimated MDP
    on the skeleton (Eq. 12). Each index is enclosed in an interval, which is narrowed only until
    the least index is known.

    Attributes:
        prior: The pseudo-observation in every estimate.
        max_sweeps: After this many sweeps in one step, go on with the bias in hand.
        reward_capacity: How many distinct rewards of a pair are kept apart.
        certificates: Whether bounds on K carry over from step to step. It changes only speed.
    """

    compiles_whole: ClassVar[bool] = True

    prior: UniformPrior = field(default_factory=UniformPrior)
    max_sweeps: ArrayLike = 3000
    reward_capacity: int = field(default=8, metadata={"static": True})
    certificates: bool = field(default=True, metadata={"static": True})

    def check(self, task: Task) -> None:
        if not math.isfinite(task.reward_range[1]):
            raise InputError(
                "IMED-RL needs an upper bound on the rewards: set one in reward_range."
            )
        self.prior.check()
        whole_number(self.reward_capacity, "reward_capacity", most=1024)
        if is_concrete(self.max_sweeps):
            whole_number(self.max_sweeps, "max_sweeps")

    def init(self, task: Task, key: Array) -> IMEDRLState:
        self.check(task)
        S, A = task.num_states, task.num_actions
        return IMEDRLState(
            model=EmpiricalModel.start(task, self.prior, self.reward_capacity),
            certificates=Certificates.none(task.available.T),
            odds=jnp.zeros((A, S)),
            contest=Contest.between(jnp.int32(NOWHERE), jnp.zeros(A), jnp.zeros(A)),
            last_actions=jnp.zeros(S, jnp.int32),
            steps=jnp.int32(0),
            limit_hits=jnp.int32(0),
            reward_top=task.reward_range[1],
            reward_scale=task.reward_scale,
        )

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (
            Stage(self._needs_sweep, self._sweep, burst=4),
            Stage(lambda state, s: state.contest.state != s, self._open),
            Stage(lambda state, s: state.contest.undecided, self._narrow),
        )

    def choose(self, state: IMEDRLState, s: Array, key: Array) -> tuple[IMEDRLState, Array]:
        return state, choose_among(state.contest.contenders, key)

    def recall(self, state: IMEDRLState, s: Array, key: Array) -> tuple[Array, Array]:
        """The last action played in `s`, if it is the best and certificates rule out the rest."""
        if not self.certificates:
            return super().recall(state, s, key)
        model, action = state.model, get(state.last_actions, (s,))
        advantages = model.plan.advantages
        gaps = get(advantages, (action, s)) - get(advantages, (ALL, s))
        lower = self._index(state, (ALL, s), gaps, state.certificates.lower_bounds(s, gaps))
        own = state.certificates.log_ceiling(s, action, get(model.seen.visits, (action, s)))
        own += tie_tolerance(gaps.dtype)
        beaten = ((gaps >= 0) & (lower > own)) | (jnp.arange(len(gaps)) == action)
        return action, beaten.all() & ~self._is_stale(state)

    def update(
        self, state: IMEDRLState, transition: Transition, when: ArrayLike = True
    ) -> IMEDRLState:
        s, a = transition.state, transition.action
        reward = smaller((transition.reward - state.reward_top) / state.reward_scale, 0)
        return replace(
            state,
            model=state.model.add(self.prior, replace(transition, reward=reward), when),
            certificates=state.certificates.revoke(s, a, when),
            contest=select(when, replace(state.contest, state=jnp.int32(NOWHERE)), state.contest),
            last_actions=put(state.last_actions, (s,), a, when),
            steps=state.steps + jnp.asarray(when, jnp.int32),
        )

    def indexes(self, state: IMEDRLState, s: ArrayLike) -> Float[Array, " A"]:
        """The indexes of the actions of `s`: −∞ if never played, ∞ if unavailable."""
        s = jnp.asarray(s, jnp.int32)
        state = finish(Stage(lambda x, _: self._may_sweep(x), self._sweep), state, s, None)
        return finish(self.stages[-1], self._open(state, s, exhaustive=True), s, None).contest.lower

    def planner_limit_hits(self, state: IMEDRLState) -> Array:
        return state.limit_hits

    # First stage: the bias.

    def _tolerance(self, state: IMEDRLState) -> Array:
        """min(1e-3, 0.1/√t), with t rounded down to a power of two."""
        return get(jnp.asarray(_TOLERANCES), (lax.clz(state.steps + 1),))

    def _is_stale(self, state: IMEDRLState) -> Array:
        return state.model.plan.exceeds(self._tolerance(state))

    def _may_sweep(self, state: IMEDRLState) -> Array:
        return self._is_stale(state) & (state.model.plan.sweeps < self.max_sweeps)

    def _needs_sweep(self, state: IMEDRLState, s: Array) -> Array:
        # An unplayed action has the least index whatever the bias is.
        unavailable = get(state.model.plan.advantages, (ALL, s)) == -jnp.inf
        played = get(state.model.seen.visits, (ALL, s)) > 0
        return self._may_sweep(state) & (played | unavailable).all()

    def _sweep(self, state: IMEDRLState, s: Array, key: Array | None) -> IMEDRLState:
        state = self._improve_bias(state)
        exhausted = self._is_stale(state) & ~self._may_sweep(state)
        return replace(state, limit_hits=state.limit_hits + exhausted)

    def _improve_bias(self, state: IMEDRLState) -> IMEDRLState:
        model, move = state.model.sweep(self.prior, self._tolerance(state))
        return replace(state, model=model, certificates=state.certificates.weaken(move))

    # Second and third stages: the indexes.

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
        gaps, headroom = state.model.gaps(self.prior, s)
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
        a = state.contest.doubtful
        gap, headroom = (get(x, (a,)) for x in state.model.gaps(self.prior, s))
        max_odds = self._max_odds(state, headroom)
        odds = smaller(get(state.odds, (a, s)), max_odds)
        dual = state.model.dual(self.prior, s, a, headroom, odds)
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
