"""`imedrl run`."""

from imedrl_jax.cli.agent_text import read_agents
from imedrl_jax.cli.environment import Environment
from imedrl_jax.cli.report import Report, curve_rows, runs_file
from imedrl_jax.cli.resuming import continued
from imedrl_jax.cli.settings import Settings
from imedrl_jax.common.progress import progress_bar
from imedrl_jax.experiments.design import Design
from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.simulating import complete
from imedrl_jax.experiments.summary import Summary
from imedrl_jax.plotting import plot_exploration, plot_policy, plot_regret
from imedrl_jax.plotting.policy import check_drawable


def run(
    environment: Environment, settings: Settings, *, log_x: bool, log_y: bool, visits: bool
) -> None:
    mdp, horizon, seeds = environment.mdp, settings.horizon, settings.seeds
    agents = read_agents(settings.agents, mdp)
    designs = {
        runs_file(label): Design.of_one(mdp, x, horizon, seeds, settings.key)
        for label, x in agents.items()
    }
    if visits:
        check_drawable(mdp)
    recorded = {"env": environment.name, "epsilon": environment.epsilon, "agents": list(agents)}
    replaces = settings.overwrite or settings.resume
    with Report(settings.out, environment.name, recorded | settings.recorded, replaces) as report:
        so_far, results = continued(designs, settings, report), {}
        for label in agents:
            name, bar = runs_file(label), progress_bar(seeds * horizon, label, disable=None)
            with report.saving(name) as save, bar as progress:
                results[label] = complete(so_far[name], save, progress)

        title = f"{environment.title}, {seeds:,} seeds"
        settings.print_summary(title, results, next(iter(agents)))
        report.add_table("regret.csv", ["agent", *Summary._fields], curve_rows(results))
        _draw_regret(report, environment, results, title, log_x, log_y)
        if visits:
            _draw_visits(report, environment, results)
        report.announce("Results and regret.png", settings.table)


def _draw_regret(
    report: Report,
    environment: Environment,
    results: dict[str, Result],
    title: str,
    log_x: bool,
    log_y: bool,
) -> None:
    bounds = environment.main_bound()
    with report.picture("regret", (6.4, 4.2)) as figure:
        ax = plot_regret(results, figure.subplots(), log_x=log_x, log_y=log_y, bounds=bounds)
        ax.set_title(title, parse_math=False)
    for name, bound in bounds.items():
        with report.picture("exploration", (5.4, 4.6)) as figure:
            ax = plot_exploration(results, bound, figure.subplots())
            ax.set_title(f"{title}\n{name}", parse_math=False)


def _draw_visits(report: Report, environment: Environment, results: dict[str, Result]) -> None:
    mdp, count = environment.mdp, len(results)
    shape, size = ((1, count), (4.2 * count, 4.8)) if mdp.layout else ((count, 1), (8, 2.8 * count))
    with report.picture("visits", size) as figure:
        panels = figure.subplots(*shape, squeeze=False).flat
        for ax, (label, result) in zip(panels, results.items(), strict=True):
            plot_policy(mdp, result.counts, ax).set_title(label)
