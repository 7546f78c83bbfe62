"""The file format of results and sweeps. docs/results.md describes it."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from imedrl_jax.experiments.grid import Sweep
from imedrl_jax.io.archive import PathLike, prefixed, reading, under, write_archive
from imedrl_jax.io.recipes import recipe_arrays, stored_recipe
from imedrl_jax.simulation.result import Origin, Result
from imedrl_jax.simulation.snapshots import Snapshots

FORMAT_VERSION = 2
_TABLES = "times", "regret", "reward_regret", "counts", "status", "planner_limit_hits"


def save_result(result: Result | Sweep, path: PathLike, overwrite: bool) -> None:
    versions = {package: version(package) for package in ("imedrl_jax", "jax")}
    arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, "versions": json.dumps(versions)}
    if isinstance(result, Result):
        arrays |= _arrays(result)
    else:
        arrays["axes"] = json.dumps(result.axes)
        for number, runs in enumerate(result.runs.values()):
            arrays |= prefixed(f"{number}/", _arrays(runs))
    write_archive(path, arrays, overwrite)


def load_result(path: PathLike) -> Any:
    """Read the `Result` or the `Sweep` that `save` or a command wrote."""
    with reading(path, "a result of imedrl_jax", FORMAT_VERSION) as archive:
        if "axes" not in archive:
            return _result(archive)
        axes = {name: tuple(labels) for name, labels in json.loads(str(archive["axes"])).items()}
        runs = [_result(under(f"{number}/", archive)) for number in range(len(axes["agent"]))]
        return Sweep(axes, dict(zip(axes["agent"], runs, strict=True)))


def _arrays(result: Result) -> dict[str, Any]:
    arrays = {name: getattr(result, name) for name in _TABLES} | prefixed(
        "records/", result.records
    )
    if result.origin is None:
        return arrays
    recipe, snapshots = result.origin
    kept = [x for x in snapshots.runs if x is not None]
    saved = {
        "layout": snapshots.layout,
        "sizes": np.array([0 if x is None else len(x) for x in snapshots.runs]),
        "words": np.concatenate([np.zeros(0, np.uint32), *kept]),
    }
    return arrays | recipe_arrays(recipe) | prefixed("snapshots/", saved)


def _result(arrays: Mapping[str, Any]) -> Result:
    origin = None
    if "recipe" in arrays:
        saved = under("snapshots/", arrays)
        runs = np.split(saved["words"], np.cumsum(saved["sizes"]))[:-1]
        snapshots = Snapshots(int(saved["layout"]), [x if len(x) else None for x in runs])
        origin = Origin(stored_recipe(arrays), snapshots)
    tables = {name: arrays[name] for name in _TABLES}
    return Result(**tables, records=under("records/", arrays), origin=origin)
