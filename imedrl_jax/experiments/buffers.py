"""The tables that a job fills in."""

from typing import Any

import jax
import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.drivers.status import Status
from imedrl_jax.experiments.recipe import Recipe
from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.storage import Tables, is_over_time
from imedrl_jax.io.archive import under


def start(recipe: Recipe, earlier: Result | None) -> Tables:
    """Runs of an earlier edition start again, since their regret would not match later steps'."""
    runs, floats = recipe.runs, np.float64 if recipe.x64 else np.float32
    tables: Tables = {
        "regret": np.full((runs, len(recipe.times)), np.nan, floats),
        "reward_regret": np.full((runs, len(recipe.times)), np.nan, floats),
        "counts": np.zeros((runs, *recipe.mdp.available.shape[-2:]), np.int32),
        "status": np.full(runs, Status.UNFINISHED.value, np.int32),
        "planner_limit_hits": np.zeros(runs, np.int32),
        "snapshots": np.full(runs, b"", object),
    }
    if earlier and earlier.recipe:
        add_records(tables, {name: x[0] for name, x in earlier.records.items()})
        if earlier.recipe.edition == recipe.edition:
            store(tables, slice(None), earlier.tables())
            tables["status"] |= Status.UNFINISHED.value * (len(recipe.times) > len(earlier.times))
    return tables


def add_records(tables: Tables, like: dict[str, Any]) -> None:
    """Make room for records like those of one run, unless there is room for them already."""
    wanted = {name: (x.shape[1:], x.dtype) for name, x in like.items()}
    if not (records := under("records/", tables)):
        for name, (shape, dtype) in wanted.items():
            tables[f"records/{name}"] = np.zeros((*tables["regret"].shape, *shape), dtype)
    elif wanted != {name: (x.shape[2:], x.dtype) for name, x in records.items()}:
        raise InputError(f"These runs record {', '.join(records)}: give the same record=.")


def take(tables: Tables, rows: np.ndarray, times: int) -> Tables:
    """Some runs, at the first so many times."""
    return {name: x[rows, :times] if is_over_time(name) else x[rows] for name, x in tables.items()}


def store(tables: Tables, rows: Any, part: Tables) -> None:
    """Overwrite some runs, at as many of the first times as `part` has."""
    for name, x in part.items():
        tables[name][(rows, slice(x.shape[1])) if is_over_time(name) else rows] = x


def as_history(tables: Tables, rows: np.ndarray, fresh: Any, slots: np.ndarray) -> Any:
    """A group's `fresh` history, with that of these rows in these slots."""

    def with_past(fresh: Any, past: np.ndarray) -> np.ndarray:
        fresh = np.array(fresh)
        fresh[slots, : past.shape[1]] = past[rows]
        return fresh

    past = tables["regret"], tables["reward_regret"], under("records/", tables)
    return jax.tree.map(with_past, fresh, past)
