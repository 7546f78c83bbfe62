"""Inputs that nothing was tuned on, and inputs ten times the usual size."""

import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imedrl_jax as ij
from benchmarks.learners import MEDIUM, PAPER, SHORT
from benchmarks.timing import CORES, on_cores, print_table, seconds, unsolved, warm_seconds

# States, actions, successors, rewards, seeds, horizon.
_RANDOM = [
    (2, 2, None, "bernoulli", 256, SHORT),
    (10, 4, None, "bernoulli", 1, SHORT),
    (10, 4, None, "bernoulli", 256, SHORT),
    (10, 4, None, "bernoulli", 2560, SHORT),
    (10, 4, None, "bernoulli", 256, 10 * SHORT),
    (10, 4, None, "bernoulli", 100_000, 100),
    (10, 4, None, "beta", 256, SHORT),
    (10, 50, None, "bernoulli", 64, SHORT),
    (100, 4, None, "bernoulli", 32, SHORT),
    (1000, 2, 5, "bernoulli", 2, SHORT),
]
_AGENTS = "imed-rl", "psrl", "ucrl3", "q-learning"


def _random(
    S: int, A: int, successors: int | None, rewards: str, seeds: int, horizon: int
) -> list[Any]:
    mdp, cells = ij.envs.random_mdp(S, A, seed=2027, successors=successors, rewards=rewards), []
    for name in _AGENTS:
        short = horizon // 25 if S >= 1000 and name in ("psrl", "ucrl3") else horizon
        ij.simulate(mdp, ij.make_agent(name), 1, 1)
        took = seconds(ij.simulate, mdp, ij.make_agent(name), short, seeds)
        cells.append(1e6 * took / (short * seeds))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return [f"{S} × {A}, {rewards}", f"{seeds:,}", f"{horizon:,}", *cells, peak]


def _other_presets() -> list[list[Any]]:
    rows = []
    for env in list(ij.envs.PRESETS)[len(PAPER) :]:
        mdp, name = ij.make_env(env), "imed-rl" if env.startswith("trap") else "imed-cycles"
        took = warm_seconds(ij.simulate, mdp, ij.make_agent(name), MEDIUM, 16)
        rows.append([env, f"`{name}`", 1e6 * took / (16 * MEDIUM)])
    return rows


def _tables() -> list[list[Any]]:
    def rows(folder: Path) -> Iterator[list[Any]]:
        for name, mdp in {
            "four-room": ij.make_env("four-room"),
            "grid-16x16": ij.envs.grid(ij.make_env("grid-16x16").layout),
            "`river_swim(1000)`": ij.envs.river_swim(1000),
            "`random_mdp(300, 4)`": ij.envs.random_mdp(300, 4, rewards="constant"),
        }.items():
            files = [folder / f"mdp.{suffix}" for suffix in ("npz", "csv")]
            for path in files:
                ij.save_mdp(mdp, path, overwrite=True)
            solving = (
                warm_seconds(unsolved(ij.solve), mdp),
                seconds(lambda x=mdp: ij.analyze(x).diameter),
            )
            yield [name, *solving, *(seconds(ij.load_mdp, path) for path in files)]

    with tempfile.TemporaryDirectory() as folder:
        return list(rows(Path(folder)))


def sizes() -> None:
    header = "Random MDP", "Seeds", "T", *(f"`{name}`" for name in _AGENTS), "Peak GB"
    rows = (on_cores(len(CORES), _random, *case) for case in _RANDOM)
    print_table("All cores, µs per step of one whole call", header, rows)
    header = "Preset", "Agent", "µs per step"
    print_table("The other presets, one core, T = 1e5", header, on_cores(1, _other_presets))
    header = "MDP", "`solve`", "`analyze`, with the diameter", "Load `.npz`", "Load CSV"
    print_table("All cores, seconds", header, on_cores(len(CORES), _tables))
