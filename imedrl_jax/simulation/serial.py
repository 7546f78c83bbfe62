"""The CPU's driver: one replication after another, each a compiled loop with real branches."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from imedrl_jax.kernels.compilation import one_function
from imedrl_jax.kernels.indexing import get
from imedrl_jax.simulation.replication import Experiment, Replication

_BLOCK = 256
"""Steps whose random bits are drawn together."""


def advance(
    experiment: Experiment, runs: Replication, stops: Int[Array, " runs"], per_run: Any
) -> Replication:
    """Take each run to its stopping time. `per_run` flags the experiment's batched leaves."""
    leaves, structure = jax.tree.flatten(experiment)
    flags = jax.tree.leaves(per_run)

    def each_in_turn(leaves: list[Array], runs: Replication, stops: Array) -> Replication:
        def one(i: Array, runs: Replication) -> Replication:
            own = [get(x, (i,)) if varies else x for x, varies in zip(leaves, flags, strict=True)]
            run = jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, i, keepdims=False), runs)
            run = _advance_one(jax.tree.unflatten(structure, own), run, get(stops, (i,)))
            return jax.tree.map(lambda x, y: lax.dynamic_update_index_in_dim(x, y, i, 0), runs, run)

        return lax.fori_loop(0, len(stops), one, runs)

    whole = experiment.agent.compiles_whole and experiment.recorder is None
    return (one_function(each_in_turn) if whole else each_in_turn)(leaves, runs, stops)


def _advance_one(experiment: Experiment, run: Replication, stop: Array) -> Replication:
    def block(run: Replication) -> Replication:
        first, end = run.time, jnp.minimum(run.time + _BLOCK, stop)
        noise = jax.vmap(run.noise)(first + jnp.arange(_BLOCK, dtype=jnp.int32))

        def step(run: Replication) -> Replication:
            return experiment.recall(experiment.step(run, get(noise, (run.time - first,))))

        def segment(run: Replication) -> Replication:
            """The steps up to the next checkpoint, or to the end of the block."""
            pause = jnp.minimum(end, experiment.next_checkpoint(run))

            def stretch(run: Replication) -> Replication:
                """One full decision, then as many steps as the agent's shortcut allows."""
                # This loop runs at most once. For a `cond`, XLA would copy the carry.
                run = lax.while_loop(lambda run: ~run.decided, experiment.decide, run)
                return lax.while_loop(lambda run: run.decided & (run.time < pause), step, run)

            return experiment.record(lax.while_loop(lambda run: run.time < pause, stretch, run))

        return lax.while_loop(lambda run: run.time < end, segment, run)

    return lax.while_loop(lambda run: run.time < stop, block, run)
