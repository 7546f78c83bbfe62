"""The compiled functions that start, advance and read a group of runs, on one device or many."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from imedrl_jax._xla.compilation import BRIEFLY, IN_PLACE
from imedrl_jax.drivers.run import Run, Setup
from imedrl_jax.drivers.status import read

_RUNS = "runs"

start_one = jax.jit(Setup.start)


class Program:
    """Runs are split evenly over `devices`. With `per_run`, each has a setup of its own.

    Agents that are not `tuned` to XLA get the help of an analysis that slows compilation.
    """

    def __init__(
        self, driver: Callable[..., Any], devices: tuple[Any, ...], per_run: bool, tuned: bool
    ) -> None:
        mesh, axis = Mesh(np.array(devices), (_RUNS,)), 0 if per_run else None
        split, shared = jax.P(_RUNS), jax.P()
        own = split if per_run else shared

        def start(setup: Setup, key: Array, seeds: Array) -> Run:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, seeds)
            return jax.vmap(start_one, (axis, 0))(setup, keys)

        def advance(setup: Setup, runs: Run, stops: Array) -> Run:
            return driver(setup, runs, stops, jax.tree.map(lambda _: per_run, setup))

        def compiled(function: Callable[..., Any], *specs: Any, **options: Any) -> Any:
            if len(devices) > 1:
                sharded = jax.shard_map(mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
                function = sharded(function)
            return jax.jit(function, **options)

        self.start = compiled(start, own, shared, split, compiler_options=BRIEFLY)
        self.advance = compiled(
            advance, own, split, split, donate_argnums=1, compiler_options={} if tuned else IN_PLACE
        )
        self.read = compiled(jax.vmap(read, (axis, 0)), own, split, compiler_options=BRIEFLY)
        self.overheads: dict[Any, float] = {}
        """The seconds that a call costs in itself, for each kind of input that is compiled."""
        self._places = [
            NamedSharding(mesh, x) if len(devices) > 1 else devices[0] for x in (own, split)
        ]

    def place_setup(self, setup: Setup) -> Setup:
        return jax.device_put(setup, self._places[0])

    def place_runs(self, runs: Run) -> Run:
        return jax.device_put(runs, self._places[1])


program_for = functools.cache(Program)
"""The same object each time, so that JAX finds what it has compiled."""
