"""`run`: one replication as a pure function, which keeps its speed under a user's `vmap`."""

import functools
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from imedrl_jax.agents import Agent, task_for
from imedrl_jax.common.errors import canonical_name
from imedrl_jax.common.pytrees import Held
from imedrl_jax.drivers.choice import DRIVERS, Driver
from imedrl_jax.drivers.nested import run_one
from imedrl_jax.drivers.run import NEVER, Recorder, Setup
from imedrl_jax.experiments.arguments import (
    as_agent,
    as_key,
    as_logged,
    check_against,
    recorded_times,
)
from imedrl_jax.experiments.cells import set_up
from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.storage import is_over_time
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning import solve


def run(
    mdp: MDP,
    agent: Agent,
    key: Any,
    horizon: float,
    *,
    checkpoints: Any = None,
    record: Recorder | None = None,
    logged: Any = None,
    keep_state: bool = False,
    driver: Driver | None = None,
) -> Result:
    """One replication, for use inside `jit` and `vmap` over keys, MDPs or agents.

    `run(mdp, agent, jax.random.fold_in(key, i), ...)` is replication i of `simulate`. Nothing
    is raised for a run that goes wrong: read `.status`.

    Args:
        mdp: The environment.
        agent: The learner.
        key: A JAX key or an integer seed.
        horizon: The number of steps. It must be static under `jit`.
        checkpoints: The times to record, also static. By default about 200.
        record: As in `simulate`.
        logged: Likewise. It may be traced.
        keep_state: Whether the result holds the agent's final state, as `state`.
        driver: As in `simulate`.
    """
    mdp, times = as_mdp(mdp), recorded_times(horizon, checkpoints)
    held, solution = as_agent(agent), solve(mdp)
    check_against(agent, mdp.task)
    parts = task_for(agent, mdp, solution), solution, np.append(times, np.int32(NEVER))
    setup = set_up(Held.of(mdp), held, *parts, as_logged(logged, mdp.task), recorder=record)
    return _run(
        setup, as_key(key), keep_state, driver and canonical_name(driver, DRIVERS, "driver")
    )


@functools.partial(jax.jit, static_argnums=(2, 3))
def _run(setup: Setup, key: Array, keep_state: bool, driver: str | None) -> Result:
    found, state = run_one(setup, key, driver)
    tables = {name: x[:-1] if is_over_time(name) else x for name, x in found.items()}
    return replace(Result.of(setup.times[:-1], tables), state=state if keep_state else None)
