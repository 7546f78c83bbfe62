"""`resume`: going on from a finished or an interrupted result."""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from imedrl_jax.common.errors import InputError, whole_number
from imedrl_jax.common.files import PathLike, claim, replacing
from imedrl_jax.common.pytrees import nearly_same
from imedrl_jax.drivers.choice import Driver
from imedrl_jax.drivers.run import Recorder
from imedrl_jax.experiments.arguments import recorded_times
from imedrl_jax.experiments.design import SOLE, Design
from imedrl_jax.experiments.grid import Sweep, load_result
from imedrl_jax.experiments.hosts import together
from imedrl_jax.experiments.recipe import EDITION, Recipe
from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.saving import autosaving
from imedrl_jax.experiments.simulating import Progress, complete
from imedrl_jax.experiments.storage import fingerprint
from imedrl_jax.experiments.team import Team


def resume(
    result: Result | Sweep | PathLike,
    horizon: float | None = None,
    *,
    checkpoints: Any = None,
    agent: Any = None,
    record: Recorder | None = None,
    autosave: PathLike | None = None,
    progress: Progress = None,
    driver: Driver | None = None,
    devices: Sequence[Any] | None = None,
) -> Any:
    """Finish or extend a result or a sweep. The runs are those of one uninterrupted call.

    Args:
        result: What `simulate`, `sweep` or `load_result` returned, which is left as it is. Or a
            file, which is then updated as the runs go.
        horizon: The new horizon, by default the old one.
        checkpoints: The times to record after the old horizon. The earlier ones are kept.
        agent: Your own agent, which a file cannot hold. For a sweep, a dict of those by label.
        record: Likewise, the function that made the records.
        autosave: A new file to write as the runs go.

    Returns:
        A new result or sweep, in the precision of the old one.
    """
    with contextlib.ExitStack() as stack:
        source = result if isinstance(result, str | os.PathLike) else None
        updated = source if autosave is None else None
        if updated and jax.process_count() == 1 and os.path.exists(updated):
            stack.enter_context(claim(updated))  # before it is read
        stored = load_result(source) if source else result
        team = stack.enter_context(together()) if isinstance(stored, Sweep) else Team()
        design = continuation(stored, horizon, checkpoints, agent, record)
        target = (updated or autosave) if team.leads else None
        save = stack.enter_context(autosaving(target, new=not updated))
        if updated and team.leads:
            keep_if_outdated(Path(updated), stored)
        return complete(design, save, progress, driver, devices, team=team)


def runs_of(stored: Any) -> dict[str, Result]:
    return stored.runs if isinstance(stored, Sweep) else {SOLE: stored}


def keep_if_outdated(path: Path, stored: Any) -> None:
    """Runs of an earlier edition are about to be repeated, so copy their file first."""
    recipe = next(iter(runs_of(stored).values())).recipe
    if recipe and recipe.edition != EDITION:
        copy = path.with_stem(f"{path.stem}.edition-{recipe.edition}")
        while copy.exists() and not filecmp.cmp(path, copy, shallow=False):
            copy = copy.with_stem(f"{copy.stem}+")
        with path.open("rb") as old, replacing(copy, overwrite=True) as new:
            shutil.copyfileobj(old, new)


def continuation(
    stored: Any, horizon: Any, checkpoints: Any = None, agent: Any = None, record: Any = None
) -> Design:
    """What `resume` runs, from its arguments."""
    agents = (agent or {}) if isinstance(stored, Sweep) else {SOLE: agent}
    if not (isinstance(stored, Result | Sweep) and isinstance(agents, Mapping)):
        raise InputError("resume takes a result, a sweep or a file; for a sweep, agent is a dict.")
    runs = runs_of(stored)
    recipes = {x: _longer(y, horizon, checkpoints, agents.get(x), record) for x, y in runs.items()}
    return Design(getattr(stored, "axes", {}), recipes, runs)


def _longer(result: Result, horizon: Any, checkpoints: Any, agent: Any, record: Any) -> Recipe:
    if result.recipe is None or len(result.status) != result.recipe.runs:
        raise InputError(
            "This result does not say how it was made: it comes from run, from a file of format 1, "
            "or was cut from another. Simulate it afresh."
        )
    recipe, old = result.recipe.with_agent(agent), np.asarray(result.times)
    if agent is not None:
        check_same(result.recipe, recipe)
    if record is not None and not result.records:
        raise InputError("These runs recorded nothing, so it is too late for record=.")
    horizon = whole_number(old[-1] if horizon is None else horizon, "The horizon", int(old[-1]))
    wanted = recorded_times(horizon, checkpoints)
    if checkpoints is not None and (missed := np.setdiff1d(wanted[wanted < old[-1]], old)).size:
        raise InputError(f"Time {missed[0]:,} is past, and was not recorded: leave it out.")
    times = np.r_[old, wanted[wanted > old[-1]]]
    return replace(recipe, times=times, record=record or recipe.record, edition=EDITION)


def check_same(stored: Recipe, asked: Recipe) -> None:
    """Refuse to continue runs with other settings than they began with."""
    before, now = fingerprint(stored), fingerprint(asked)
    if stored.edition != asked.edition and nearly_same(stored.mdp, asked.mdp):
        del before["MDP"]  # editions may round a mixture differently
    for name in before:
        if before[name] != now[name]:
            detail = "" if name == "MDP" else f": {before[name]}, not {now[name]}"
            raise InputError(f"The stored runs have another setting for {name}{detail}.")
