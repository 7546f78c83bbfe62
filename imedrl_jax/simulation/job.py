"""The host's loop over a driver, which spreads the work, stays responsive and saves as it goes."""

import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from imedrl_jax.errors import look_up
from imedrl_jax.simulation import lockstep, serial, snapshots
from imedrl_jax.simulation.cells import Cells
from imedrl_jax.simulation.group import Group
from imedrl_jax.simulation.program import program_for, start_one
from imedrl_jax.simulation.replication import Experiment, Replication
from imedrl_jax.simulation.resources import devices_for, lay_out
from imedrl_jax.simulation.result import Origin, Result, Status
from imedrl_jax.simulation.saving import check_termination
from imedrl_jax.simulation.team import Part, Team

_DRIVERS = {"serial": serial.advance, "lockstep": lockstep.advance}
_CALL_SECONDS = 0.2
"""How long one call of compiled code should last. Ctrl-C waits for it."""

_MAX_GROWTH = 8
_SAVE_SECONDS = 20.0
_SAVE_SHARE = 0.05
"""Saves are further apart if they would otherwise take more than this share of the time."""

_KEPT_ENTRIES = 2**22
"""Of a table that a job may hold on to, while it waits for its turn."""

_GRACE_SECONDS = 10.0
"""How long a job that is stopping waits for other hosts' last runs."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to run. On a CPU, none of it changes a result."""

    progress: Callable[[int], object] | None = None
    save: Callable[[Any], object] | None = None
    """Called now and then, on any exception, and at the end."""
    driver: str | None = None
    devices: Sequence[Any] | None = None
    resumable: bool = True
    team: Team = field(default_factory=Team)


def complete(result: Result, options: Options) -> Result:
    """Take a result's unfinished runs to its horizon. It is used up."""
    return prepare(result, options)()


def prepare(result: Result, options: Options) -> Callable[[], Result]:
    """`complete` in two steps. The first checks and compiles, and the second does the work."""
    assert result.origin is not None
    rows, job = np.flatnonzero(result.status & Status.UNFINISHED), None
    x64 = result.origin.recipe.x64
    if len(rows):
        with jax.enable_x64(x64):
            job = _Job(result, result.origin, rows, options)

    def work() -> Result:
        with jax.enable_x64(x64):
            found = job.run() if job else result
        if faults := Status(int(np.bitwise_or.reduce(found.status))):
            affected = f"In {np.count_nonzero(found.status)} of {len(found.status)} runs"
            warnings.warn(f"{affected}: {faults.advice}", RuntimeWarning, stacklevel=4)
        return found

    return work


