"""The episode mechanism. An algorithm supplies only the model that each episode is planned for."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax.agents.base import RarePlanner, choose_among, require_bounds
from imedrl_jax.agents.episodic.statistics import Statistics
from imedrl_jax.agents.knowledge import facts_for
from imedrl_jax.agents.parameters import count
from imedrl_jax.kernels.indexing import ALL, get, put
from imedrl_jax.kernels.products import dot
from imedrl_jax.kernels.reductions import larger
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.planning.extended import HORIZON_PER_STATE, Iterate, converge
from imedrl_jax.planning.sweeps import DAMPING


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Episode:
    number: Int[Array, "*batch"]
    start: Int[Array, "*batch"]
    deadline: Int[Array, "*batch"]
    """The time of its last possible decision, under TSDE's rule."""
    allowance: Int[Array, "*batch P"]
    """The visits that each pair has left."""
    policy: Bool[Array, "*batch A S"]
    """The actions to choose among."""
    bias: Float[Array, "*batch S"]
    limit_hits: Int[Array, "*batch"]


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class EpisodicState:
    seen: Statistics
    episode: Episode
    available: Bool[Array, "*batch P"]
    known: dict[str, Array]


class Model(NamedTuple):
    """An optimistic or a sampled MDP, and how to plan for it."""

    rewards: Float[Array, " P"]
    improve: Callable[..., Iterate]  # one or more sweeps of a plan, given the `rewards`
    laws: Callable[[Iterate], Array]  # of each pair's next state under a plan: [S, P]
    tolerance: Float[Array, ""]
    hint: Any = None

    @classmethod
    def of(
        cls,
        rewards: Array,
        laws: Callable[[Array], Array],
        tolerance: Array,
        damping: float = DAMPING,
    ) -> "Model":
        """The model whose pairs have the given laws, as a function of the bias."""

        def improve(plan: Iterate, rewards: Array) -> Iterate:
            return plan.swept(rewards + dot(plan.bias, laws(plan.bias)), damping)

        return cls(rewards, improve, lambda plan: laws(plan.bias), tolerance)


@dataclass(frozen=True, kw_only=True)
class EpisodicAgent(RarePlanner[EpisodicState]):
    """Follow a policy until it picks a pair whose visits have doubled in this episode."""

    compiles_whole: ClassVar[bool] = True
    scratch_tables: ClassVar[int] = 8

    max_sweeps: ArrayLike = count(1000, "After this many sweeps, a plan is used as it stands.")

    @abstractmethod
    def model(self, state: EpisodicState, key: Array) -> Model:
        """The model for an episode that starts now."""

    def check(self, task: Task) -> None:
        super().check(task)
        require_bounds(self, task, lower=True)

    def init(self, task: Task, key: Array) -> EpisodicState:
        self.check(task)
        zero = jnp.int32(0)
        spent = Episode(
            number=zero,
            start=zero,
            deadline=zero,
            allowance=jnp.zeros(task.available.size, jnp.int32),
            policy=task.available.T,
            bias=jnp.zeros(task.num_states),
            limit_hits=zero,
        )
        return EpisodicState(
            seen=Statistics.none(task),
            episode=spent,
            available=task.available.T.ravel(),
            known=facts_for(self, task),
        )

    def update(
        self, state: EpisodicState, transition: Transition, when: ArrayLike = True
    ) -> EpisodicState:
        pair, left = (
            (state.seen.pair(transition.state, transition.action),),
            state.episode.allowance,
        )
        episode = replace(state.episode, allowance=put(left, pair, get(left, pair) - 1, when))
        return replace(state, seen=state.seen.add(transition, when), episode=episode)

    def planner_limit_hits(self, state: EpisodicState) -> Array:
        return state.episode.limit_hits

    def plan(self, state: EpisodicState, key: Array) -> tuple[Iterate, Bool[Array, ""]]:
        """Value iteration for a new model, and whether it ended at the limit of sweeps."""
        model = self.model(state, key)
        rewards = jnp.where(state.available, model.rewards, -jnp.inf)
        tolerance = larger(model.tolerance, 8 * jnp.finfo(rewards.dtype).eps)
        horizon = HORIZON_PER_STATE * state.seen.num_states
        start = Iterate.start(self._first_bias(state), len(rewards), model.hint)
        improve = functools.partial(model.improve, rewards=rewards)
        plan = converge(improve, model.laws, start, tolerance, self.max_sweeps, horizon)
        return plan, plan.exceeds(tolerance)

    def _next_episode(self, state: EpisodicState, key: Array) -> Episode:
        (plan, unfinished), seen, last = self.plan(state, key), state.seen, state.episode
        return Episode(
            number=last.number + 1,
            start=seen.time,
            deadline=seen.time + (seen.time - last.start),
            allowance=self._allowance(seen.visits),
            policy=plan.greedy(self._preference(seen.visits)),
            bias=plan.bias,
            limit_hits=last.limit_hits + unfinished,
        )

    def _follow(self, episode: Episode, s: Array, key: Array) -> Array:
        return choose_among(get(episode.policy, (ALL, s)), key)

    def _goes_on(self, state: EpisodicState, s: Array, action: Array) -> Array:
        return get(state.episode.allowance, (state.seen.pair(s, action),)) > 0

    def _allowance(self, visits: Array) -> Array:
        return jnp.maximum(visits, 1)

    def _first_bias(self, state: EpisodicState) -> Array:
        return state.episode.bias

    def _preference(self, visits: Array) -> Array:
        """Ties go to the least visited actions."""
        return -visits
