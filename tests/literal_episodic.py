"""The optimistic agents' planners in plain NumPy, one pair at a time, with generic root finders."""

import numpy as np
from scipy.optimize import brentq, minimize_scalar

DELTA = 0.05


def best_first(u):
    return np.argsort(u, kind="stable")[::-1]


def box(lower, upper, u):
    q = lower.copy()
    for x in best_first(u):
        q[x] += np.clip(1 - q.sum(), 0, upper[x] - lower[x])
    return q


def l1_ball(p, radius, u):
    q, order = p.copy(), best_first(u)
    q[order[0]] = min(1, q[order[0]] + radius / 2)
    for x in order[:0:-1]:
        q[x] -= np.clip(q.sum() - 1, 0, q[x])
    return q


def kl_ball(p, values, radius):
    depths = values.max() - values

    def bound(log_x):
        return -np.exp(log_x) * np.expm1(p @ np.log1p(depths / np.exp(log_x)) - radius)

    found = minimize_scalar(bound, bounds=(-32, 16), method="bounded", options={"xatol": 1e-9})
    return values.max() + found.fun


class Optimist:
    """Subclasses give a pair's optimistic reward and next value."""

    damping, sign = 0.9, -1

    def __init__(self, available, multiplier=1.0):
        self.available, self.multiplier = available, multiplier
        self.S, self.A = available.shape
        self.counts = np.zeros((self.S, self.A, self.S))
        self.rewards = {pair: [] for pair in np.ndindex(self.S, self.A)}
        self.u, self.t = np.zeros(self.S), 1

    def update(self, s, a, reward, next_state):
        self.counts[s, a, next_state] += 1
        self.rewards[s, a].append(reward)
        self.t += 1

    def table(self, function, unvisited):
        out = np.full((self.S, self.A), unvisited, float)
        for pair, rewards in self.rewards.items():
            if rewards:
                out[pair] = function(pair, len(rewards), self.counts[pair] / len(rewards))
        return out

    def optimistic_rewards(self):
        def top(pair, n, _):
            rewards = self.rewards[pair]
            return min(1, np.mean(rewards) + self.multiplier * self.radius(n, np.var(rewards)))

        return np.where(self.available, self.table(top, 1), -np.inf)

    def sweep(self, values):
        self.values, residual = values, values.max(1) - self.u
        self.u = self.u + self.damping * residual
        self.u -= self.u.max()
        return np.ptp(residual)

    def iterate(self):
        rewards = self.optimistic_rewards()
        for _ in range(1000):
            if self.sweep(rewards + self.table(self.next_value, 0)) < self.tolerance():
                break

    def tolerance(self):
        return self.t**-0.5

    def plan(self):
        """The policy, as a mask [S, A]."""
        self.iterate()
        best = self.values >= self.values.max(1, keepdims=True) - 1e-11
        preference = np.where(best, self.sign * self.counts.sum(-1), -np.inf)
        return preference == preference.max(1, keepdims=True)


class UCRL2(Optimist):
    def radius(self, n, variance):
        return np.sqrt(7 * np.log(2 * self.S * self.A * self.t / DELTA) / (2 * n))

    def next_value(self, pair, n, p):
        radius = np.sqrt(14 * self.S * np.log(2 * self.A * self.t / DELTA) / n)
        return l1_ball(p, self.multiplier * radius, self.u) @ self.u


class UCRL2B(Optimist):
    def radius(self, n, variance):
        L = np.log(6 * self.S * self.A * n / DELTA)
        return 2 * np.sqrt(variance * L / n) + 6 * L / n

    def next_value(self, pair, n, p):
        radius = self.multiplier * self.radius(n, p * (1 - p))
        return box((p - radius).clip(0, 1), (p + radius).clip(0, 1), self.u) @ self.u

    def tolerance(self):
        return 1 / self.t


class KLUCRL(Optimist):
    def radius(self, n, variance):
        return np.sqrt(np.log(4 * self.S * self.A * np.log(max(2, self.t)) / DELTA) / 1.99 / n)

    def next_value(self, pair, n, p):
        log = np.log(max(2, self.t))
        B = np.log(2 * np.e * self.S**2 * self.A * log / DELTA)
        H = B + 1 / log
        return kl_ball(p, self.u, self.multiplier * self.S * (B + (1 + 1 / H) * np.log(H)) / n)


def proxy(q):
    return 0.25 if q == 0.5 else 0 if q in (0, 1) else (0.5 - q) / np.log(1 / q - 1)


class Noss(Optimist):
    """Section 3 of Bourel, Maillard and Talebi (2020)."""

    lazy, damping = False, 1.0

    def levels(self, n):
        delta, eta = DELTA / (self.S * self.A * (3 + 3 * self.S)), 1.12
        logs = np.log(eta * n) * np.log(eta**2 * n if self.lazy else n)
        peeled = eta / n * np.log(logs / delta / np.log(eta) ** 2) if logs else 1e9
        return peeled, (1 + 1 / n) / n, np.sqrt(n + 1) / delta

    def radius(self, n, variance):
        peeled, factor, odds = self.levels(n)
        return (min if self.lazy else max)(
            np.sqrt(factor * np.log(odds) / 2), np.sqrt(2 * variance * peeled) + 7 * peeled / 3
        )

    def interval(self, p, n):
        peeled, factor, odds = self.levels(n)

        def excess(q):
            g = q * (1 - q) if q > max(p, 0.5) else proxy(q)
            bernstein = np.sqrt(2 * q * (1 - q) * peeled) + peeled / 3
            return abs(q - p) - min(
                bernstein, np.sqrt(2 * factor * np.log((1 + self.lazy) * odds) * g)
            )

        start = np.clip(p, 1e-9, 1 - 1e-9)
        lower = brentq(excess, 0, start) if p > 0 else 0
        upper = brentq(excess, start, 1) if p < 1 else 1
        return max(lower, 2 ** (-1 / n) * (self.lazy and p == 1)), upper

    def plan(self):
        self.boxes = {
            pair: np.array([self.interval(c / len(r), len(r)) for c in self.counts[pair]]).T
            for pair, r in self.rewards.items()
            if r
        }
        self.u = np.zeros(self.S)
        return super().plan()

    def next_value(self, pair, n, p):
        (lower, upper), u = self.boxes[pair], self.u - self.u.min()
        margin = 10 * u.max() * (p > 0).sum() / self.counts.sum(-1).max() ** (2 / 3)
        support = p > 0
        for x in best_first(u):
            support[x] = True
            inside = box(lower, upper * support, u) @ u
            outside = box(0 * lower, upper * ~support, u) @ u
            if outside == 0 or outside < min(margin, inside):
                return box(lower, upper * support, u) @ self.u
        raise AssertionError("the full support always suffices")


class Lazy(Noss):
    lazy, sign = True, 1

    def iterate(self):
        rewards, sweeps, span = self.optimistic_rewards(), 0, np.inf
        while span >= 1 / self.t and sweeps < 1000:
            top = np.arange(self.S) == best_first(self.u)[0]
            laws = np.broadcast_to(top, self.counts.shape).astype(float)
            for pair, (lower, upper) in self.boxes.items():
                laws[pair] = box(lower, upper * ((self.counts[pair] > 0) | top), self.u)
            for _ in range(1 if sweeps < 5 else 5):
                span, sweeps = self.sweep(rewards + laws @ self.u), sweeps + 1
