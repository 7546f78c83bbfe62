"""Agents for known, deterministic transitions. They pick a cycle, walk to it, and go round it."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from imedrl_jax._xla.backend import backend_of
from imedrl_jax._xla.indexing import get
from imedrl_jax._xla.reductions import extremes, greatest_row, larger, position_of_least
from imedrl_jax.agents.episodic.tours import CycleAgent, CycleState
from imedrl_jax.agents.index.search import tie_tolerance
from imedrl_jax.agents.parameters import choice, number
from imedrl_jax.deterministic.graph import NONE
from imedrl_jax.deterministic.information import information
from imedrl_jax.deterministic.karp import best_cycle

_MANY = 2**31 - 1


class UCycle(CycleAgent):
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

    def pick(self, state: CycleState) -> tuple[Int[Array, " S"], Int[Array, ""]]:
        next_state, visits, means = state.known["next_states"], state.visits, state.means
        log_time = jnp.log(state.time.astype(float))
        L = jnp.log(next_state.size / self.delta) + log_time * self.exponent
        bonus = state.known["reward_family"].radius(means, L / jnp.maximum(visits, 1))
        rewards = means + bonus * self.reward_radius
        if not state.is_bounded:  # then no mean is too good for an edge that was never seen
            unseen = (visits == 0) & (next_state.ravel() != NONE)
            rewards = jnp.where(unseen.any(), unseen, rewards)
        actions = best_cycle(next_state, rewards.reshape(next_state.shape))
        counts = visits[self._parameter(state, jnp.arange(len(actions)), actions)]
        return actions, jnp.maximum(jnp.where(actions != NONE, counts, _MANY).min(), 1)


class IMEDCycles(CycleAgent):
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

    def pick(self, state: CycleState) -> tuple[Int[Array, " S"], Int[Array, ""]]:
        indexes, least = self.indexes(state), -greatest_row(-self._by_cycle(state)[0].T)
        tied = indexes <= extremes(indexes)[0] + tie_tolerance(indexes.dtype)
        chosen = position_of_least(jnp.where(tied, least.astype(float), jnp.inf))
        edges, (S, A) = get(self._arms(state), (chosen,)), state.known["next_states"].shape
        own = (edges // A)[:, None] == jnp.arange(S)[None]
        laps = jnp.ceil(jnp.sqrt(jnp.maximum(get(least, (chosen,)), 1.0)))
        return greatest_row(jnp.where(own, (edges % A)[:, None], NONE)), laps.astype(jnp.int32)
