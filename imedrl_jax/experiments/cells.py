"""The setups of a recipe's cells. Each is built when it is needed, so few exist at once."""

import math
from dataclasses import replace

import jax
import numpy as np

from imedrl_jax.agents import task_for
from imedrl_jax.common.errors import InputError
from imedrl_jax.common.pytrees import Held
from imedrl_jax.drivers.program import start_one
from imedrl_jax.drivers.run import NEVER, Run, Setup
from imedrl_jax.experiments.arguments import as_agent, check_against
from imedrl_jax.experiments.recipe import Recipe
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning import Solution
from imedrl_jax.planning.exact import solve_each

_SOLVED_AT_ONCE = 2**22
"""Entries of the MDPs' tables."""

set_up = jax.jit(Setup.of, static_argnames="recorder")


class Cells:
    def __init__(self, recipe: Recipe) -> None:
        """Check and solve every cell, so that none can fail after hours of work on the others."""
        self.recipe, self._settings = recipe, math.prod(recipe.shape[2:])
        size = max(256, 1 << len(recipe.times).bit_length())  # so most horizons share a program
        self._times = np.pad(recipe.times, (0, size - len(recipe.times)), constant_values=NEVER)
        cells = map(replace(recipe, epsilon=None).cell, range(self._settings))
        self._agents = [as_agent(cell.first_agent()) for cell in cells]
        self.are_alike = len(set(map(jax.tree.structure, self._agents))) == 1
        """Whether one program serves all the cells."""
        self._solutions: list[Solution] = []
        count, entries = math.prod(recipe.shape[:2]), math.prod(recipe.mdp.transitions.shape[-3:])
        for first in range(0, count, step := max(1, _SOLVED_AT_ONCE // entries)):
            with jax.enable_x64(recipe.x64):
                self._solve(range(first, min(first + step, count)))

    def setup(self, number: int) -> Setup:
        which, setting = divmod(number, self._settings)
        mdp, agent, solution = self._mdp(which), self._agents[setting], self._solutions[which]
        parts = task_for(agent.value, mdp, solution), solution, self._times, self.recipe.logged
        return set_up(Held.of(mdp), agent, *parts, recorder=self.recipe.record)

    def setup_of_each(self, numbers: np.ndarray) -> Setup:
        """With a first axis that holds the setup of each of the cells `numbers`."""
        distinct, places = np.unique(numbers, return_inverse=True)
        setups = map(self.setup, distinct.tolist())
        return jax.tree.map(lambda *tables: np.stack(tables)[places], *setups)

    def _solve(self, numbers: range) -> None:
        mdps = list(map(self._mdp, numbers))
        solutions = solve_each(mdps)
        for which, mdp in zip(numbers, mdps, strict=True):
            try:
                self._solutions.append(next(solutions))
                for agent in (x.value for x in self._agents):
                    check_against(agent, mdp.task)
                    task_for(agent, mdp, self._solutions[-1])
            except InputError as error:
                error.args = (self._label(which) + str(error),)
                raise

    def _mdp(self, which: int) -> MDP:
        return as_mdp(self.recipe.cell(which * self._settings).mdp)

    def _label(self, which: int) -> str:
        (mdps, mixtures, *_), epsilon = self.recipe.shape, self.recipe.epsilon
        labels = [f"MDP {which // mixtures}: "] * (mdps > 1)
        return "".join([*labels, f"epsilon {epsilon[which % mixtures]:g}: " if epsilon else ""])


def shapes_of_a_run(recipe: Recipe) -> Run:
    """Those of its carry, in the first cell."""
    with jax.enable_x64(recipe.x64):
        return start_one.eval_shape(Cells(recipe.cell(0)).setup(0), recipe.key).carry
