"""Reference data and small MDPs that several test files use."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from typer.testing import CliRunner

import imedrl_jax as ij
from imedrl_jax.cli import app
from imedrl_jax.experiments.cells import Cells
from imedrl_jax.experiments.design import SOLE, Design

DATA = Path(__file__).resolve().parent / "data"


def reference(name):
    return json.loads((DATA / f"{name}.json").read_text())


def case(name):
    return ij.load_mdp(DATA / "cases" / name)


def imedrl(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def launch(command, set_up="", **variables):
    """The command in a process of its own, after some code."""
    imports = "from imedrl_jax.cli import app; from imedrl_jax.experiments import job, resources"
    program = "\n".join([imports, set_up, "app()"])
    return subprocess.Popen(
        [sys.executable, "-c", program, *command.split()], env=os.environ | variables
    )


ENVIRONMENTS = reference("environments")


def environment(name):
    if name in ij.envs.PRESETS:
        return ij.make_env(name)
    table = ENVIRONMENTS[name]
    P = np.zeros((table["states"], table["actions"], table["states"]))
    for s, a, x, probability in table["transitions"]:
        P[s, a, x] = probability
    return ij.make_mdp(P, table["mean_reward"], rewards=table["rewards"], initial=table["initial"])


def masked_mdp():
    """Gain 0.3. The masked action has a zero row, and would pay the most."""
    P = [[[1, 0], [0, 1]], [[1, 0], [0, 0]]]
    return ij.make_mdp(P, [[0.2, 0], [0.6, 1]], available=[[True, True], [True, False]])


def sparse_mdp():
    """Bernoulli rewards, few successors, and some actions unavailable."""
    base = ij.envs.random_mdp(5, 3, seed=3, successors=3)
    available = np.arange(15).reshape(5, 3) % 4 > 0
    return ij.make_mdp(base.transitions, rewards=base.rewards, available=available)


def with_each_law(transitions):
    """An MDP for each reward law, by its name. The pairs' laws differ."""
    x = np.linspace(0.5, 0.9, np.prod(shape := np.shape(transitions)[:2])).reshape(shape)
    laws = [
        ij.rewards.Constant(value=x),
        ij.rewards.Bernoulli(probability=x),
        ij.rewards.Finite(values=[0, 1], probabilities=np.stack([x, 1 - x], -1)),
        ij.rewards.TruncatedNormal(loc=x, scale=0.2, low=0, high=1),
        ij.rewards.Beta(alpha=2, beta=x),
        ij.rewards.BoundMinusExponential(bound=1, scale=x),
        ij.rewards.Normal(loc=x, scale=1),
        ij.rewards.Exponential(scale=x),
        ij.rewards.Poisson(rate=40 * x - 18),
    ]
    assert {type(law).__name__ for law in laws} == set(ij.rewards.__all__) - {"RewardLaw"}
    anything = {"reward_range": (-np.inf, np.inf)}
    return {type(law).__name__: ij.make_mdp(transitions, rewards=law, **anything) for law in laws}


def experience(mdp, agent, key, steps, watch=lambda state: ()):
    """The agent's public methods in a user's own scan. `watch` sees each state after `act`."""

    def step(carry, key):
        state, s = carry
        act_key, step_key = jax.random.split(key)
        state, a = agent.act(state, s, act_key)
        x, reward = mdp.step(step_key, s, a)
        transition = ij.Transition(state=s, action=a, reward=reward, next_state=x)
        return (agent.update(state, transition), x), (s, a, reward, x, *watch(state))

    start = agent.init(ij.task_for(agent, mdp), key), mdp.reset(key)
    (state, _), history = jax.lax.scan(step, start, jax.random.split(key, steps))
    return state, history


def setup_of(mdp, agent):
    """What a driver is given."""
    return Cells(Design.of_one(mdp, agent, 2e9, 1, 0, []).recipes[SOLE]).setup(0)


def whole_step(state, step):
    """For `record=`."""
    return step


def stack(trees):
    return jax.tree.map(lambda *leaves: jnp.stack([jnp.asarray(x) for x in leaves]), *trees)


def keys(count, seed=0):
    """The keys that `simulate` gives its replications."""
    return jax.vmap(lambda i: jax.random.fold_in(jax.random.key(seed), i))(jnp.arange(count))


class Fixed:
    """A user's agent that always plays one action."""

    def __init__(self, action):
        self.action = action

    def init(self, task, key):
        return ()

    def act(self, state, s, key):
        return state, self.action

    def update(self, state, transition):
        return state
