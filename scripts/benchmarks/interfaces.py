"""The same work through each way of calling the library."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import imedrl_jax as ij
from benchmarks.learners import MEDIUM, SHORT
from benchmarks.timing import CORES, on_cores, print_table, seconds, seconds_per_step, warm_seconds


def _in_users_vmap(env: str, name: str, horizon: int, seeds: int) -> list[Any]:
    mdp, agent, keys = (
        ij.make_env(env),
        ij.make_agent(name),
        jax.random.split(jax.random.key(0), seeds),
    )
    theirs = warm_seconds(jax.jit(jax.vmap(lambda key: ij.run(mdp, agent, key, horizon))), keys)
    times = 1e6 * np.array([seconds_per_step(mdp, agent, horizon, seeds), theirs / horizon / seeds])
    return [f"`{name}`, {env}, T = {horizon:,}", *times, f"{times[0] / times[1]:.0%}"]


def _sweeps() -> list[list[Any]]:
    river, agents = ij.make_env("river-swim-6"), {"imed-rl": ij.IMEDRL()}
    epsilon, stack = (
        np.geomspace(1e-5, 1e-1, 16),
        [ij.envs.random_mdp(6, 2, seed=i) for i in range(512)],
    )
    rows = []
    for title, mdps, one, grid, horizon, seeds in [
        ("16 ε × 256 seeds, T = 1e5", river, ij.mix(river, 1e-3), epsilon, MEDIUM, 256),
        ("512 random MDPs × 4 seeds, T = 5000", stack, stack[0], None, SHORT, 4),
    ]:
        alone = seconds_per_step(one, agents["imed-rl"], horizon, 256)
        steps = horizon * seeds * len(stack if grid is None else grid)
        swept = seconds(ij.sweep, mdps, agents, grid, horizon, seeds) / steps
        rows.append([title, 1e-6 / alone, 1e-6 / swept, f"{alone / swept:.0%}"])
    return rows


def command_seconds(*commands: str) -> list[float]:
    """Each in a new process. They share a compilation cache, which starts empty."""
    with tempfile.TemporaryDirectory() as folder:
        program, variables = Path(sys.executable).with_name("imedrl"), {"XDG_CACHE_HOME": folder}
        options = {
            "cwd": folder,
            "env": os.environ | variables,
            "check": True,
            "capture_output": True,
        }
        return [
            seconds(lambda x=x: subprocess.run([program, *x.split()], **options)) for x in commands
        ]


def _commands() -> list[list[Any]]:
    commands = (
        "--help",
        "run river-swim-6",
        "run four-room --agent psrl --agent ucrl3",
        "sweep river-swim-6 --epsilon 0,1e-3,1e-1",
        "analyze two-room --epsilon 1e-3",
    )
    return [[f"`imedrl {x}`", *command_seconds(x, x)] for x in commands]


def _compilations() -> list[list[Any]]:
    """`solve` and JAX's own start-up are charged to the first agent, the oracle."""
    names = sorted(ij.agents.AGENTS, key=lambda name: name != "oracle")
    graph, bandit = ij.make_env("line-search-5"), ij.envs.bandit([0.3, 0.5])
    mdps = {"imed": bandit, "ucycle": graph, "imed-cycles": graph}
    room, _ = ij.make_env("four-room"), [ij.solve(mdp) for mdp in mdps.values()]
    return [
        [f"`{x}`", seconds(ij.simulate, mdps.get(x, room), ij.make_agent(x), 1, 1)] for x in names
    ]


def interfaces() -> None:
    cases = [
        ("river-swim-6", "imed-rl", SHORT, 256),
        ("river-swim-6", "imed-rl", MEDIUM, 64),
        ("two-room", "imed-rl", SHORT, 32),
        ("four-room", "psrl", MEDIUM, 32),
    ]
    header = "Case", "`simulate`", "`jit(vmap(run))`", "Share of the speed"
    print_table("One core, µs per step", header, (on_cores(1, _in_users_vmap, *x) for x in cases))
    header = "Sweep", "`simulate`", "`sweep`", "Share of the speed"
    print_table("All cores, million steps a second", header, on_cores(len(CORES), _sweeps))
    print_table(
        "Commands, seconds", ("Command", "First time", "Again"), on_cores(len(CORES), _commands)
    )


def compilation() -> None:
    rows = on_cores(len(CORES), _compilations)
    print_table("The first call of `simulate`, seconds", ("Agent", "Seconds"), rows)
