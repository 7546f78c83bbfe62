"""The platform's driver inside a user's own `jit`, where it keeps its speed under `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array

from imedrl_jax.drivers import lockstep, serial
from imedrl_jax.drivers.run import Run, Setup


def advance_one(setup: Setup, run: Run, stop: Array) -> Run:
    runs, stops = jax.tree.map(lambda x: x[None], (run, stop))
    runs = _advance(jax.tree.map(lambda _: False, setup))(setup, runs, stops)
    return jax.tree.map(lambda x: x[0], runs)


def _advance(per_run: Any) -> Callable[[Setup, Run, Array], Run]:
    """The platform's driver, for a setup whose flagged leaves have an axis of runs.

    Each `vmap` around it is folded into that one axis, so the driver schedules all the runs.
    """

    @custom_vmap
    def advance(setup: Setup, runs: Run, stops: Array) -> Run:
        return lax.platform_dependent(
            cpu=lambda: serial.advance(setup, runs, stops, per_run),
            default=lambda: lockstep.advance(setup, runs, stops, per_run),
        )

    @advance.def_vmap
    def _(outer: int, mapped: list[Any], setup: Setup, runs: Run, stops: Array) -> tuple[Run, Any]:
        inner = stops.shape[-1]

        def fold(x: Array, has_outer: bool, has_inner: bool = True) -> Array:
            if not (has_outer or has_inner):
                return x
            x = x if has_outer else x[None]
            x = x if has_inner else x[:, None]
            rest = x.shape[2:]
            return jnp.broadcast_to(x, (outer, inner, *rest)).reshape(outer * inner, *rest)

        runs = _advance(jax.tree.map(bool.__or__, mapped[0], per_run))(
            jax.tree.map(fold, setup, mapped[0], per_run),
            *jax.tree.map(fold, [runs, stops], list(mapped[1:])),
        )
        runs = jax.tree.map(lambda x: x.reshape(outer, inner, *x.shape[1:]), runs)
        return runs, jax.tree.map(lambda _: True, runs)

    return advance
