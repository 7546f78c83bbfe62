"""What index policies share: a planned empirical MDP, and a contest between a state's actions.

Inside these agents, rewards are measured from their upper bound, so m_max = 0. Tolerances are
relative to the rewards that were seen, so neither their unit nor the range's lower end matters.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import jax.numpy as jnp
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax.agents.base import Stage, StagedAgent, finish, require_bounds
from imedrl_jax.agents.index.contest import NOWHERE, Contest
from imedrl_jax.agents.index.model import EmpiricalModel
from imedrl_jax.agents.index.priors import InformedPrior, UniformPrior
from imedrl_jax.agents.knowledge import facts_for
from imedrl_jax.agents.parameters import count
from imedrl_jax.errors import InputError
from imedrl_jax.kernels.indexing import ALL, get, select
from imedrl_jax.kernels.reductions import smaller
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.planning.extended import PLAIN_SWEEPS, rounding_of

_TOLERANCES = [min(1e-3, 0.1 / math.sqrt(2 ** (31 - zeros))) for zeros in range(32)]
"""By the number of leading zeros of the time."""

_SWEEPS_IN_NOISE = 8
"""Before they give way, if the rounding of a far-off state's bias may be what keeps them going."""


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class IndexState:
    model: EmpiricalModel
    contest: Contest
    known: dict[str, Array]
    """The tables of an `InformedPrior`, if the agent was told any."""
    steps: Int[Array, "*batch"]
    needs_plan: Bool[Array, "*batch"]
    """Whether sweeps have given way to a plan from the counts."""
    limit_hits: Int[Array, "*batch"]
    reward_top: float = field(metadata={"static": True})
    reward_scale: float = field(metadata={"static": True})
    """The unit of the prior's `reward_shortfall`."""


State = TypeVar("State", bound=IndexState)


