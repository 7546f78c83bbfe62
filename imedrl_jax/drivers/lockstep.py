"""The GPU's driver: all runs move together, under masks.

In each tick, every run does some units of the light planning that it needs, and steps if its
decision is complete. Work with a loop of its own is heavy: runs that need it wait, and then get it
together. An agent with no shortcut, whose `choose` is all that it has, decides in every tick.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from imedrl_jax._xla.control import once_if
from imedrl_jax._xla.indexing import masked
from imedrl_jax._xla.programs import has_loop
from imedrl_jax.agents.base import as_action, is_staged
from imedrl_jax.drivers.run import Run, Setup

_TICKS_PER_TEST = 4
"""Asking whether any run is unfinished makes the host wait for the device, so ask rarely."""

_FIRST_UNITS = 4
"""Of the first stage in a tick. It is the planning, whose units are many."""

_PATIENCE = 32
"""Heavy work is due once the runs have waited this many ticks on average."""


class _Place(NamedTuple):
    """How far a run's decision has got."""

    stage: Array
    waiting: Array  # for heavy work


def advance(setup: Setup, runs: Run, stops: Int[Array, " runs"], per_run: Any) -> Run:
    """Take each run to its stopping time. `per_run` flags the setup's batched leaves."""
    setup, axes = _with_own_parameters(setup, per_run, len(stops))
    unroll = jax.default_backend() != "cpu"  # on a CPU it only lengthens compilation

    def each(move: Callable[..., Any], *args: Any) -> Any:
        return jax.vmap(move, in_axes=(axes, *[0] * len(args)))(setup, *args)

    def is_heavy(stage: int | None) -> bool:
        return has_loop(partial(each, partial(_work, stage)), runs)

    stages = len(setup.agent.stages) if is_staged(setup.agent) else 0
    heavy = [*map(is_heavy, range(stages)), setup.has_shortcut and is_heavy(None)]

    def ticks(carry: tuple[Run, _Place, Array]) -> tuple[Run, _Place, Array]:
        def tick(_: Array, now: tuple[Run, _Place]) -> tuple[Run, _Place]:
            return each(partial(_tick, heavy), *now, stops)

        runs, places = lax.fori_loop(0, _TICKS_PER_TEST, tick, carry[:2], unroll=unroll)
        share = jnp.mean(places.waiting, where=runs.time < stops, dtype=float)
        return runs, places, carry[2] + _TICKS_PER_TEST * share

    def can_wait(carry: tuple[Run, _Place, Array]) -> Array:
        runs, places, waited = carry
        return (~places.waiting & (runs.time < stops)).any() & (waited < _PATIENCE)

    def one_round(now: tuple[Run, _Place]) -> tuple[Run, _Place]:
        runs, places, _ = lax.while_loop(can_wait, ticks, (*now, jnp.zeros(())))
        return each(partial(_heavy_work, heavy), runs, places)

    if setup.logged is not None:
        fresh = (runs.time == 0) & (stops > 0)

        def replay(i: Array, runs: Run) -> Run:
            return each(lambda own, x, due: masked(due, partial(own.replay, i=i), x), runs, fresh)

        runs = lax.fori_loop(0, setup.logged.state.shape[-1] * fresh.any(), replay, runs)
    places = _Place(jnp.zeros_like(stops), jnp.zeros(len(stops), bool))
    return lax.while_loop(lambda now: (now[0].time < stops).any(), one_round, (runs, places))[0]


def _with_own_parameters(setup: Setup, per_run: Any, count: int) -> tuple[Setup, Any]:
    """A `cond` on a number that all runs share would stay a branch, which the host waits for."""
    flags = jax.tree.map(lambda x, own: own or jnp.ndim(x) == 0, setup, per_run)
    setup = jax.tree.map(lambda x: jnp.full(count, x) if jnp.ndim(x) == 0 else x, setup)
    return setup, jax.tree.map(lambda flag: 0 if flag else None, flags)


def _work(stage: int | None, setup: Setup, run: Run) -> Run:
    """A unit of that stage or, with None, the choice that follows them all."""
    agent, now = setup.agent, (run.learner, run.state, run.agent_key)
    if stage is not None:
        return replace(run, learner=agent.stages[stage].work(*now))
    learner, action = (agent.choose if is_staged(agent) else agent.act)(*now)
    return replace(run, learner=learner, action=as_action(action), decided=jnp.bool(True))


def _needs(stage: int, setup: Setup, at: Array, run: Run) -> Array:
    return (at == stage) & setup.agent.stages[stage].needed(run.learner, run.state)


def _tick(
    heavy: list[bool], setup: Setup, run: Run, place: _Place, stop: Array
) -> tuple[Run, _Place]:
    at = jnp.where((run.time < stop) & ~run.decided, place.stage, -1)
    for stage, is_heavy in enumerate(heavy[:-1]):
        for _ in range(0 if is_heavy else 1 if stage else _FIRST_UNITS):
            run = masked(_needs(stage, setup, at, run), partial(_work, stage, setup), run)
        at += (at == stage) & ~_needs(stage, setup, at, run)
    if not heavy[-1]:
        run = masked(at == len(heavy) - 1, partial(_work, None, setup), run)
    place = _Place(jnp.where(run.decided, 0, at), (at >= 0) & jnp.array(heavy)[at])
    step = partial(setup.step, noise=run.noise(run.time))
    run = masked(run.decided & (run.time < stop), step, run)
    only_if = once_if if setup.recorder and has_loop(setup.record, run) else masked
    return only_if(run.time == setup.next_checkpoint(run), setup.record, run), place


def _heavy_work(heavy: list[bool], setup: Setup, run: Run, place: _Place) -> tuple[Run, _Place]:
    at = jnp.where(place.waiting, place.stage, -1)
    for stage in (x for x, is_heavy in enumerate(heavy[:-1]) if is_heavy):
        run = lax.while_loop(partial(_needs, stage, setup, at), partial(_work, stage, setup), run)
    if heavy[-1]:
        run = masked(at == len(heavy) - 1, partial(_work, None, setup), run)
    return run, place._replace(waiting=jnp.bool(False))