class _Job:
    """Groups of runs, which worker threads take to the horizon in short calls."""

    def __init__(self, result: Result, origin: Origin, rows: np.ndarray, options: Options) -> None:
        self._result, self._recipe, self._options = result, origin.recipe, options
        self._horizon, self._opening_span = int(result.times[-1]), 8
        self._devices = devices_for(self._recipe.mdp, options.devices)
        default = "serial" if self._devices[0].platform == "cpu" else "lockstep"
        driver = look_up(options.driver or default, _DRIVERS, "driver")
        self._together = driver is lockstep.advance
        self._per_run = self._together and self._recipe.runs > self._recipe.seeds
        self._program = program_for(driver, self._devices, self._per_run)
        self._cells = Cells(self._recipe, np.asarray(result.times), self._program.place_experiment)
        first = self._cells.experiment(0)
        shapes = start_one.eval_shape(first, self._recipe.key)
        self._team, self._rows, self._lock = options.team, rows, threading.Lock()
        self._layout = lay_out(
            first,
            shapes,
            result,
            len(rows),
            self._devices,
            self._together,
            self._per_run,
            self._team.size,
        )
        self._stopping = threading.Event()
        self._steps_done = [0] * self._layout.workers
        self._steps_of_others: dict[int, int] = {}
        self._saves_asked = 0
        self._saves_served: list[float] = [0] * self._layout.workers

        leaves, structure = jax.tree.flatten(first)
        kind = structure, self._layout.width, *((x.shape, x.dtype) for x in leaves)
        if kind not in self._program.overheads:
            self._program.overheads[kind] = self._compile(shapes).advance(0)
        self._call_seconds = _CALL_SECONDS + 3 * self._program.overheads[kind]
        self._snapshots = origin.snapshots
        if (layout := snapshots.layout_of(shapes.carry)) != origin.snapshots.layout:
            self._snapshots = replace(snapshots.Snapshots.none(len(result.status)), layout=layout)
        result = result.with_records_like(shapes.history[2], axes=1)
        self._result = replace(result, origin=Origin(self._recipe, self._snapshots))
        self._steps_before = (len(result.status) - len(rows)) * self._horizon
        if first.thresholds.size > _KEPT_ENTRIES:
            self._cells.forget()

    def run(self) -> Result:
        save, team = self._options.save, self._team
        team.begin()
        try:
            with ThreadPoolExecutor(self._layout.workers) as pool:
                try:
                    workers = range(self._layout.workers)
                    self._supervise({pool.submit(self._work, worker) for worker in workers})
                finally:
                    self._stopping.set()
            if save:
                save(self._result)
        except BaseException:
            try:
                team.stop()
                deadline = time.monotonic() + _GRACE_SECONDS
                while not team.is_done() and time.monotonic() < deadline:
                    time.sleep(_CALL_SECONDS)
                    self._fetch()
            finally:
                if save:
                    save(self._result)
            raise
        for part in team.share(self._result):
            self._store(part)
        self._cells.forget()
        return self._result

    def _compile(self, shapes: Replication) -> Group:
        """An empty group. Its small programs compile in a second thread, beside the driver."""
        nobody, width = np.zeros(0, int), len(self._devices) * self._layout.width
        experiment = self._experiment_for(np.zeros(width, int))

        def small_programs() -> Group:
            with jax.enable_x64(self._recipe.x64):
                group = self._start(nobody)
                group.result()
                return group

        with ThreadPoolExecutor(1) as pool:
            started = pool.submit(small_programs)
            blank = jax.tree.map(lambda x: snapshots.zeros((width, *x.shape), x.dtype), shapes)
            Group(
                self._program, experiment, self._program.place_runs(blank), nobody, nobody
            ).advance(0)
            return started.result()

    def _supervise(self, pending: set[Any]) -> None:
        save, due, asked = self._options.save, time.monotonic() + _SAVE_SECONDS, False
        while pending or not self._team.is_done():
            if pending:
                done, pending = wait(pending, _CALL_SECONDS, FIRST_EXCEPTION)
                for worker in done:
                    worker.result()
            else:
                time.sleep(_CALL_SECONDS / 4)
            check_termination()
            self._team.check()
            self._fetch()
            if (save or not self._team.leads) and not asked and time.monotonic() > due:
                self._saves_asked, asked = self._saves_asked + 1, True
            elif asked and min(self._saves_served) >= self._saves_asked:
                began = time.monotonic()
                if save:
                    with self._lock:
                        save(self._result)
                took, asked = time.monotonic() - began, False
                due = time.monotonic() + max(_SAVE_SECONDS, took / _SAVE_SHARE)
            if self._options.progress:
                others = sum(self._steps_of_others.values())
                self._options.progress(self._steps_before + sum(self._steps_done) + others)

    def _fetch(self) -> None:
        for part in self._team.fetch():
            self._store(part)
            steps = part.result.counts.sum((1, 2)).tolist()
            self._steps_of_others.update(zip(part.rows.tolist(), steps, strict=True))

    def _groups(self) -> Iterator[np.ndarray]:
        """Unless each run has its own experiment, a group keeps to one cell."""
        while len(rows := self._rows[self._team.claim(self._layout.group)]):
            cuts = np.flatnonzero(np.diff(rows // self._recipe.seeds)) + 1
            yield from [rows] if self._per_run else np.split(rows, cuts)

    def _work(self, worker: int) -> None:
        with jax.enable_x64(self._recipe.x64):  # the caller's setting may be local to its thread
            for rows in self._groups():
                if self._stopping.is_set():
                    break
                group, span = self._start(rows), self._opening_span
                now = group.restore(self._result, self._snapshots)
                self._steps_done[worker] += len(rows) * now
                while now < self._horizon and not self._stopping.is_set():
                    if (asked := self._saves_asked) > self._saves_served[worker]:
                        self._collect(group)
                        self._saves_served[worker] = asked
                    stop = min(now + span, self._horizon)
                    growth = min(_MAX_GROWTH, self._call_seconds / group.advance(stop))
                    span = max(1, min(self._horizon, round(span * growth)))
                    if now == 0:  # the first steps are the slowest
                        self._opening_span = span
                    self._steps_done[worker] += len(rows) * (stop - now)
                    now = stop
                self._collect(group)
        self._saves_served[worker] = np.inf

    def _start(self, rows: np.ndarray) -> Group:
        """The runs are dealt to the devices in turn."""
        shares, width = len(self._devices), self._layout.width
        slots = np.arange(len(rows)) % shares * width + np.arange(len(rows)) // shares
        filled = np.full(shares * width, rows[0] if len(rows) else 0)
        filled[slots] = rows
        cells, seeds = np.divmod(filled, self._recipe.seeds)
        experiment = self._experiment_for(cells)
        runs = self._program.start(experiment, self._recipe.key, seeds.astype(np.uint32))
        return Group(self._program, experiment, runs, rows, slots)

    def _experiment_for(self, cells: np.ndarray) -> Experiment:
        if self._per_run:
            return self._cells.experiment_of_each(cells)
        return self._cells.placed_experiment(int(cells[0]))

    def _collect(self, group: Group) -> None:
        """Store the group's runs, but none that is being repeated and has yet to catch up."""
        found = group.result().recorded_at(self._result.times)
        ahead = found.counts.sum((1, 2)) >= self._result.counts[group.rows].sum((1, 2))
        rows, keep = group.rows[ahead], self._options.resumable and self._layout.keeps_snapshots
        packed = (
            snapshots.pack(group.runs.carry, group.slots[ahead]) if keep else [None] * len(rows)
        )
        if len(rows):
            self._store(part := Part(rows, found.take(ahead), list(packed)))
            self._team.post(part)

    def _store(self, part: Part) -> None:
        with self._lock:
            self._result.store(part.rows, part.result)
            for row, snapshot in zip(part.rows.tolist(), part.snapshots, strict=True):
                self._snapshots.runs[row] = snapshot
