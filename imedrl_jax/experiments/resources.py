"""Fitting a simulation to the machine's devices, cores and memory."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.common.machine import cores, memory, refuse_beyond
from imedrl_jax.drivers.run import Run, Setup
from imedrl_jax.experiments.recipe import Recipe
from imedrl_jax.mdp import MDP

_COPIES = 3
"""Of a run's state that can exist at once: in its group, in the loop, and in temporaries."""

_SCRATCH_TABLES = 8
"""Planning may hold so many tables as large as the largest in the agent's state."""

_GROUP_BYTES = 2**20
_MAX_WIDTH = 64
_GROUPS_PER_WORKER = 8
"""Enough for the workers to finish at nearly the same time."""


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


def check_room_for_results(*recipes: Recipe, records: int = 0) -> int:
    """Their size, if each checkpoint of each run also has so many bytes of records."""

    def size(recipe: Recipe) -> int:
        pairs, regrets = recipe.mdp.num_states * recipe.mdp.num_actions, 16 if recipe.x64 else 8
        return recipe.runs * ((regrets + records) * len(recipe.times) + 4 * pairs + 16)

    total = sum(map(size, recipes))
    refuse_beyond(total, "The results", "Use fewer seeds or checkpoints.", memory())
    return total


def divide(
    recipe: Recipe,
    setup: Setup,
    shapes: Run,
    runs: int,
    devices: Sequence[Any],
    together: bool,
    per_run: bool,
    hosts: int,
    kernel_scratch: int,
) -> tuple[int, int, int, bool]:
    """How to divide the runs, which go `together` or else one after another.

    `shapes` are those of one run. Raises `InputError` if even the smallest division would not fit.

    Returns:
        The number of workers; the runs in the compiled program, on each device; those in use at
        once by one worker, on all devices; and whether there is room for snapshots.
    """
    tables, shares, runs, host = _bytes(setup), len(devices), -(-runs // hosts), memory()
    state, history = _bytes(shapes.carry), _bytes(shapes.history)
    largest = max((x.size for x in jax.tree.leaves(shapes.learner)), default=0)
    scratch = _SCRATCH_TABLES * largest * np.dtype(setup.gaps.dtype).itemsize
    run = _COPIES * (state + history) + max(scratch, kernel_scratch) + 2 * tables * per_run

    results = check_room_for_results(recipe, records=_bytes(shapes.history[2]) // len(setup.times))
    snapshots = recipe.runs * (200 + min(state, state // 16 + 16 * int(recipe.times[-1])))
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
        return 1, width, width * shares, keeps_snapshots
    # The width depends on neither seeds nor horizon, so that one program serves them all.
    width = max(1, min(_MAX_WIDTH, _GROUP_BYTES // (state + history), fitting))
    workers = max(1, min(cores() // shares, -(-runs // shares), fitting // width))
    groups = workers * _GROUPS_PER_WORKER if workers * hosts > 1 else 1
    group = max(1, min(width, runs // (groups * shares)))
    return workers, width, group * shares, keeps_snapshots


def _bytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))
