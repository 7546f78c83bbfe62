"""`--resume`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from imedrl_jax.commands.report import Report
from imedrl_jax.commands.settings import Settings
from imedrl_jax.errors import InputError
from imedrl_jax.experiments.grid import Sweep
from imedrl_jax.experiments.resuming import check_same, extended, keep_if_outdated
from imedrl_jax.io.results import load_result
from imedrl_jax.simulation import Result


def continued(
    asked: Mapping[str, Any], settings: Settings, report: Report | None
) -> dict[str, Any]:
    """By the name of its file, what the folder holds so far of each blank result or sweep.

    With --overwrite too, a folder that holds another experiment is started afresh.
    """
    if not (settings.resume and (folder := settings.out)):
        return dict(asked)
    try:
        if report:
            report.check_none_dropped()
        stored = {name: load_result(folder / name) for name in asked if (folder / name).exists()}
        found = {name: _continued(folder / name, x, asked[name]) for name, x in stored.items()}
    except InputError:
        if settings.overwrite:
            return dict(asked)
        raise
    if report:
        report.keep(stored.keys())
        for name, result in stored.items():
            keep_if_outdated(folder / name, result)
    return {**asked, **found}


def _continued(path: Path, stored: Any, asked: Any) -> Any:
    try:
        if type(stored) is not type(asked) or (
            isinstance(asked, Sweep) and stored.axes != asked.axes
        ):
            raise InputError("The stored runs are of another experiment, or have other axes.")
        if isinstance(asked, Result):
            return _extended(stored, asked)
        return replace(asked, runs={x: _extended(stored.runs[x], y) for x, y in asked.runs.items()})
    except InputError as error:
        raise InputError(f"Cannot resume {path}. {error}") from None


def _extended(stored: Result, asked: Result) -> Result:
    if stored.origin and asked.origin:
        check_same(stored.origin.recipe, asked.origin.recipe)
    return extended(stored, asked.times[-1])
