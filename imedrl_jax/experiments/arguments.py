"""Checking and normalising the arguments that `run`, `simulate` and `sweep` share."""

from dataclasses import fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from imedrl_jax.agents import Agent, StagedAgent
from imedrl_jax.agents.parameters import check_parameters, with_usual_types
from imedrl_jax.common.errors import InputError, is_concrete, whole_number
from imedrl_jax.common.pytrees import Held, is_key
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.mdp.tables import as_numbers, is_outside

MAX_HORIZON = 2_000_000_000
"""Times and counts are 32-bit integers."""

MAX_CHECKPOINTS = 30_000_000


def recorded_times(horizon: Any, checkpoints: Any) -> np.ndarray:
    """The checkpoints in order, ending at the horizon. By default they suit linear and log axes."""
    if not is_concrete(horizon, checkpoints):
        raise InputError("horizon and checkpoints set array shapes: under jit, make them static.")
    horizon = whole_number(horizon, "horizon", most=MAX_HORIZON)
    if checkpoints is None:
        times = np.r_[np.linspace(0, horizon, 101)[1:], np.geomspace(1, horizon, 120)]
        return np.unique(times.round().clip(1, horizon)).astype(np.int32)
    if (count := _count(checkpoints)) > MAX_CHECKPOINTS:
        raise InputError(f"{count:,} checkpoints are too many: give at most {MAX_CHECKPOINTS:,}.")
    times = np.ravel(checkpoints)
    if times.dtype.kind not in "iuf" or not np.all((times >= 1) & (times <= horizon)):
        raise InputError(f"checkpoints must be a list of times from 1 to the horizon, {horizon:,}.")
    if np.any(times % 1):
        raise InputError("checkpoints must be whole numbers: round them.")
    return np.unique(np.r_[times, horizon]).astype(np.int32)


def _count(times: Any) -> int:
    """Without building a range, whose `len` can also overflow."""
    if isinstance(times, range):
        return max(0, -((times.start - times.stop) // times.step))
    return int(np.size(times))


def as_key(key: Any) -> Array:
    """A JAX key, from a key of either style or an integer seed."""
    dtype = getattr(key, "dtype", None)
    if is_key(key):
        if key.shape != ():
            raise InputError("key must be a single key. For several, use jax.vmap over run.")
        return key
    if dtype == jnp.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key)
    return jax.random.key(whole_number(key, "key", 0, 2**32 - 1) if is_concrete(key) else key)


def as_agent(agent: Any) -> Held[Any]:
    """The agent in the form that the drivers take."""
    if isinstance(agent, type) or not isinstance(agent, Agent):
        raise InputError(
            "The agent must be an object with init, act and update methods, such as IMEDRL() or "
            f"make_agent('imed-rl'), not {agent!r}."
        )
    check_parameters(agent)
    return Held.of(with_usual_types(agent))


def check_against(agent: Any, task: Task) -> None:
    if isinstance(agent, StagedAgent):
        agent.check(task)


def as_logged(logged: Any, task: Task) -> Transition | None:
    """Logged steps, from a `Transition` of lists or from a table with its fields as columns."""
    if logged is None:
        return None
    names = [x.name for x in fields(Transition)]
    try:
        table = vars(logged) if isinstance(logged, Transition) else logged
        columns = [as_numbers(table[name], f"The logged {name}") for name in names]
    except (LookupError, TypeError):
        raise InputError(f"logged needs the fields or columns {', '.join(names)}.") from None
    if {x.shape for x in columns} != {(columns[0].size,)}:
        raise InputError(
            "Each field of logged must be one list with an entry for each step. Their shapes are "
            f"{', '.join(str(list(x.shape)) for x in columns)}."
        )
    s, a, reward, x = columns
    if is_concrete(columns, task):
        S, A = task.available.shape[-2:]
        faults = {
            f"its state or next state is not from 0 to {S - 1}": ~np.isin([s, x], range(S)).all(0),
            f"its action is not from 0 to {A - 1}": ~np.isin(a, range(A)),
            "its reward is NaN or infinite": ~np.isfinite(reward),
            "its reward is outside the reward_range": is_outside(reward, task.reward_range),
        }
        if not np.any(list(faults.values())):
            allowed: Any = np.reshape(task.available, (-1, S, A)).all(0)
            faults = {"its action is not available": ~allowed[s.astype(int), a.astype(int)]}
        for fault, steps in faults.items():
            if steps.any():
                raise InputError(f"Logged step {steps.argmax()}: {fault}.")
    kinds = np.int32, np.int32, jax.dtypes.canonicalize_dtype(float), np.int32
    steps = {name: x.astype(kind) for name, x, kind in zip(names, columns, kinds, strict=True)}
    return Transition(**steps) if s.size else None
