"""What a simulation returns."""

import functools
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float, Int

from imedrl_jax.common.errors import InputError, is_concrete
from imedrl_jax.common.files import PathLike
from imedrl_jax.drivers.status import Status
from imedrl_jax.experiments import snapshots, storage
from imedrl_jax.experiments.cells import shapes_of_a_run
from imedrl_jax.experiments.recipe import Recipe
from imedrl_jax.experiments.storage import FIELDS, Tables
from imedrl_jax.io.archive import prefixed, under


@functools.partial(
    register_dataclass,
    data_fields=["times", *FIELDS, "records", "state"],
    meta_fields=[],
    drop_fields=["recipe", "snapshots"],
)
@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """Regret over time. `simulate` adds a leading axis of seeds to every field but `times`."""

    times: Int[Array | np.ndarray, "... K"]
    """The recorded times. The last is the horizon."""
    regret: Float[Array | np.ndarray, "*seeds K"]
    """The sum of the gaps of the pairs played (Lemma 1 of the paper). NaN if not yet reached."""
    reward_regret: Float[Array | np.ndarray, "*seeds K"]
    """t·gain minus the sum of their mean rewards. It may be negative."""
    counts: Int[Array | np.ndarray, "*seeds S A"]
    """Each pair's visits at the horizon."""
    status: Int[Array | np.ndarray, "*seeds"]
    """Flags of `Status`."""
    planner_limit_hits: Int[Array | np.ndarray, "*seeds"]
    records: dict[str, Any] = field(default_factory=dict)
    """What the `record` function returned, by name: [seeds, K, ...]."""
    state: Any = None
    """From `run(..., keep_state=True)`, the agent's final state."""
    recipe: Recipe | None = field(default=None, compare=False)
    """What it takes to repeat these runs."""
    snapshots: np.ndarray | None = field(default=None, compare=False)
    """What it takes to go on from them."""

    @classmethod
    def of(cls, times: Any, tables: Tables, recipe: Recipe | None = None) -> "Result":
        parts: Tables = {x: tables[x] for x in FIELDS} | {"records": under("records/", tables)}
        return cls(times=times, **parts, recipe=recipe, snapshots=tables.get("snapshots"))

    @property
    def driver(self) -> str | None:
        """The one that made these runs, or several with commas between them. None if unknown."""
        return self._ran_on(0)

    @property
    def device(self) -> str | None:
        """Likewise the kind of device, such as "cpu" or "NVIDIA H200"."""
        return self._ran_on(1)

    def _ran_on(self, part: int) -> str | None:
        pairs = self.recipe.ran_on if self.recipe else ()
        return ", ".join(dict.fromkeys(x[part] for x in pairs)) or None

    def tables(self, rows: Any = ...) -> Tables:
        """Some or all of the runs."""
        tables = {x: getattr(self, x) for x in FIELDS} | prefixed("records/", self.records)
        tables |= {} if self.snapshots is None else {"snapshots": self.snapshots}
        return {name: table[rows] for name, table in tables.items()}

    def final_state(self, runs: Any = None, agent: Any = None) -> Any:
        """The agent's state at the horizon, in the precision of the runs.

        Args:
            runs: The number of one run. For several, or by default all, the states are stacked.
            agent: Your own agent, if the result was read from a file.
        """
        if self.state is not None:
            return self.state if runs is None else jax.tree.map(lambda x: x[runs, ...], self.state)
        if self.recipe is None or self.snapshots is None:
            raise InputError("This result holds no states. With run, pass keep_state=True.")
        saved = np.array(self.snapshots if runs is None else self.snapshots[runs], object)
        carries = snapshots.zeros(shapes_of_a_run(self.recipe.with_agent(agent)), saved.size)
        if not snapshots.usable(carries, saved.ravel()).all():
            raise InputError(
                "These runs' states were not kept, or are of another version. Simulate them afresh."
            )
        states = snapshots.unpack(carries, np.arange(saved.size), saved.ravel()).learner
        with jax.enable_x64(self.recipe.x64):
            return jax.device_put(jax.tree.map(lambda x: x if saved.ndim else x[0], states))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a NumPy `.npz` archive, which `load_result` and `numpy.load` read."""
        storage.write(path, self.arrays(), overwrite)

    def arrays(self) -> dict[str, Any]:
        """As they are stored."""
        return {"times": self.times} | storage.arrays_of(self.tables(), self.recipe)

    def __repr__(self) -> str:
        if not is_concrete(self) or not hasattr(self.regret, "shape") or 0 in self.regret.shape:
            return f"Result(regret={self.regret!r})"
        final, status = np.atleast_1d(self.regret).astype(float)[..., -1], np.ravel(self.status)
        error = f" ± {final.std() / np.sqrt(final.size - 1):,.3g}" if final.size > 1 else ""
        parts = [
            f"{final.size:,} run{'s' * (final.size > 1)} to T = {np.max(self.times):,}",
            f"regret {final.mean():,.6g}{error}",
            *(f"{n:,} with {x.name}" for x in Status if (n := np.count_nonzero(status & x.value))),
            *[f"records {', '.join(self.records)}"] * bool(self.records),
        ]
        return f"Result({', '.join(parts)})"
