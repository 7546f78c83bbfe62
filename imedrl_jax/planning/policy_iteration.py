"""The optimal gain and bias of a batch of MDPs, on the host, in 64 bits.

Plain policy iteration fails on the MDPs of this field: on RiverSwim it meets policies that take
8^S steps to leave a transient set, and others with several recurrent classes. So each stage here
solves, by policy iteration, a version in which the run ends at a small rate and is then paid the
bias found so far. That is well posed for every policy. The rate falls from stage to stage, and the
fixed point is the undiscounted solution.

Each stage also corrects the rounding errors of the last. The bias is kept as a sum of two floats,
and every test is against the error of the terms in hand, which no far-off state can inflate.
"""

from typing import NamedTuple

import numpy as np

from imedrl_jax.planning.chains import Chains, played
from imedrl_jax.planning.doubled import Doubled, climbs_of

ROUNDING = 32 * np.finfo(float).eps
"""The relative error allowed to a sum."""

_FIRST_RATE, _RATE_FACTOR, _STAGES = 1e-8, 1e-4, 24
_FROM_BELOW = range(6, 15)
_BACKUPS = 30
"""Between two linear solves. On a long chain, each carries an improvement one state further."""


class Problem(NamedTuple):
    transitions: np.ndarray
    chains: Chains
    rewards: np.ndarray  # [n, S, A]; −∞ for an unavailable action
    sizes: np.ndarray  # those of the terms that make up each reward; 0 for an unavailable action

    def take(self, rows: np.ndarray) -> "Problem":
        if len(rows) == len(self.rewards):
            return self
        P, chains, rewards, sizes = self
        return Problem(P[rows], chains.take(rows), rewards[rows], sizes[rows])


class Optimum(NamedTuple):
    """Each field has a first axis of MDPs."""

    gain: np.ndarray
    bias: np.ndarray
    remainder: np.ndarray  # what rounding has left out of the bias
    advantages: np.ndarray  # m + p·b − b(s) − g, or 0 where that is within its error
    sizes: np.ndarray  # those of the terms that make up each advantage
    errors: np.ndarray  # of the advantages
    policy: np.ndarray
    converged: np.ndarray
    iterations: np.ndarray

    def bias_of(self, rows: np.ndarray) -> Doubled:
        return Doubled(self.bias[rows], self.remainder[rows])


def optimise(problem: Problem) -> Optimum:
    n, S, A = problem.rewards.shape
    found = Optimum(
        gain=np.zeros(n),
        **{name: np.zeros((n, S)) for name in ("bias", "remainder")},
        **{name: np.zeros((n, S, A)) for name in ("advantages", "sizes", "errors")},
        policy=problem.rewards.argmax(2),
        converged=np.zeros(n, bool),
        iterations=np.zeros(n, np.int32),
    )
    _converge(problem, found, doubled=False)

    # A gap that is a small difference of large terms needs more digits. If those never settle,
    # two recurrent classes are tied to within rounding, and the answer in hand stands.
    errors = np.maximum(found.errors, played(found.errors, found.policy).max(1)[:, None, None])
    wide = errors > 1e3 * played(found.errors, found.policy).min(1)[:, None, None]
    small = (found.advantages > -1e7 * errors) & (wide | (found.advantages < 0))
    small &= found.policy[..., None] != np.arange(A)
    if len(rows := np.flatnonzero(found.converged & small.any((1, 2)))):
        finer = Optimum._make(x[rows] for x in found)
        _converge(problem.take(rows), finer, doubled=True)
        for table, better in zip(found, finer, strict=True):
            table[rows[finer.converged]] = better[finer.converged]
    return found


def _converge(problem: Problem, found: Optimum, doubled: bool) -> None:
    """Improve `found` in place, stage by stage."""
    rates = problem.chains.leaving.max((1, 2), initial=1e-100) * _FIRST_RATE
    rows = np.arange(len(rates))
    _measure(problem, found, rows, doubled)
    for stage in range(_STAGES):
        if not len(going := np.flatnonzero(~found.converged[rows])):
            break
        rows, problem = rows[going], problem.take(going)
        # States that are almost never left can be solved only from within, where they keep their
        # digits too. They have the greatest bias or the least.
        heights = found.bias[rows] if stage or doubled else problem.rewards.max(2)
        pinned = heights.argmin(1) if stage in _FROM_BELOW else heights.argmax(1)
        step = _stage(problem.chains, found, rows, rates[rows] * _RATE_FACTOR**stage, pinned)
        bias = found.bias_of(rows).plus(step)
        bias = bias.minus(bias.at((np.arange(len(rows))[:, None], pinned[:, None])))
        found.bias[rows], found.remainder[rows] = bias
        _measure(problem, found, rows, doubled)


