"""The index policy of Burnetas and Katehakis (1997), on IMED-RL's estimates and planner."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float

from imedrl_jax._xla.indexing import ALL, get, put
from imedrl_jax._xla.logarithm import logarithm
from imedrl_jax._xla.reductions import greatest
from imedrl_jax.agents.base import choose_among
from imedrl_jax.agents.index.base import Actions, IndexAgent, IndexState, Skeleton
from imedrl_jax.agents.index.search import tie_tolerance
from imedrl_jax.common.pytrees import inherits
from imedrl_jax.mdp import Task
from imedrl_jax.numerics.kl_ball import Search
from imedrl_jax.planning.extended import value_tolerance


def _often_played(actions: Actions, ahead: int = 0) -> Bool[Array, " A"]:
    """N(s, a) ≥ log² N(s), if the state had so many visits more."""
    return actions.visits >= logarithm(actions.visits.sum() + ahead) ** 2


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class UpperIndexState(IndexState):
    log_odds: Float[Array, "*batch A S"]
    """Where each pair's dual is to be evaluated next."""
    duals: Search
    """For the actions of the state in hand."""


class BurnetasKatehakis(IndexAgent[UpperIndexState]):
    """Play the greatest upper confidence index, after Burnetas and Katehakis (1997).

    The index U is the greatest mean of reward plus next bias among laws within KL radius
    log t/N of the estimate. The bias is that of the actions with N ≥ log² N(s), and best actions
    that are about to leave that set are played first. The original knows rewards and supports,
    and its theorem does not directly cover learning them.
    """

    skeleton: Skeleton = _often_played

    def init(self, task: Task, key: Array) -> UpperIndexState:
        zeros = jnp.zeros(task.available.T.shape)
        duals = Search.start(zeros[:, 0], jnp.zeros(task.num_actions, bool))
        exhaustive = not inherits(self, BurnetasKatehakis, "indexes")
        return UpperIndexState(**self.start(task, exhaustive), log_odds=zeros, duals=duals)

    def choose(self, state: UpperIndexState, s: Array, key: Array) -> tuple[UpperIndexState, Array]:
        """Forced actions are equally likely. Tied indexes go to the least visited."""
        search, actions = state.search, self.actions(state, s)
        if search.exhaustive:
            entries = _to_entry(state, s) * self.indexes(state, s)
            entries = jnp.where(_first(state, actions), -jnp.inf, entries)
            search = search.opened(s, entries, entries)
        visits = jnp.where(search.lower == -jnp.inf, 0, actions.visits)
        visits = jnp.where(search.contenders, visits, jnp.inf)
        return state, choose_among(visits == visits.min(), key)

    def indexes(self, state: UpperIndexState, s: ArrayLike) -> Float[Array, " A"]:
        """U for the actions of `s`, with a least bias of 0: ∞ if unplayed, −∞ if unavailable."""
        s = jnp.asarray(s, jnp.int32)
        state = self.search_all(state, s)
        plan = state.model.plan
        base = plan.gain + get(plan.bias, (s,)) - plan.bias_low
        return state.units.origin + (base + state.search.lower / _to_entry(state, s))

    def enclose(self, state: UpperIndexState, s: Array, key: Any) -> UpperIndexState:
        """Each index lies between the action's potential and its bound."""
        actions, exhaustive = self.actions(state, s), state.search.exhaustive
        potentials, available = actions.potentials, actions.potentials > -jnp.inf
        headroom = jnp.where(available, state.model.headroom(self._prior(state), s, potentials), 0)
        first = available & (actions.visits == 0) if exhaustive else _first(state, actions)
        lower, upper = (
            jnp.where(first, -jnp.inf, _to_entry(state, s) * index)
            for index in (potentials + headroom, potentials)
        )
        return replace(
            state,
            search=state.search.opened(s, lower, upper),
            duals=Search.start(get(state.log_odds, (ALL, s)), jnp.zeros_like(available)),
        )

    def narrow(self, state: UpperIndexState, s: Array, key: Any) -> UpperIndexState:
        """It takes one step towards the edge of the action's ball."""
        model, prior, a = state.model, self._prior(state), state.search.doubtful
        actions = self.actions(state, s)
        potential = get(actions.potentials, (a,))
        headroom = get(model.headroom(prior, s, actions.potentials), (a,))
        own = jax.tree.map(lambda x: get(x, (a,)), state.duals)
        dual = model.dual(prior, s, a, potential, headroom, jnp.exp(own.log_odds))
        own = own.step(dual, jnp.log(jnp.maximum(actions.time, 2.0)) / get(actions.visits, (a,)))
        entry = _to_entry(state, s) * (potential + headroom * own.rise)
        return replace(
            state,
            search=state.search.narrowed(entry, jnp.where(own.done, entry, jnp.inf)),
            log_odds=put(state.log_odds, (a, s), own.log_odds),
            duals=jax.tree.map(lambda x, y: put(x, (a,), y), state.duals, own),
        )


def _tie_width(state: UpperIndexState, s: Array) -> Array:
    plan, scale = state.model.plan, state.model.scale
    return value_tolerance(plan.bias_high - get(plan.bias, (s,)), jnp.where(scale > 0, scale, 1))


def _to_entry(state: UpperIndexState, s: Array) -> Array:
    """The factor from an index to its entry in a search, which the least entry wins."""
    width = _tie_width(state, s)
    return -tie_tolerance(width.dtype) / width


def _first(state: UpperIndexState, actions: Actions) -> Bool[Array, " A"]:
    """Unplayed actions, or else the skeleton's best if a step elsewhere would drop them all."""
    unplayed = (actions.visits == 0) & (actions.potentials > -jnp.inf)
    potentials = jnp.where(
        get(state.model.skeleton, (ALL, actions.s)), actions.potentials, -jnp.inf
    )
    best = potentials >= greatest(potentials) - _tie_width(state, actions.s)
    return jnp.where(unplayed.any(), unplayed, best & ~(best & _often_played(actions, 1)).any())
