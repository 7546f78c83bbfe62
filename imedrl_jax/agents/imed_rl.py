"""IMED-RL (Pesquerel and Maillard, 2022), Algorithm 1.

Inside the agent, rewards are measured from their upper bound in units of the reward scale, so
m_max = 0, and shifting or scaling a task changes no action.
"""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax import divergence
from imedrl_jax.agents.base import Stage, StagedAgent, choose_among, finish
from imedrl_jax.agents.certificates import Certificates
from imedrl_jax.agents.model import EmpiricalModel
from imedrl_jax.agents.priors import UniformPrior
from imedrl_jax.errors import InputError, is_concrete, whole_number
from imedrl_jax.kernels import get, put, select
from imedrl_jax.mdp import Task, Transition

_ALL = slice(None)


def tie_tolerance(dtype: jnp.dtype) -> float:
    """Indexes closer than this are tied."""
    return 1e-9 if dtype == jnp.float64 else 1e-4


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Decision:
    """How far the comparison of one state's actions has got."""

    state: Int[Array, "*batch"]
    """The state in question, or −1 if none is."""
    slack: Float[Array, "*batch A"]
    """How far K may lie above its certificate; ∞ until the dual has been evaluated."""
    evaluations: Int[Array, "*batch"]


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class IMEDRLState:
    model: EmpiricalModel
    certificates: Certificates
    odds: Float[Array, "*batch A S"]
    """Where each pair's dual is to be evaluated next."""
    decision: Decision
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
            raise InputError("IMED-RL needs an upper bound on the rewards: set one in reward_range.")
        self.prior.check()
        whole_number(self.reward_capacity, "reward_capacity", most=1024)
        if is_concrete(self.max_sweeps):
            whole_number(self.max_sweeps, "max_sweeps")

    def init(self, task: Task, key: Array) -> IMEDRLState:
        self.check(task)
        S, A = task.num_states, task.num_actions
        return IMEDRLState(
            model=EmpiricalModel.start(task, self.prior, self.reward_capacity),
            certificates=Certificates.none(A, S),
            odds=jnp.zeros((A, S)),
            decision=Decision(state=jnp.int32(-1), slack=jnp.zeros(A), evaluations=jnp.int32(0)),
            last_actions=jnp.zeros(S, jnp.int32),
            steps=jnp.int32(0),
            limit_hits=jnp.int32(0),
            reward_top=task.reward_range[1],
            reward_scale=task.reward_scale,
        )

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (
            Stage(self._needs_sweep, self._sweep),
            Stage(lambda state, s: self._in_doubt(state, s)[0].any(), self._narrow),
        )

    def choose(self, state: IMEDRLState, s: Array, key: Array) -> tuple[IMEDRLState, Array]:
        return state, choose_among(_contenders(*self._index_bounds(state, s)), key)

    def recall(self, state: IMEDRLState, s: Array, key: Array) -> tuple[Array, Array]:
        action = get(state.last_actions, (s,))
        lower, upper = self._index_bounds(state, s)
        clear = lower > get(upper, (action,)) + tie_tolerance(lower.dtype)
        alone = jnp.all(clear | (jnp.arange(len(lower)) == action))
        return action, alone & ~self._is_stale(state)

    def update(
        self, state: IMEDRLState, transition: Transition, when: ArrayLike = True
    ) -> IMEDRLState:
        s, a = transition.state, transition.action
        reward = jnp.minimum((transition.reward - state.reward_top) / state.reward_scale, 0)
        closed = replace(state.decision, state=jnp.int32(-1), evaluations=jnp.int32(0))
        return replace(
            state,
            model=state.model.add(self.prior, replace(transition, reward=reward), when),
            certificates=state.certificates.revoke(s, a, when),
            decision=select(when, closed, state.decision),
            last_actions=put(state.last_actions, (s,), a, when),
            steps=state.steps + jnp.asarray(when, jnp.int32),
        )

    def indexes(self, state: IMEDRLState, s: ArrayLike) -> Float[Array, " A"]:
        """The indexes of the actions of `s`: −∞ if never played, ∞ if unavailable."""
        s = jnp.asarray(s, jnp.int32)
        state = finish(Stage(lambda x, _: self._may_sweep(x), self._sweep), state, s, None)

        def unsolved(state: IMEDRLState, s: Array) -> Array:
            return _unresolved(*self._index_bounds(state, s), state.decision)

        def narrow(state: IMEDRLState, s: Array, _: None) -> IMEDRLState:
            return self._evaluate(state, s, lax.argmax(unsolved(state, s), 0, jnp.int32))

        state = finish(Stage(lambda x, s: unsolved(x, s).any(), narrow), state, s, None)
        return self._index_bounds(state, s)[0]

    def planner_limit_hits(self, state: IMEDRLState) -> Array:
        return state.limit_hits

    # First stage: the bias.

    def _tolerance(self, state: IMEDRLState) -> Array:
        """min(1e-3, 0.1/√t), with t rounded down to a power of two."""
        power_of_two = jnp.int32(1) << (31 - lax.clz(state.steps + 1))
        return jnp.minimum(1e-3, 0.1 / jnp.sqrt(power_of_two.astype(float)))

    def _is_stale(self, state: IMEDRLState) -> Array:
        return state.model.plan.exceeds(self._tolerance(state))

    def _may_sweep(self, state: IMEDRLState) -> Array:
        return self._is_stale(state) & (state.model.plan.sweeps < self.max_sweeps)

    def _needs_sweep(self, state: IMEDRLState, s: Array) -> Array:
        # An unplayed action has the least index whatever the bias is.
        return self._may_sweep(state) & (get(state.model.log_visits, (_ALL, s)) >= 0).all()

    def _sweep(self, state: IMEDRLState, s: Array, key: Array | None) -> IMEDRLState:
        state = self._improve_bias(state)
        exhausted = self._is_stale(state) & ~self._may_sweep(state)
        return replace(state, limit_hits=state.limit_hits + exhausted)

    def _improve_bias(self, state: IMEDRLState) -> IMEDRLState:
        model, move = state.model.sweep(self.prior, self._tolerance(state))
        return replace(state, model=model, certificates=state.certificates.weaken(move))

    # Second stage: the indexes.

    def _index(self, state: IMEDRLState, s: Array, gaps: Array, kinf: Array) -> Array:
        """The indexes of the played actions of `s`. They must increase with `kinf`."""
        model = state.model
        return get(model.seen.visits, (_ALL, s)) * kinf + get(model.log_visits, (_ALL, s))

    def _max_odds(self, state: IMEDRLState, headroom: Array) -> ArrayLike:
        """The end of the dual's range."""
        return divergence.MAX_ODDS

    def _index_bounds(self, state: IMEDRLState, s: Array) -> tuple[Array, Array]:
        """Lower and upper bounds on the indexes of `s`, in O(A)."""
        gaps, headroom = state.model.gaps(self.prior, s)
        slack = jnp.where(state.decision.state == s, state.decision.slack, jnp.inf)
        lower = state.certificates.lower_bounds(s, gaps)
        if not self.certificates:
            lower = jnp.where(slack < jnp.inf, lower, 0)
        lower = jnp.where(headroom > 0, lower, jnp.inf)
        # By Jensen's inequality, K ≤ log(1 + gap/headroom) ≤ gap/headroom.
        upper = jnp.where(gaps > 0, jnp.minimum(lower + slack, gaps / headroom), 0)
        log_visits = get(state.model.log_visits, (_ALL, s))
        played = jnp.isfinite(log_visits)
        return (
            jnp.where(played, self._index(state, s, gaps, jnp.minimum(lower, upper)), log_visits),
            jnp.where(played, self._index(state, s, gaps, upper), log_visits),
        )

    def _in_doubt(self, state: IMEDRLState, s: Array) -> tuple[Array, Array]:
        """The actions whose intervals are too wide to decide, and all the lower bounds."""
        lower, upper = self._index_bounds(state, s)
        contenders = _contenders(lower, upper)
        return contenders & (contenders.sum() > 1) & _unresolved(lower, upper, state.decision), lower

    def _narrow(self, state: IMEDRLState, s: Array, key: Array) -> IMEDRLState:
        doubtful, lower = self._in_doubt(state, s)
        return self._evaluate(state, s, lax.argmin(jnp.where(doubtful, lower, jnp.inf), 0, jnp.int32))

    def _evaluate(self, state: IMEDRLState, s: Array, a: Array) -> IMEDRLState:
        """Take one Newton step on a pair's dual."""
        gap, headroom = (get(x, (a,)) for x in state.model.gaps(self.prior, s))
        max_odds = self._max_odds(state, headroom)
        odds = jnp.minimum(get(state.odds, (a, s)), max_odds)
        dual = state.model.dual(self.prior, s, a, headroom, odds)
        # A certificate is never below 0, which takes up part of the slack.
        slack = jnp.maximum(divergence.slack(dual, odds, max_odds) + jnp.minimum(dual.value, 0), 0)
        earlier = jnp.where(state.decision.state == s, state.decision.slack, jnp.inf)
        return replace(
            state,
            certificates=state.certificates.issue(s, a, dual, odds / (1 + odds) / headroom, gap),
            odds=put(state.odds, (a, s), divergence.improve(dual, odds, max_odds)),
            decision=Decision(
                state=s, slack=put(earlier, (a,), slack), evaluations=state.decision.evaluations + 1
            ),
        )


def _contenders(lower: Float[Array, " A"], upper: Float[Array, " A"]) -> Bool[Array, " A"]:
    """The actions that may have the least index, or tie with it."""
    return lower <= upper.min() + tie_tolerance(lower.dtype)


def _unresolved(lower: Array, upper: Array, decision: Decision) -> Bool[Array, " A"]:
    """The actions whose index is not yet known to well within the tie tolerance."""
    patient = decision.evaluations < divergence.MAX_NEWTON_STEPS * len(lower)
    return patient & (upper > lower + tie_tolerance(lower.dtype) / 16)
