"""A job's runs on this host's devices: the driver, the size of a group, and the compiled calls."""

import functools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from imedrl_jax.agents import AGENTS
from imedrl_jax.common.errors import InputError
from imedrl_jax.drivers import choice
from imedrl_jax.drivers.program import program_for, start_one
from imedrl_jax.drivers.run import Run, Setup
from imedrl_jax.drivers.status import Status
from imedrl_jax.experiments import snapshots
from imedrl_jax.experiments.cells import Cells
from imedrl_jax.experiments.resources import divide


class Placement:
    """Of so many of the cells' `runs`, in the precision in force. In a group, each has a slot."""

    def __init__(
        self, cells: Cells, driver: str | None, devices: Sequence[Any], runs: int, hosts: int
    ) -> None:
        self._cells, self._devices, recipe = cells, tuple(devices), cells.recipe
        on_cpu = choice.kind_of(devices[0]) == "cpu"
        together = driver == "lockstep" or not (on_cpu or driver == "serial")
        self.per_run = together and recipe.runs > recipe.seeds and cells.are_alike
        """Whether each run has a setup of its own, so that a group can span cells."""
        self.shapes = start_one.eval_shape(first := cells.setup(0), recipe.key)
        if driver == "fused" or not (driver or on_cpu):
            each = recipe.runs // (len(devices) * hosts)
            self.driver, scratch = self._try_kernel(driver, first, each)
        else:
            self.driver, scratch = driver or "serial", 0
        work = runs, devices, together, self.per_run, hosts, scratch
        self.workers, self._width, self.group, self.has_room_for_snapshots = divide(
            recipe, first, self.shapes, *work
        )
        tuned = type(recipe.agent) in AGENTS.values()
        self.program = program_for(choice.DRIVERS[self.driver], self._devices, self.per_run, tuned)
        self._placed = functools.lru_cache(2)(lambda x: self.program.place_setup(cells.setup(x)))
        leaves, structure = jax.tree.flatten(first)
        self._kind = structure, self._width, *((x.shape, x.dtype) for x in leaves)

    def compile(self) -> float:
        """Returns the seconds that a call costs in itself."""
        if self._kind not in self.program.overheads:
            self.program.overheads[self._kind] = self._time_empty_call()
            self.clear()  # other jobs may come first
        return self.program.overheads[self._kind]

    def start(self, rows: np.ndarray) -> tuple[Setup, Run, np.ndarray]:
        """The runs are dealt to the devices in turn. The other slots stay at time 0."""
        shares, recipe = len(self._devices), self._cells.recipe
        slots = np.arange(len(rows)) % shares * self._width + np.arange(len(rows)) // shares
        filled = np.full(shares * self._width, rows[0] if len(rows) else 0)
        filled[slots] = rows
        cells, seeds = np.divmod(filled, recipe.seeds)
        setup = self._setup_for(cells)
        return setup, self.program.start(setup, recipe.key, seeds.astype(np.uint32)), slots

    def advance(self, setup: Setup, runs: Run, slots: np.ndarray, stop: int) -> tuple[Run, float]:
        """Also returns the seconds that it took."""
        began, stops = time.perf_counter(), np.zeros(runs.time.shape, np.int32)
        stops[slots] = stop
        runs = self.program.advance(setup, runs, stops)
        if np.asarray(runs.misplayed).any():
            raise InputError(Status.UNAVAILABLE_ACTION.advice)
        return runs, time.perf_counter() - began

    def clear(self) -> None:
        """Take the setups off the devices."""
        self._placed.cache_clear()

    def _try_kernel(self, asked: str | None, first: Setup, runs_each: int) -> tuple[str, int]:
        """The driver, and the bytes of scratch that it needs for a run."""
        setup = self._cells.setup_of_each(np.zeros(1, int)) if self.per_run else first
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), self.shapes)
        like = self._devices[0], setup, one, jax.tree.map(lambda _: self.per_run, first)
        if (asked or choice.on_accelerator(*like, runs_each)) == "lockstep":
            return "lockstep", 0
        return "fused", choice.compiled_kernel(*like).source.scratch_bytes

    def _setup_for(self, cells: np.ndarray) -> Setup:
        if self.per_run:
            return self.program.place_setup(self._cells.setup_of_each(cells))
        return self._placed(int(cells[0]))

    def _time_empty_call(self) -> float:
        """The small programs compile in a second thread."""
        nobody, width = np.zeros(0, int), len(self._devices) * self._width
        setup = self._setup_for(np.zeros(width, int))

        def small_programs() -> Run:
            with jax.enable_x64(self._cells.recipe.x64):
                self.program.read(setup, runs := self.start(nobody)[1])
                return runs

        with ThreadPoolExecutor(1) as pool:
            started = pool.submit(small_programs)
            blank = self.program.place_runs(snapshots.zeros(self.shapes, width))
            self.advance(setup, blank, nobody, 0)
            return self.advance(setup, started.result(), nobody, 0)[1]
