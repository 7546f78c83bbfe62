"""Numbers of about 32 digits in NumPy, each as the nearest float and the rest (Dekker, 1971)."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_BLOCK_ENTRIES = 2**20


class Doubled(NamedTuple):
    high: np.ndarray
    low: np.ndarray

    @classmethod
    def sum_of(cls, x: np.ndarray, y: np.ndarray) -> "Doubled":
        total = x + y
        taken = total - x
        return cls(total, (x - (total - taken)) + (y - taken))

    def at(self, index: Any) -> "Doubled":
        return Doubled(self.high[index], self.low[index])

    def plus(self, high: np.ndarray, low: Any = 0) -> "Doubled":
        total, error = self.sum_of(self.high, high)
        return self.sum_of(total, error + (self.low + low))

    def minus(self, other: "Doubled") -> "Doubled":
        return self.plus(-other.high, -other.low)

    def times(self, factor: np.ndarray) -> "Doubled":
        product, (a, b), (c, d) = self.high * factor, _halves(self.high), _halves(factor)
        return Doubled(product, ((a * c - product) + a * d + b * c) + b * d + self.low * factor)

    def over(self, divisor: "Doubled") -> "Doubled":
        quotient = self.high / divisor.high
        return self.sum_of(quotient, self.minus(divisor.times(quotient)).high / divisor.high)

    def totals(self, bins: np.ndarray, count: int) -> "Doubled":
        """As `np.bincount`. On a grid that is coarse enough, a bin's terms add up exactly."""
        coarse = 2.0 ** (2 + np.frexp(np.bincount(bins, abs(self.high), count))[1])[bins]
        leading = (self.high + coarse) - coarse
        rest = (self.high - leading) + self.low
        return self.sum_of(np.bincount(bins, leading, count), np.bincount(bins, rest, count))


class Climbs(NamedTuple):
    """The possible transitions of a stretch of pairs."""

    pairs: int
    rows: np.ndarray  # the pair of each
    chances: np.ndarray
    heights: Doubled  # b(x) − b(s)

    def means(self) -> Doubled:
        """Each pair's mean height."""
        count, chances = self.pairs, Doubled(self.chances, 0 * self.chances)
        mass = chances.totals(self.rows, count)
        return self.heights.times(self.chances).totals(self.rows, count).over(mass)


def climbs_of(transitions: np.ndarray, bias: Doubled) -> Iterator[Climbs]:
    """For MDPs [n, S, A, S], a stretch at a time."""
    _, S, A, _ = transitions.shape
    laws = transitions.reshape(-1, S)
    for start in range(0, len(laws), step := _BLOCK_ENTRIES // S):
        block = laws[start : start + step]
        rows, targets = np.divmod(np.flatnonzero(block != 0), S)
        mdps, states = np.divmod((start + rows) // A, S)
        heights = bias.at((mdps, targets)).minus(bias.at((mdps, states)))
        yield Climbs(len(block), rows, block[rows, targets].astype(float), heights)


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = x * (2**27 + 1)
    upper = scaled - (scaled - x)
    return upper, x - upper
