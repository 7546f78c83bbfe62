"""Fitting a simulation to the machine's devices, cores and memory."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import psutil

from imedrl_jax.errors import InputError
from imedrl_jax.mdp import MDP
from imedrl_jax.simulation.recipe import Recipe
from imedrl_jax.simulation.replication import Experiment, Replication
from imedrl_jax.simulation.result import Result

_COPIES = 3
"""Of a run's state that can exist at once: in its group, in the loop, and in temporaries."""

_GROUP_BYTES = 2**20
_MAX_WIDTH = 64
_GROUPS_PER_WORKER = 8
"""Enough for the workers to finish at nearly the same time."""


class Layout(NamedTuple):
    workers: int
    width: int  # runs in the compiled program, on each device
    group: int  # runs in use at once by one worker, on all devices
    keeps_snapshots: bool


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def devices_for(mdp: MDP, devices: Sequence[Any] | None) -> tuple[Any, ...]:
    """By default all of this host's devices, unless the MDP or JAX has been told to use one."""
    if devices is not None:
        if not devices or not set(devices) <= set(jax.local_devices(backend=devices[0].platform)):
            raise InputError("devices must be a list of this host's devices, all of one kind.")
        return tuple(devices)
    if getattr(mdp.transitions, "committed", False):
        return tuple(sorted(mdp.transitions.devices(), key=lambda device: device.id))
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return tuple(jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen])


def check_room_for_results(recipes: Sequence[Recipe], times: int) -> None:
    def size(recipe: Recipe) -> int:
        pairs = recipe.mdp.num_states * recipe.mdp.num_actions
        return recipe.runs * ((16 if recipe.x64 else 8) * times + 4 * pairs + 16)

    fix = "Use fewer seeds or checkpoints."
    _refuse_beyond(sum(map(size, recipes)), _host_memory(), "The results", fix)


def lay_out(
    experiment: Experiment,
    shapes: Replication,
    result: Result,
    runs: int,
    devices: Sequence[Any],
    together: bool,
    per_run: bool,
) -> Layout:
    """How to divide the runs, which go `together` in lockstep or else one after another.

    `shapes` are those of one run. Raises `InputError` if even the smallest division would not fit.
    """
    tables, shares = _bytes(experiment), len(devices)
    state, history, total = _bytes(shapes.carry), _bytes(shapes.history), len(result.status)
    scratch = experiment.agent.scratch_tables * experiment.thresholds.size * result.regret.itemsize
    run = _COPIES * (state + history) + scratch + 2 * tables * per_run

    results = total * (
        history * len(result.times) // len(experiment.times) + result.counts[0].nbytes
    )
    _refuse_beyond(results, _host_memory(), "The results", "Use fewer seeds or checkpoints.")
    snapshots = total * (200 + min(state, state // 16 + 16 * int(result.times[-1])))
    keeps_snapshots = results + snapshots < _host_memory() / 2
    spare = (_host_memory() - results - snapshots * keeps_snapshots) / shares
    room = (devices[0].memory_stats() or {}).get("bytes_limit", spare)
    _refuse_beyond(
        _COPIES * tables + run, room, "One run", "Use a smaller MDP, or fewer checkpoints."
    )
    fitting = int((room - _COPIES * tables) // run)
    if together:
        groups = -(-runs // (fitting * shares))
        width = -(-runs // (groups * shares))
        return Layout(1, width, width * shares, keeps_snapshots)
    # The width depends on neither seeds nor horizon, so that one program serves them all.
    width = max(1, min(_MAX_WIDTH, _GROUP_BYTES // (state + history), fitting))
    workers = max(1, min(cores() // shares, -(-runs // shares), fitting // width))
    groups = workers * _GROUPS_PER_WORKER if workers > 1 else 1
    group = max(1, min(width, runs // (groups * shares)))
    return Layout(workers, width, group * shares, keeps_snapshots)


def _host_memory() -> float:
    return 0.8 * psutil.virtual_memory().total


def _bytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _refuse_beyond(needed: float, room: float, what: str, fix: str) -> None:
    if needed > room:
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and the limit on this "
            f"machine is {room / 1e9:,.1f} GB. {fix}"
        )
