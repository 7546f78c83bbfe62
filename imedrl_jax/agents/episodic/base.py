"""The episode mechanism. An algorithm supplies only the model that each episode is planned for."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from imedrl_jax._xla.control import once_if, unhoisted
from imedrl_jax._xla.indexing import add, get
from imedrl_jax.agents.base import StagedAgent, State, choose_among, require_bounds, survives
from imedrl_jax.agents.counts import Counts
from imedrl_jax.agents.episodic.model import Model, estimates_of
from imedrl_jax.agents.estimates import Estimates, for_each_run
from imedrl_jax.agents.knowledge import facts_for
from imedrl_jax.agents.parameters import count
from imedrl_jax.mdp import Task, Transition


class EpisodeFollower(StagedAgent[State]):
    """An agent that keeps a plan in `state.episode`, and follows it while it `goes_on`."""

    @abstractmethod
    def next_episode(self, state: State, key: Array) -> Any:
        """Plan."""

    @abstractmethod
    def follow(self, episode: Any, s: Array, key: Array) -> Array:
        """The episode's action for `s`."""

    @abstractmethod
    def goes_on(self, state: State, s: Array, action: Array) -> Array:
        """Whether the episode allows that action to be played."""

    def choose(self, state: Any, s: Array, key: Array) -> tuple[State, Array]:
        def restart(old: tuple[Any, Array]) -> tuple[Any, Array]:
            now, own_key = unhoisted((replace(state, episode=old[0]), key), old[1])
            plan_key, action_key = jax.random.split(own_key)
            episode = self.next_episode(now, plan_key)
            return episode, self.follow(episode, s, action_key).astype(jnp.int32)

        action = self.follow(state.episode, s, key).astype(jnp.int32)
        episode, action = once_if(~self.goes_on(state, s, action), restart, (state.episode, action))
        return replace(state, episode=episode), action

    @survives("init", "update", "next_episode", "follow", "goes_on")
    def recall(self, state: Any, s: Array, key: Array) -> tuple[Array, Array]:
        action = self.follow(state.episode, s, key)
        return action, self.goes_on(state, s, action)


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Episode:
    number: Int[Array, "*batch"]
    start: Int[Array, "*batch"]
    deadline: Int[Array, "*batch"]
    """The time of its last possible decision, under TSDE's rule."""
    allowance: Int[Array, "*batch S A"]
    """The visits that each pair has left."""
    policy: Bool[Array, "*batch S A"]
    """The actions to choose among."""
    bias: Float[Array, "*batch S"]
    limit_hits: Int[Array, "*batch"]


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class EpisodicState:
    seen: Counts
    episode: Episode
    available: Bool[Array, "*batch S A"]
    known: dict[str, Array]


class EpisodicAgent(EpisodeFollower[EpisodicState]):
    """Follow the best policy of a `model`, until it picks a pair that has had its `allowance`."""

    max_sweeps: ArrayLike = count(1000, "After this many iterations, a plan is used as it stands.")

    @abstractmethod
    def model(self, state: EpisodicState, key: Array) -> Model:
        """The model for an episode that starts now, with rewards in [0, 1]."""

    def allowance(self, seen: Counts) -> Real[Array, "S A"]:
        """How often each pair may be played in that episode: until its visits have doubled."""
        return jnp.maximum(seen.visits, 1)

    def preference(self, seen: Counts) -> Real[Array, "S A"]:
        """Of a state's best actions, the most preferred are played: the least visited."""
        return -seen.visits

    def first_bias(self, state: EpisodicState) -> Float[Array, " S"]:
        """Where the plan starts: at the last one."""
        return state.episode.bias

    def check(self, task: Task) -> None:
        super().check(task)
        require_bounds(self, task, lower=True)

    def init(self, task: Task, key: Array) -> EpisodicState:
        self.check(task)
        zero, seen = jnp.int32(0), Counts.none(task)
        spent = Episode(
            number=zero,
            start=zero,
            deadline=zero,
            allowance=seen.visits,
            policy=task.available,
            bias=jnp.zeros(task.num_states),
            limit_hits=zero,
        )
        return EpisodicState(
            seen=seen, episode=spent, available=task.available, known=facts_for(self, task)
        )

    def update(self, state: EpisodicState, transition: Transition) -> EpisodicState:
        left = add(state.episode.allowance, (transition.state, transition.action), -1)
        episode = replace(state.episode, allowance=left)
        return replace(state, seen=state.seen.add(transition), episode=episode)

    def next_episode(self, state: EpisodicState, key: Array) -> Episode:
        seen, last, model = state.seen, state.episode, self.model(state, key)
        plan, unfinished = model.solve(state.available, self.first_bias(state), self.max_sweeps)
        return Episode(
            number=last.number + 1,
            start=seen.time,
            deadline=seen.time + (seen.time - last.start),
            allowance=self.allowance(seen).astype(jnp.int32),
            policy=plan.greedy(self.preference(seen)),
            bias=plan.bias,
            limit_hits=last.limit_hits + unfinished,
        )

    def follow(self, episode: Episode, s: Array, key: Array) -> Array:
        return choose_among(get(episode.policy, (s,)), key)

    def goes_on(self, state: EpisodicState, s: Array, action: Array) -> Array:
        return get(state.episode.allowance, (s, action)) > 0

    @for_each_run
    def estimates(self, state: EpisodicState) -> Estimates:
        """The empirical MDP, with no optimism. An unplayed pair has the least reward."""
        seen = state.seen
        own = estimates_of(seen.visits, seen.mean_rewards, seen.transitions, state.available)
        return seen.units.users(own)

    def planner_limit_hits(self, state: EpisodicState) -> Array:
        return state.episode.limit_hits
