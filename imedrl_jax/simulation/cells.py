"""The experiments of a recipe's cells. Each is built when it is needed, so few exist at once."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from imedrl_jax.agents import task_for
from imedrl_jax.errors import InputError
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning import Solution
from imedrl_jax.planning.exact import solve_each
from imedrl_jax.simulation.arguments import as_staged, padded_times
from imedrl_jax.simulation.recipe import Recipe
from imedrl_jax.simulation.replication import Experiment

_SOLVED_AT_ONCE = 2**22
"""Entries of the MDPs' tables."""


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
        self._recipe, self._times, self._place = recipe, padded_times(times), place
        self._settings = math.prod(recipe.shape[2:])  # of the agent's parameters, for each MDP
        self.forget()
        task = self._mdp(0).task
        cells = map(replace(recipe, epsilon=None).cell, range(self._settings))
        self._agents = [as_staged(cell.first_agent(), task) for cell in cells]
        self._solutions: list[Solution] = []
        count, size = math.prod(recipe.shape[:2]), task.available.size * task.num_states
        for first in range(0, count, step := max(1, _SOLVED_AT_ONCE // size)):
            mdps = [self._mdp(which) for which in range(first, min(first + step, count))]
            solutions = solve_each(mdps)
            for which, mdp in enumerate(mdps, first):
                try:
                    self._solutions.append(next(solutions))
                    for agent in self._agents:
                        agent.check(mdp.task)
                        task_for(agent, mdp, self._solutions[-1])
                except InputError as error:
                    error.args = (self._label(which) + str(error),)
                    raise

    def forget(self) -> None:
        """Free the tables of the last few experiments."""
        self.experiment = functools.lru_cache(2)(self._experiment)
        self.placed_experiment = functools.lru_cache(2)(lambda x: self._place(self.experiment(x)))

    def _mdp(self, which: int) -> MDP:
        return as_mdp(self._recipe.cell(which * self._settings).mdp)

    def _label(self, which: int) -> str:
        (mdps, mixtures, *_), epsilon = self._recipe.shape, self._recipe.epsilon
        labels = [f"MDP {which // mixtures}: "] * (mdps > 1)
        return "".join([*labels, f"epsilon {epsilon[which % mixtures]:g}: " if epsilon else ""])

    def _experiment(self, number: int) -> Experiment:
        which, setting = divmod(number, self._settings)
        mdp, agent, solution = self._mdp(which), self._agents[setting], self._solutions[which]
        task = task_for(agent, mdp, solution)
        return _prepare(
            mdp, agent, task, solution, self._times, kind=type(agent), record=self._recipe.record
        )

    def experiment_of_each(self, numbers: np.ndarray) -> Experiment:
        """With a first axis that holds the experiment of each of the cells `numbers`."""
        distinct, places = np.unique(numbers, return_inverse=True)
        experiments = [self.experiment(number) for number in distinct.tolist()]
        return self._place(jax.tree.map(lambda *tables: np.stack(tables)[places], *experiments))
