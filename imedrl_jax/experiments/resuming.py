"""`resume`: going on from a finished or an interrupted result."""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from imedrl_jax.errors import InputError, whole_number
from imedrl_jax.experiments.grid import Sweep
from imedrl_jax.experiments.hosts import together
from imedrl_jax.experiments.sweeping import complete_sweep
from imedrl_jax.files import claim, replacing
from imedrl_jax.io.recipes import OwnAgent, fingerprint, nearly_same
from imedrl_jax.io.results import load_result
from imedrl_jax.simulation.arguments import recorded_times
from imedrl_jax.simulation.job import Options, complete
from imedrl_jax.simulation.recipe import EDITION, Recipe, Recorder
from imedrl_jax.simulation.resources import check_room_for_results
from imedrl_jax.simulation.result import Origin, Result, Status
from imedrl_jax.simulation.saving import autosaving
from imedrl_jax.simulation.team import Team


def resume(
    result: Result | Sweep | str | os.PathLike[str],
    horizon: float | None = None,
    *,
    checkpoints: Any = None,
    agent: Any = None,
    record: Recorder | None = None,
    autosave: str | os.PathLike[str] | None = None,
    progress: Callable[[int], object] | None = None,
    driver: Literal["serial", "lockstep"] | None = None,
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
        if isinstance(stored, Result):
            longer: Any = extended(stored, horizon, checkpoints, agent, record)
        elif isinstance(stored, Sweep) and isinstance(own := agent or {}, Mapping):
            runs = {
                x: extended(y, horizon, checkpoints, own.get(x)) for x, y in stored.runs.items()
            }
            longer = replace(stored, runs=runs)
        else:
            raise InputError(
                "resume takes a result, a sweep or a file; for a sweep, agent is a dict."
            )
        target = (updated or autosave) if team.leads else None
        save = stack.enter_context(autosaving(target, new=not updated))
        if updated and team.leads:
            keep_if_outdated(Path(updated), stored)
        options = Options(progress=progress, save=save, driver=driver, devices=devices, team=team)
        return (complete if isinstance(longer, Result) else complete_sweep)(longer, options)


def keep_if_outdated(path: Path, stored: Any) -> None:
    """Runs of an earlier edition are about to be repeated, so copy their file first."""
    origin = (next(iter(stored.runs.values())) if isinstance(stored, Sweep) else stored).origin
    if origin and (edition := origin.recipe.edition) != EDITION:
        copy = path.with_stem(f"{path.stem}.edition-{edition}")
        while copy.exists() and not filecmp.cmp(path, copy, shallow=False):
            copy = copy.with_stem(f"{copy.stem}+")
        with path.open("rb") as old, replacing(copy, overwrite=True) as new:
            shutil.copyfileobj(old, new)


def extended(
    result: Result,
    horizon: Any,
    checkpoints: Any = None,
    agent: Any = None,
    record: Recorder | None = None,
) -> Result:
    """A copy of `result` with room for the later times, and all that is needed to run it.

    Runs of an earlier edition start again, since their regret would not match that of later steps.
    """
    if result.origin is None or len(result.status) != result.origin.recipe.runs:
        raise InputError(
            "This result does not say how it was made: it comes from run, from a file of format 1, "
            "or was cut from another. Simulate it afresh."
        )
    recipe, snapshots = result.origin
    if agent is not None:
        check_same(recipe, recipe := replace(recipe, agent=agent))
    if isinstance(recipe.agent, OwnAgent):
        raise InputError(
            f"A file cannot hold your own agent: give the same {recipe.agent.kind} as agent=."
        )
    if record is not None and not result.records:
        raise InputError("These runs recorded nothing, so it is too late for record=.")
    recipe, old = replace(recipe, record=record or recipe.record), np.asarray(result.times)
    horizon = whole_number(
        old[-1] if horizon is None else horizon, "The horizon", least=int(old[-1])
    )
    wanted = recorded_times(horizon, checkpoints)
    if checkpoints is not None and (missed := np.setdiff1d(wanted[wanted < old[-1]], old)).size:
        raise InputError(f"Time {missed[0]:,} is past, and was not recorded: leave it out.")
    times = np.r_[old, wanted[wanted > old[-1]]]
    check_room_for_results([recipe], len(times))
    longer = Result.blank(replace(recipe, edition=EDITION), times).with_records_like(result.records)
    if recipe.edition != EDITION:
        return longer
    longer.store(slice(None), result)
    longer.status[...] |= Status.UNFINISHED.value * (len(times) > len(old))
    return replace(longer, origin=Origin(recipe, snapshots.take(range(recipe.runs))))


def check_same(stored: Recipe, asked: Recipe) -> None:
    """Refuse to continue runs with other settings than they began with."""
    before, now = fingerprint(stored), fingerprint(asked)
    if stored.edition != asked.edition and nearly_same(stored.mdp, asked.mdp):
        del before["MDP"]  # editions may round a mixture differently
    for name in before:
        if before[name] != now[name]:
            detail = "" if name == "MDP" else f": {before[name]}, not {now[name]}"
            raise InputError(f"The stored runs have another setting for {name}{detail}.")
