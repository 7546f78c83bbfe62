"""What a simulation returns."""

import functools
import os
from dataclasses import dataclass, field, replace
from enum import IntFlag
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float, Int

from imedrl_jax.errors import InputError
from imedrl_jax.simulation.recipe import Recipe
from imedrl_jax.simulation.replication import Experiment, Replication
from imedrl_jax.simulation.snapshots import Snapshots


class Status(IntFlag):
    """What went wrong in a run; 0 if nothing did. Compiled code cannot raise, so it sets these."""

    PLANNER_LIMIT = 1
    NOT_A_NUMBER = 2
    UNAVAILABLE_ACTION = 4
    UNSOLVED_MDP = 8
    UNFINISHED = 16

    @property
    def advice(self) -> str:
        return " ".join(_ADVICE[flag] for flag in self)


_ADVICE = {
    Status.PLANNER_LIMIT: "The planner reached its limit, and the agent went on with the bias in "
    "hand. max_sweeps sets that limit.",
    Status.NOT_A_NUMBER: "The agent's state holds a NaN. Check its parameters and its update.",
    Status.UNAVAILABLE_ACTION: "The agent chose an action that is not available. It must keep to "
    "task.available.",
    Status.UNSOLVED_MDP: "The MDP could not be solved. Call solve on it to learn why.",
    Status.UNFINISHED: "The run was interrupted. Continue it with resume.",
}

PER_RUN = "regret", "reward_regret", "counts", "status", "planner_limit_hits", "records"
_OVER_TIME = "regret", "reward_regret", "records"


class Origin(NamedTuple):
    """What it takes to repeat a result, and to go on from it."""

    recipe: Recipe
    snapshots: Snapshots


@functools.partial(
    register_dataclass, data_fields=["times", *PER_RUN], meta_fields=[], drop_fields=["origin"]
)
@dataclass(frozen=True, kw_only=True)
class Result:
    """Regret over time. `simulate` adds a leading axis of seeds to every field but `times`."""

    times: Int[Array | np.ndarray, "... K"]
    """The recorded times. The last is the horizon."""
    regret: Float[Array | np.ndarray, "*seeds K"]
    """The sum of the gaps of the pairs played (Lemma 1 of the paper). NaN if not yet reached."""
    reward_regret: Float[Array | np.ndarray, "*seeds K"]
    """t·gain minus the sum of their mean rewards. It may be negative."""
    counts: Int[Array | np.ndarray, "*seeds S A"]
    """Each pair's visits at the horizon."""
    status: Int[Array | np.ndarray, "*seeds"]
    """Flags of `Status`."""
    planner_limit_hits: Int[Array | np.ndarray, "*seeds"]
    records: dict[str, Any] = field(default_factory=dict)
    """What the `record` function returned, by name: [seeds, K, ...]."""
    origin: Origin | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, experiment: Experiment, run: Replication) -> "Result":
        hits, solved = experiment.agent.planner_limit_hits(run.learner), experiment.solved
        floats = [x for x in jax.tree.leaves(run.learner) if jnp.issubdtype(x.dtype, jnp.floating)]
        reached = jnp.arange(len(experiment.times)) < run.recorded
        faults = {
            Status.PLANNER_LIMIT: hits > 0,
            Status.NOT_A_NUMBER: jnp.isnan(
                jnp.concatenate([jnp.zeros(1), *map(jnp.ravel, floats)])
            ).any(),
            Status.UNAVAILABLE_ACTION: run.misplayed,
            Status.UNSOLVED_MDP: ~solved,
            Status.UNFINISHED: ~experiment.is_finished(run),
        }
        (regret, reward_regret, records), meaningful = (
            run.history,
            solved & ~run.misplayed & reached,
        )
        return cls(
            times=experiment.times,
            regret=jnp.where(meaningful, regret, jnp.nan),
            reward_regret=jnp.where(meaningful, reward_regret, jnp.nan),
            counts=run.counts,
            status=jnp.int32(sum(flag.value * found for flag, found in faults.items())),
            planner_limit_hits=hits,
            records=records,
        )

    @classmethod
    def blank(cls, recipe: Recipe, times: np.ndarray) -> "Result":
        """The result of runs that have not started."""
        runs, floats = recipe.runs, np.float64 if recipe.x64 else np.float32
        return cls(
            times=times,
            regret=np.full((runs, len(times)), np.nan, floats),
            reward_regret=np.full((runs, len(times)), np.nan, floats),
            counts=np.zeros((runs, *recipe.mdp.available.shape[-2:]), np.int32),
            status=np.full(runs, Status.UNFINISHED.value, np.int32),
            planner_limit_hits=np.zeros(runs, np.int32),
            origin=Origin(recipe, Snapshots.none(runs)),
        )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a NumPy `.npz` archive, which `load_result` and `numpy.load` read."""
        from imedrl_jax.io.results import save_result

        save_result(self, path, overwrite)

    def take(self, rows: Any) -> "Result":
        """Some of the runs, without their origin."""
        parts = {name: jax.tree.map(lambda x: x[rows], getattr(self, name)) for name in PER_RUN}
        return replace(self, **parts, origin=None)

    def store(self, rows: Any, other: "Result") -> None:
        """Overwrite some runs in place, at as many of the first times as `other` has."""
        for name in PER_RUN:
            index = (rows, slice(len(other.times))) if name in _OVER_TIME else rows
            jax.tree.map(
                lambda x, y, i=index: x.__setitem__(i, y), getattr(self, name), getattr(other, name)
            )

    def recorded_at(self, times: Array | np.ndarray) -> "Result":
        """At `times` alone, which are the experiment's times before their padding."""
        first = (*[slice(None)] * self.status.ndim, slice(len(times)))
        parts = {name: jax.tree.map(lambda x: x[first], getattr(self, name)) for name in _OVER_TIME}
        return replace(self, times=times, **parts)

    def with_records_like(self, records: dict[str, Any], axes: int = 2) -> "Result":
        """With room for records like these, after their first `axes`, unless it has them."""

        def kinds(tables: dict[str, Any], axes: int = axes) -> dict[str, Any]:
            return {name: (x.shape[axes:], x.dtype) for name, x in tables.items()}

        if not self.records:
            empty = {
                n: np.zeros((*self.regret.shape, *shape), t)
                for n, (shape, t) in kinds(records).items()
            }
            return replace(self, records=empty)
        if kinds(self.records, 2) != kinds(records):
            raise InputError(f"These runs record {', '.join(self.records)}: give the same record=.")
        return self
