"""The results of a sweep, on labelled axes."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imedrl_jax.errors import InputError, canonical_name
from imedrl_jax.simulation.recipe import Recipe
from imedrl_jax.simulation.result import Origin, Result


def axis_name(parameter: str) -> str:
    """An agent's own `epsilon` is not the mixture's."""
    return "agent_epsilon" if parameter == "epsilon" else parameter


def _stacked(name: str, shape: str) -> Any:
    return property(lambda self: self._stack(name), doc=f"As in `Result`: [*axes, seeds{shape}].")


@dataclass(frozen=True, eq=False)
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
        runs, (recipe, snapshots) = self.runs[agent], self._origin(agent)
        own = [places.get(name, 0) for name in self._own_axes(recipe)]
        number = int(np.ravel_multi_index(own, recipe.shape))
        rows = range(number * recipe.seeds, (number + 1) * recipe.seeds)
        origin = Origin(recipe.cell(number), snapshots.take(rows))
        return replace(runs.take(slice(rows.start, rows.stop)), origin=origin)

    def cells(self) -> Iterator[tuple[dict[str, Any], Result]]:
        """The labels and the runs of each cell. It is quicker than `sel`, but omits origins."""
        for agent, runs in self.runs.items():
            seeds = self._origin(agent).recipe.seeds
            numbers = self._spread(agent, np.arange(len(runs.status) // seeds))
            for place, number in np.ndenumerate(numbers):
                others = zip(list(self.axes.items())[1:], place, strict=True)
                labels = {"agent": agent} | {name: values[i] for (name, values), i in others}
                yield labels, runs.take(slice(number * seeds, (number + 1) * seeds))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one `.npz` archive, which `load_result` reads and `resume` continues."""
        from imedrl_jax.io.results import save_result

        save_result(self, path, overwrite)

    def to_csv(
        self, path: str | os.PathLike[str], *, all_times: bool = False, overwrite: bool = False
    ) -> None:
        """Write a tidy table: a row for each run at the horizon, or at every recorded time."""
        from imedrl_jax.io.spreadsheets import write_csv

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

    def _origin(self, agent: str) -> Origin:
        origin = self.runs[agent].origin
        assert origin is not None
        return origin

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
        own = self._own_axes(self._origin(agent).recipe)
        sizes = {name: len(values) for name, values in list(self.axes.items())[1:]}
        shape, rest = [n if x in own else 1 for x, n in sizes.items()], by_cell.shape[1:]
        return np.broadcast_to(by_cell.reshape((*shape, *rest)), (*sizes.values(), *rest))

    def _stack(self, name: str, part: Any = ...) -> np.ndarray:
        def of(agent: str) -> np.ndarray:
            rows, seeds = getattr(self.runs[agent], name)[part], self._origin(agent).recipe.seeds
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
