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

    def __init__(self, available, prior_reward=1.0, reward_weight=1.0, transition_weight=1.0):
        S, A = available.shape
        self.available, self.transition_weight = available, transition_weight
        self.successors = np.zeros((S, A, S))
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
        counts = self.successors + self.transition_weight / len(self.successors)
        return counts / counts.sum(-1, keepdims=True)

    def potentials(self, bias):
        means = [
            [sum(r * n for r, n in c.items()) / c.total() for c in row] for row in self.rewards
        ]
        return np.where(self.available, means + self.transitions() @ bias, -np.inf)

    def residual_span(self, bias):
        skeleton = self.visits >= np.log(np.maximum(1, self.visits.max(1, keepdims=True))) ** 2
        return np.ptp(np.where(skeleton, self.potentials(bias), -np.inf).max(1) - bias)

    def indexes(self, s, bias, published=False):
        bias = bias - bias.min()
        potentials, upper = self.potentials(bias)[s], 1 + bias.max()
        threshold, indexes = potentials.max(), np.where(self.available[s], -np.inf, np.inf)
        for a in np.flatnonzero(self.visits[s]):
            n, (rewards, weights) = self.visits[s, a], self.reward_law(s, a)
            law = (
                np.add.outer(rewards, bias).ravel(),
                np.outer(weights, self.transitions()[s, a]).ravel(),
            )
            if published and potentials[a] < threshold - 1e-12:
                x = kinf(*law, threshold, upper, 0.01 * (1 - threshold / upper)) + np.log(upper)
                indexes[a] = n * x + np.log(x)
            else:
                indexes[a] = n * kinf(*law, threshold, upper) + np.log(n)
        return indexes
