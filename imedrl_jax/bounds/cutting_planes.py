"""A certified bracket for Theorem 1 of Tranos and Proutiere, by cutting planes.

Each lift that would make a cycle optimal is a linear constraint on the rates, so a linear
programme over those found so far gives the lower end. Any circulation, scaled until its least
information is 1, gives the upper end. New lifts are sought between those two solutions.
"""

from typing import Any

import numpy as np

from imedrl_jax.bounds import separation
from imedrl_jax.bounds.problem import Problem
from imedrl_jax.common.errors import InputError
from imedrl_jax.deterministic import graph

MAX_EDGES = 1200
MAX_LISTED_CYCLES = 2000

_WIDTH, _SEARCHED_WIDTH = 1e-8, 1e-4
"""The relative widths to aim for, if the cycles are listed and if they must be searched."""

_MAX_ROUNDS = 200
_TOWARDS_PROGRAMME = 0.7


def bracket(problem: Problem) -> tuple[float, float, np.ndarray]:
    """The two ends, and rates [S·A] that attain the upper one."""
    edges = len(problem.gaps)
    if edges > MAX_EDGES:
        raise InputError(
            f"With overlapping cycles the bound takes at most {MAX_EDGES:,} suboptimal edges, "
            f"not {edges:,}."
        )
    if edges == 0:
        return 0.0, 0.0, np.zeros(problem.pairs)
    listed = graph.list_cycles(problem.sources, problem.targets, MAX_LISTED_CYCLES)
    if listed is None and not problem.family.convex:
        raise InputError(
            f"With exponential rewards the bound takes at most {MAX_LISTED_CYCLES:,} suboptimal "
            "cycles, and this graph has more."
        )
    seeds = separation.cheapest_cycles(problem)
    pool = seeds if listed is None else listed
    planes = _Planes(problem, _first_rates(problem, seeds))
    if listed is not None:
        planes.refine(pool, _WIDTH)
    else:
        search = separation.Search(problem)
        for width in 30 * _SEARCHED_WIDTH, _SEARCHED_WIDTH / 2:
            planes.refine(pool, width)
            while len(weak := search.weak_cycles(planes.rates, 1 - width)):
                pool = graph.as_table(pool.tolist() + weak.tolist())
                planes.refine(pool, width)
        planes.rates /= 1 - width
    upper = problem.gaps @ planes.rates
    return min(planes.lower, upper), upper, problem.in_table(planes.rates)


def _first_rates(problem: Problem, cycles: np.ndarray) -> np.ndarray:
    """A positive circulation, in which each cycle has about the flow that it would need alone."""
    needed = problem.information(cycles, np.ones_like(problem.gaps)).value
    laps = 1 / np.minimum(needed, needed.max(where=np.isfinite(needed), initial=1e-9))
    real = cycles != graph.NONE
    return np.bincount(cycles[real], (laps[:, None] * real)[real])


class _Planes:
    """The linear programme, and the best rates so far that suffice for a pool of cycles."""

    def __init__(self, problem: Problem, rates: np.ndarray) -> None:
        from scipy import sparse

        self.problem, self.rates, self.lower = problem, rates, 0.0
        self._unit = rates.copy()  # the programme's variables are in these units
        nodes = sparse.eye_array(problem.size, format="csr")
        flows = (nodes[problem.targets] - nodes[problem.sources]).T * self._unit
        self._balance = flows / np.maximum(abs(flows).sum(1), 1e-300)[:, None]
        self._cuts: Any = sparse.csr_array((0, len(rates)))
        self._idle = np.zeros(0, int)
        self._relaxed = np.zeros_like(rates)

    def refine(self, cycles: np.ndarray, width: float) -> None:
        problem, upper = self.problem, np.inf
        query = self.rates if self.rates.any() else self._unit
        for _ in range(_MAX_ROUNDS):
            values, lifts = problem.information(cycles, query)
            if (cost := problem.gaps @ query / values.min()) < upper:
                self.rates, upper = query / values.min(), cost
            if upper <= self.lower * (1 + width):
                return
            live = np.isfinite(values)
            self._add(problem.cuts(cycles[live], lifts[live]))
            query = self.rates + _TOWARDS_PROGRAMME * (self._relaxed - self.rates)

    def _add(self, cuts: Any) -> None:
        """Solve again with those of `cuts` that the last solution breaks."""
        from scipy import sparse
        from scipy.optimize import linprog

        reached = cuts @ self._relaxed
        broken = np.argsort(reached)[
            : min(np.count_nonzero(reached < 1 - 1e-10), 2 * cuts.shape[1])
        ]
        if len(broken) == 0:
            return
        recent = self._idle < 5
        self._cuts = sparse.vstack([self._cuts[recent], cuts[broken]], format="csr")
        self._idle = np.r_[self._idle[recent], np.zeros_like(broken)]
        costs = self.problem.gaps * self._unit
        found = linprog(
            costs / costs.mean(),
            -self._cuts * self._unit,
            -np.ones(self._cuts.shape[0]),
            self._balance,
            np.zeros(self._balance.shape[0]),
            options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
        )
        if found.success:
            self._relaxed = np.maximum(found.x, 0) * self._unit
            self._idle = np.where(found.slack > 1e-6, self._idle + 1, 0)
            self.lower = max(self.lower, found.fun * costs.mean())
