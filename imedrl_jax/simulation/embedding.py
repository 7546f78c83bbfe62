"""`run`: one replication as a pure function, which keeps its speed under a user's `vmap`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array

from imedrl_jax.agents import Agent, StagedAgent, task_for
from imedrl_jax.mdp import MDP, Task, as_mdp
from imedrl_jax.planning import Solution, solve
from imedrl_jax.simulation import lockstep, serial
from imedrl_jax.simulation.arguments import NEVER, as_key, as_staged, recorded_times
from imedrl_jax.simulation.recipe import Recorder
from imedrl_jax.simulation.replication import Experiment, Replication
from imedrl_jax.simulation.result import Result


def run(
    mdp: MDP,
    agent: Agent,
    key: Any,
    horizon: float,
    *,
    checkpoints: Any = None,
    record: Recorder | None = None,
) -> Result:
    """One replication, for use inside `jit` and `vmap` over keys, MDPs or agents.

    `run(mdp, agent, jax.random.fold_in(key, i), ...)` is replication i of `simulate`. Nothing
    is raised for a run that goes wrong: read `.status`.

    Args:
        mdp: The environment.
        agent: The learner.
        key: A JAX key or an integer seed.
        horizon: The number of steps. It must be static under `jit`.
        checkpoints: The times to record, also static. By default about 200.
        record: As in `simulate`.
    """
    mdp, times = as_mdp(mdp), recorded_times(horizon, checkpoints)
    agent, solution = as_staged(agent, mdp.task), solve(mdp)
    return _run(
        mdp,
        agent,
        task_for(agent, mdp, solution),
        solution,
        as_key(key),
        times,
        record,
        type(agent),
    )


@functools.partial(jax.jit, static_argnames=("record", "kind"))
def _run(
    mdp: MDP,
    agent: StagedAgent,
    task: Task,
    solution: Solution,
    key: Array,
    times: Array,
    record: Recorder | None,
    kind: type,  # keeps the programs of different classes apart, as in `Experiment`
) -> Result:
    experiment = Experiment.of(mdp, agent, task, solution, jnp.append(times, NEVER), record)
    runs = jax.tree.map(lambda x: x[None], experiment.start(key))
    runs = _advance(jax.tree.map(lambda _: False, experiment))(experiment, runs, times[-1:])
    return Result.of(experiment, jax.tree.map(lambda x: x[0], runs)).recorded_at(times)


def _advance(per_run: Any) -> Callable[[Experiment, Replication, Array], Replication]:
    """The platform's driver, for an experiment whose flagged leaves have an axis of runs.

    Each `vmap` around it is folded into that one axis, so the driver schedules all the runs.
    """

    @custom_vmap
    def advance(experiment: Experiment, runs: Replication, stops: Array) -> Replication:
        return lax.platform_dependent(
            cpu=lambda: serial.advance(experiment, runs, stops, per_run),
            default=lambda: lockstep.advance(experiment, runs, stops, per_run),
        )

    @advance.def_vmap
    def _(
        outer: int, mapped: list[Any], experiment: Experiment, runs: Replication, stops: Array
    ) -> tuple[Replication, Any]:
        inner = stops.shape[-1]

        def fold(x: Array, has_outer: bool, has_inner: bool = True) -> Array:
            if not (has_outer or has_inner):
                return x
            x = x if has_outer else x[None]
            x = x if has_inner else x[:, None]
            rest = x.shape[2:]
            return jnp.broadcast_to(x, (outer, inner, *rest)).reshape(outer * inner, *rest)

        runs = _advance(jax.tree.map(bool.__or__, mapped[0], per_run))(
            jax.tree.map(fold, experiment, mapped[0], per_run),
            *jax.tree.map(fold, [runs, stops], list(mapped[1:])),
        )
        runs = jax.tree.map(lambda x: x.reshape(outer, inner, *x.shape[1:]), runs)
        return runs, jax.tree.map(lambda _: True, runs)

    return advance
