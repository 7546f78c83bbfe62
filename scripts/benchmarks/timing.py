"""Timing on a fixed number of cores, and printing the result as Markdown."""

import functools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax

import imedrl_jax as ij
from imedrl_jax.planning.truth import truth_of

CORES = sorted(os.sched_getaffinity(0))


def seconds(function: Callable[..., Any], *args: Any) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function(*args))
    return time.perf_counter() - began


def warm_seconds(function: Callable[..., Any], *args: Any) -> float:
    """The median of three calls, after one that compiles."""
    function(*args)
    return statistics.median(seconds(function, *args) for _ in range(3))


def unsolved(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with no MDP's solution remembered from an earlier call."""

    def forgetting(*args: Any) -> Any:
        truth_of.cache_clear()
        return function(*args)

    return forgetting


def seconds_per_step(
    mdp: ij.MDP, agent: ij.Agent, horizon: int, seeds: int, **options: Any
) -> float:
    """The median of three whole calls of `simulate`, after a short one that compiles."""
    simulate = functools.partial(ij.simulate, mdp, agent, **options)
    simulate(10, seeds)
    times = [seconds(simulate, horizon, seeds, key) for key in range(3)]
    return statistics.median(times) / (horizon * seeds)


def on_cores(count: int, function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` in a fresh process that sees only `count` cores, and no accelerator."""
    os.sched_setaffinity(0, CORES[:count])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up) as pool:
            return pool.submit(function, *args).result()
    finally:
        os.sched_setaffinity(0, CORES)


def _set_up() -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    jax.config.update("jax_platforms", "cpu")


def print_table(title: str, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """Rows are printed as they come. Floats get three significant digits, or all whole ones."""
    header = list(header)
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        cells = [x if isinstance(x, str) else f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in row]
        print(f"| {' | '.join(cells)} |", flush=True)
