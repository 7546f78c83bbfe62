"""The compiled functions that start, advance and read a group of runs, on one device or many."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from imedrl_jax.simulation.replication import Experiment, Replication
from imedrl_jax.simulation.result import Result

_RUNS = "runs"


@jax.jit
def start_one(experiment: Experiment, key: Array) -> Replication:
    """With no weak types, so that a run restored from the host needs no other program."""
    return jax.tree.map(lambda x: x.astype(x.dtype) if x.weak_type else x, experiment.start(key))


class Program:
    """Runs are split evenly over `devices`. With `per_run`, each has an experiment of its own."""

    def __init__(self, driver: Callable[..., Any], devices: tuple[Any, ...], per_run: bool) -> None:
        mesh, axis = Mesh(np.array(devices), (_RUNS,)), 0 if per_run else None
        split, shared = jax.P(_RUNS), jax.P()
        own = split if per_run else shared

        def start(experiment: Experiment, key: Array, seeds: Array) -> Replication:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, seeds)
            return jax.vmap(start_one, (axis, 0))(experiment, keys)

        def advance(experiment: Experiment, runs: Replication, stops: Array) -> Replication:
            return driver(experiment, runs, stops, jax.tree.map(lambda _: per_run, experiment))

        def finish(experiment: Experiment, runs: Replication) -> Result:
            return jax.vmap(Result.of, (axis, 0))(experiment, runs)

        def compiled(function: Callable[..., Any], *specs: Any, **options: Any) -> Any:
            if len(devices) > 1:
                layout: Any = {"mesh": mesh, "in_specs": specs, "out_specs": split}
                function = jax.shard_map(function, **layout, check_vma=False)
            return jax.jit(function, **options)

        # These two run once for each group, so compiling them well would cost more than it saves.
        brief = {"compiler_options": {"xla_backend_optimization_level": 1}}
        self.start = compiled(start, own, shared, split, **brief)
        self.advance = compiled(advance, own, split, split, donate_argnums=1)
        self.finish = compiled(finish, own, split, **brief)
        self.overheads: dict[Any, float] = {}
        """The seconds that a call costs in itself, for each kind of input that is compiled."""
        self._places = [
            NamedSharding(mesh, x) if len(devices) > 1 else devices[0] for x in (own, split)
        ]

    def place_experiment(self, experiment: Experiment) -> Experiment:
        return jax.device_put(experiment, self._places[0])

    def place_runs(self, runs: Replication) -> Replication:
        return jax.device_put(runs, self._places[1])


program_for = functools.cache(Program)
"""The same object each time, so that JAX finds what it has compiled."""
