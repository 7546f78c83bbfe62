"""`simulate`: the host's loop over a driver, which spreads the work and stays responsive."""

import functools
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from imedrl_jax.agents import Agent, task_for
from imedrl_jax.errors import InputError, is_concrete, look_up, whole_number
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning import solve
from imedrl_jax.simulation import lockstep, serial
from imedrl_jax.simulation.arguments import as_key, as_staged, padded_times, recorded_times
from imedrl_jax.simulation.replication import Experiment, Replication
from imedrl_jax.simulation.resources import Layout, lay_out
from imedrl_jax.simulation.result import Result, Status, without_padding

_DRIVERS = {"serial": serial.advance, "lockstep": lockstep.advance}
_CALL_SECONDS = 0.2
"""How long one call of compiled code should last. Ctrl-C waits for it."""

_MAX_GROWTH = 8


def simulate(
    mdp: MDP,
    agent: Agent,
    horizon: float,
    seeds: float = 256,
    key: Any = 0,
    *,
    checkpoints: Any = None,
    progress: Callable[[int], object] | None = None,
    driver: Literal["serial", "lockstep"] | None = None,
) -> Result:
    """Run independent replications of an agent, on all the CPU's cores or on the GPU.

    Replication i depends only on `key`, i, the MDP and the agent. Agents that are given the same
    key meet the same randomness in the environment, so their comparison is paired.

    Args:
        mdp: The environment.
        agent: The learner: any object with pure `init`, `act` and `update` methods.
        horizon: The number of steps of each replication, such as 5000 or 1e6.
        seeds: The number of replications.
        key: A JAX key or an integer seed.
        checkpoints: The times to record, besides the horizon. By default about 200.
        progress: Called a few times a second with the steps done, out of seeds × horizon.
        driver: By default "serial" on a CPU, and "lockstep" on anything else.

    Returns:
        NumPy arrays, with a row for each replication.

    >>> import imedrl_jax as ij
    >>> mdp = ij.make_env("river-swim-6")
    >>> result = ij.simulate(mdp, ij.IMEDRL(), 500, seeds=4, checkpoints=[10])
    >>> result.times.tolist(), result.regret.shape
    ([10, 500], (4, 2))
    """
    mdp = as_mdp(mdp)
    agent, times = as_staged(agent, mdp.task), recorded_times(horizon, checkpoints)
    seeds, key = whole_number(seeds, "seeds"), as_key(key)
    if not is_concrete(mdp, agent, key):
        raise InputError("simulate is a loop on the host. Under jit or vmap, use run.")
    device = next(iter(mdp.transitions.devices()))
    default = "serial" if device.platform == "cpu" else "lockstep"
    advance = look_up(driver or default, _DRIVERS, "driver")
    solution = solve(mdp)
    task = task_for(agent, mdp, solution)
    layout = lay_out(mdp, agent, task, seeds, len(times), device, advance is lockstep.advance)

    experiment = _prepare(mdp, agent, task, solution, padded_times(times))
    result = _Job(experiment, key, times, seeds, layout, advance).run(progress or (lambda _: None))
    if faults := Status(int(np.bitwise_or.reduce(result.status))):
        affected = f"In {np.count_nonzero(result.status)} of {seeds} runs"
        warnings.warn(f"{affected}: {faults.advice}", RuntimeWarning, stacklevel=2)
    return result


_prepare = jax.jit(Experiment.of)


@functools.partial(jax.jit, static_argnames="width")
def _start(experiment: Experiment, key: Array, first: Array, width: int) -> Replication:
    numbers = first + jnp.arange(width, dtype=jnp.uint32)
    return jax.vmap(lambda i: experiment.start(jax.random.fold_in(key, i)))(numbers)


@functools.partial(jax.jit, static_argnames="driver", donate_argnames="runs")
def _advance(experiment: Experiment, runs: Replication, stops: Array, driver: Any) -> Replication:
    return driver(experiment, runs, stops, jax.tree.map(lambda _: False, experiment))


@jax.jit
def _finish(experiment: Experiment, runs: Replication) -> Result:
    return jax.vmap(lambda run: Result.of(experiment, run))(runs)


class _Job:
    """Groups of replications, which worker threads take from start to finish in short calls."""

    def __init__(
        self,
        experiment: Experiment,
        key: Array,
        times: np.ndarray,
        seeds: int,
        layout: Layout,
        driver: Any,
    ) -> None:
        self._experiment, self._key, self._times = experiment, key, times
        self._seeds, self._layout, self._driver = seeds, layout, driver
        self._firsts = iter(range(0, seeds, layout.group))
        self._steps_done = [0] * layout.workers
        self._stopping = threading.Event()
        self._x64 = jax.config.read("jax_enable_x64")
        self._horizon, self._opening_span = int(times[-1]), 8
        # An empty group compiles everything once, in the caller's thread. It also shows what a
        # call costs in itself, and the shapes of the results.
        runs, _ = self._advance(self._start(0), count=0, stop=0)
        runs, overhead = self._advance(runs, count=0, stop=0)
        self._call_seconds = _CALL_SECONDS + 3 * overhead
        empty = self._collect(runs, count=0)
        self._tables = jax.tree.map(lambda x: np.empty((seeds, *x.shape[1:]), x.dtype), empty)

    def run(self, progress: Callable[[int], object]) -> Result:
        with ThreadPoolExecutor(self._layout.workers) as pool:
            try:
                pending = {pool.submit(self._work, i) for i in range(self._layout.workers)}
                while pending:
                    done, pending = wait(pending, _CALL_SECONDS, FIRST_EXCEPTION)
                    for worker in done:
                        worker.result()
                    progress(sum(self._steps_done))
            finally:
                self._stopping.set()
        return Result(times=self._times, **self._tables)

    def _work(self, worker: int) -> None:
        with jax.enable_x64(self._x64):  # the caller's setting may be local to its thread
            for first in self._firsts:
                count = min(self._layout.group, self._seeds - first)
                runs, now, span = self._start(first), 0, self._opening_span
                while now < self._horizon:
                    if self._stopping.is_set():
                        return
                    stop = min(now + span, self._horizon)
                    runs, seconds = self._advance(runs, count, stop)
                    growth = min(_MAX_GROWTH, self._call_seconds / seconds)
                    span = max(1, min(self._horizon, round(span * growth)))
                    if now == 0:  # the first steps are the slowest
                        self._opening_span = span
                    self._steps_done[worker] += count * (stop - now)
                    now = stop
                for name, rows in self._collect(runs, count).items():
                    self._tables[name][first : first + count] = rows

    def _start(self, first: int) -> Replication:
        return _start(self._experiment, self._key, np.uint32(first), self._layout.width)

    def _advance(self, runs: Replication, count: int, stop: int) -> tuple[Replication, float]:
        """The group with its first `count` runs at `stop`, and the seconds that took."""
        began = time.perf_counter()
        stops = np.int32(stop) * (np.arange(self._layout.width) < count)
        runs = _advance(self._experiment, runs, stops, self._driver)
        if np.asarray(runs.misplayed).any():
            raise InputError(Status.UNAVAILABLE_ACTION.advice)
        return runs, time.perf_counter() - began

    def _collect(self, runs: Replication, count: int) -> dict[str, np.ndarray]:
        """The fields of `Result` that have a row for each of the first `count` runs."""
        result = without_padding(jax.device_get(_finish(self._experiment, runs)), self._times)
        return {name: rows[:count] for name, rows in vars(result).items() if name != "times"}
