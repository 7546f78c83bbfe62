"""The drivers, and which of them runs when none is asked for."""

import warnings
from typing import Any, Literal

import jax

from imedrl_jax._kernels import Kernel, cuda
from imedrl_jax.common.errors import InputError
from imedrl_jax.drivers import fused, lockstep, serial
from imedrl_jax.drivers.run import Run, Setup

Driver = Literal["serial", "fused", "lockstep"]

DRIVERS = {"serial": serial.advance, "fused": fused.advance, "lockstep": lockstep.advance}

_LARGE_TABLE, _MANY_RUNS = 16_384, 2048
"""A thread reads a table entry by entry. Lockstep spreads it over the whole card, which pays until
the runs are enough to fill that."""


def kind_of(device: Any) -> str:
    """It is "cpu", "cuda" for an NVIDIA GPU, or the name of another platform."""
    return "cuda" if "cuda" in device.client.platform_version.lower() else device.platform


def on_accelerator(device: Any, setup: Setup, runs: Run, per_run: Any, count: int) -> Driver:
    """For so many runs on each device. Of the `runs`, only the shapes matter."""
    sizes = [x.size // x.shape[0] for x in jax.tree.leaves(runs.learner)]
    if kind_of(device) != "cuda" or (max(sizes, default=0) > _LARGE_TABLE and count < _MANY_RUNS):
        return "lockstep"
    try:
        cuda.library()
        fused.kernel(setup, runs, per_run)
    except InputError as error:
        message = f"{error} So these runs go in lockstep, which is much slower."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return "lockstep"
    return "fused"


def compiled_kernel(device: Any, setup: Setup, runs: Run, per_run: Any) -> Kernel:
    """The fused driver's, or an `InputError` that says why there can be none."""
    if kind_of(device) not in ("cpu", "cuda"):
        raise InputError("The fused driver needs an NVIDIA GPU or a CPU. Use lockstep.")
    kernel = fused.kernel(setup, runs, per_run)
    kernel.prepare(device)
    return kernel
