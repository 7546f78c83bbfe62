"""The index policy of Burnetas and Katehakis (1997), on IMED-RL's estimates and planner."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax.agents.base import choose_among
from imedrl_jax.agents.index.base import IndexAgent, IndexState
from imedrl_jax.agents.index.contest import Contest, tie_tolerance
from imedrl_jax.agents.parameters import choice
from imedrl_jax.kernels.indexing import ALL, get, put
from imedrl_jax.kernels.reductions import greatest
from imedrl_jax.kl_ball import Search
from imedrl_jax.mdp import Task
from imedrl_jax.planning.extended import value_tolerance
from imedrl_jax.pytrees import register_variant


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class BurnetasKatehakisState(IndexState):
    log_odds: Float[Array, "*batch A S"]
    """Where each pair's dual is to be evaluated next."""
    searches: Search
    """For the actions in the contest."""


@register_variant
@dataclass(frozen=True, kw_only=True)
class BurnetasKatehakis(IndexAgent[BurnetasKatehakisState]):
    """Play the greatest upper confidence index, after Burnetas and Katehakis (1997).

    The index U is the greatest mean of reward plus next bias among laws within KL radius
    log t/N of the estimate. The bias is that of the actions with N ≥ log² N(s), and best actions
    that are about to leave that set are played first. The original knows rewards and supports,
    and its theorem does not directly cover learning them.
    """

    known_rewards: bool = choice(False, "Whether it is told the mean rewards.")
    known_supports: bool = choice(False, "Whether it is told which next states are possible.")

    @property
    def knows(self) -> tuple[str, ...]:
        return ("mean_rewards",) * self.known_rewards + ("supports",) * self.known_supports

    def init(self, task: Task, key: Array) -> BurnetasKatehakisState:
        zeros = jnp.zeros(task.available.T.shape)
        searches = Search.start(zeros[:, 0], jnp.zeros(task.num_actions, bool))
        return BurnetasKatehakisState(**self._start(task), log_odds=zeros, searches=searches)

    def choose(
        self, state: BurnetasKatehakisState, s: Array, key: Array
    ) -> tuple[BurnetasKatehakisState, Array]:
        """Forced actions are equally likely. Tied indexes go to the least visited."""
        contest, visits = state.contest, get(state.model.seen.visits, (ALL, s))
        visits = jnp.where(contest.lower == -jnp.inf, 0, visits)
        visits = jnp.where(contest.contenders, visits, jnp.iinfo(visits.dtype).max)
        return state, choose_among(visits == visits.min(), key)

    def indexes(self, state: BurnetasKatehakisState, s: ArrayLike) -> Float[Array, " A"]:
        """U for the actions of `s`, with a least bias of 0: ∞ if unplayed, −∞ if unavailable."""
        s = jnp.asarray(s, jnp.int32)
        state, entries = self._settle(state, s)
        plan = state.model.plan
        base = plan.gain + get(plan.bias, (s,)) - plan.bias_low
        return state.reward_top + (base + entries / _to_entry(state, s))

    def _skeleton_visits(self, before: Array, visits: Int[Array, " A"], a: Array) -> Array:
        """If no action has log² N(s) visits, the most visited ones make the skeleton."""
        return jnp.minimum(_log_squared(visits.sum()), visits.max())

    def _open(
        self,
        state: BurnetasKatehakisState,
        s: Array,
        key: Array | None = None,
        exhaustive: bool = False,
    ) -> BurnetasKatehakisState:
        """Each index lies between the action's potential and its bound."""
        model = state.model
        advantages, visits = get(model.plan.advantages, (ALL, s)), get(model.seen.visits, (ALL, s))
        available = advantages > -jnp.inf
        headroom = jnp.where(available, model.headroom(self._prior(state), s, advantages), 0)
        first = available & (visits == 0)
        if not exhaustive:
            first = jnp.where(first.any(), first, _forced(state, s))
        lower, upper = (
            jnp.where(first, -jnp.inf, _to_entry(state, s) * index)
            for index in (advantages + headroom, advantages)
        )
        return replace(
            state,
            contest=Contest.between(s, lower, upper, exhaustive),
            searches=Search.start(get(state.log_odds, (ALL, s)), jnp.zeros_like(available)),
        )

    def _narrow(
        self, state: BurnetasKatehakisState, s: Array, key: Array | None
    ) -> BurnetasKatehakisState:
        """Take one step in the search for the index of the action in doubt."""
        model, prior, a = state.model, self._prior(state), state.contest.doubtful
        advantages = get(model.plan.advantages, (ALL, s))
        advantage, headroom = get(advantages, (a,)), get(model.headroom(prior, s, advantages), (a,))
        search = jax.tree.map(lambda x: get(x, (a,)), state.searches)
        dual = model.dual(prior, s, a, advantage, headroom, jnp.exp(search.log_odds))
        radius = jnp.log(jnp.maximum(state.steps + 1, 2.0)) / get(model.seen.visits, (a, s))
        search = search.step(dual, radius)
        entry = _to_entry(state, s) * (advantage + headroom * search.rise)
        return replace(
            state,
            contest=state.contest.narrowed(entry, jnp.where(search.done, entry, jnp.inf)),
            log_odds=put(state.log_odds, (a, s), search.log_odds),
            searches=jax.tree.map(lambda x, y: put(x, (a,), y), state.searches, search),
        )


def _log_squared(visits: Array) -> Int[Array, ""]:
    return jnp.ceil(jnp.log(jnp.maximum(visits, 1.0)) ** 2).astype(jnp.int32)


def _tie_width(state: BurnetasKatehakisState, s: Array) -> Array:
    plan, scale = state.model.plan, state.model.scale
    return value_tolerance(plan.bias_high - get(plan.bias, (s,)), jnp.where(scale > 0, scale, 1))


def _to_entry(state: BurnetasKatehakisState, s: Array) -> Array:
    """The factor from an index to its entry in a contest, which the least entry wins."""
    width = _tie_width(state, s)
    return -tie_tolerance(width.dtype) / width


def _forced(state: BurnetasKatehakisState, s: Array) -> Bool[Array, " A"]:
    """The best actions of the skeleton, if one more step elsewhere would drop them all from it."""
    model = state.model
    visits = get(model.seen.visits, (ALL, s))
    in_skeleton = visits >= get(model.skeleton_visits, (s,))
    advantages = jnp.where(in_skeleton, get(model.plan.advantages, (ALL, s)), -jnp.inf)
    best = advantages >= greatest(advantages) - _tie_width(state, s)
    return best & (~best | (visits < _log_squared(visits.sum() + 1))).all()