def _measure(problem: Problem, found: Optimum, rows: np.ndarray, doubled: bool) -> None:
    """Take the gain from the state whose residual is the most exact, and test the others."""
    (P, chains, rewards, sizes), policy, bias = problem, found.policy[rows], found.bias_of(rows)
    # Where the reward is 0 and the bias is flat, an error that is relative to them would be 0.
    floor = ROUNDING * sizes.min((1, 2), where=sizes > 0, initial=1, keepdims=True)
    drift, size = chains.drift(bias) if bias.high.any() else (0, 0)
    sizes = sizes + size + floor
    resolution = np.finfo(float).eps * chains.leaving * abs(bias.high)[..., None]
    errors = ROUNDING * ((ROUNDING if doubled else 1) * sizes + resolution)
    each, state = np.arange(len(rows)), played(errors, policy).argmin(1)
    exactest = tuple(x[:, None, None] for x in (each, state, policy[each, state]))
    if doubled:
        means = np.hstack([x.means() for x in climbs_of(P, bias)]).reshape(2, *rewards.shape)
        values = Doubled._make(means).plus(np.where(rewards > -np.inf, rewards, 0))
        gain = values.high[exactest]
        advantages = np.where(rewards > -np.inf, values.minus(values.at(exactest)).high, -np.inf)
    else:
        gain = (rewards + drift)[exactest]
        advantages = rewards + drift - gain
    advantages[np.abs(advantages) <= errors] = 0
    found.gain[rows], found.advantages[rows] = gain.ravel(), advantages
    found.sizes[rows], found.errors[rows] = sizes, errors
    found.converged[rows] = ~played(advantages, policy).any(1) & (advantages <= 0).all((1, 2))


def _stage(
    chains: Chains, found: Optimum, rows: np.ndarray, rates: np.ndarray, pinned: np.ndarray
) -> np.ndarray:
    """Policy iteration on the advantages, from the policy in hand. Returns the move of the bias."""
    steps, places = np.zeros_like(found.bias[rows]), np.arange(len(rows))
    for _ in range(50 + steps.shape[1] // 4):
        advantages, policy, rate = found.advantages[rows], found.policy[rows], rates[places]
        residuals = played(advantages, policy)[..., None]
        step, gain = chains.evaluate(policy, residuals, rate, pinned[places])
        steps[places] = step[..., 0]
        found.iterations[rows] += 1
        better = _improved(chains, advantages - gain[..., None], steps[places], policy, rate)
        if not len(going := np.flatnonzero((better != policy).any(1))):
            break
        found.policy[rows] = better
        rows, places, chains = rows[going], places[going], chains.take(going)
    return steps


def _improved(
    chains: Chains, rewards: np.ndarray, values: np.ndarray, policy: np.ndarray, rate: np.ndarray
) -> np.ndarray:
    """The policy after value iteration from its own `values`, for as long as that changes it."""
    improved, rows = policy.copy(), np.arange(len(policy))
    for _ in range(_BACKUPS):
        onward, own = chains.onward(np.stack([values, abs(values)], -1)), values[..., None]
        potentials = rewards + onward[..., 0] - chains.leaving * own
        error = ROUNDING * (onward[..., 1] + chains.leaving * abs(own))
        best = (potentials - error).argmax(2)
        better = played(potentials - error, best) > played(potentials + error, policy)
        if not len(going := np.flatnonzero(better.any(1))):
            break
        improved[rows] = policy = np.where(better, best, policy)
        excess = played(potentials, policy) - rate[:, None] * values
        values = values + np.where(
            better, excess / (played(chains.leaving, policy) + rate[:, None]), 0
        )
        rows, rewards, values, policy, rate = (
            x[going] for x in (rows, rewards, values, policy, rate)
        )
        chains = chains.take(going)
    return improved