@dataclass(frozen=True, kw_only=True)
class IndexAgent(StagedAgent[State]):
    """Sweep until the bias is good enough, enclose the indexes, and narrow them until one wins."""

    compiles_whole: ClassVar[bool] = True
    scratch_tables: ClassVar[int] = 2

    prior: UniformPrior = field(default_factory=UniformPrior)
    max_sweeps: ArrayLike = count(3000, "After this many sweeps in a step, use the bias in hand.")
    reward_capacity: int = count(
        8, "How many distinct rewards of a pair are kept apart.", most=1024, static=True
    )

    @abstractmethod
    def _open(
        self, state: State, s: Array, key: Array | None = None, exhaustive: bool = False
    ) -> State:
        """Start the contest of `s`."""

    @abstractmethod
    def _narrow(self, state: State, s: Array, key: Array | None) -> State:
        """Narrow the interval of the action in doubt."""

    @abstractmethod
    def _skeleton_visits(self, before: Array, visits: Int[Array, " A"], a: Array) -> Array:
        """The visits that put an action in the state's skeleton, now that `a` has one more."""

    def check(self, task: Task) -> None:
        super().check(task)
        if not isinstance(self.prior, UniformPrior):
            raise InputError(f"The prior must be a UniformPrior, not {self.prior!r}.")
        require_bounds(self, task, lower=False)

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (
            Stage(self._needs_sweep, self._sweep, burst=4),
            Stage(lambda state, s: state.needs_plan, self._replan, burst=0),
            Stage(lambda state, s: state.contest.state != s, self._open),
            Stage(lambda state, s: state.contest.undecided, self._narrow),
        )

    def update(self, state: State, transition: Transition, when: ArrayLike = True) -> State:
        prior, transition = self._prior(state), self._rescaled(state, transition)
        return replace(
            state,
            model=state.model.add(prior, self._skeleton_visits, transition, when),
            contest=select(when, replace(state.contest, state=jnp.int32(NOWHERE)), state.contest),
            steps=state.steps + jnp.asarray(when, jnp.int32),
        )

    def planner_limit_hits(self, state: State) -> Array:
        return state.limit_hits

    def _start(self, task: Task) -> dict[str, Any]:
        """The fields of `IndexState`, before any experience."""
        self.check(task)
        facts, known, zeros = facts_for(self, task), {}, jnp.zeros(task.num_actions)
        if "supports" in facts:
            supports = facts["supports"].transpose(2, 1, 0)
            known["laws"] = supports / jnp.maximum(supports.sum(0, keepdims=True), 1.0)
        if "mean_rewards" in facts:
            known["rewards"] = facts["mean_rewards"].T - task.reward_range[1]
        state = IndexState(
            model=None,  # type: ignore[arg-type]
            contest=Contest.between(jnp.int32(NOWHERE), zeros, zeros),
            known=known,
            steps=jnp.int32(0),
            needs_plan=jnp.bool(False),
            limit_hits=jnp.int32(0),
            reward_top=task.reward_range[1],
            reward_scale=task.reward_scale,
        )
        model = EmpiricalModel.start(task, self._prior(state), self.reward_capacity)
        return vars(state) | {"model": model}

    def _rescaled(self, state: State, transition: Transition) -> Transition:
        if "rewards" in state.known:
            reward = self._prior(state).reward(transition.state, transition.action)
        else:
            reward = smaller(transition.reward - state.reward_top, 0)
        return replace(transition, reward=reward)

    def _prior(self, state: IndexState) -> UniformPrior:
        """With its shortfall in the rewards' own unit."""
        shortfall = self.prior.reward_shortfall * state.reward_scale
        prior = replace(self.prior, reward_shortfall=shortfall)
        return InformedPrior(**vars(prior), **state.known) if state.known else prior

    def _settle(self, state: State, s: Array) -> tuple[State, Float[Array, " A"]]:
        """The state once planned, and every entry in the contest of `s`."""
        state = finish(Stage(lambda x, _: self._may_sweep(x), self._sweep), state, s, None)
        state = finish(self.stages[1], state, s, None)
        state = finish(self.stages[-1], self._open(state, s, exhaustive=True), s, None)
        return state, state.contest.lower

    def _tolerance(self, state: State) -> Array:
        """scale·min(1e-3, 0.1/√t), with t rounded down to a power of two."""
        return state.model.scale * get(jnp.asarray(_TOLERANCES), (lax.clz(state.steps + 1),))

    def _is_stale(self, state: State) -> Array:
        return state.model.plan.exceeds(self._tolerance(state))

    def _may_sweep(self, state: State) -> Array:
        patient = state.model.plan.sweeps < self.max_sweeps
        return self._is_stale(state) & patient & ~state.needs_plan

    def _needs_sweep(self, state: State, s: Array) -> Array:
        # An unplayed action comes first whatever the bias is.
        unavailable = get(state.model.plan.advantages, (ALL, s)) == -jnp.inf
        played = get(state.model.seen.visits, (ALL, s)) > 0
        return self._may_sweep(state) & (played | unavailable).all()

    def _sweep(self, state: State, s: Array, key: Array | None) -> State:
        """Sweeps are for routine changes: not for slow ones, nor for those that blur the plan."""
        plan, tolerance = state.model.plan, self._tolerance(state)
        huge = 2 * rounding_of(plan.residual_high - plan.residual_low) > tolerance
        patience = jnp.where(plan.rounding > tolerance, _SWEEPS_IN_NOISE, PLAIN_SWEEPS)
        state = self._counted(self._planned(state, *self._improve_bias(state)))
        sweeps = state.model.plan.sweeps
        slow = (sweeps >= patience) & self._is_stale(state)
        return replace(state, needs_plan=(huge | slow) & (sweeps < self.max_sweeps))

    def _improve_bias(self, state: State) -> tuple[EmpiricalModel, Float[Array, " S"]]:
        return state.model.sweep(self._prior(state), self._tolerance(state))

    def _replan(self, state: State, s: Array, key: Array | None) -> State:
        # Under `vmap` this runs for every run, so one that does not need it gets no sweeps.
        model, limit = state.model, jnp.where(state.needs_plan, self.max_sweeps, 0)
        found = model.replan(self._prior(state), self._tolerance(state), state.steps, limit)
        state = self._counted(self._planned(state, found, found.plan.bias - model.plan.bias))
        return replace(state, needs_plan=jnp.bool(False))

    def _planned(self, state: State, model: EmpiricalModel, move: Float[Array, " S"]) -> State:
        """Take on a model whose bias has moved."""
        return replace(state, model=model)

    def _counted(self, state: State) -> State:
        exhausted = self._is_stale(state) & (state.model.plan.sweeps >= self.max_sweeps)
        return replace(state, limit_hits=state.limit_hits + exhausted)
