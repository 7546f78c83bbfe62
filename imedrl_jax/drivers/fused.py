"""The driver of an NVIDIA GPU: one kernel, in which a thread makes the serial driver's moves."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from imedrl_jax._kernels import Kernel
from imedrl_jax.drivers import serial
from imedrl_jax.drivers.run import Run, Setup

_STRETCH = 8
"""The most steps between two chances to decide, for which the rest of a warp may be waiting."""


def advance(setup: Setup, runs: Run, stops: Int[Array, " runs"], per_run: Any) -> Run:
    """Take each run to its stopping time. `per_run` flags the setup's batched leaves."""
    return kernel(setup, runs, per_run)(runs, (setup, stops))


def kernel(setup: Setup, runs: Run, per_run: Any) -> Kernel:
    return Kernel(_advance_one, runs, (setup, runs.time), (per_run, True))


def _advance_one(run: Run, inputs: tuple[Setup, Array]) -> Run:
    setup, stop = inputs

    def step(run: Run) -> Run:
        return setup.step(run, run.noise(run.time))

    def turn(run: Run) -> Run:
        left = jnp.minimum(stop, setup.next_checkpoint(run)) - run.time
        run = serial.stretch(setup, step, run.time + jnp.minimum(left, _STRETCH), run)
        return serial.record_if_due(setup, run)

    return lax.while_loop(lambda x: x.time < stop, turn, serial.replay_if_due(setup, run, stop))
