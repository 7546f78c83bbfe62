"""Stretches that are taken in parallel over time, against the step-by-step driver."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imedrl_jax as ij
from imedrl_jax.simulation import leaps, serial
from imedrl_jax.simulation.replication import Experiment
from tests.common import environment, keys, sparse_mdp


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (sparse_mdp, "imed-rl"),
        pytest.param(
            lambda: environment("four-room"), "imed-rl-optimistic", marks=pytest.mark.slow
        ),
        pytest.param(lambda: environment("grid-8x8"), "imed-rl-lazy", marks=pytest.mark.slow),
    ],
)
def test_a_leap_is_that_many_steps(build, name, x64):
    mdp, agent, never = build(), ij.make_agent(name), jnp.array([2**31 - 1], jnp.int32)
    experiment = Experiment.of(mdp, agent, ij.task_for(agent, mdp), ij.solve(mdp), never)
    shared = jax.tree.map(lambda _: False, experiment)
    step_to = jax.jit(lambda runs, stops: serial.advance(experiment, runs, stops, shared))
    starts = jnp.geomspace(100, 300_000, 40).astype(jnp.int32)
    runs = step_to(jax.jit(jax.vmap(experiment.start))(keys(40)), starts)
    leapt = jax.jit(jax.vmap(lambda run: leaps.leap(experiment, run, run.time + 200, 256)))(runs)
    lengths = np.asarray(leapt.time - runs.time)
    assert lengths.min() == 0
    assert 5 < lengths.max() <= 200
    stepped = step_to(runs, leapt.time)
    chex.assert_trees_all_close(
        replace(leapt, action=stepped.action, decided=stepped.decided), stepped, atol=1e-12
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["river-swim-6", "reward-rich", "ergodic-4x3"])
def test_the_drivers_agree_over_a_long_run(name, x64):
    mdp = environment(name)
    first, second = (
        ij.simulate(mdp, ij.IMEDRL(), 200_000, 2, driver=x) for x in ("serial", "lockstep")
    )
    np.testing.assert_array_equal(first.counts, second.counts)
    np.testing.assert_allclose(first.regret, second.regret, rtol=1e-12)
