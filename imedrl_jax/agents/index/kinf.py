"""Finding the least of indexes that are built on K, while computing few of the K's.

All of it rests on one premise: an action's index never falls as its K rises, and does not depend on
the K of another. Then bounds on K are bounds on the index. Without it, every K is computed.
"""

import inspect
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax._xla.indexing import get, put
from imedrl_jax._xla.reductions import larger, least, smaller
from imedrl_jax.agents.base import Method
from imedrl_jax.agents.index.base import Actions, IndexAgent, IndexState
from imedrl_jax.agents.index.certificates import Certificates
from imedrl_jax.agents.index.model import EmpiricalModel
from imedrl_jax.agents.index.search import tie_tolerance
from imedrl_jax.agents.parameters import choice
from imedrl_jax.common.pytrees import inherits
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.numerics import divergence
from imedrl_jax.planning.extended import rounding_of


def rises_with_kinf(index: Method) -> Method:
    """Declare that each entry of an `index` depends on its own K alone, and never falls with it.

    Most K's are then skipped. `check_agent` tests the claim.
    """
    vars(index)["rises_with_kinf"] = True
    return index


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class KinfState(IndexState):
    certificates: Certificates
    odds: Float[Array, "*batch A S"]
    """Where each pair's dual is to be evaluated next."""
    last_actions: Int[Array, "*batch S"]


class KinfAgent(IndexAgent[KinfState]):
    certificates: bool = choice(True, "Whether bounds on K carry over. It changes only speed.")

    @abstractmethod
    def kinf_threshold(self, actions: Actions) -> Float[Array, ""]:
        """The mean of reward plus next bias that K is measured to, like the potentials."""

    @abstractmethod
    def index(self, actions: Actions, kinf: Float[Array, " A"]) -> Float[Array, " A"]:
        """The index of each action that has been played."""

    def indexes(self, state: KinfState, s: ArrayLike, key: Any = None) -> Float[Array, " A"]:
        """The indexes of the actions of `s`: −∞ if never played, ∞ if unavailable.

        Only a random index needs the key.
        """
        s = jnp.asarray(s, jnp.int32)
        state = self.search_all(state, s)
        actions = self.actions(state, s, key)
        return self._index(actions, state.search.lower / jnp.maximum(actions.visits, 1))

    def least_indexes(self, state: KinfState, s: Array, key: Array) -> Bool[Array, " A"]:
        """Once no stage is needed, the actions of least index."""
        available = self.actions(state, s).potentials > -jnp.inf  # all indexes may be ∞
        if not state.search.exhaustive:
            return available & state.search.contenders
        takes_key = "key" in inspect.signature(self.indexes).parameters
        indexes = self.indexes(state, s, key) if takes_key else self.indexes(state, s)
        return available & (indexes <= least(indexes) + tie_tolerance(indexes.dtype))

    def certain_action(self, state: KinfState, s: Array, key: Array) -> tuple[Array, Array]:
        """The last action played in `s`, and whether certificates show that its index is least."""
        action, actions = get(state.last_actions, (s,)), self.actions(state, s, key)
        if state.search.exhaustive or not self.certificates:
            return action, jnp.bool(False)
        gaps, headroom = self._gaps(state, actions)
        lower = state.certificates.lower_bounds(s, gaps)
        if state.told:
            lower = jnp.where(headroom > 0, lower, self._without_headroom(state, gaps))
        # With no gap, K is 0, so that the action's own index is exact.
        indexes, own = self._index(actions, lower), jnp.arange(len(gaps)) == action
        beaten = indexes > get(indexes, (action,)) + tie_tolerance(gaps.dtype)
        return action, jnp.where(own, gaps <= 0, beaten).all() & ~self._is_stale(state)

    def init(self, task: Task, key: Array) -> KinfState:
        proved = hasattr(self.index, "rises_with_kinf") and inherits(self, KinfAgent, "indexes")
        shape = task.available.T.shape
        return KinfState(
            **self.start(task, exhaustive=not proved),
            certificates=Certificates.none(shape),
            odds=jnp.full(shape, divergence.least_odds(float), float),
            last_actions=jnp.zeros(task.num_states, jnp.int32),
        )

    def update(self, state: KinfState, transition: Transition) -> KinfState:
        s, a = transition.state, transition.action
        return replace(
            super().update(state, transition),
            certificates=state.certificates.revoke(s, a),
            last_actions=put(state.last_actions, (s,), a),
        )

    def enclose(self, state: KinfState, s: Array, key: Any) -> KinfState:
        """It takes O(A)."""
        actions = self.actions(state, s, key)
        gaps, headroom = self._gaps(state, actions)
        certified = state.certificates.lower_bounds(s, gaps) if self.certificates else 0
        # By Jensen's inequality, K ≤ log(1 + gap/headroom) ≤ gap/headroom.
        upper = jnp.where(gaps > 0, gaps / headroom, 0)
        upper = jnp.where(headroom > 0, upper, self._without_headroom(state, gaps))
        lower = jnp.where(headroom > 0, smaller(certified, upper), upper)
        lower, upper = (self._entries(state, actions, kinf) for kinf in (lower, upper))
        return replace(state, search=state.search.opened(s, lower, upper))

    def narrow(self, state: KinfState, s: Array, key: Any) -> KinfState:
        """It takes one Newton step on the action's dual."""
        actions, a = self.actions(state, s, key), state.search.doubtful
        gap, headroom = (get(x, (a,)) for x in self._gaps(state, actions))
        max_odds = self._max_odds(actions, headroom)
        odds, level = smaller(get(state.odds, (a, s)), max_odds), self.kinf_threshold(actions)
        dual = state.model.dual(self._prior(state), s, a, level, headroom, odds)
        lower, upper = (
            get(self._entries(state, actions, jnp.full(len(actions.visits), larger(kinf, 0))), (a,))
            for kinf in (dual.value, dual.value + divergence.slack(dual, odds, max_odds))
        )
        return replace(
            state,
            certificates=state.certificates.issue(s, a, dual, odds / (1 + odds) / headroom, gap),
            odds=put(state.odds, (a, s), divergence.improve(dual, odds, max_odds)),
            search=state.search.narrowed(lower, upper),
        )

    def _gaps(self, state: KinfState, actions: Actions) -> tuple[Array, Array]:
        """For each action, the gap γ − φ and the headroom B − γ."""
        level = self.kinf_threshold(actions)
        return level - actions.potentials, state.model.headroom(
            self._prior(state), actions.s, level
        )

    def _without_headroom(self, state: KinfState, gaps: Array) -> Array:
        """K is ∞ if even a pair's best outcome falls short of γ, by more than rounding."""
        return jnp.where(gaps > rounding_of(state.model.scale), jnp.inf, 0)

    def _index(self, actions: Actions, kinf: Array) -> Array:
        unplayed = jnp.where(actions.potentials > -jnp.inf, -jnp.inf, jnp.inf)
        return jnp.where(actions.visits > 0, self.index(actions, kinf), unplayed)

    def _entries(self, state: KinfState, actions: Actions, kinf: Array) -> Array:
        """What the search encloses: the indexes or, if it is exhaustive, N·K."""
        if state.search.exhaustive:
            return jnp.where(actions.visits > 0, actions.visits * kinf, 0)
        return self._index(actions, kinf)

    def _max_odds(self, actions: Actions, headroom: Array) -> ArrayLike:
        """The end of the dual's range."""
        return divergence.MAX_ODDS

    def _planned(self, state: KinfState, model: EmpiricalModel, move: Array) -> KinfState:
        weaker = state.certificates.weaken(move)
        return replace(super()._planned(state, model, move), certificates=weaker)
