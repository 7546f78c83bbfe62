"""`check_agent`: holding the drivers, and an agent's own claims, against a plain loop."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from imedrl_jax.agents import Agent, task_for
from imedrl_jax.agents.base import as_action, deliberate, recalled
from imedrl_jax.agents.index.kinf import KinfAgent
from imedrl_jax.agents.index.search import tie_tolerance
from imedrl_jax.common.errors import InputError
from imedrl_jax.common.pytrees import Held, inherits
from imedrl_jax.drivers import choice
from imedrl_jax.drivers.run import Setup
from imedrl_jax.drivers.status import holds_nan
from imedrl_jax.envs import random_mdp
from imedrl_jax.experiments.arguments import as_agent, check_against
from imedrl_jax.experiments.cells import Cells
from imedrl_jax.experiments.design import SOLE, Design
from imedrl_jax.experiments.simulating import simulate
from imedrl_jax.mdp import MDP, Transition, as_mdp
from imedrl_jax.planning import solve

_FAULTS = {
    "mask": "act chose an action that is not available. It must keep to task.available",
    "nan": "the state holds a NaN",
    "bad index": "an index is NaN. K is ∞ for an action that cannot reach the threshold",
    "recall": "recall was certain of an action that the stages and choose did not give",
    "index": "the search missed the least index, so index does not rise with K alone. Remove "
    "rises_with_kinf",
}


def check_agent(agent: Agent, mdp: MDP | None = None, horizon: float = 1000, seeds: int = 4) -> str:
    """Raise `InputError`, with the cause, unless the agent is sound. Else say what was checked.

    It works in 64 bits, where runs can be compared exactly. The state must keep its shapes and
    types and hold no NaN, actions must be available, and the drivers must give the runs of a plain
    loop of `act` and `update`. "fused" is tried only on an NVIDIA GPU. The agent's shortcuts must
    agree with its rule. If all actions of the MDP are available, the loop is repeated without some
    of them.

    Args:
        agent: Any object with `init`, `act` and `update`.
        mdp: One that the agent is meant for. By default a small random one.
    """
    with jax.enable_x64(True):
        mdp = as_mdp(random_mdp(4, 3) if mdp is None else mdp)
        _check_types(as_agent(agent), mdp)
        expected = _plain_runs(mdp, agent, horizon, seeds)
        if (fewer := _with_fewer_actions(mdp, agent)) is not None:
            _plain_runs(fewer, agent, horizon, seeds)
        fused_if_it_can = [None] * (choice.kind_of(jax.local_devices()[0]) == "cuda")
        for driver in "serial", "lockstep", *fused_if_it_can:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*planner reached its limit")
                found = simulate(mdp, agent, horizon, seeds, driver=driver)  # type: ignore[arg-type]
            if (found.counts != expected).any():
                raise InputError(
                    f"The {found.driver} driver does not give the runs of a plain loop of act and "
                    "update. They must be pure: take all randomness from the key, and keep all "
                    "memory in the state. Nor may an action hang on two floats being exactly equal."
                )
    return f"Sound: every driver equals a plain loop, in {seeds} runs of {horizon:,.0f} steps."


def _check_types(held: Held[Any], mdp: MDP) -> None:
    agent, zero, key = held.value, jnp.int32(0), jax.random.key(0)
    check_against(agent, mdp.task)
    task = task_for(agent, mdp)
    step = Transition(state=zero, action=zero, reward=jnp.zeros(()), next_state=zero)

    def act(state: Any) -> Any:
        if not isinstance(found := agent.act(state, zero, key), tuple) or len(found) != 2:
            raise InputError("The agent's act must return (state, action).")
        as_action(found[1])
        return found[0]

    def described(state: Any) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(state)
        return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape)}" for path, x in leaves}

    start = jax.eval_shape(lambda: agent.init(task, key))
    start = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), start)
    for name, method in ("act", act), ("update", lambda state: agent.update(state, step)):
        before, after = described(start), described(jax.eval_shape(method, start))
        for place in before | after:
            if before.get(place) != after.get(place):
                raise InputError(
                    f"With x64, state{place} is {before.get(place, 'absent')} from init, and "
                    f"{after.get(place, 'absent')} after {name}. It must keep its shape and type."
                )


def _with_fewer_actions(mdp: MDP, agent: Any) -> MDP | None:
    """Without the first action that is not optimal in each state, if the agent takes that."""
    if not mdp.available.all():
        return None
    others = np.arange(mdp.num_actions)[None] != np.asarray(solve(mdp).policy)[:, None]
    fewer = replace(mdp, available=jnp.asarray(~others | (others.cumsum(1) > 1)))
    try:
        check_against(agent, fewer.task)
        task_for(agent, fewer, solve(fewer))
    except InputError:
        return None
    return fewer


def _plain_runs(mdp: MDP, agent: Any, horizon: float, seeds: int) -> np.ndarray:
    """Each run's visits, with the randomness of `simulate` and none of its machinery."""
    recipe = Design.of_one(mdp, agent, horizon, seeds, 0).recipes[SOLE]
    setup = Cells(recipe).setup(0)

    @jax.jit
    def loop(setup: Setup, key: Array) -> Any:
        agent, first = setup.agent, setup.start(key)

        def step(carry: tuple[Any, Array], time: Array) -> Any:
            (before, s), key = carry, replace(first, time=time).agent_key
            state, a = agent.act(before, s, key)
            transition = setup.outcome(s, a := as_action(a), first.noise(time))
            state = agent.update(state, transition)
            faults = {"mask": ~setup.task.allows(s, a), "nan": holds_nan(state)}
            faults |= _false_claims(setup, before, s, key)
            return (state, transition.next_state), ((s, a), faults)

        times = jnp.arange(recipe.times[-1], dtype=jnp.int32)
        return lax.scan(step, (first.learner, first.state), times)[1]

    counts = np.zeros((seeds, *mdp.available.shape), int)
    for seed in range(seeds):
        pairs, faults = jax.device_get(loop(setup, jax.random.fold_in(recipe.key, seed)))
        if found := [(steps.argmax(), name) for name, steps in faults.items() if steps.any()]:
            time, name = min(found)
            raise InputError(f"At step {time + 1}, in state {pairs[0][time]}, {_FAULTS[name]}.")
        np.add.at(counts[seed], pairs, 1)
    return counts


def _false_claims(setup: Setup, state: Any, s: Array, key: Array) -> dict[str, Array]:
    agent, faults = setup.agent, {}
    if setup.has_shortcut:
        action, certain = recalled(agent, state, s, key)
        faults["recall"] = certain & (action != deliberate(agent, state, s, key)[1])
    search = "stages", "enclose", "narrow", "indexes", "least_indexes"
    if isinstance(agent, KinfAgent) and inherits(agent, KinfAgent, *search):
        for stage in agent.stages:
            state = stage.finish(state, s, key)
        indexes = agent.indexes(state, s, key)
        missed = indexes > indexes.min() + 2 * tie_tolerance(indexes.dtype)
        faults["bad index"] = jnp.isnan(indexes).any()
        faults["index"] = (missed & agent.least_indexes(state, s, key)).any()
    return faults
