"""The `imedrl` command."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import jax
import typer
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from imedrl_jax.agents import AGENTS, make_agent
from imedrl_jax.envs import PRESETS, make_env
from imedrl_jax.errors import InputError, canonical_name, whole_number
from imedrl_jax.mdp import MDP
from imedrl_jax.report import Report
from imedrl_jax.simulation import Result, simulate
from imedrl_jax.simulation.arguments import MAX_HORIZON
from imedrl_jax.summary import summarise

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Simulate regret in average-reward MDPs."""


@app.command()
def run(
    env: Annotated[str, typer.Argument(help=f"One of {', '.join(PRESETS)}.", metavar="ENV")],
    agent: Annotated[
        list[str] | None,
        typer.Option(
            help=f"One of {', '.join(AGENTS)}. Repeat to compare.", show_default="imed-rl"
        ),
    ] = None,
    seeds: Annotated[float, typer.Option(help="Replications of each agent.", metavar="N")] = 256,
    horizon: Annotated[float, typer.Option(help="Steps, such as 5000 or 1e6.", metavar="T")] = 5000,
    epsilon: Annotated[
        float | None, typer.Option(help="Use the ergodic mixture. The paper has 1e-3.")
    ] = None,
    key: Annotated[int, typer.Option(help="The seed of all randomness.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="The folder to write.", show_default="results/ENV-TIME")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace results there.")] = False,
    x64: Annotated[bool, typer.Option("--x64", help="Compute with 64-bit floats.")] = False,
) -> None:
    """Run agents on an environment: print a regret table, and write the results and a plot."""
    with _plain_errors(), jax.enable_x64(x64 or jax.config.read("jax_enable_x64")):
        env = canonical_name(env, PRESETS, "environment")
        names = [canonical_name(name, AGENTS, "agent") for name in agent or ["imed-rl"]]
        agents = list(dict.fromkeys(names))
        seeds = whole_number(seeds, "--seeds")
        horizon = whole_number(horizon, "--horizon", most=MAX_HORIZON)
        mdp = make_env(env, epsilon=epsilon)
        settings = {
            "env": env,
            "epsilon": epsilon,
            "agents": agents,
            "seeds": seeds,
            "horizon": horizon,
            "key": key,
            "floats": str(mdp.transitions.dtype),
            "platform": jax.default_backend(),
            "versions": {package: version(package) for package in ("imedrl_jax", "jax")},
        }
        folder = out or Path("results", f"{env}-{datetime.now():%Y%m%d-%H%M%S-%f}")
        report = Report(folder, settings, overwrite)

        results = {}
        for name in agents:
            results[name] = _simulate_with_progress(mdp, name, horizon, seeds, key)
            report.add(name, results[name])
        title = f"{env}{f', epsilon {epsilon:g}' if epsilon else ''}, {seeds:,} seeds"
        report.finish(results, title)
        Console().print(_regret_table(results, f"Regret at T = {horizon:,} on {title}"))
        typer.echo(f"Results and regret.png are in {folder}")


def _simulate_with_progress(mdp: MDP, agent: str, horizon: int, seeds: int, key: int) -> Result:
    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task(f"{agent}: compiling", total=None)

        def show(steps: int) -> None:
            bar.update(task, description=agent, completed=steps, total=seeds * horizon)

        return simulate(mdp, make_agent(agent), horizon, seeds, key, progress=show)


def _regret_table(results: dict[str, Result], title: str) -> Table:
    table = Table("agent", title=title, box=box.SIMPLE_HEAD)
    for heading in ("mean", "std. error", "10%", "median", "90%", "worst"):
        table.add_column(heading, justify="right")
    for agent, result in results.items():
        table.add_row(agent, *(f"{column[-1]:,.2f}" for column in summarise(result)[1:]))
    return table


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Show bad input, warnings and Ctrl-C as one message each, with no traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: typer.echo(f"Warning: {text}", err=True)
            yield
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(130) from None
