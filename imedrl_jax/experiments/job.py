"""The host's loop over a driver, which spreads the work, stays responsive and saves as it goes."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from imedrl_jax.common.errors import canonical_name
from imedrl_jax.drivers.choice import DRIVERS
from imedrl_jax.drivers.run import Run, Setup
from imedrl_jax.drivers.status import Status
from imedrl_jax.experiments import buffers, snapshots
from imedrl_jax.experiments.cells import Cells
from imedrl_jax.experiments.placement import Placement
from imedrl_jax.experiments.resources import devices_for
from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.saving import check_termination
from imedrl_jax.experiments.team import Part, Team

_CALL_SECONDS = 0.2
"""How long one call of compiled code should last. Ctrl-C waits for it."""

_MAX_GROWTH = 8
_SAVE_SECONDS = 20.0
_SAVE_SHARE = 0.05
"""Saves are further apart if they would otherwise take more than this share of the time."""

_STORED_AT_ONCE = 512
"""Runs. A GPU's group can have a hundred times as many, whose copies would leave the cache."""

_GRACE_SECONDS = 10.0
"""How long a job that is stopping waits for other hosts' last runs."""


class Job:
    """One agent's runs, which worker threads take to the horizon, in groups and in short calls.

    A run has a row in the job's tables and, while its group is on the devices, a slot in that.
    """

    def __init__(
        self,
        cells: Cells,
        earlier: Result | None,
        driver: str | None,
        devices: Sequence[Any] | None,
        resumable: bool,
        team: Team,
    ) -> None:
        """Divide the work, and compile it."""
        self._recipe, self._team = (recipe := cells.recipe), team
        self._tables, self._horizon = buffers.start(recipe, earlier), int(recipe.times[-1])
        self._rows = np.flatnonzero(self._tables["status"] & Status.UNFINISHED.value)
        devices = devices_for(recipe.mdp, devices)
        driver = driver and canonical_name(driver, DRIVERS, "driver")
        if not len(self._rows):
            return
        with jax.enable_x64(recipe.x64):
            self._place = place = Placement(cells, driver, devices, len(self._rows), team.size)
            self._resumable = resumable and place.has_room_for_snapshots
            buffers.add_records(self._tables, place.shapes.history[2])
            self._call_seconds = _CALL_SECONDS + 3 * place.compile()
        now = [(x, y) for x, y in team.gather([place.driver, devices[0].device_kind])]
        self._recipe = replace(recipe, ran_on=tuple(dict.fromkeys([*recipe.ran_on, *now])))

    @property
    def result(self) -> Result:
        return Result.of(self._recipe.times, self._tables, self._recipe)

    def run(self, save: Callable[[], object] | None, report: Any, before: int) -> None:
        """`report` is told the steps done, counting those of the jobs `before`."""
        if not len(self._rows):
            return
        workers = self._place.workers
        self._stopping, self._lock, self._opening_span = threading.Event(), threading.Lock(), 8
        self._steps_done, self._steps_of_others = [0] * workers, dict[int, int]()
        self._saves_asked, self._saves_served = 0, [0.0] * workers
        self._team.begin()
        try:
            with ThreadPoolExecutor(workers) as pool:
                try:
                    pending = {pool.submit(self._work, worker) for worker in range(workers)}
                    self._supervise(pending, save, report, before)
                finally:
                    self._stopping.set()
        except BaseException:
            self._team.stop()
            deadline = time.monotonic() + _GRACE_SECONDS
            while not self._team.is_done() and time.monotonic() < deadline:
                time.sleep(_CALL_SECONDS)
                self._fetch()
            raise
        finally:
            if save:
                save()
        for part in self._team.share(self._tables):
            self._store(part)
        self._place.clear()

    def _supervise(self, pending: set[Any], save: Any, report: Any, before: int) -> None:
        due, asked = time.monotonic() + _SAVE_SECONDS, False
        before += (self._recipe.runs - len(self._rows)) * self._horizon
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
                        save()
                took, asked = time.monotonic() - began, False
                due = time.monotonic() + max(_SAVE_SECONDS, took / _SAVE_SHARE)
            if report:
                report(before + sum(self._steps_done) + sum(self._steps_of_others.values()))

    def _fetch(self) -> None:
        for rows, found in self._team.fetch():
            self._store((rows, found))
            steps = found["counts"].sum((1, 2)).tolist()
            self._steps_of_others.update(zip(rows.tolist(), steps, strict=True))

    def _groups(self) -> Iterator[np.ndarray]:
        """Unless each run has its own setup, a group keeps to one cell."""
        while len(rows := self._rows[self._team.claim(self._place.group)]):
            cuts = np.flatnonzero(np.diff(rows // self._recipe.seeds)) + 1
            yield from [rows] if self._place.per_run else np.split(rows, cuts)

    def _work(self, worker: int) -> None:
        with jax.enable_x64(self._recipe.x64):  # the caller's setting may be local to its thread
            for rows in self._groups():
                if self._stopping.is_set():
                    break
                (setup, runs, slots), span = self._place.start(rows), self._opening_span
                runs, now = self._restored(runs, rows, slots)
                self._steps_done[worker] += len(rows) * now
                while now < self._horizon and not self._stopping.is_set():
                    if (asked := self._saves_asked) > self._saves_served[worker]:
                        self._collect(setup, runs, rows, slots)
                        self._saves_served[worker] = asked
                    stop = min(now + span, self._horizon)
                    runs, seconds = self._place.advance(setup, runs, slots, stop)
                    growth = min(_MAX_GROWTH, self._call_seconds / seconds)
                    span = max(1, min(self._horizon, round(span * growth)))
                    if now == 0:  # the first steps are the slowest
                        self._opening_span = span
                    self._steps_done[worker] += len(rows) * (stop - now)
                    now = stop
                self._collect(setup, runs, rows, slots)
        self._saves_served[worker] = np.inf

    def _restored(self, runs: Run, rows: np.ndarray, slots: np.ndarray) -> tuple[Run, int]:
        """With the runs that have snapshots put back, and the earliest time among them all."""
        saved = self._tables["snapshots"][rows]
        if not (any(saved) and (kept := snapshots.usable(runs.carry, saved)).any()):
            return runs, 0
        carry = snapshots.unpack(runs.carry, slots[kept], saved[kept])
        recorded = np.searchsorted(self._recipe.times, carry.time, "right").astype(np.int32)
        history = buffers.as_history(self._tables, rows[kept], runs.history, slots[kept])
        runs = replace(carry, recorded=recorded, history=history, last=runs.last)
        return self._place.program.place_runs(runs), int(carry.time[slots].min())

    def _collect(self, setup: Setup, runs: Run, rows: np.ndarray, slots: np.ndarray) -> None:
        """Store the group's runs, but none that is being repeated and has yet to catch up."""
        found = jax.device_get(self._place.program.read(setup, runs))
        ahead = found["counts"][slots].sum((1, 2)) >= self._tables["counts"][rows].sum((1, 2))
        rows, slots = rows[ahead], slots[ahead]
        carry = jax.device_get(runs.carry) if self._resumable else None
        for first in range(0, len(slots), _STORED_AT_ONCE):
            some = slice(first, first + _STORED_AT_ONCE)
            tables = buffers.take(found, slots[some], len(self._recipe.times))
            none = np.full(len(slots[some]), b"", object)
            tables["snapshots"] = snapshots.pack(carry, slots[some]) if carry else none
            self._store(part := (rows[some], tables))
            self._team.post(part)

    def _store(self, part: Part) -> None:
        with self._lock:
            buffers.store(self._tables, *part)
