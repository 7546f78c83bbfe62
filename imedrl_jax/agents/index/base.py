"""What index policies share: a planned empirical MDP, and a search among a state's actions.

Inside these agents, rewards are measured from their upper bound, so m_max = 0. Tolerances are
relative to the rewards that were seen, so neither their unit nor the range's lower end matters.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax._xla.indexing import ALL, get
from imedrl_jax._xla.reductions import greatest, larger, smaller
from imedrl_jax.agents.base import Stage, StagedAgent, require_bounds
from imedrl_jax.agents.estimates import Estimates, RewardUnits, for_each_run
from imedrl_jax.agents.index.model import EmpiricalModel
from imedrl_jax.agents.index.prior import PseudoObservation, UniformPrior
from imedrl_jax.agents.index.search import NOWHERE, IndexSearch
from imedrl_jax.agents.knowledge import facts_for
from imedrl_jax.agents.parameters import choice, count, number
from imedrl_jax.common.errors import InputError, is_concrete
from imedrl_jax.common.pytrees import inherits
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.planning.extended import PLAIN_ITERATIONS, by_state, rounding_of

_TOLERANCES = [min(1e-3, 0.1 / math.sqrt(2 ** (31 - zeros))) for zeros in range(32)]
"""By the number of leading zeros of the time."""

_ITERATIONS_IN_NOISE = 8
"""Before they give way, if the rounding of a far-off state's bias may be what keeps them going."""


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class IndexState:
    model: EmpiricalModel
    search: IndexSearch
    told: dict[str, Array]
    """The tables of its `PseudoObservation`, if the agent was told any."""
    steps: Int[Array, "*batch"]
    needs_plan: Bool[Array, "*batch"]
    """Whether iterations have given way to a plan from the counts."""
    limit_hits: Int[Array, "*batch"]
    units: RewardUnits
    reward_scale: float = field(metadata={"static": True})


class Actions(NamedTuple):
    """The actions of the state `s`, as an index sees them."""

    s: Array
    visits: Float[Array, " A"]
    log_visits: Float[Array, " A"]
    potentials: Float[Array, " A"]  # φ, less a constant that keeps its digits; −∞ if unavailable
    bias_span: Float[Array, ""]
    reward_scale: float  # the width of the rewards' range if it is finite, else 1
    time: Float[Array, ""]  # the number of this decision, from 1
    key: Any  # for this decision's random draws


Skeleton = Callable[[Actions], Array]
"""Which of a state's actions to plan with. It is asked each time that one has been played."""

State = TypeVar("State", bound=IndexState)


