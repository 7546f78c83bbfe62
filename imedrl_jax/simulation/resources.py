"""Fitting a simulation to the machine's cores and memory."""

import os
from typing import Any, NamedTuple

import jax
import psutil

from imedrl_jax.agents import StagedAgent
from imedrl_jax.errors import InputError
from imedrl_jax.mdp import MDP, Task

_COPIES = 3
"""Of a run's state that can exist at once: in its group, in the loop, and in temporaries."""

_GROUP_BYTES = 2**20
_MAX_WIDTH = 64
_GROUPS_PER_WORKER = 8
"""Enough for the workers to finish at nearly the same time."""


class Layout(NamedTuple):
    workers: int
    width: int  # runs in the compiled program
    group: int  # runs in use at once by one worker, at most `width`


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def lay_out(
    mdp: MDP, agent: StagedAgent, task: Task, seeds: int, times: int, device: Any, together: bool
) -> Layout:
    """How to divide the runs, which go `together` in lockstep or else one after another.

    Raises `InputError` if even the smallest division would not fit in memory.
    """
    record = 2 * times * mdp.transitions.itemsize + 4 * mdp.available.size
    shapes = jax.tree.leaves(_init.eval_shape(agent, task))
    state = sum(x.size * x.dtype.itemsize for x in shapes)
    run = _COPIES * (record + state) + agent.scratch_tables * mdp.transitions.nbytes
    tables = _COPIES * mdp.transitions.nbytes

    host = _host_memory()
    _refuse_beyond(seeds * record, host, "The results", "Use fewer seeds or checkpoints.")
    room = (device.memory_stats() or {}).get("bytes_limit", host - seeds * record)
    _refuse_beyond(tables + run, room, "One run", "Use a smaller MDP, or fewer checkpoints.")
    fitting = int((room - tables) // run)
    if together:
        groups = -(-seeds // fitting)
        width = -(-seeds // groups)
        return Layout(workers=1, width=width, group=width)
    # The width depends on neither seeds nor horizon, so that one program serves them all.
    width = max(1, min(_MAX_WIDTH, _GROUP_BYTES // (state + 1), fitting))
    workers = min(cores(), seeds, fitting // width)
    return Layout(workers, width, max(1, min(width, seeds // (workers * _GROUPS_PER_WORKER))))


def _host_memory() -> float:
    return 0.8 * psutil.virtual_memory().total


@jax.jit
def _init(agent: StagedAgent, task: Task) -> Any:
    return agent.init(task, jax.random.key(0))


def _refuse_beyond(needed: float, room: float, what: str, fix: str) -> None:
    if needed > room:
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and the limit on this "
            f"machine is {room / 1e9:,.1f} GB. {fix}"
        )
