"""The CPU's driver: one run after another, each a compiled loop with real branches."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from imedrl_jax._xla.control import once_if, unhoisted
from imedrl_jax._xla.indexing import get
from imedrl_jax._xla.programs import for_cpu
from imedrl_jax.drivers.run import Run, Setup

_BLOCK = 256
"""Steps whose random bits are drawn together."""


def advance(setup: Setup, runs: Run, stops: Int[Array, " runs"], per_run: Any) -> Run:
    """Take each run to its stopping time. `per_run` flags the setup's batched leaves."""

    def each_in_turn(setup: Setup, runs: Run, stops: Array) -> Run:
        def one(i: Array, runs: Run) -> Run:
            own = jax.tree.map(lambda x, varies: get(x, (i,)) if varies else x, setup, per_run)
            run = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, i, keepdims=False), runs)
            run = _advance_one(own, run, get(stops, (i,)))
            return jax.tree.map(lambda x, y: lax.dynamic_update_index_in_dim(x, y, i, 0), runs, run)

        return lax.fori_loop(0, len(stops), one, runs)

    return for_cpu(each_in_turn, setup, runs, stops)


def _advance_one(setup: Setup, run: Run, stop: Array) -> Run:
    def block(run: Run) -> Run:
        first, end = run.time, jnp.minimum(run.time + _BLOCK, stop)
        noise = jax.vmap(run.noise)(first + jnp.arange(_BLOCK, dtype=jnp.int32))

        def step(run: Run) -> Run:
            return setup.step(run, get(noise, (run.time - first,)))

        def segment(run: Run) -> Run:
            """The steps up to the next checkpoint, or to the end of the block."""
            pause = jnp.minimum(end, setup.next_checkpoint(run))
            run = lax.while_loop(
                lambda x: x.time < pause, partial(stretch, setup, step, pause), run
            )
            return record_if_due(setup, run)

        return lax.while_loop(lambda run: run.time < end, segment, run)

    return lax.while_loop(lambda run: run.time < stop, block, replay_if_due(setup, run, stop))


def stretch(setup: Setup, step: Callable[[Run], Run], pause: Array, run: Run) -> Run:
    """One full decision, then as many steps as the agent's shortcut allows before the pause."""
    if not setup.has_shortcut:
        return step(setup.decide(run))
    run = once_if(~run.decided, setup.decide, run)
    return lax.while_loop(lambda run: run.decided & (run.time < pause), step, run)


def record_if_due(setup: Setup, run: Run) -> Run:
    def record(run: Run) -> Run:
        noted = setup.record(unhoisted(run, run.recorded))
        return replace(run, recorded=noted.recorded, history=noted.history)

    return once_if(run.time == setup.next_checkpoint(run), record, run)


def replay_if_due(setup: Setup, run: Run, stop: Array) -> Run:
    """The logged steps come before a run's first."""
    if setup.logged is None:
        return run
    steps = jnp.where((run.time == 0) & (stop > 0), len(setup.logged.state), 0)
    return lax.fori_loop(0, steps, lambda i, run: setup.replay(run, i), run)
