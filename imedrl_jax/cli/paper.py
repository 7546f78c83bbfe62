"""`imedrl paper`: the experiments of Pesquerel and Maillard (2022), figure by figure."""

import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from imedrl_jax.agents import make_agent
from imedrl_jax.cli.console import print_summary, print_table
from imedrl_jax.cli.report import Report, curve_rows
from imedrl_jax.common.errors import InputError, whole_number
from imedrl_jax.common.machine import cores
from imedrl_jax.common.progress import progress_bar
from imedrl_jax.envs import make_env
from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.simulating import simulate
from imedrl_jax.experiments.summary import Summary
from imedrl_jax.mdp import MDP, mix
from imedrl_jax.plotting import plot_policy, plot_regret

_AGENTS = ("imed-rl", "imed-rl-2022", "psrl", "ucrl3", "q-learning")
_KIND = "reward_regret"
_SEEDS, _QUICK_SEEDS, _QUICK_SHRINK = 256, 8, 20
_FEWER_SEEDS = {("grid-16x16", "psrl"): 64, ("grid-16x16", "ucrl3"): 64}


def _with_floor(mdp: MDP, floor: float = 0.01) -> MDP:
    return replace(mdp, transitions=floor + (1 - floor * mdp.num_states) * mdp.transitions)


_VERSIONS: dict[str, tuple[str, Callable[[MDP], MDP]]] = {
    "": ("", lambda mdp: mdp),
    "mixed": (", ε = 0.001", lambda mdp: mix(mdp, 1e-3)),
    "floored": (", every transition ≥ 0.01", _with_floor),
}


@dataclass(frozen=True)
class _Panel:
    env: str
    horizon: int
    version: str = ""

    @property
    def name(self) -> str:
        return f"{self.env}-{self.version}".strip("-")

    @property
    def title(self) -> str:
        return self.env + _VERSIONS[self.version][0]

    @property
    def mdp(self) -> MDP:
        return _VERSIONS[self.version][1](make_env(self.env))

    def file(self, agent: str) -> str:
        return f"runs/{self.name}/{agent}.npz"


def _panels(env: str, horizon: int, *others: str) -> tuple[_Panel, ...]:
    return tuple(_Panel(env, horizon, version) for version in ("", *others))


_FIGURES = {
    "figure-2": _panels("river-swim-6", 10_000, "mixed"),
    "figure-3": _panels("four-room", 30_000, "mixed"),
    "figure-4": _panels("river-swim-25", 40_000, "mixed"),
    "figure-5": _panels("two-room", 100_000, "mixed"),
    "figure-6": _panels("grid-8x8", 100_000),
    "figure-7": _panels("grid-16x16", 100_000),
    "figure-8": _panels("reward-rich", 20_000, "floored"),
    "figure-9": _panels("nasty", 20_000),
}
_TABLES = {"table-1": _FIGURES["figure-4"], "table-2": _FIGURES["figure-6"]}
_ITEMS = _FIGURES | _TABLES


class _Runs(NamedTuple):
    result: Result
    seconds: float  # for each run, without compilation


