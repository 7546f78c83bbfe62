"""The experiments of a recipe's cells. Each is built when it is needed, so few exist at once."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from imedrl_jax.agents import task_for
from imedrl_jax.errors import InputError
from imedrl_jax.mdp import as_mdp
from imedrl_jax.planning import Solution, solve
from imedrl_jax.simulation.arguments import as_staged, padded_times
from imedrl_jax.simulation.recipe import Recipe
from imedrl_jax.simulation.replication import Experiment


@functools.partial(jax.jit, static_argnames=("kind", "record"))
def _prepare(*parts: Any, kind: type, record: Any) -> Experiment:
    """`kind` keeps the programs of different classes of agent apart, as in `Experiment`."""
    mdp, agent, task, solution, times = parts
    return Experiment.of(mdp, agent, task, solution, times, record)


class Cells:
    def __init__(
        self, recipe: Recipe, times: np.ndarray, place: Callable[[Experiment], Experiment]
    ) -> None:
        """Check and solve every cell, so that none can fail after hours of work on the others."""
        self._recipe, self._times = recipe, padded_times(times)
        self._place = place
        self._solutions: list[Solution] = []
        self._agents: list[Any] = []
        self._settings = math.prod(recipe.shape[2:])  # of the agent's parameters, for each MDP
        self.count = math.prod(recipe.shape)
        self.placed_experiment = functools.lru_cache(2)(lambda x: place(self.experiment(x)))
        self.experiment = functools.lru_cache(2)(self._experiment)
        for number in range(self.count):
            cell = recipe.cell(number)
            try:
                if number < self._settings:
                    self._agents.append(as_staged(cell.first_agent(), cell.mdp.task))
                if number % self._settings == 0:
                    self._solutions.append(solve(cell.mdp))
            except InputError as error:
                if recipe.shape[0] > 1:
                    error.args = (f"MDP {number // math.prod(recipe.shape[1:])}: {error}",)
                raise

    def _experiment(self, number: int) -> Experiment:
        mdp, (which, setting) = (
            as_mdp(self._recipe.cell(number).mdp),
            divmod(number, self._settings),
        )
        agent, solution = self._agents[setting], self._solutions[which]
        task = task_for(agent, mdp, solution)
        return _prepare(
            mdp, agent, task, solution, self._times, kind=type(agent), record=self._recipe.record
        )

    def experiment_of_each(self, numbers: np.ndarray) -> Experiment:
        """With a first axis that holds the experiment of each of the cells `numbers`."""
        distinct, places = np.unique(numbers, return_inverse=True)
        experiments = [self.experiment(number) for number in distinct.tolist()]
        return self._place(jax.tree.map(lambda *tables: np.stack(tables)[places], *experiments))
