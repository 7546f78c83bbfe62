"""Agents for known, deterministic transitions. They pick a cycle, walk to it, and go round it."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax.agents.base import RarePlanner
from imedrl_jax.agents.index.contest import tie_tolerance
from imedrl_jax.agents.knowledge import facts_for
from imedrl_jax.agents.parameters import choice, number
from imedrl_jax.deterministic.graph import NONE
from imedrl_jax.deterministic.information import information
from imedrl_jax.deterministic.karp import best_cycle, with_routes
from imedrl_jax.kernels.backend import backend_of
from imedrl_jax.kernels.indexing import get, put
from imedrl_jax.kernels.reductions import (
    compensated_add,
    extremes,
    greatest_row,
    larger,
    position_of_least,
)
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.pytrees import register_variant

_MANY = 2**31 - 1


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
    reward_range: tuple[float, float] = field(metadata={"static": True})

    @property
    def means(self) -> Float[Array, " parameters"]:
        """Rescaled to [0, 1] if the range is finite; 1 where nothing has been seen."""
        sums = self.reward_sums[:, 0]
        return jnp.where(self.visits > 0, sums / jnp.maximum(self.visits, 1), 1)


class _CycleAgent(RarePlanner[CycleState]):
    compiles_whole: ClassVar[bool] = True

    @abstractmethod
    def _pick(self, state: CycleState) -> tuple[Int[Array, " S"], Int[Array, ""]]:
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
            reward_range=task.reward_range,
        )

    def update(
        self, state: CycleState, transition: Transition, when: ArrayLike = True
    ) -> CycleState:
        s, tour, (low, high) = transition.state, state.episode, state.reward_range
        seen, reward = (self._parameter(state, s, transition.action),), transition.reward
        if _is_bounded(state):
            reward = jnp.clip((reward - low) / (high - low), 0, 1)
        total, remainder = get(state.reward_sums, seen)
        sums = jnp.stack(compensated_add(total, remainder, reward))
        return replace(
            state,
            time=state.time + jnp.asarray(when, jnp.int32),
            visits=put(state.visits, seen, get(state.visits, seen) + 1, when),
            reward_sums=put(state.reward_sums, seen, sums, when),
            episode=replace(tour, steps_left=tour.steps_left - (get(tour.on_cycle, (s,)) & when)),
        )

    def _follow(self, episode: Tour, s: Array, key: Array) -> Array:
        return get(episode.policy, (s,))

    def _goes_on(self, state: CycleState, s: Array, action: Array) -> Array:
        return state.episode.steps_left > 0

    def _next_episode(self, state: CycleState, key: Array) -> Tour:
        actions, laps = self._pick(state)
        return Tour(
            policy=with_routes(state.known["next_states"], actions),
            on_cycle=actions != NONE,
            steps_left=laps * (actions != NONE).sum(dtype=jnp.int32),
        )


def _is_bounded(state: CycleState) -> bool:
    return math.isfinite(state.reward_range[1] - state.reward_range[0])


@register_variant
@dataclass(frozen=True, kw_only=True)
class UCycle(_CycleAgent):
    """For deterministic MDPs: go round the cycle of greatest optimistic mean, after Ortner (2010).

    With L = log(S·A·t^exponent/δ), an edge's bonus is √(L/2N) for bounded rewards, and otherwise
    a lift whose divergence is at least L/N. Each tour doubles the cycle's least count.
    """

    delta: ArrayLike = number(0.05, "δ, the risk of the confidence bounds.", most=1, open_ends=True)
    exponent: ArrayLike = number(4.0, "The power of the time in L.")
    reward_radius: ArrayLike = number(1.0, "A multiplier on the bonus.")

    @property
    def knows(self) -> tuple[str, ...]:
        return "next_states", "reward_family"

    def _pick(self, state: CycleState) -> tuple[Int[Array, " S"], Int[Array, ""]]:
        next_state, visits, means = state.known["next_states"], state.visits, state.means
        log_time = jnp.log(state.time.astype(float))
        L = jnp.log(next_state.size / self.delta) + log_time * self.exponent
        bonus = state.known["reward_family"].radius(means, L / jnp.maximum(visits, 1))
        rewards = means + bonus * self.reward_radius
        if not _is_bounded(state):  # then no mean is too good for an edge that was never seen
            unseen = (visits == 0) & (next_state.ravel() != NONE)
            rewards = jnp.where(unseen.any(), unseen, rewards)
        actions = best_cycle(next_state, rewards.reshape(next_state.shape))
        counts = visits[self._parameter(state, jnp.arange(len(actions)), actions)]
        return actions, jnp.maximum(jnp.where(actions != NONE, counts, _MANY).min(), 1)


@register_variant
@dataclass(frozen=True, kw_only=True)
class IMEDCycles(_CycleAgent):
    """For deterministic MDPs: IMED with cycles as its arms, which it plays in batches.

    A cycle's index is K + log n, where n is its least count and K its information against the
    best estimated mean. The least index gets ⌈√n⌉ laps, so travel costs nothing in the limit.
    It aims at the lower bound where no two cycles share an edge, but no theorem is claimed.
    """

    structure: str = choice(
        "edges",
        "'states' if rewards depend only on the state entered. The arms are then the self-loops.",
        among=("edges", "states"),
    )

    @property
    def knows(self) -> tuple[str, ...]:
        return "next_states", "reward_family", "cycles" if self.structure == "edges" else "loops"

    def _parameter(self, state: CycleState, s: Array, a: Array) -> Array:
        if self.structure == "edges":
            return super()._parameter(state, s, a)
        return state.known["next_states"][s, a]

    def indexes(self, state: CycleState) -> Float[Array, " cycles"]:
        """The index of each cycle of the task: −∞ if it has an edge that was never seen."""
        visits, means, real = self._by_cycle(state)
        total = backend_of(means).total
        lengths = total(real.astype(float))[:, 0]
        averages = total(jnp.where(real, means, 0))[:, 0] / lengths
        deficits = lengths * larger(extremes(averages)[1] - averages, 0)
        weights = jnp.maximum(visits, 1.0)
        K = information(state.known["reward_family"], means, weights, real, deficits).value
        least = -greatest_row(-visits.T)
        return jnp.where(least > 0, K + jnp.log(least.astype(float)), -jnp.inf)

    def _arms(self, state: CycleState) -> Int[Array, "cycles L"]:
        return state.known["cycles" if self.structure == "edges" else "loops"]

    def _by_cycle(self, state: CycleState) -> tuple[Array, Array, Array]:
        """The visits and the mean of each slot of each cycle, and whether it is an edge."""
        cycles, A = self._arms(state), state.known["next_states"].shape[1]
        parameters, real = self._parameter(state, cycles // A, cycles % A), cycles != NONE
        return jnp.where(real, state.visits[parameters], _MANY), state.means[parameters], real

    def _pick(self, state: CycleState) -> tuple[Int[Array, " S"], Int[Array, ""]]:
        indexes, least = self.indexes(state), -greatest_row(-self._by_cycle(state)[0].T)
        tied = indexes <= extremes(indexes)[0] + tie_tolerance(indexes.dtype)
        chosen = position_of_least(jnp.where(tied, least.astype(float), jnp.inf))
        edges, (S, A) = get(self._arms(state), (chosen,)), state.known["next_states"].shape
        own = (edges // A)[:, None] == jnp.arange(S)[None]
        laps = jnp.ceil(jnp.sqrt(jnp.maximum(get(least, (chosen,)), 1.0)))
        return greatest_row(jnp.where(own, (edges % A)[:, None], NONE)), laps.astype(jnp.int32)
