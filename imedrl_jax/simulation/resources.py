"""Fitting a simulation to the machine's devices, cores and memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from imedrl_jax.errors import InputError
from imedrl_jax.machine import cores, memory, refuse_beyond
from imedrl_jax.mdp import MDP
from imedrl_jax.simulation.recipe import Recipe
from imedrl_jax.simulation.replication import Experiment, Replication
from imedrl_jax.simulation.result import Result

_COPIES = 3
"""Of a run's state that can exist at once: in its group, in the loop, and in temporaries."""

_FEWER = "Use fewer seeds or checkpoints."
_GROUP_BYTES = 2**20
_MAX_WIDTH = 64
_GROUPS_PER_WORKER = 8
"""Enough for the workers to finish at nearly the same time."""


class Layout(NamedTuple):
    workers: int
    width: int  # runs in the compiled program, on each device
    group: int  # runs in use at once by one worker, on all devices
    keeps_snapshots: bool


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

    refuse_beyond(sum(map(size, recipes)), "The results", _FEWER, memory())


def lay_out(
    experiment: Experiment,
    shapes: Replication,
    result: Result,
    runs: int,
    devices: Sequence[Any],
    together: bool,
    per_run: bool,
    hosts: int,
) -> Layout:
    """How to divide the runs, which go `together` in lockstep or else one after another.

    `shapes` are those of one run. Raises `InputError` if even the smallest division would not fit.
    """
    tables, shares, runs, host = _bytes(experiment), len(devices), -(-runs // hosts), memory()
    state, history, total = _bytes(shapes.carry), _bytes(shapes.history), len(result.status)
    scratch = experiment.agent.scratch_tables * experiment.thresholds.size * result.regret.itemsize
    run = _COPIES * (state + history) + scratch + 2 * tables * per_run

    results = total * (
        history * len(result.times) // len(experiment.times) + result.counts[0].nbytes
    )
    refuse_beyond(results, "The results", _FEWER, host)
    snapshots = total * (200 + min(state, state // 16 + 16 * int(result.times[-1])))
    keeps_snapshots = results + snapshots < host / 2
    spare = (host - results - snapshots * keeps_snapshots) / shares
    room = (devices[0].memory_stats() or {}).get("bytes_limit", spare)
    # Saving a group copies it to the host, however much room its device has.
    needs = (room, _COPIES * tables, run), (spare, 0, _COPIES * (state + history))
    for space, fixed, each in needs:
        refuse_beyond(fixed + each, "One run", "Use a smaller MDP, or fewer checkpoints.", space)
    fitting = int(min((space - fixed) // each for space, fixed, each in needs))
    if together:
        groups = -(-runs // (fitting * shares))
        width = -(-runs // (groups * shares))
        return Layout(1, width, width * shares, keeps_snapshots)
    # The width depends on neither seeds nor horizon, so that one program serves them all.
    width = max(1, min(_MAX_WIDTH, _GROUP_BYTES // (state + history), fitting))
    workers = max(1, min(cores() // shares, -(-runs // shares), fitting // width))
    groups = workers * _GROUPS_PER_WORKER if workers * hosts > 1 else 1
    group = max(1, min(width, runs // (groups * shares)))
    return Layout(workers, width, group * shares, keeps_snapshots)


def _bytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))
