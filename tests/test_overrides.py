"""Whatever a subclass overrides is what runs, on every driver."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imedrl_jax as ij
from imedrl_jax.agents import UCRL2, UCRL3, Stage, choose_among, rises_with_kinf
from tests.common import sparse_mdp


def available(s):
    """In `sparse_mdp`."""
    return (3 * s + jnp.arange(3)) % 4 > 0


def sometimes_random(s, key, action):
    explores = jax.random.uniform(jax.random.fold_in(key, 1)) < 0.2
    return jnp.where(explores, choose_among(available(s), key), action)


def disturbed(method):
    """For `act` and `choose`."""

    def override(parent, self, state, s, key):
        state, action = getattr(parent, method)(self, state, s, key)
        return state, sometimes_random(s, key, action)

    return override


def halved_rewards(parent, self, state, step):
    return parent.update(self, state, replace(step, reward=step.reward / 2))


def prejudiced(parent, self, task, key):
    zero, one = jnp.int32(0), jnp.int32(1)
    step = ij.Transition(state=zero, action=one, reward=jnp.zeros(()), next_state=zero)
    return jax.lax.fori_loop(0, 30, lambda _, x: self.update(x, step), parent.init(self, task, key))


def first_action_now_and_then(parent, self, state, s, key):
    """A shortcut that `choose` would not agree with."""
    return available(s).argmax(), jax.random.uniform(key) < 0.3


COMMON = {
    "init": prejudiced,
    "act": disturbed("act"),
    "choose": disturbed("choose"),
    "update": halved_rewards,
}


def leaning(parent, self, state, s, key=None):
    actions = parent.actions(self, state, s, key)
    return actions._replace(log_visits=actions.log_visits / 2)


def surest(parent, self, state, s, key):
    """Each interval shrinks to its upper end."""
    state = parent.enclose(self, state, s, key)
    upper = state.search.upper
    return replace(state, search=state.search.opened(s, upper, upper))


def hasty(parent, self, state, s, key):
    upper = state.search.upper[state.search.doubtful]
    return replace(state, search=state.search.narrowed(upper, upper))


def without_planning(parent, self):
    return parent.stages.fget(self)[2:]


def forgetful(parent, self):
    """A stage that spends every allowance in the first state."""

    def work(state, s, key):
        return replace(state, episode=replace(state.episode, allowance=0 * state.episode.allowance))

    return (Stage(lambda state, s: (s == 0) & state.episode.allowance.any(), work),)


def narrower(parent, self, state, key):
    return parent.model(self, state, key)._replace(rewards=state.seen.mean_rewards)


def first_policy_only(parent, self, state, key):
    return replace(parent.next_episode(self, state, key), policy=state.episode.policy)


OVERRIDES = {
    ij.IMEDRL: COMMON
    | {
        "stages": without_planning,
        "skeleton": lambda parent, self, actions: actions.visits < 0,
        "kinf_threshold": lambda parent, self, actions: actions.potentials.max() + 0.05,
        "index": lambda parent, self, actions, kinf: (
            actions.visits * (kinf - kinf.clip(0, 1).mean())
        ),
        "indexes": lambda parent, self, state, s: parent.indexes(self, state, s) + jnp.arange(3),
        "least_indexes": lambda parent, self, state, s, key: available(s),
        "explore": lambda parent, self, x, a: sometimes_random(x.s, x.key, a),
        "actions": leaning,
        "enclose": surest,
        "narrow": hasty,
    },
    ij.agents.BurnetasKatehakis: {
        "choose": disturbed("choose"),
        "indexes": lambda parent, self, state, s: parent.indexes(self, state, s) + jnp.arange(3),
    },
    UCRL2: COMMON
    | {
        "stages": forgetful,
        "model": narrower,
        "allowance": lambda parent, self, seen: jnp.sqrt(seen.samples),
        "preference": lambda parent, self, seen: seen.visits,
        "first_bias": lambda parent, self, state: jnp.arange(5.0),
        "next_episode": first_policy_only,
        "follow": lambda parent, self, episode, s, key: choose_among(available(s), key),
        "goes_on": lambda parent, self, state, s, action: state.seen.time % 50 != 1,
    },
    UCRL3: {
        "intervals": lambda parent, self, seen: parent.intervals(self, seen)._replace(
            rewards=seen.mean_rewards
        )
    },
    ij.agents.QLearning: COMMON,
    ij.agents.Random: {"choose": disturbed("choose")},
    ij.agents.IMEDCycles: {
        "indexes": lambda parent, self, state: parent.indexes(self, state) // 2,
        "pick": lambda parent, self, state: (parent.pick(self, state)[0], jnp.int32(7)),
    },
}
SHORTCUTS = {"recall", "certain_action"}
PASSIVE = {"check", "estimates", "knows", "planner_limit_hits", "start", "search_all"}
"""They choose no action, or are called only by methods above."""

QUICK = {(ij.IMEDRL, "choose")}


def subclass(parent, name, override):
    def method(self, *arguments):
        return override(parent, self, *arguments)

    is_property = isinstance(getattr(parent, name), property)
    return type("Changed", (parent,), {name: property(method) if is_property else method})


def mdp_for(parent):
    return ij.make_env("line-search-5") if parent is ij.agents.IMEDCycles else sparse_mdp()


def parameters_for(parent):
    """So that a short run learns, and a plan's start matters."""
    narrow = {"reward_radius": 0.1, "transition_radius": 0.1, "max_sweeps": 2}
    return narrow if parent is UCRL2 else {}


