"""`simulate` and `sweep`, which is the same for every cell of a grid."""

import contextlib
import hashlib
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from imedrl_jax.agents import Agent
from imedrl_jax.common.errors import InputError
from imedrl_jax.common.files import PathLike
from imedrl_jax.common.progress import progress_bar
from imedrl_jax.drivers.choice import Driver
from imedrl_jax.drivers.run import Recorder
from imedrl_jax.drivers.status import Status
from imedrl_jax.experiments.cells import Cells
from imedrl_jax.experiments.design import Design
from imedrl_jax.experiments.grid import Sweep
from imedrl_jax.experiments.hosts import together
from imedrl_jax.experiments.job import Job
from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.saving import autosaving
from imedrl_jax.experiments.storage import fingerprint
from imedrl_jax.experiments.team import Team
from imedrl_jax.mdp import MDP

Progress = bool | Callable[[int], object] | None


def simulate(
    mdp: MDP,
    agent: Agent,
    horizon: float,
    seeds: float = 256,
    key: Any = 0,
    *,
    checkpoints: Any = None,
    record: Recorder | None = None,
    logged: Any = None,
    autosave: PathLike | None = None,
    resumable: bool = True,
    progress: Progress = None,
    driver: Driver | None = None,
    devices: Sequence[Any] | None = None,
) -> Result:
    """Run independent replications of an agent, on all the CPU's cores or on all the GPUs.

    Replication i depends only on `key`, i, the MDP and the agent. Agents that are given the same
    key meet the same randomness in the environment, so their comparison is paired.

    Args:
        mdp: The environment.
        agent: The learner: any object with pure `init`, `act` and `update` methods.
        horizon: The number of steps of each replication, such as 5000 or 1e6.
        seeds: The number of replications.
        key: A JAX key or an integer seed.
        checkpoints: The times to record, besides the horizon. By default about 200.
        record: A pure function of the agent's state and the last transition, which returns a
            dict of arrays. Its values at the checkpoints become `records`.
        logged: Steps that every run's agent learns from first: a `Transition` of lists, or a
            table with its fields as columns. They count in neither the regret nor the visits.
        autosave: A new file, which is written as the runs go, if they are stopped, and at the end.
        resumable: Whether to keep each run's final state, for `resume` and `final_state`.
        progress: True for a bar. A function is called a few times a second with the steps done,
            out of seeds × horizon.
        driver: By default "serial" on a CPU, "fused" on an NVIDIA GPU where that suits the job,
            and otherwise "lockstep".
        devices: Those to spread the replications over. By default all of this host's.

    Returns:
        NumPy arrays, with a row for each replication.

    >>> import imedrl_jax as ij
    >>> mdp = ij.make_env("river-swim-6")
    >>> result = ij.simulate(mdp, ij.IMEDRL(), 500, seeds=4, checkpoints=[10])
    >>> result.times.tolist(), result.regret.shape
    ([10, 500], (4, 2))
    """
    design = Design.of_one(mdp, agent, horizon, seeds, key, checkpoints, record, logged)
    with autosaving(autosave) as save:
        return complete(design, save, progress, driver, devices, resumable)


def sweep(
    mdp: MDP | Sequence[MDP] | Mapping[str, MDP],
    agents: Mapping[str, Any],
    epsilon: Any = None,
    horizon: float = 5000,
    seeds: float = 256,
    key: Any = 0,
    *,
    parameters: Mapping[str, Any] | None = None,
    checkpoints: Any = None,
    logged: Any = None,
    autosave: PathLike | None = None,
    resumable: bool = True,
    progress: Progress = None,
    driver: Driver | None = None,
    devices: Sequence[Any] | None = None,
) -> Sweep:
    """`simulate` in every cell of a grid, with one compilation for each agent.

    Regret is measured against each cell's own optimum. All cells share `key`, so any two are
    paired. After `jax.distributed.initialize`, every process must make the same call, and each
    gets the whole result. The other arguments are those of `simulate`.

    Args:
        mdp: One MDP, or several of one shape: a list, a dict by label, or a stacked pytree.
        agents: Agents by label.
        epsilon: Values for `mix`.
        parameters: Values by the name of a numeric parameter, for every agent that has it.

    >>> import imedrl_jax as ij
    >>> mdp = ij.make_env("river-swim-6")
    >>> found = sweep(mdp, {"IMED-RL": ij.IMEDRL()}, [0, 0.01], horizon=500, seeds=4)
    >>> found.axes, found.sel(epsilon=0.01).counts.shape
    ({'agent': ('IMED-RL',), 'epsilon': (0.0, 0.01)}, (4, 6, 2))
    """
    with together() as team, autosaving(autosave if team.leads else None) as save:
        grid = epsilon, parameters
        design = Design.of(mdp, agents, horizon, seeds, key, checkpoints, None, logged, *grid)
        return complete(design, save, progress, driver, devices, resumable, team)


def complete(
    design: Design,
    save: Callable[[Any], object] | None = None,
    progress: Progress = None,
    driver: str | None = None,
    devices: Sequence[Any] | None = None,
    resumable: bool = True,
    team: Team | None = None,
) -> Any:
    """Take every run to its horizon. `save` is called now and then, on errors and at the end."""
    team, done = team or Team(), 0
    if team.size > 1 and len({x for (x,) in team.gather([_digest_of(design)])}) > 1:
        raise InputError("Every host must run the same sweep, from the same saved state if any.")
    bar = progress_bar(design.steps) if progress is True else contextlib.nullcontext(progress)
    with bar as report:
        # Nothing is compiled until every agent is known to fit every cell, and nothing runs either.
        cells = {label: Cells(recipe) for label, recipe in design.recipes.items()}
        how = driver, devices, resumable, team
        jobs = {label: Job(x, design.earlier.get(label), *how) for label, x in cells.items()}

        def so_far() -> Result | Sweep:
            return design.assemble({label: job.result for label, job in jobs.items()})

        for label, job in jobs.items():
            job.run((lambda: save(so_far())) if save else None, report, done)
            done += design.recipes[label].steps
            if faults := Status(int(np.bitwise_or.reduce(status := job.result.status))):
                affected = f"In {np.count_nonzero(status)} of {len(status)} runs"
                warnings.warn(f"{affected}: {faults.advice}", RuntimeWarning, stacklevel=3)
    return so_far()


def _digest_of(design: Design) -> str:
    """Of what hosts must have in common, for their runs to make one sweep."""
    recipes = [[fingerprint(x), x.times.tolist()] for x in design.recipes.values()]
    earlier = [[x.status.tolist(), x.times.tolist()] for x in design.earlier.values()]
    return hashlib.sha256(json.dumps([design.axes, recipes, earlier]).encode()).hexdigest()
