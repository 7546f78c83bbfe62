"""Finding the cycles of least information in a graph that has too many to list.

For any slope λ, a cycle's information is at least the sum over its edges of

    λ·gap + min over δ of (w·kl(r, r + δ) − λ·δ).

So a path need not be extended once its sum, plus the shortest way back, is large for some λ.
"""

import numpy as np

from imedrl_jax.bounds.problem import Problem
from imedrl_jax.common.errors import InputError
from imedrl_jax.deterministic import graph
from imedrl_jax.planning.classes import components

MAX_PATHS = 50_000_000
_SLOPES = 48
_BATCH = 2000
_ENOUGH = 1000


def cheapest_cycles(problem: Problem) -> np.ndarray:
    """For each edge, a cycle through it of least deficit."""
    from scipy.sparse.csgraph import shortest_path

    lengths, links = np.zeros((2, problem.size, problem.size))
    for edge in np.argsort(-problem.gaps):  # of parallel edges, the cheapest is written last
        link = problem.sources[edge], problem.targets[edge]
        lengths[link], links[link] = problem.gaps[edge] + 1e-6 * problem.gaps.max(), edge
    _, before = shortest_path(lengths / lengths.max(), return_predecessors=True)
    cycles = set()
    for edge, (node, start) in enumerate(zip(problem.sources, problem.targets, strict=True)):
        cycle = [edge]
        while node != start:
            cycle.append(int(links[before[start, node], node]))
            node = before[start, node]
        cycles.add(tuple(sorted(cycle)))
    return graph.as_table(sorted(cycles))


class Search:
    """Branch and bound over simple paths, within a budget for all its uses together."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._paths = problem, 0

    def weak_cycles(self, rates: np.ndarray, level: float) -> np.ndarray:
        """Some cycles whose information is below `level`. If none is returned, there is none."""
        problem, costs = self._problem, self._edge_costs(rates)
        weak: list[list[int]] = []
        sources, targets = problem.sources, problem.targets
        left = np.ones(len(sources), bool)
        # Each cycle is found from the first of its nodes to be a root. Busy nodes go first.
        while left.any() and len(weak) < _ENOUGH:
            busy = np.bincount(sources[left], minlength=problem.size)
            root = (busy * np.bincount(targets[left], minlength=problem.size)).argmax()
            weak += self._through(int(root), np.flatnonzero(left), costs, rates, level)
            left &= (sources != root) & (targets != root)
            labels = components(problem.size, sources[left], targets[left])
            left &= labels[sources] == labels[targets]
        return graph.as_table(weak)

    def _edge_costs(self, rates: np.ndarray) -> np.ndarray:
        """[edges, slopes]. A tight cycle's best slope is about 2 over its deficit."""
        problem = self._problem
        gaps = problem.gaps[problem.gaps > 0]
        slopes = np.geomspace(0.5 / np.sort(gaps)[-problem.size :].sum(), 4 / gaps.min(), _SLOPES)
        weights, means = problem.weights(rates)[:, None], problem.means[:, None]
        lifts = np.minimum(problem.family.lift(means, slopes / weights), gaps.sum())
        saving = weights * problem.family.divergence(means, lifts) - slopes * lifts
        return slopes * problem.gaps[:, None] + saving * problem.free[:, None]

    def _through(
        self, root: int, edges: np.ndarray, costs: np.ndarray, rates: np.ndarray, level: float
    ) -> list[list[int]]:
        problem = self._problem
        weak: list[list[int]] = []
        sources, targets = problem.sources, problem.targets
        exits = graph.as_table([edges[sources[edges] == x].tolist() for x in range(problem.size)])
        # back[k, x] is the least cost from x to the root in at most k steps.
        back = [np.where(np.arange(problem.size)[:, None] == root, 0, np.full(_SLOPES, np.inf))]
        exit_costs = np.where(exits[..., None] == graph.NONE, np.inf, costs[exits])
        for _ in range(len(set(sources[edges])) - 1):
            back.append(np.minimum(back[-1], (exit_costs + back[-1][targets[exits]]).min(1)))
            back[-1][root] = 0

        stack = [(np.zeros((1, 0), np.int32), np.array([root]), np.zeros((1, _SLOPES)))]
        while stack and len(weak) < _ENOUGH:
            paths, ends, sums = stack.pop()
            parents, slots = np.nonzero(exits[ends] != graph.NONE)
            steps = exits[ends[parents], slots]
            fresh = (targets[paths][parents] != targets[steps, None]).all(1)
            parents, steps = parents[fresh], steps[fresh]
            self._spend(len(steps))
            ends, sums = targets[steps], sums[parents] + costs[steps]
            bounds = (sums + back[-1 - paths.shape[1]][ends]).max(1)
            kept = np.argsort(bounds)[: np.count_nonzero(bounds < level)]
            paths, ends, sums = np.c_[paths[parents[kept]], steps[kept]], ends[kept], sums[kept]
            if (closed := ends == root).any():
                weak += paths[closed][
                    problem.information(paths[closed], rates).value < level
                ].tolist()
            onward = np.flatnonzero(~closed)
            for first in range(0, len(onward), _BATCH)[::-1]:
                stack.append(tuple(x[onward[first : first + _BATCH]] for x in (paths, ends, sums)))
        return weak

    def _spend(self, paths: int) -> None:
        self._paths += paths
        if self._paths > MAX_PATHS:
            raise InputError(
                f"This graph's bound needs a search of over {MAX_PATHS:,} paths, which is the "
                "limit. Use a graph with fewer states or actions."
            )
