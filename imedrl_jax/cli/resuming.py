"""`--resume`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from imedrl_jax.cli.report import Report
from imedrl_jax.cli.settings import Settings
from imedrl_jax.common.errors import InputError
from imedrl_jax.experiments.design import SOLE, Design
from imedrl_jax.experiments.grid import load_result
from imedrl_jax.experiments.resuming import check_same, continuation, keep_if_outdated, runs_of


def continued(
    asked: Mapping[str, Design], settings: Settings, report: Report | None
) -> dict[str, Design]:
    """By the name of its file, each design, going on from what the folder holds of it.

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


def _continued(path: Path, stored: Any, asked: Design) -> Design:
    try:
        if getattr(stored, "axes", {}) != asked.axes:
            raise InputError("The stored runs are of another experiment, or have other axes.")
        for label, runs in runs_of(stored).items():
            if runs.recipe:
                check_same(runs.recipe, asked.recipes[label])
        agents = {label: recipe.agent for label, recipe in asked.recipes.items()}
        horizon = next(iter(asked.recipes.values())).times[-1]
        return continuation(stored, horizon, agent=agents if asked.axes else agents[SOLE])
    except InputError as error:
        raise InputError(f"Cannot resume {path}. {error}") from None
