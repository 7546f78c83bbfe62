"""`simulate`: many replications of one agent on one MDP."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

from imedrl_jax.agents import Agent
from imedrl_jax.errors import InputError, is_concrete, whole_number
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.simulation.arguments import as_key, recorded_times
from imedrl_jax.simulation.job import Options, complete
from imedrl_jax.simulation.recipe import Recipe, Recorder
from imedrl_jax.simulation.resources import check_room_for_results
from imedrl_jax.simulation.result import Result
from imedrl_jax.simulation.saving import autosaving


def simulate(
    mdp: MDP,
    agent: Agent,
    horizon: float,
    seeds: float = 256,
    key: Any = 0,
    *,
    checkpoints: Any = None,
    record: Recorder | None = None,
    autosave: str | os.PathLike[str] | None = None,
    resumable: bool = True,
    progress: Callable[[int], object] | None = None,
    driver: Literal["serial", "lockstep"] | None = None,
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
        autosave: A new file, which is written as the runs go, if they are stopped, and at the end.
        resumable: Whether to keep each run's final state, so that `resume` need not repeat it.
        progress: Called a few times a second with the steps done, out of seeds × horizon.
        driver: By default "serial" on a CPU, and "lockstep" on anything else.
        devices: Those to spread the replications over. By default all of this host's.

    Returns:
        NumPy arrays, with a row for each replication.

    >>> import imedrl_jax as ij
    >>> mdp = ij.make_env("river-swim-6")
    >>> result = ij.simulate(mdp, ij.IMEDRL(), 500, seeds=4, checkpoints=[10])
    >>> result.times.tolist(), result.regret.shape
    ([10, 500], (4, 2))
    """
    blank = unstarted(mdp, agent, horizon, seeds, key, checkpoints, record)
    with autosaving(autosave) as save:
        options = Options(
            progress=progress, save=save, driver=driver, devices=devices, resumable=resumable
        )
        return complete(blank, options)


def unstarted(
    mdp: Any,
    agent: Any,
    horizon: Any,
    seeds: Any,
    key: Any,
    checkpoints: Any = None,
    record: Recorder | None = None,
) -> Result:
    """The result that `simulate` completes, from its arguments."""
    mdp, times, key = as_mdp(mdp), recorded_times(horizon, checkpoints), as_key(key)
    if not is_concrete(mdp, agent, key):
        raise InputError("simulate is a loop on the host. Under jit or vmap, use run.")
    recipe = Recipe(
        mdp=mdp, agent=agent, key=key, seeds=whole_number(seeds, "seeds"), record=record
    )
    check_room_for_results([recipe], len(times))
    return Result.blank(recipe, times)
