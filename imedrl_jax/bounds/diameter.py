"""The diameter: the longest expected travel time between two states, under the best policy."""

from typing import Any

import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.planning.chains import Chains
from imedrl_jax.planning.policy_iteration import Problem, optimise

_DENSE = 0.05
"""Above this share of possible transitions, dense linear algebra is the faster."""

_LEAST_RATE = 1e-8
"""Journeys that take longer than its inverse lose too many digits in one plain solve."""


def diameter(transitions: np.ndarray, available: np.ndarray) -> float:
    """For a communicating MDP, by policy iteration towards each state in turn."""
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    (S, A), states = available.shape, np.arange(len(available))
    # The generator is built from the moves alone, because 1 − p(s|s) loses a small probability.
    flows = np.where(np.eye(S, dtype=bool)[:, None], 0, -np.asarray(transitions, float))
    flows[states, :, states] = -flows.sum(-1)
    dense = np.count_nonzero(flows) > _DENSE * flows.size
    generator: Any = flows.reshape(S * A, S) if dense else sparse.csr_array(flows.reshape(-1, S))
    diagonal, solve = (np.diag, np.linalg.solve) if dense else (sparse.diags_array, spsolve)

    def travel_times(target: int, policy: np.ndarray, rate: float) -> np.ndarray:
        """The least times, if the journey also ends at `rate`. It improves `policy` in place."""
        away = 1.0 * (states != target)
        while True:
            rows = generator[states * A + policy] * away[:, None]
            system = rows + diagonal(rate * away + (1 - away))
            times = solve(system if dense else system.tocsc(), away)
            progress = np.where(available, (generator @ times).reshape(S, A), -np.inf)
            margin = 1e-9 + 1e-13 * times.max()
            better = (progress.max(1) > progress[states, policy] + margin) & (away > 0)
            if not better.any():
                return times
            policy[better] = progress.argmax(1)[better]

    longest, policy = 0.0, available.argmax(1)
    for target in range(S):
        # With a falling rate, no policy on the way has astronomical or infinite times.
        rate = 0.01 / S
        while (
            rate * (most := travel_times(target, policy, rate).max()) > 0.1 and rate > _LEAST_RATE
        ):
            rate /= 100
        if rate * most > 0.1:
            longest = max(longest, _long_journey(transitions, available, target))
        elif most / (1 - rate * most) > longest:  # that is at least the undiscounted time
            longest = max(longest, travel_times(target, policy, 0).max())
    return float(longest)


def _long_journey(transitions: np.ndarray, available: np.ndarray, target: int) -> float:
    """The bias span, if the target is never left, and each step elsewhere costs 1."""
    P, costs = transitions[None].copy(), 1.0 * available[None]
    P[0, target], costs[0, target] = np.arange(len(available)) == target, 0
    with np.errstate(all="ignore"):
        found = optimise(Problem(P, Chains.of(P), np.where(available, -costs, -np.inf), costs))
    if not found.converged[0]:
        raise InputError(
            f"The diameter is over 1e7, and too long to compute: state {target} is all but "
            "impossible to reach."
        )
    return float(np.ptp(found.bias))
