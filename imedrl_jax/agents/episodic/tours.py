"""Episodes in a known, deterministic MDP: a walk to a cycle, and some laps of it."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Float, Int

from imedrl_jax._xla.indexing import add, get, put
from imedrl_jax._xla.reductions import compensated_add
from imedrl_jax.agents.episodic.base import EpisodeFollower
from imedrl_jax.agents.episodic.model import estimates_of
from imedrl_jax.agents.estimates import Estimates, RewardUnits, for_each_run
from imedrl_jax.agents.knowledge import facts_for
from imedrl_jax.deterministic.graph import NONE
from imedrl_jax.deterministic.karp import with_routes
from imedrl_jax.mdp import Task, Transition


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Tour:
    policy: Int[Array, "*batch S"]
    on_cycle: Bool[Array, "*batch S"]
    steps_left: Int[Array, "*batch"]
    """Steps on the way to the cycle are not counted."""


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class CycleState:
    time: Int[Array, "*batch"]
    visits: Int[Array, "*batch parameters"]
    reward_sums: Float[Array, "*batch parameters 2"]
    """Each sum, and what rounding has left out of it."""
    episode: Tour
    known: dict[str, Any]
    units: RewardUnits
    is_bounded: bool = field(metadata={"static": True})

    @property
    def means(self) -> Float[Array, " parameters"]:
        """Rescaled to [0, 1] if the range is finite; 1 where nothing has been seen."""
        sums = self.reward_sums[:, 0]
        return jnp.where(self.visits > 0, sums / jnp.maximum(self.visits, 1), 1)


class CycleAgent(EpisodeFollower[CycleState]):
    @abstractmethod
    def pick(self, state: CycleState) -> tuple[Int[Array, " S"], Int[Array, ""]]:
        """A cycle, as each state's action or −1, and the laps to make."""

    def _parameter(self, state: CycleState, s: Array, a: Array) -> Array:
        """Which mean a pair reveals."""
        return s * state.known["next_states"].shape[1] + a

    def init(self, task: Task, key: Array) -> CycleState:
        self.check(task)
        S, pairs = task.num_states, task.available.size
        return CycleState(
            time=jnp.int32(1),
            visits=jnp.zeros(pairs, jnp.int32),
            reward_sums=jnp.zeros((pairs, 2)),
            episode=Tour(
                policy=jnp.zeros(S, jnp.int32), on_cycle=jnp.zeros(S, bool), steps_left=jnp.int32(0)
            ),
            known=facts_for(self, task),
            units=RewardUnits.of_range(task),
            is_bounded=all(map(math.isfinite, task.reward_range)),
        )

    def update(self, state: CycleState, transition: Transition) -> CycleState:
        s, tour, reward = transition.state, state.episode, state.units.own(transition.reward)
        seen = (self._parameter(state, s, transition.action),)
        reward = jnp.clip(reward, 0, 1) if state.is_bounded else reward
        total, remainder = get(state.reward_sums, seen)
        sums = jnp.stack(compensated_add(total, remainder, reward))
        return replace(
            state,
            time=state.time + 1,
            visits=add(state.visits, seen, 1),
            reward_sums=put(state.reward_sums, seen, sums),
            episode=replace(tour, steps_left=tour.steps_left - get(tour.on_cycle, (s,))),
        )

    @for_each_run
    def estimates(self, state: CycleState) -> Estimates:
        """Pairs that share a mean also share their visits."""
        next_states = state.known["next_states"]
        own, available = (
            self._parameter(state, *jnp.indices(next_states.shape)),
            next_states != NONE,
        )
        visits = jnp.where(available, state.visits[own], 0)
        laws = jax.nn.one_hot(next_states, len(next_states))
        return state.units.users(estimates_of(visits, state.means[own], laws, available))

    def follow(self, episode: Tour, s: Array, key: Array) -> Array:
        return get(episode.policy, (s,))

    def goes_on(self, state: CycleState, s: Array, action: Array) -> Array:
        return state.episode.steps_left > 0

    def next_episode(self, state: CycleState, key: Array) -> Tour:
        actions, laps = self.pick(state)
        return Tour(
            policy=with_routes(state.known["next_states"], actions),
            on_cycle=actions != NONE,
            steps_left=laps * (actions != NONE).sum(dtype=jnp.int32),
        )
