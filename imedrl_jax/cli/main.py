"""The `imedrl` command: its options, and how it reports errors."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Env = Annotated[str, typer.Argument(help="A name from `imedrl list`, or a file.", metavar="ENV")]
Agents = Annotated[
    list[str] | None,
    typer.Option(
        "--agent",
        help="A name from `imedrl list` or your own MODULE.CLASS, with any parameters: "
        '"psrl:prior=0.1". Repeat to compare.',
        show_default="imed-rl",
    ),
]
Seeds = Annotated[float, typer.Option(help="Replications of each agent.", metavar="N")]
Horizon = Annotated[float, typer.Option(help="Steps, such as 5000 or 1e6.", metavar="T")]
Epsilon = Annotated[float | None, typer.Option(help="Use the ergodic mixture. The paper has 1e-3.")]
Key = Annotated[int, typer.Option(help="The seed of all randomness.")]
Out = Annotated[
    Path | None, typer.Option(help="The folder to write.", show_default="a new one in results/")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Delete the results there.")]
Resume = Annotated[
    bool,
    typer.Option(
        "--resume",
        help="Continue the runs there, to the same or a later horizon. With --overwrite, start "
        "afresh if they are of another experiment.",
    ),
]
Table = Annotated[
    str, typer.Option(help="Print the table as text, csv or latex.", metavar="FORMAT")
]
Paired = Annotated[
    bool, typer.Option("--paired", help="Show each agent's paired difference from the first.")
]
X64 = Annotated[bool, typer.Option("--x64", help="Compute with 64-bit floats.")]
Device = Annotated[
    str | None,
    typer.Option(help="Where to compute.", metavar="cpu|gpu", show_default="a GPU if there is one"),
]


@app.callback()
def main() -> None:
    """Simulate regret in average-reward MDPs."""


@app.command()
def run(
    context: typer.Context,
    env: Env,
    agents: Agents = None,
    seeds: Seeds = 256,
    horizon: Horizon = 5000,
    epsilon: Epsilon = None,
    key: Key = 0,
    log_x: Annotated[bool, typer.Option("--log-x", help="Plot time on a log axis.")] = False,
    log_y: Annotated[bool, typer.Option("--log-y", help="Plot regret on a log axis.")] = False,
    visits: Annotated[
        bool, typer.Option("--visits", help="Also draw the optimal policy and each agent's visits.")
    ] = False,
    table: Table = "text",
    paired: Paired = False,
    out: Out = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    x64: X64 = False,
    device: Device = None,
) -> None:
    """Run agents on an environment: print a regret table, and write the results and a plot."""
    with _command(x64, device):
        from imedrl_jax.cli.environment import Environment
        from imedrl_jax.cli.run import run
        from imedrl_jax.cli.settings import Settings

        settings = Settings.read(context.params)
        run(Environment.read(env, epsilon), settings, log_x=log_x, log_y=log_y, visits=visits)


@app.command()
def sweep(
    context: typer.Context,
    envs: Annotated[
        list[str], typer.Argument(help="Names or files, all of one shape.", metavar="ENV...")
    ],
    agents: Agents = None,
    epsilon: Annotated[
        str | None,
        typer.Option(help="Values, and log ranges: 0,1e-4:1e-1:7.", metavar="VALUES"),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            help="An agent's parameter: prior=0.1,1. Repeat for more.", metavar="NAME=VALUES"
        ),
    ] = None,
    seeds: Seeds = 256,
    horizon: Horizon = 5000,
    key: Key = 0,
    table: Table = "text",
    paired: Paired = False,
    out: Out = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    x64: X64 = False,
    device: Device = None,
    coordinator: Annotated[
        str | None,
        typer.Option(help="To use several hosts: that of host 0.", metavar="ADDRESS:PORT"),
    ] = None,
    hosts: Annotated[int | None, typer.Option(help="How many hosts there are.", min=1)] = None,
    host: Annotated[int | None, typer.Option(help="This host's number, from 0.", min=0)] = None,
) -> None:
    """Run agents over a grid of mixtures, parameters and environments."""
    with _command(x64):
        from imedrl_jax.cli.environment import Environment
        from imedrl_jax.cli.settings import Settings
        from imedrl_jax.cli.sweep import join_hosts, sweep
        from imedrl_jax.experiments.hosts import together

        settings = Settings.read(context.params)
        join_hosts(coordinator, hosts, host)
        _use(device)  # which may start JAX, and so must come after the hosts have met
        with together() as team:
            sweep(list(map(Environment.read, envs)), settings, epsilon, vary or [], team)


@app.command()
def analyze(
    env: Env,
    epsilon: Epsilon = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every pair.")] = False,
    device: Device = None,
) -> None:
    """Print an environment's class, gain, span, diameter and regret lower bounds."""
    with _command(x64=True, device=device):
        from imedrl_jax.cli.analyze import describe
        from imedrl_jax.cli.environment import Environment

        describe(Environment.read(env, epsilon), as_json)


@app.command()
def paper(
    figures: Annotated[
        list[str] | None,
        typer.Argument(
            help="2 to 9, table-1 or table-2.", metavar="[FIGURE]...", show_default="all"
        ),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="8 replications, to a twentieth of each horizon.")
    ] = False,
    seeds: Annotated[
        float | None,
        typer.Option(
            help="Replications of every agent.",
            metavar="N",
            show_default="256; 64 for psrl and ucrl3 in Figure 7",
        ),
    ] = None,
    key: Key = 0,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Reproduce the figures and tables of the IMED-RL paper."""
    with _command(device=device):
        from imedrl_jax.cli.paper import reproduce

        reproduce(figures or [], quick=quick, seeds=seeds, key=key, out=out, overwrite=overwrite)


@app.command("list")
def list_(
    name: Annotated[
        str | None,
        typer.Argument(help="agents, environments, or the name of one.", metavar="[NAME]"),
    ] = None,
) -> None:
    """Describe the agents, their parameters and the environments."""
    with _command():
        from imedrl_jax.cli.listing import describe

        describe(name)


@contextmanager
def _command(x64: bool = False, device: str | None = None) -> Iterator[None]:
    """Set up JAX, and show bad input, warnings and Ctrl-C as one message each."""
    import jax

    from imedrl_jax.common.errors import InputError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("imedrl_jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        with warnings.catch_warnings(), jax.enable_x64(x64 or jax.config.read("jax_enable_x64")):
            warnings.showwarning = lambda text, *_: typer.echo(f"Warning: {text}", err=True)
            _use(device)
            yield
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(130) from None


def _use(device: str | None) -> None:
    import jax

    from imedrl_jax.common.errors import InputError, canonical_name

    if device is None:
        return
    if canonical_name(device, ("cpu", "gpu"), "device") == "cpu":
        jax.config.update("jax_platforms", "cpu")
    elif jax.default_backend() != "gpu":
        raise InputError(
            "JAX finds no GPU. It needs NVIDIA's driver, and imedrl_jax's extra cuda13 or cuda12."
        )
