"""The file format of results and sweeps. docs/results.md describes it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from imedrl_jax.experiments.grid import Sweep
from imedrl_jax.files import PathLike
from imedrl_jax.io.archive import prefixed, reading, shape_of, under, write_archive
from imedrl_jax.io.recipes import recipe_arrays, stored_recipe
from imedrl_jax.simulation.result import Origin, Result
from imedrl_jax.simulation.snapshots import Snapshots
from imedrl_jax.tables import check_size

FORMAT_VERSION = 3
_TABLES = "times", "regret", "reward_regret", "counts", "status", "planner_limit_hits"


def versions() -> dict[str, str]:
    return {package: version(package) for package in ("imedrl_jax", "jax")}


def save_result(result: Result | Sweep, path: PathLike, overwrite: bool) -> None:
    arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, "versions": json.dumps(versions())}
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
        for name in (x for x in archive if x.endswith("mdp/transitions")):
            check_size(*shape_of(archive, name)[-3:-1])
        if "axes" not in archive:
            return _result(archive)
        axes = {name: tuple(labels) for name, labels in json.loads(str(archive["axes"])).items()}
        runs = [_result(under(f"{number}/", archive)) for number in range(len(axes["agent"]))]
        return Sweep(axes, dict(zip(axes["agent"], runs, strict=True)))


def arrays_of_runs(result: Result, snapshots: list[Any]) -> dict[str, Any]:
    """All but the recipe."""
    arrays = {name: getattr(result, name) for name in _TABLES}
    if snapshots:
        kept = [x for x in snapshots if x is not None]
        arrays["snapshots/sizes"] = np.array([0 if x is None else len(x) for x in snapshots])
        arrays["snapshots/words"] = np.concatenate([np.zeros(0, np.uint32), *kept])
    return arrays | prefixed("records/", result.records)


def stored_runs(arrays: Mapping[str, Any]) -> tuple[Result, list[Any]]:
    runs = []
    if "snapshots/sizes" in arrays:
        runs = np.split(arrays["snapshots/words"], np.cumsum(arrays["snapshots/sizes"]))[:-1]
    result = Result(**{name: arrays[name] for name in _TABLES}, records=under("records/", arrays))
    return result, [x if len(x) else None for x in runs]


def _arrays(result: Result) -> dict[str, Any]:
    if result.origin is None:
        return arrays_of_runs(result, [])
    recipe, snapshots = result.origin
    arrays = arrays_of_runs(result, snapshots.runs) | {"snapshots/layout": snapshots.layout}
    return arrays | recipe_arrays(recipe)


def _result(arrays: Mapping[str, Any]) -> Result:
    result, runs = stored_runs(arrays)
    if "recipe" not in arrays:
        return result
    snapshots = Snapshots(int(arrays["snapshots/layout"]), runs)
    return replace(result, origin=Origin(stored_recipe(arrays), snapshots))
