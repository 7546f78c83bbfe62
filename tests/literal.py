"""Algorithm 1 of the paper in plain NumPy, with no increments, bounds or certificates."""

from collections import Counter

import numpy as np
from scipy.optimize import brentq


def kinf(values, weights, threshold, upper, short_of_end=1e-13):
    """Proposition 2, by a root of the derivative."""

    def slope(x):
        return weights @ ((threshold - values) / (1 - x * (values - threshold)))

    if slope(0) <= 0:
        return 0.0
    if threshold >= upper:
        return np.inf
    end = (1 - short_of_end) / (upper - threshold)
    x = end if slope(end) >= 0 else brentq(slope, 0, end, xtol=1e-14)
    return weights @ np.log1p(-x * (values - threshold))


class IMEDRL:
    """For rewards in [0, 1]."""

    def __init__(
        self, available, prior_reward=1.0, reward_weight=1.0, transition_weight=1.0, supports=None
    ):
        S, A = available.shape
        self.available, self.transition_weight = available, transition_weight
        self.successors = np.zeros((S, A, S))
        self.supports = np.ones((S, A, S), bool) if supports is None else supports
        self.rewards = [
            [Counter({prior_reward: reward_weight}) for _ in range(A)] for _ in range(S)
        ]

    def update(self, s, a, reward, next_state):
        self.successors[s, a, next_state] += 1
        self.rewards[s][a][reward] += 1

    @property
    def visits(self):
        return self.successors.sum(-1)

    def reward_law(self, s, a):
        values, counts = np.array(list(self.rewards[s][a].items())).T
        return values, counts / counts.sum()

    def transitions(self):
        counts = self.successors + self.transition_weight * self.supports / self.supports.sum(
            -1, keepdims=True
        )
        return counts / counts.sum(-1, keepdims=True)

    def law(self, s, a, bias):
        """The atoms of reward plus next bias, and their weights."""
        (rewards, weights), possible = self.reward_law(s, a), self.supports[s, a]
        return (
            np.add.outer(rewards, bias[possible]).ravel(),
            np.outer(weights, self.transitions()[s, a, possible]).ravel(),
        )

    def potentials(self, bias):
        means = [
            [sum(r * n for r, n in c.items()) / c.total() for c in row] for row in self.rewards
        ]
        return np.where(self.available, means + self.transitions() @ bias, -np.inf)

    def residual_span(self, bias):
        skeleton = self.visits >= np.log(np.maximum(1, self.visits.max(1, keepdims=True))) ** 2
        return np.ptp(np.where(skeleton, self.potentials(bias), -np.inf).max(1) - bias)

    def scale(self, bias):
        """Eight times the gain's distance from the bound, within those of the rewards."""
        depths = [1 - r for row in self.rewards for c in row for r in c if r < 1 and c[r]] or [0]
        return np.clip(
            8 * (1 - (self.potentials(bias).max(1) - bias).min()), min(depths), max(depths)
        )

    def indexes(self, s, bias, published=False):
        bias = bias - bias.min()
        potentials = self.potentials(bias)[s]
        threshold, indexes = potentials.max(), np.where(self.available[s], -np.inf, np.inf)
        for a in np.flatnonzero(self.visits[s]):
            n, law = self.visits[s, a], self.law(s, a, bias)
            upper = 1 + bias[self.supports[s, a]].max()
            if published and potentials[a] < threshold - 1e-12:
                x = kinf(*law, threshold, upper, 0.01 * (1 - threshold / upper)) + np.log(upper)
                indexes[a] = n * x + np.log(x)
            else:
                indexes[a] = n * kinf(*law, threshold, upper) + np.log(n)
        return indexes


class Optimistic(IMEDRL):
    """The pseudo-observation is one atom at the bound."""

    def __init__(self, available):
        super().__init__(available, reward_weight=0.0, transition_weight=0.0)

    def law(self, s, a, bias):
        n, top = self.visits[s, a], 1 + bias.max()
        if n == 0:
            return np.array([top]), np.ones(1)
        rewards, weights = self.reward_law(s, a)
        counts = np.outer(weights, self.successors[s, a]).ravel()
        return np.r_[np.add.outer(rewards, bias).ravel(), top], np.r_[counts, 1] / (n + 1)

    def potentials(self, bias):
        means = [np.dot(*self.law(*pair, bias)) for pair in np.ndindex(self.available.shape)]
        return np.where(self.available, np.reshape(means, self.available.shape), -np.inf)
