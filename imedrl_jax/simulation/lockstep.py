"""The GPU's driver: all runs move together, under masks.

Where planning is small and frequent, there is one flat loop in which each run plans or steps as
it needs, and leaps when it can. Where it is large and rare, runs that need a plan wait, and then
get theirs together.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from imedrl_jax.agents.base import finish
from imedrl_jax.kernels.indexing import select
from imedrl_jax.simulation import leaps
from imedrl_jax.simulation.replication import Experiment, Replication

_TICKS_PER_TEST = 4
"""Asking whether any run is unfinished makes the host wait for the device, so ask rarely."""

_PATIENCE = 32
"""A round of planning is due once the runs have waited this many ticks on average."""


def advance(
    experiment: Experiment, runs: Replication, stops: Int[Array, " runs"], per_run: Any
) -> Replication:
    """Take each run to its stopping time. `per_run` flags the experiment's batched leaves."""
    axes = jax.tree.map(lambda flag: 0 if flag else None, per_run)
    unroll = jax.default_backend() != "cpu"  # on a CPU it only lengthens compilation

    def each(move: Callable[..., Replication], runs: Replication) -> Replication:
        return jax.vmap(move, in_axes=(axes, 0, 0))(experiment, runs, stops)

    def ticks(tick: Callable[..., Replication], runs: Replication) -> Replication:
        return lax.fori_loop(0, _TICKS_PER_TEST, lambda _, x: each(tick, x), runs, unroll=unroll)

    def one_round(runs: Replication) -> Replication:
        def follow(carry: tuple[Replication, Array]) -> tuple[Replication, Array]:
            runs = ticks(_follow, carry[0])
            waiting = jnp.mean(~runs.decided, where=runs.time < stops, dtype=float)
            return runs, carry[1] + _TICKS_PER_TEST * waiting

        def can_wait(carry: tuple[Replication, Array]) -> Array:
            runs, waited = carry
            return (runs.decided & (runs.time < stops)).any() & (waited < _PATIENCE)

        return lax.while_loop(can_wait, follow, (each(_decide, runs), jnp.zeros(())))[0]

    def flat(runs: Replication) -> Replication:
        runs = each(_rare_stages, ticks(_plan_or_step, runs))
        if length := leaps.length_for(experiment, len(stops)):
            leap = functools.partial(each, functools.partial(leaps.leap, length=length))
            due = runs.time.max() >= leaps.warm_up(experiment)
            # This loop runs at most once. For a `cond`, XLA would copy the carry.
            runs, _ = lax.while_loop(
                lambda x: x[1], lambda x: (leap(x[0]), jnp.bool(False)), (runs, due)
            )
        return runs

    body = one_round if experiment.agent.plans_rarely else flat
    return lax.while_loop(lambda runs: (runs.time < stops).any(), body, runs)


def _plan_or_step(experiment: Experiment, run: Replication, stop: Array) -> Replication:
    """A burst of each stage that is due, and a step if that completes the decision."""
    agent, learner, s, key = experiment.agent, run.learner, run.state, run.agent_key
    ready = run.time < stop
    for stage in agent.stages:
        for _ in range(stage.burst):
            learner = select(ready & stage.needed(learner, s), stage.work(learner, s, key), learner)
        ready &= ~stage.needed(learner, s)
    chosen, action = agent.choose(learner, s, key)
    run = replace(
        run, learner=select(ready, chosen, learner), action=action, decided=jnp.bool(False)
    )
    return experiment.record(experiment.step(run, run.noise(run.time), ready))


def _rare_stages(experiment: Experiment, run: Replication, stop: Array) -> Replication:
    learner = run.learner
    for stage in (x for x in experiment.agent.stages if x.burst == 0):
        learner = finish(stage, learner, run.state, run.agent_key)
    return replace(run, learner=learner)


def _decide(experiment: Experiment, run: Replication, stop: Array) -> Replication:
    return select(~run.decided & (run.time < stop), experiment.decide(run), run)


def _follow(experiment: Experiment, run: Replication, stop: Array) -> Replication:
    """A step, if the action is known."""
    ready = run.decided & (run.time < stop)
    run = experiment.record(experiment.step(run, run.noise(run.time), ready))
    return select(ready, experiment.recall(run), run)