@pytest.mark.filterwarnings("ignore:.*planner reached its limit")
@pytest.mark.parametrize(
    ("parent", "name"),
    [
        pytest.param(parent, name, marks=[pytest.mark.slow] * ((parent, name) not in QUICK))
        for parent, methods in OVERRIDES.items()
        for name in methods
    ],
)
def test_an_override_changes_the_runs_alike_on_every_driver(parent, name, x64):
    mdp, parameters = mdp_for(parent), parameters_for(parent)
    agent = subclass(parent, name, OVERRIDES[parent][name])(**parameters)
    assert "every driver equals a plain loop" in ij.check_agent(agent, mdp)
    changed, plain = (ij.simulate(mdp, x, 1000, 4).counts for x in (agent, parent(**parameters)))
    assert (changed != plain).any()


@pytest.mark.parametrize("parent", [ij.IMEDRL, UCRL2, ij.agents.QLearning])
def test_those_are_all_the_public_methods(parent):
    methods = {
        x for x in dir(parent) if x[0] != "_" and hasattr(type(getattr(parent, x)), "__get__")
    }
    assert methods - SHORTCUTS - PASSIVE - {"stages"} == OVERRIDES[parent].keys() - {"stages"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parent", "name"), [(UCRL2, "recall"), (ij.IMEDRL, "recall"), (ij.IMEDRL, "certain_action")]
)
def test_a_false_shortcut_is_found_out_or_switched_off(parent, name, x64):
    agent, mdp = subclass(parent, name, first_action_now_and_then)(), sparse_mdp()
    runs = [ij.simulate(mdp, agent, 1000, 4, driver=x).counts for x in ("serial", "lockstep")]
    np.testing.assert_array_equal(*runs)
    if name == "recall":
        with pytest.raises(ij.InputError, match="recall was certain"):
            ij.check_agent(agent, mdp)
    else:
        np.testing.assert_array_equal(runs[0], ij.simulate(mdp, parent(), 1000, 4).counts)


def test_an_overridden_choice_has_its_own_regret():
    class Greedy(ij.IMEDRL):
        def choose(self, state, s, key):
            state, action = super().choose(state, s, key)
            return state, jnp.where(jax.random.uniform(key) < 0.2, 1, action)

    counts = ij.simulate(ij.envs.bandit([0.9, 0.1]), Greedy(), 20_000, 4).counts
    assert counts[:, 0, 1].mean() == pytest.approx(4000, abs=120)


@pytest.mark.slow
def test_a_false_claim_about_an_index_is_found_out():
    class Falling(ij.IMEDRL):
        @rises_with_kinf
        def index(self, actions, kinf):
            return actions.log_visits - kinf

    with pytest.raises(ij.InputError, match="Remove rises_with_kinf"):
        ij.check_agent(Falling(), sparse_mdp())
