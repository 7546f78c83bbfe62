"""One run inside a user's own `jit`, which keeps its speed under `vmap` and on several devices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array

from imedrl_jax._xla.spreading import spread
from imedrl_jax.drivers import choice, serial
from imedrl_jax.drivers.program import start_one
from imedrl_jax.drivers.run import Setup
from imedrl_jax.drivers.status import read

Outcome = tuple[dict[str, Array], Any]
"""What `read` gives, and the agent's final state."""


def run_one(setup: Setup, key: Array, driver: str | None) -> Outcome:
    """To the last of the setup's times but one."""
    found = _batch(jax.tree.map(lambda _: False, setup), driver)(setup, key[None])
    return jax.tree.map(lambda x: x[0], found)


def _batch(per_run: Any, driver: str | None) -> Callable[[Setup, Array], Outcome]:
    """For a setup whose flagged leaves have an axis of runs.

    Each `vmap` around it is folded into that one axis, so the driver schedules all the runs.
    """

    @custom_vmap
    def batch(setup: Setup, keys: Array) -> Outcome:
        return spread(partial(_run_all, per_run, driver), (per_run, True), setup, keys)

    @batch.def_vmap
    def _(outer: int, mapped: list[Any], setup: Setup, keys: Array) -> tuple[Outcome, Any]:
        inner = keys.shape[-1]

        def fold(x: Array, has_outer: bool, has_inner: bool = True) -> Array:
            if not (has_outer or has_inner):
                return x
            x = x if has_outer else x[None]
            x = x if has_inner else x[:, None]
            rest = x.shape[2:]
            return jnp.broadcast_to(x, (outer, inner, *rest)).reshape(outer * inner, *rest)

        found = _batch(jax.tree.map(bool.__or__, mapped[0], per_run), driver)(
            jax.tree.map(fold, setup, mapped[0], per_run), fold(keys, mapped[1])
        )
        found = jax.tree.map(lambda x: x.reshape(outer, inner, *x.shape[1:]), found)
        return found, jax.tree.map(lambda _: True, found)

    return batch


def _run_all(per_run: Any, driver: str | None, setup: Setup, keys: Array) -> Outcome:
    axes = jax.tree.map(lambda flag: 0 if flag else None, per_run)
    runs, device = jax.vmap(start_one, (axes, 0))(setup, keys), jax.local_devices()[0]
    given = setup, runs, jnp.broadcast_to(setup.times[..., -2], len(keys)), per_run
    if driver == "fused":
        choice.compiled_kernel(device, setup, runs, per_run)
    if driver or choice.kind_of(device) == "cpu":
        runs = choice.DRIVERS[driver or "serial"](*given)
    else:
        advance = choice.DRIVERS[choice.on_accelerator(device, setup, runs, per_run, len(keys))]
        runs = lax.platform_dependent(
            cpu=lambda: serial.advance(*given), default=lambda: advance(*given)
        )
    return jax.vmap(read, (axes, 0))(setup, runs), runs.learner
