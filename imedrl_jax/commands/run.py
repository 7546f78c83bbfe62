"""`imedrl run`."""

from pathlib import Path

from imedrl_jax.commands.agent_text import read_agents
from imedrl_jax.commands.console import print_regrets, progress_bar
from imedrl_jax.commands.environment import Environment
from imedrl_jax.commands.report import Report, curve_rows, file_name, picture_names
from imedrl_jax.errors import whole_number
from imedrl_jax.plotting import plot_exploration, plot_policy, plot_regret
from imedrl_jax.simulation import simulate
from imedrl_jax.simulation.arguments import MAX_HORIZON
from imedrl_jax.summary import Summary


def run(
    environment: Environment,
    agent_texts: list[str],
    *,
    seeds: float,
    horizon: float,
    key: int,
    log_x: bool,
    log_y: bool,
    visits: bool,
    out: Path | None,
    overwrite: bool,
) -> None:
    seeds = whole_number(seeds, "--seeds")
    horizon = whole_number(horizon, "--horizon", most=MAX_HORIZON)
    env, mdp = environment.name, environment.mdp
    agents = read_agents(agent_texts, mdp)
    settings = {"env": env, "epsilon": environment.epsilon, "agents": list(agents), "seeds": seeds}
    settings |= {"horizon": horizon, "key": key}
    names = ["regret.csv", *picture_names("regret"), *(f"{file_name(x)}.npz" for x in agents)]
    bounds = environment.main_bound()
    names += picture_names("visits") * visits + picture_names("exploration") * len(bounds)
    report = Report(out, env, names, settings, overwrite)

    results = {}
    for label, agent in agents.items():
        with progress_bar(label, seeds * horizon) as progress:
            results[label] = simulate(mdp, agent, horizon, seeds, key, progress=progress)
        report.add_runs(f"{file_name(label)}.npz", results[label])

    title = f"{environment.title}, {seeds:,} seeds"
    report.add_table("regret.csv", ["agent", *Summary._fields], curve_rows(results))
    with report.picture("regret", (6.4, 4.2)) as figure:
        ax = plot_regret(results, figure.subplots(), log_x=log_x, log_y=log_y, bounds=bounds)
        ax.set_title(title, parse_math=False)
    for name, bound in bounds.items():
        with report.picture("exploration", (5.4, 4.6)) as figure:
            ax = plot_exploration(results, bound, figure.subplots())
            ax.set_title(f"{title}\nT = {horizon:,}; {name}", parse_math=False)
    if visits:
        layout, count = environment.layout, len(results)
        shape, size = ((1, count), (4.2 * count, 4.8)) if layout else ((count, 1), (8, 2.8 * count))
        with report.picture("visits", size) as figure:
            panels = figure.subplots(*shape, squeeze=False).flat
            for ax, (label, result) in zip(panels, results.items(), strict=True):
                plot_policy(mdp, result.counts, ax, layout=layout).set_title(label)
    print_regrets(f"Regret at T = {horizon:,} on {title}", results)
    print(f"Results and regret.png are in {report.folder}")
