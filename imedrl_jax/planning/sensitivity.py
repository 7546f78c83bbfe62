"""What the rounding of an MDP's tables can do to its gain and to its gaps.

`precision` is the relative error of an entry: half a unit in the last place of the tables' type.
"""

from typing import Any

import numpy as np

from imedrl_jax.planning.chains import LEAST_RATE, played
from imedrl_jax.planning.doubled import Climbs, climbs_of
from imedrl_jax.planning.policy_iteration import ROUNDING, Optimum, Problem

_PROBES = 8
_LARGEST_TIE = 1000
"""In roundings of its own terms. A larger gap is kept, however much the tables' error moves it."""


def gain_bounds(problem: Problem, found: Optimum, precision: float) -> tuple[np.ndarray, ...]:
    """Bounds on every state's optimal gain, in every MDP that rounds to these tables.

    For any bias, the gain lies between the least and the greatest Bellman residual. The errors of
    a seldom visited state would set both, so the bias is first moved to spread them out.
    """
    errors = (2 * precision + ROUNDING) * found.sizes + found.errors
    shift = _response(problem, found, slice(None), 2 * errors[..., None])[..., 0]
    ends = []
    for sign in -1, 1:
        plain, shifted = (found.advantages + sign * x for x in (errors, errors + shift))
        residuals = sign * np.stack([plain, shifted]).max(3)
        ends.append(found.gain + sign * residuals.max(2).min(0))
    return tuple(ends)


def gaps_of(problem: Problem, found: Optimum, precision: float) -> np.ndarray:
    """The gaps, with 0 for each that rounding alone could have made out of a tie.

    To see how far a gap can move, the tables are rounded again in a few arbitrary ways. Equal
    entries stay equal, so a huge term that two actions share hides no gap between them.
    """
    gaps = 0 - found.advantages
    own = found.sizes + played(found.sizes, found.policy)[..., None]
    doubtful = (gaps > 0) & (gaps < _LARGEST_TIE * (precision + ROUNDING) * own)
    for row in np.flatnonzero(doubtful.any((1, 2)) & found.converged):
        rows = np.array([row])
        one = problem.take(rows)
        drifts = [_drift_errors(x) for x in climbs_of(one.transitions, found.bias_of(rows))]
        errors = precision * one.sizes[..., None] * _arbitrary(one.rewards)
        errors += precision * np.concatenate(drifts).reshape(errors.shape)
        shares = np.random.default_rng(0).uniform(-1, 1, errors.shape)
        errors += found.errors[rows, ..., None] * shares
        moved = errors + _response(one, found, rows, errors)
        reach = 3 * np.abs(moved - played(moved, found.policy[rows])[:, :, None]).max(-1)
        gaps[row][doubtful[row] & (gaps[row] <= reach[0])] = 0
    return gaps


def _response(
    problem: Problem, found: Optimum, rows: np.ndarray | slice, errors: np.ndarray
) -> np.ndarray:
    """The drift of the bias's move, when the rewards move by `errors` [n, S, A, k]."""
    policy, pinned = found.policy[rows], abs(found.bias[rows]).argmin(1)
    rate = np.full(len(policy), LEAST_RATE)
    return problem.chains.plain_drift(
        problem.chains.evaluate(policy, played(errors, policy), rate, pinned)[0]
    )


def _drift_errors(climbs: Climbs) -> np.ndarray:
    """How each pair's p·b moves, when each probability moves by an arbitrary share of itself."""
    spread = climbs.chances * climbs.heights.minus(climbs.means().at(climbs.rows)).high
    probes = spread * _arbitrary(climbs.chances).T
    return np.transpose([np.bincount(climbs.rows, x, climbs.pairs) for x in probes])


def _arbitrary(values: np.ndarray) -> np.ndarray:
    """Numbers in [−1, 1] along a new last axis, which are hashes of each value's bits."""
    bits: Any = values[..., None].view(np.uint64) + np.arange(1, _PROBES + 1, dtype=np.uint64)
    for _ in range(2):
        bits = (bits ^ (bits >> 31)) * np.uint64(0x9E3779B97F4A7C15)
    return bits.view(np.int64) * 2.0**-63
