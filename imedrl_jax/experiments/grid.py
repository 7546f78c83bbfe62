"""The results of a sweep, on labelled axes, and reading results back."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from imedrl_jax.common.errors import InputError, canonical_name
from imedrl_jax.common.files import PathLike
from imedrl_jax.experiments import storage
from imedrl_jax.experiments.recipe import Recipe
from imedrl_jax.experiments.result import Result
from imedrl_jax.io.archive import prefixed, reading, shape_of, under
from imedrl_jax.io.spreadsheets import write_csv
from imedrl_jax.mdp.tables import check_size


def axis_name(parameter: str) -> str:
    """An agent's own `epsilon` is not the mixture's."""
    return "agent_epsilon" if parameter == "epsilon" else parameter


def _stacked(name: str, shape: str) -> Any:
    return property(lambda self: self._stack(name), doc=f"As in `Result`: [*axes, seeds{shape}].")


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """Runs for each combination of the labels in `axes`.

    An agent that lacks a swept parameter is run once, and shows the same runs all along that axis.
    """

    axes: dict[str, tuple[Any, ...]]
    """In order: "agent", then "mdp" and "epsilon" if they vary, then the agents' parameters."""
    runs: dict[str, Result]
    """Each agent's runs, cell after cell."""

    regret = _stacked("regret", ", K")
    reward_regret = _stacked("reward_regret", ", K")
    counts = _stacked("counts", ", S, A")
    status = _stacked("status", "")

    @property
    def times(self) -> np.ndarray:
        return np.asarray(next(iter(self.runs.values())).times)

    def sel(self, **labels: Any) -> Result:
        """One cell, as `simulate` would return it. An axis of one label may be left out."""
        labels = {canonical_name(name, self.axes, "axis"): x for name, x in labels.items()}
        places = {name: self._place(name, labels.get(name)) for name in self.axes}
        agent = self.axes["agent"][places["agent"]]
        runs, recipe = self.runs[agent], self._recipe(agent)
        own = [places.get(name, 0) for name in self._own_axes(recipe)]
        number = int(np.ravel_multi_index(own, recipe.shape))
        rows = slice(number * recipe.seeds, (number + 1) * recipe.seeds)
        return Result.of(runs.times, runs.tables(rows), recipe.cell(number))

    def cells(self) -> Iterator[tuple[dict[str, Any], Result]]:
        """The labels and the runs of each cell. It is quicker than `sel`, but omits recipes."""
        for agent, runs in self.runs.items():
            seeds = self._recipe(agent).seeds
            numbers = self._spread(agent, np.arange(len(runs.status) // seeds))
            for place, number in np.ndenumerate(numbers):
                others = zip(list(self.axes.items())[1:], place, strict=True)
                labels = {"agent": agent} | {name: values[i] for (name, values), i in others}
                rows = slice(number * seeds, (number + 1) * seeds)
                yield labels, Result.of(runs.times, runs.tables(rows))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one `.npz` archive, which `load_result` reads and `resume` continues."""
        arrays = {"axes": json.dumps(self.axes)}
        for number, runs in enumerate(self.runs.values()):
            arrays |= prefixed(f"{number}/", runs.arrays())
        storage.write(path, arrays, overwrite)

    def to_csv(self, path: PathLike, *, all_times: bool = False, overwrite: bool = False) -> None:
        """Write a tidy table: a row for each run at the horizon, or at every recorded time."""
        columns = self._tidy(all_times)
        write_csv(path, list(columns), zip(*columns.values(), strict=True), overwrite)

    def to_pandas(self, *, all_times: bool = False) -> Any:
        """The table of `to_csv` as a DataFrame. It needs pandas."""
        import pandas as pd

        return pd.DataFrame(self._tidy(all_times))

    def to_xarray(self) -> Any:
        """A Dataset of all the arrays. It needs xarray."""
        import xarray as xr

        runs, time = [*self.axes, "seed"], {"time": self.times}
        variables = {
            "regret": ([*runs, "time"], self.regret),
            "reward_regret": ([*runs, "time"], self.reward_regret),
            "counts": ([*runs, "state", "action"], self.counts),
            "status": (runs, self.status),
        }
        return xr.Dataset(variables, {name: list(x) for name, x in self.axes.items()} | time)

    def __repr__(self) -> str:
        def shown(labels: tuple[Any, ...]) -> str:
            words = [x if isinstance(x, str) else f"{x:g}" for x in labels]
            return ", ".join(words if len(words) <= 6 else [*words[:3], "…", words[-1]])

        seeds = self._recipe(self.axes["agent"][0]).seeds
        axes = (f"  {name} ({len(x)}): {shown(x)}" for name, x in self.axes.items())
        return "\n".join([f"Sweep of {seeds:,} runs a cell to T = {self.times[-1]:,}", *axes])

    def _recipe(self, agent: str) -> Recipe:
        recipe = self.runs[agent].recipe
        assert recipe is not None
        return recipe

    def _place(self, axis: str, label: Any) -> int:
        values = self.axes[axis]
        if label is None and len(values) == 1:
            return 0
        if label in values:
            return values.index(label)
        if not isinstance(label, str | None) and not isinstance(values[0], str):
            for place, value in enumerate(values):
                if math.isclose(value, label, rel_tol=1e-6):
                    return place
        raise InputError(f"Give {axis}= as one of: {', '.join(map(repr, values))}.")

    def _own_axes(self, recipe: Recipe) -> list[str]:
        return ["mdp", "epsilon", *map(axis_name, recipe.parameters)]

    def _spread(self, agent: str, by_cell: np.ndarray) -> np.ndarray:
        """An array with a first axis of an agent's cells, on all the axes but "agent"."""
        own = self._own_axes(self._recipe(agent))
        sizes = {name: len(values) for name, values in list(self.axes.items())[1:]}
        shape, rest = [n if x in own else 1 for x, n in sizes.items()], by_cell.shape[1:]
        return np.broadcast_to(by_cell.reshape((*shape, *rest)), (*sizes.values(), *rest))

    def _stack(self, name: str, part: Any = ...) -> np.ndarray:
        def of(agent: str) -> np.ndarray:
            rows, seeds = getattr(self.runs[agent], name)[part], self._recipe(agent).seeds
            return self._spread(agent, rows.reshape(-1, seeds, *rows.shape[1:]))

        return np.stack([of(agent) for agent in self.runs])

    def _tidy(self, all_times: bool) -> dict[str, np.ndarray]:
        recorded = slice(None) if all_times else slice(-1, None)
        values = {x: self._stack(x, (slice(None), recorded)) for x in ("regret", "reward_regret")}
        shape = values["regret"].shape
        labels = {
            name: np.array(x, object if isinstance(x[0], str) else None)
            for name, x in self.axes.items()
        }
        labels |= {"seed": np.arange(shape[-2]), "time": self.times[recorded]}
        columns = dict(zip(labels, np.meshgrid(*labels.values(), indexing="ij"), strict=True))
        return {name: column.ravel() for name, column in (columns | values).items()}


def load_result(path: PathLike) -> Any:
    """Read the `Result` or the `Sweep` that `save` or a command wrote."""

    def result(arrays: Any) -> Result:
        return Result.of(
            arrays["times"], storage.stored_tables(arrays), storage.stored_recipe(arrays)
        )

    with reading(path, "a result of imedrl_jax", storage.FORMAT_VERSION) as archive:
        for name in (x for x in archive if x.endswith("mdp/transitions")):
            check_size(*shape_of(archive, name)[-3:-1])
        if "axes" not in archive:
            return result(archive)
        axes = {name: tuple(labels) for name, labels in json.loads(str(archive["axes"])).items()}
        runs = [result(under(f"{number}/", archive)) for number in range(len(axes["agent"]))]
        return Sweep(axes, dict(zip(axes["agent"], runs, strict=True)))
