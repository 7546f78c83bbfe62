"""The GPU's driver: one flat loop, in which each run plans or steps as it needs, under masks."""

from dataclasses import replace
from typing import Any

import jax
from jax import lax
from jaxtyping import Array, Int

from imedrl_jax.kernels.indexing import select
from imedrl_jax.simulation.replication import Experiment, Replication

_TICKS_PER_TEST = 4
"""Asking whether any run is unfinished makes the host wait for the device, so ask rarely."""


def advance(
    experiment: Experiment, runs: Replication, stops: Int[Array, " runs"], per_run: Any
) -> Replication:
    """Take each run to its stopping time. `per_run` flags the experiment's batched leaves."""
    axes = jax.tree.map(lambda flag: 0 if flag else None, per_run)
    tick = jax.vmap(_tick, in_axes=(axes, 0, 0))
    unroll = jax.default_backend() != "cpu"  # on a CPU it only lengthens compilation

    def ticks(runs: Replication) -> Replication:
        return lax.fori_loop(
            0, _TICKS_PER_TEST, lambda _, runs: tick(experiment, runs, stops), runs, unroll=unroll
        )

    return lax.while_loop(lambda runs: (runs.time < stops).any(), ticks, runs)


def _tick(experiment: Experiment, run: Replication, stop: Array) -> Replication:
    """A burst of each stage that is due, and a step if that completes the decision."""
    agent, learner, s, key = experiment.agent, run.learner, run.state, run.agent_key
    ready = run.time < stop
    for stage in agent.stages:
        for _ in range(stage.burst):
            learner = select(ready & stage.needed(learner, s), stage.work(learner, s, key), learner)
        ready &= ~stage.needed(learner, s)
    chosen, action = agent.choose(learner, s, key)
    run = replace(run, learner=select(ready, chosen, learner), action=action)
    return experiment.record(experiment.step(run, run.noise(run.time), ready))