def reproduce(
    wanted: list[str],
    *,
    quick: bool,
    seeds: float | None,
    key: int,
    out: Path | None,
    overwrite: bool,
) -> None:
    items = {
        item: [
            replace(x, horizon=x.horizon // (_QUICK_SHRINK if quick else 1)) for x in _ITEMS[item]
        ]
        for item in _read_items(wanted) or _ITEMS
    }
    given = whole_number(seeds, "--seeds") if seeds is not None else _QUICK_SEEDS if quick else None
    jobs = {
        (panel, agent): given or _FEWER_SEEDS.get((panel.env, agent), _SEEDS)
        for panels in items.values()
        for panel in panels
        for agent in _AGENTS
    }
    sizes = {x.file(agent): {"horizon": x.horizon, "seeds": n} for (x, agent), n in jobs.items()}
    with Report(out, "paper", {"key": key, "runs": sizes}, overwrite) as report:
        _compile(jobs, key)
        done: dict[_Panel, dict[str, _Runs]] = {}
        for item, panels in items.items():
            for panel in (x for x in panels if x not in done):
                done[panel] = {x: _simulate(report, panel, x, jobs[panel, x], key) for x in _AGENTS}
            (_figure if item in _FIGURES else _table)(report, item, {x: done[x] for x in panels})
        report.announce("Figures, tables and runs")


def _read_items(texts: Iterable[str]) -> list[str]:
    """Figures as 2, fig2 or "Figure 2", and tables as table-1 or "Table 1"."""
    items = []
    for prefix, number in re.findall(r"([^\d\s,][^\d,]*)?(\d*)", " ".join(texts).lower()):
        word = prefix.strip(" .-_").removesuffix("s")
        kind = next((x for x in ("figure", "table") if x.startswith(word)), word)
        if word or number:
            items.append(f"{kind}-{number}")
    if unknown := [item.strip("-") for item in items if item not in _ITEMS]:
        raise InputError(f"There is no {unknown[0]}. Choose from 2 to 9, table-1 and table-2.")
    return items


def _compile(jobs: dict[tuple[_Panel, str], int], key: int) -> None:
    """Compile every program on all cores, which also keeps compilation out of the timings."""
    programs = {(panel.env, agent): seeds for (panel, agent), seeds in jobs.items()}
    pool = ThreadPoolExecutor(min(cores(), 4))
    try:
        with progress_bar(len(programs), "programs", leave=False, disable=None) as progress:
            tasks = [
                pool.submit(simulate, make_env(env), make_agent(agent), 1, seeds, key)
                for (env, agent), seeds in programs.items()
            ]
            for number, task in enumerate(tasks):
                progress(number)
                task.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _simulate(report: Report, panel: _Panel, agent: str, seeds: int, key: int) -> _Runs:
    bar = progress_bar(seeds * panel.horizon, f"{panel.title}: {agent}", leave=False, disable=None)
    with bar as progress:
        mdp, began = panel.mdp, time.perf_counter()
        result = simulate(mdp, make_agent(agent), panel.horizon, seeds, key, progress=progress)
        seconds = time.perf_counter() - began
    with report.saving(panel.file(agent), resumable=False) as save:
        save(result)
    return _Runs(result, seconds / seeds)


def _figure(report: Report, item: str, panels: dict[_Panel, dict[str, _Runs]]) -> None:
    first, rows = next(iter(panels)), []
    layout, logarithmic = first.mdp.layout, item == "figure-8"
    widths = [3.2] * bool(layout) + [4.6] * len(panels)
    with report.picture(item, (sum(widths), 3.8)) as figure:
        axes = list(figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0])
        if layout:
            counts = panels[first]["imed-rl"].result.counts
            ax = plot_policy(first.mdp, counts, axes.pop(0))
            ax.set_title("Optimal policy; visits of imed-rl", size="medium")
        for ax, (panel, runs) in zip(axes, panels.items(), strict=True):
            most = max(len(x.result.regret) for x in runs.values())
            results = {agent: x.result for agent, x in runs.items()}
            labelled = {
                agent if len(x.regret) == most else f"{agent} ({len(x.regret)} runs)": x
                for agent, x in results.items()
            }
            plot_regret(labelled, ax, kind=_KIND, log_y=logarithmic)
            ax.set_title(f"{panel.title}, {most:,} runs", size="medium")
            ax.locator_params("x", nbins=5)
            rows += [[panel.name, *row] for row in curve_rows(results, _KIND)]
            title = f"{item}: reward regret at T = {panel.horizon:,} on {panel.title}"
            print_summary(title, labelled, kind=_KIND)
    report.add_table(f"{item}.csv", ["panel", "agent", *Summary._fields], rows)


def _table(report: Report, item: str, panels: dict[_Panel, dict[str, _Runs]]) -> None:
    header = ["agent", *(panel.name for panel in panels)]
    rows = [[agent, *(f"{x[agent].seconds:.2g}" for x in panels.values())] for agent in _AGENTS]
    report.add_table(f"{item}.csv", header, rows)
    print_table(f"{item}: seconds a run at T = {next(iter(panels)).horizon:,}", header, rows)
