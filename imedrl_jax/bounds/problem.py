"""Theorem 1 of Tranos and Proutiere for one set of means, reduced to what needs exploring.

Rates η form a circulation, and cost Σ η·gap. A parameter's weight is the rate of the edges that
reveal it, and every cycle needs an `information` of at least 1 under those weights. Parameters on
optimal cycles are frozen, and flow there is free, so each connected group of them is one node.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from imedrl_jax.deterministic import graph
from imedrl_jax.deterministic.families import Family
from imedrl_jax.deterministic.information import Information, information
from imedrl_jax.planning.classes import components

_LEAST_WEIGHT = 1e-30


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The edges that are on no optimal cycle. Each array has an entry for each."""

    family: Family
    pairs: int
    numbers: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    means: np.ndarray
    gaps: np.ndarray
    free: np.ndarray
    sharing: Any
    """A sparse matrix that says which edges reveal the same parameter."""

    @classmethod
    def of(
        cls,
        next_state: np.ndarray,
        family: Family,
        means: np.ndarray,
        gaps: np.ndarray,
        by_state: bool,
    ) -> "Problem":
        from scipy import sparse

        numbers, sources, targets = graph.edges_of(next_state)
        tight = gaps[numbers] == 0
        nodes = components(len(next_state), sources[tight], targets[tight])
        optimal = tight & (nodes[sources] == nodes[targets])
        parameters = targets if by_state else numbers
        free, kept = ~np.isin(parameters, parameters[optimal]), ~optimal
        reveals = sparse.eye_array(next_state.size, format="csr")[parameters[kept]]
        return cls(
            family=family,
            pairs=next_state.size,
            numbers=numbers[kept],
            sources=nodes[sources[kept]],
            targets=nodes[targets[kept]],
            means=means[numbers[kept]],
            gaps=gaps[numbers[kept]],
            free=free[kept],
            sharing=reveals @ reveals.T,
        )

    @property
    def size(self) -> int:
        """The number of nodes."""
        return int(self.sources.max()) + 1

    def weights(self, rates: np.ndarray) -> np.ndarray:
        return np.maximum(self.sharing @ rates, _LEAST_WEIGHT)

    def information(self, cycles: np.ndarray, rates: np.ndarray) -> Information:
        real = cycles != graph.NONE
        deficits = (self.gaps[cycles] * real).sum(1)
        weights, free = self.weights(rates)[cycles], real & self.free[cycles]
        return information(self.family, self.means[cycles], weights, free, deficits)

    def cuts(self, cycles: np.ndarray, lifts: np.ndarray) -> Any:
        """A sparse matrix M with M·η ≥ 1 for all sufficient rates: a row for each lifted cycle."""
        from scipy import sparse

        rows, slots = np.nonzero(lifts > 0)
        edges = cycles[rows, slots]
        divergences = self.family.divergence(self.means[edges], lifts[rows, slots])
        shape = len(cycles), len(self.gaps)
        return sparse.csr_array((divergences, (rows, edges)), shape=shape) @ self.sharing

    def in_table(self, rates: np.ndarray) -> np.ndarray:
        """The rates of all S·A pairs."""
        return np.bincount(self.numbers, rates, self.pairs).astype(float)
