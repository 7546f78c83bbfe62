"""Some of a result's runs, while they are on the devices."""

import time
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from imedrl_jax.errors import InputError
from imedrl_jax.simulation import snapshots
from imedrl_jax.simulation.program import Program
from imedrl_jax.simulation.replication import Experiment, Replication
from imedrl_jax.simulation.result import Result, Status


@dataclass
class Group:
    program: Program
    experiment: Experiment
    runs: Replication
    rows: np.ndarray  # in the result
    slots: np.ndarray  # in `runs`, whose other entries stay at time 0

    def restore(self, result: Result, saved: snapshots.Snapshots) -> int:
        """Put back the runs that have snapshots, and return the earliest time in the group."""
        kept = np.array([saved.runs[row] is not None for row in self.rows])
        if not kept.any():
            return 0
        rows, slots = self.rows[kept], self.slots[kept]
        carry = snapshots.unpack(self.runs.carry, slots, saved.take(rows).runs)

        def with_past(fresh: Any, past: np.ndarray) -> np.ndarray:
            fresh = np.array(fresh)
            fresh[slots, : len(result.times)] = past[rows]
            return fresh

        past = result.regret, result.reward_regret, result.records
        runs = replace(
            carry,
            recorded=np.searchsorted(result.times, carry.time, "right").astype(np.int32),
            history=jax.tree.map(with_past, self.runs.history, past),
        )
        self.runs = self.program.place_runs(runs)
        return int(carry.time[self.slots].min())

    def advance(self, stop: int) -> float:
        """Take the runs to `stop`, and return the seconds that took."""
        began, stops = time.perf_counter(), np.zeros(self.runs.time.shape, np.int32)
        stops[self.slots] = stop
        self.runs = self.program.advance(self.experiment, self.runs, stops)
        if np.asarray(self.runs.misplayed).any():
            raise InputError(Status.UNAVAILABLE_ACTION.advice)
        return time.perf_counter() - began

    def result(self) -> Result:
        """The runs so far, on the host, at the padded times."""
        return jax.device_get(self.program.finish(self.experiment, self.runs)).take(self.slots)
