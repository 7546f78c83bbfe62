"""`imedrl sweep`."""

import itertools
import re
from contextlib import nullcontext

import jax
import numpy as np

from imedrl_jax.cli.agent_text import read_agents
from imedrl_jax.cli.environment import Environment
from imedrl_jax.cli.report import SWEEP_FILE, Report
from imedrl_jax.cli.resuming import continued
from imedrl_jax.cli.settings import Settings
from imedrl_jax.common.errors import InputError
from imedrl_jax.common.progress import progress_bar
from imedrl_jax.experiments.design import Design
from imedrl_jax.experiments.grid import Sweep
from imedrl_jax.experiments.simulating import complete
from imedrl_jax.experiments.team import Team
from imedrl_jax.plotting import plot_heatmap, plot_sweep

MAX_VALUES = 10_000


def sweep(
    environments: list[Environment],
    settings: Settings,
    epsilon: str | None,
    vary: list[str],
    team: Team,
) -> None:
    mdps = {environment.name: environment.mdp for environment in environments}
    first = environments[0]
    if len(mdps) < len(environments):
        raise InputError("Two of the environments have the same name.")
    agents = read_agents(settings.agents, first.mdp)
    parameters = {name: read_values(text) for name, _, text in (x.partition("=") for x in vary)}
    if len(parameters) < len(vary):
        raise InputError("--vary names a parameter twice. List its values together.")
    design = Design.of(
        mdps if len(mdps) > 1 else first.mdp,
        agents,
        settings.horizon,
        settings.seeds,
        settings.key,
        epsilon=None if epsilon is None else read_values(epsilon),
        parameters=parameters,
    )
    if len(design.axes) == 1:
        raise InputError(
            "There is nothing to sweep: give --epsilon, --vary or several environments."
        )
    recorded = {"env": list(mdps), "axes": design.axes} | settings.recorded
    replaces = settings.overwrite or settings.resume
    report = Report(settings.out, f"sweep-{first.name}", recorded, replaces) if team.leads else None
    with report or nullcontext():
        design = continued({SWEEP_FILE: design}, settings, report)[SWEEP_FILE]
        saving = report.saving(SWEEP_FILE) if report else nullcontext()
        with saving as save, progress_bar(design.steps, "sweep", disable=None) as progress:
            found = complete(design, save, progress, team=team)
        if report:
            title = f"{', '.join(mdps)}, {settings.seeds:,} seeds"
            settings.print_summary(title, found, next(iter(agents)))
            found.to_csv(report.folder / "sweep.csv", overwrite=True)
            _draw(report, found, title)
            report.announce("Results and sweep.png", settings.table)


def join_hosts(coordinator: str | None, hosts: int | None, host: int | None) -> None:
    if (coordinator, hosts, host) == (None, None, None):
        return
    if not re.fullmatch(r".+:\d+", coordinator or "") or hosts is None or host not in range(hosts):
        raise InputError(
            "Give --coordinator ADDRESS:PORT, --hosts N, and a --host from 0 to N − 1."
        )
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    # The coordinator listens at that address alone, and no cluster service is asked anything.
    jax.distributed.initialize(
        coordinator,
        hosts,
        host,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )


def read_values(text: str) -> list[float]:
    """Numbers, and log ranges FIRST:LAST:COUNT, with commas between them."""
    values: list[float] = []
    for item in re.split(r"[,;\s]+", text.strip("[],; ")):
        try:
            first, *rest = map(float, item.split(":"))
            if rest:
                last, count = rest
                if not (first > 0 < last < np.inf and count % 1 == 0 and 2 <= count <= MAX_VALUES):
                    raise ValueError(item)
            values += (
                [float(f"{x:.12g}") for x in np.geomspace(first, last, int(count))]
                if rest
                else [first]
            )
        except ValueError:
            raise InputError(
                f"{item!r} is neither a number nor a log range such as 1e-4:1e-1:7, which has "
                f"positive ends and 2 to {MAX_VALUES:,} values. Write --vary as NAME=VALUES."
            ) from None
    return values


def _draw(report: Report, found: Sweep, title: str) -> None:
    """Curves for one axis. For more, a heat map for each agent, at the others' first labels."""
    x, *others = list(found.axes)[1:]
    if not others:
        with report.picture("sweep", (6.4, 4.2)) as figure:
            plot_sweep(found, x, figure.subplots()).set_title(title, parse_math=False)
        return
    agents, fixed = found.axes["agent"], {name: found.axes[name][0] for name in others[1:]}
    with report.picture("sweep", (5.4 * len(agents), 4.2)) as figure:
        for ax, agent in zip(
            figure.subplots(1, len(agents), squeeze=False)[0], agents, strict=True
        ):
            heading = ", ".join([agent, *itertools.starmap("{} {}".format, fixed.items())])
            plot_heatmap(found, x, others[0], ax, agent=agent, **fixed).set_title(
                heading, parse_math=False
            )
