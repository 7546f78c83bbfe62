"""Sharing a sweep between the processes that `jax.distributed.initialize` has joined."""

import json
import zlib
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from imedrl_jax.errors import InputError
from imedrl_jax.experiments.grid import Sweep
from imedrl_jax.io.recipes import fingerprint
from imedrl_jax.simulation.job import Options, complete
from imedrl_jax.simulation.result import Origin, Result
from imedrl_jax.simulation.snapshots import Snapshots


def check_agreement(found: Sweep) -> None:
    """Refuse to mix the runs of processes that were asked for different sweeps."""
    if jax.process_count() == 1:
        return
    recipes = [fingerprint(x.origin.recipe) for x in found.runs.values() if x.origin]
    progress = [zlib.crc32(x.status.tobytes()) for x in found.runs.values()]
    text = json.dumps([found.axes, found.times.tolist(), recipes, progress])
    if len(set(process_allgather(np.uint32(zlib.crc32(text.encode()))).tolist())) > 1:
        raise InputError("Every host must run the same sweep, from the same saved state if any.")


def complete_together(result: Result, options: Options) -> Result:
    """Each process completes every n-th run. Only the first saves, and only once all are done."""
    if (count := jax.process_count()) == 1:
        return complete(result, options)
    shares = [np.arange(first, len(result.status), count) for first in range(count)]
    own = shares[jax.process_index()]
    result = complete(result, replace(options, save=None), own)
    assert result.origin is not None
    recipe, snapshots = result.origin

    part = result.take(own)
    leaves, structure = jax.tree.flatten(part)
    for rows, *tables in zip(shares, *map(_gather, leaves), strict=True):
        result.store(rows, jax.tree.unflatten(structure, tables))
    saved = [np.zeros(0, np.uint32) if x is None else x for x in snapshots.take(own).runs]
    words = _gather(np.concatenate([np.zeros(0, np.uint32), *saved]))
    ends = _gather(np.cumsum([len(x) for x in saved], dtype=np.int64))
    runs: list[Any] = [None] * len(result.status)
    for first in range(count):
        runs[first::count] = [
            x if len(x) else None for x in np.split(words[first], ends[first])[:-1]
        ]
    layout = int(_gather(np.array([snapshots.layout]))[0][0])
    result = replace(result, origin=Origin(recipe, Snapshots(layout, runs)))
    if options.save and jax.process_index() == 0:
        options.save(result)
    return result


def _gather(rows: np.ndarray) -> list[np.ndarray]:
    """Each process's array, of any length. It travels as bytes, so that no type is narrowed."""
    data = np.frombuffer(rows.tobytes(), np.uint8)
    sizes = process_allgather(np.array([data.size], np.int64).view(np.uint8)).view(np.int64)[:, 0]
    padded = process_allgather(np.pad(data, (0, max(1, sizes.max()) - data.size)))
    return [
        np.frombuffer(x[:size].tobytes(), rows.dtype).reshape(-1, *rows.shape[1:])
        for x, size in zip(padded, sizes, strict=True)
    ]