class IndexAgent(StagedAgent[State]):
    """Plan on the skeleton, enclose the indexes in intervals, and narrow those until one wins."""

    skeleton: Skeleton = field(metadata={"static": True})
    prior: UniformPrior = UniformPrior()
    optimistic: bool = choice(False, "Whether the pseudo-observation leads to the best state.")
    known_supports: bool = choice(False, "Whether it is told which next states are possible.")
    known_rewards: bool = choice(False, "Whether it is told the mean rewards.")
    threshold: ArrayLike | None = number(
        None, "If given, plan only once the Bellman residual's span is this share of the scale."
    )
    max_sweeps: ArrayLike = count(3000, "After so many iterations in a step, use the bias in hand.")
    reward_capacity: int = count(
        8, "How many distinct rewards of a pair are kept apart.", most=1024, static=True
    )

    @abstractmethod
    def enclose(self, state: State, s: Array, key: Array) -> State:
        """Open `state.search` at `s`."""

    @abstractmethod
    def narrow(self, state: State, s: Array, key: Array) -> State:
        """Narrow the interval of the action in doubt."""

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self._stages()

    def _stages(self) -> tuple[Stage, ...]:
        return (
            Stage(self._needs_iteration, self._iterate),
            Stage(lambda state, s: state.needs_plan, self._replan),
            Stage(lambda state, s: state.search.state != s, self.enclose),
            Stage(lambda state, s: state.search.undecided, self.narrow),
        )

    @property
    def knows(self) -> tuple[str, ...]:
        return ("mean_rewards",) * self.known_rewards + ("supports",) * self.known_supports

    def check(self, task: Task) -> None:
        super().check(task)
        require_bounds(self, task, lower=False)
        if not isinstance(prior := self.prior, UniformPrior):
            raise InputError(f"The prior must be a UniformPrior, not {prior!r}.")
        if not callable(self.skeleton):
            raise InputError("The skeleton must be a function from a state's Actions to a mask.")
        differ = is_concrete(prior) and np.not_equal(prior.reward_weight, prior.transition_weight)
        if self.optimistic and (differ or not inherits(prior, UniformPrior, "successors")):
            raise InputError(
                "An optimistic prior is one joint observation of the best state: give "
                "reward_weight and transition_weight the same value, and leave its successors be."
            )

    def update(self, state: State, transition: Transition) -> State:
        prior, reward = self._prior(state), smaller(state.units.own(transition.reward), 0)
        reward = prior.reward(transition.state, transition.action) if self.known_rewards else reward
        model = state.model.add(prior, replace(transition, reward=reward))
        state = replace(state, model=model, search=state.search.closed(), steps=state.steps + 1)
        actions = self.actions(state, transition.state)
        kept = self.skeleton(actions) | (actions.visits == greatest(actions.visits))
        return replace(state, model=model.with_skeleton(transition.state, kept))

    @for_each_run
    def estimates(self, state: State) -> Estimates:
        """They include the prior. The gain and the bias are those of the skeleton."""
        model, prior = self._settled(state).model, self._prior(state)
        own = Estimates(
            visits=model.seen.visits.T,
            mean_rewards=model.mean_rewards(prior).T,
            transitions=by_state(model.laws(prior, model.plan.bias), len(model.plan.bias)),
            gain=model.plan.gain + (model.plan.residual_low + model.plan.residual_high) / 2,
            bias=model.plan.bias,
        )
        return state.units.users(own)

    def planner_limit_hits(self, state: State) -> Array:
        return state.limit_hits

    def actions(self, state: State, s: Array, key: Any = None) -> Actions:
        plan, seen, column = state.model.plan, state.model.seen, (ALL, s)
        counts = get(seen.visits, column).astype(float), get(seen.log_visits, column)
        potentials, span = get(plan.advantages, column), plan.bias_high - plan.bias_low
        return Actions(s, *counts, potentials, span, state.reward_scale, state.steps + 1.0, key)

    def start(self, task: Task, exhaustive: bool = False) -> dict[str, Any]:
        """The fields of `IndexState`, before any experience."""
        self.check(task)
        facts, units, told = facts_for(self, task), RewardUnits.below_bound(task), {}
        if self.known_supports:
            supports = facts["supports"].T
            told["laws"] = supports / jnp.maximum(supports.sum(0, keepdims=True), 1.0)
        if self.known_rewards:
            told["rewards"] = units.own(facts["mean_rewards"].T)
        prior = PseudoObservation(self.prior, task.reward_scale, self.optimistic, **told)
        return {
            "model": EmpiricalModel.start(task, prior, self.reward_capacity),
            "search": IndexSearch.none(task.num_actions, exhaustive),
            "told": told,
            "steps": jnp.int32(0),
            "needs_plan": jnp.bool(False),
            "limit_hits": jnp.int32(0),
            "units": units,
            "reward_scale": task.reward_scale,
        }

    def search_all(self, state: State, s: Array, key: Any = None) -> State:
        """The state once planned, and with a search that has found every entry of `s`."""
        if not state.search.exhaustive:
            state = replace(state, search=replace(state.search.closed(), exhaustive=True))
        state = self._settled(state)
        for stage in self._stages()[2:]:
            state = stage.finish(state, s, key)
        return state

    def _prior(self, state: State) -> PseudoObservation:
        return PseudoObservation(self.prior, state.reward_scale, self.optimistic, **state.told)

    def _settled(self, state: State) -> State:
        nowhere = jnp.int32(NOWHERE)
        state = Stage(lambda x, _: self._may_iterate(x), self._iterate).finish(state, nowhere, None)
        return self._stages()[1].finish(state, nowhere, None)

    def _tolerance(self, state: State) -> Array:
        """scale·min(1e-3, 0.1/√t), with t rounded down to a power of two."""
        return state.model.scale * get(jnp.asarray(_TOLERANCES), (lax.clz(state.steps + 1),))

    def _is_stale(self, state: State) -> Array:
        plan, tolerance = state.model.plan, self._tolerance(state)
        if self.threshold is None:
            return plan.exceeds(tolerance)
        # It also plans whenever the time doubles, so that no error of the bias lasts for ever.
        in_earnest = (plan.iterations > 0) | ((state.steps + 1) & state.steps == 0)
        threshold = larger(self.threshold * state.model.scale, tolerance)
        return plan.exceeds(jnp.where(in_earnest, tolerance, threshold))

    def _may_iterate(self, state: State) -> Array:
        patient = state.model.plan.iterations < self.max_sweeps
        return self._is_stale(state) & patient & ~state.needs_plan

    def _needs_iteration(self, state: State, s: Array) -> Array:
        """An unplayed action comes first whatever the bias is."""
        actions = self.actions(state, s)
        all_played = ((actions.visits > 0) | (actions.potentials == -jnp.inf)).all()
        return self._may_iterate(state) & (all_played | state.search.exhaustive)

    def _iterate(self, state: State, s: Array, key: Any) -> State:
        """Iterations are for routine changes: not for slow ones, nor those that blur the plan."""
        plan, tolerance = state.model.plan, self._tolerance(state)
        huge = 2 * rounding_of(plan.residual_high - plan.residual_low) > tolerance
        patience = jnp.where(plan.rounding > tolerance, _ITERATIONS_IN_NOISE, PLAIN_ITERATIONS)
        state = self._planned(state, *self._improve_bias(state))
        done = state.model.plan.iterations
        slow = (done >= patience) & self._is_stale(state)
        return replace(state, needs_plan=(huge | slow) & (done < self.max_sweeps))

    def _improve_bias(self, state: State) -> tuple[EmpiricalModel, Float[Array, " S"]]:
        return state.model.iterate(self._prior(state), self._tolerance(state))

    def _replan(self, state: State, s: Array, key: Any) -> State:
        # Under `vmap` this runs for every run, so one that does not need it gets no iterations.
        model, limit = state.model, jnp.where(state.needs_plan, self.max_sweeps, 0)
        found = model.replan(self._prior(state), self._tolerance(state), state.steps, limit)
        state = self._planned(state, found, found.plan.bias - model.plan.bias)
        return replace(state, needs_plan=jnp.bool(False))

    def _planned(self, state: State, model: EmpiricalModel, move: Float[Array, " S"]) -> State:
        """Take on a model whose bias has moved."""
        state = replace(state, model=model, search=state.search.closed())
        exhausted = self._is_stale(state) & (model.plan.iterations >= self.max_sweeps)
        return replace(state, limit_hits=state.limit_hits + exhausted)
