"""The linear algebra of a batch of n MDPs on the host, in 64 bits, with dense or sparse tables.

Only moves between different states are kept, because 1 − p(s|s) loses a small probability.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from imedrl_jax.planning.doubled import Doubled

_DENSE_STATES, _DENSE_SHARE = 150, 0.03
"""With fewer states, or a greater share of possible moves, dense algebra is the faster."""

LEAK = 2.0**-48
"""Of each move, so that rounding cannot make a system singular."""

LEAST_RATE = 1e-30
"""Stands for no rate at all, but leaves a policy with several recurrent classes a solution."""


class Chains(ABC):
    leaving: np.ndarray
    """[n, S, A]: the probability of a move."""

    @staticmethod
    def may_be_sparse(num_states: int) -> bool:
        """Whether `of` should be given MDPs of this size one at a time."""
        return num_states > _DENSE_STATES

    @staticmethod
    def of(transitions: np.ndarray) -> "Chains":
        """From tables [n, S, A, S], whose rows may miss 1 by rounding."""
        n, S, A, _ = transitions.shape
        if (
            n == 1
            and Chains.may_be_sparse(S)
            and np.count_nonzero(possible := transitions != 0) < _DENSE_SHARE * transitions.size
        ):
            from scipy.sparse import csr_array

            pairs, targets = np.divmod(np.flatnonzero(possible), S)
            chances = transitions.reshape(-1, S)[pairs, targets].astype(float)
            chances *= (pairs // A != targets) / np.bincount(pairs, chances)[pairs]
            return _Sparse(csr_array((chances, (pairs, targets)), shape=(S * A, S)))
        moves = transitions.astype(float, order="C")
        moves *= 1 / np.einsum("nsax->nsa", moves)[..., None]
        moves[:, np.arange(S), :, np.arange(S)] = 0
        return _Dense(moves)

    @abstractmethod
    def take(self, rows: np.ndarray) -> "Chains":
        """Some of the MDPs, by their numbers in increasing order."""

    @abstractmethod
    def onward(self, values: np.ndarray) -> np.ndarray:
        """Σ p(x)·v(x) over each pair's moves: from [n, S, k] to [n, S, A, k]."""

    @abstractmethod
    def drift(self, bias: Doubled) -> tuple[np.ndarray, np.ndarray]:
        """Σ p(x)·(b(x) − b(s)) for each pair, and the sum of its terms' sizes.

        The differences are taken first, so the error is relative to those, however large b is.
        """

    @abstractmethod
    def _solve(
        self, policy: np.ndarray, diagonal: np.ndarray, pinned: np.ndarray, sides: np.ndarray
    ) -> np.ndarray:
        """Solve with the matrix diagonal − moves, whose column `pinned` is replaced by ones."""

    def plain_drift(self, values: np.ndarray) -> np.ndarray:
        """`drift` of [n, S, k], with an error that is relative to the values themselves."""
        return self.onward(values) - self.leaving[..., None] * values[:, :, None]

    def evaluate(
        self, policy: np.ndarray, rewards: np.ndarray, rate: np.ndarray, pinned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values v [n, S, k] and the gains g [n, k] with g + rate·v = rewards + drift of v.

        v is 0 at the state `pinned` [n]. With a positive rate, every policy has a solution.
        """
        diagonal = played(self.leaving, policy) * (1 + LEAK) + rate[:, None]
        values, there = self._solve(policy, diagonal, pinned, rewards), np.arange(len(rate))
        gains, values[there, pinned] = values[there, pinned], 0
        return values, gains


def played(table: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """From [n, S, A, ...], the entries [n, S, ...] of a policy's actions."""
    pairs = np.arange(policy.size).reshape(policy.shape) * table.shape[2] + policy
    return table.reshape(-1, *table.shape[3:]).take(pairs, 0)


class _Dense(Chains):
    def __init__(self, moves: np.ndarray, leaving: np.ndarray | None = None) -> None:
        self._moves = moves
        self.leaving = np.einsum("nsax->nsa", moves) if leaving is None else leaving

    def take(self, rows: np.ndarray) -> Chains:
        whole = len(rows) == len(self._moves)
        return self if whole else _Dense(self._moves[rows], self.leaving[rows])

    def onward(self, values: np.ndarray) -> np.ndarray:
        n, S, A, _ = self._moves.shape
        return (self._moves.reshape(n, S * A, S) @ values).reshape(n, S, A, -1)

    def drift(self, bias: Doubled) -> tuple[np.ndarray, np.ndarray]:
        high, low = bias
        climbs = high[:, None] - high[:, :, None]
        climbs += low[:, None] - low[:, :, None]
        drift = np.einsum("nsax,nsx->nsa", self._moves, climbs)
        return drift, np.einsum("nsax,nsx->nsa", self._moves, np.abs(climbs, out=climbs))

    def _solve(
        self, policy: np.ndarray, diagonal: np.ndarray, pinned: np.ndarray, sides: np.ndarray
    ) -> np.ndarray:
        (n, S), system = policy.shape, -played(self._moves, policy)
        system.reshape(n, -1)[:, :: S + 1] = diagonal
        system[np.arange(n), :, pinned] = 1
        return np.linalg.solve(system, sides)


class _Sparse(Chains):
    """One MDP, with a row for each pair."""

    def __init__(self, moves: Any) -> None:
        self._moves = moves
        self.leaving = moves.sum(1).reshape(1, moves.shape[1], -1)

    def take(self, rows: np.ndarray) -> Chains:
        return self

    def onward(self, values: np.ndarray) -> np.ndarray:
        return (self._moves @ values[0]).reshape(*self.leaving.shape, -1)

    def drift(self, bias: Doubled) -> tuple[np.ndarray, np.ndarray]:
        (high, low), moves, shape = bias, self._moves.tocoo(), self.leaving.shape
        s, x = moves.row // shape[2], moves.col
        terms = moves.data * ((high[0, x] - high[0, s]) + (low[0, x] - low[0, s]))
        drift, size = (np.bincount(moves.row, y, moves.shape[0]) for y in (terms, abs(terms)))
        return drift.reshape(shape), size.reshape(shape)

    def _solve(
        self, policy: np.ndarray, diagonal: np.ndarray, pinned: np.ndarray, sides: np.ndarray
    ) -> np.ndarray:
        from scipy.sparse import csc_array
        from scipy.sparse.linalg import splu

        _, S, A = self.leaving.shape
        states = np.arange(S)
        moves = self._moves[states * A + policy[0]].tocoo()
        entries = np.r_[-moves.data, diagonal[0], np.ones(S)]
        rows, columns = np.r_[moves.row, states, states], np.r_[moves.col, states, pinned.repeat(S)]
        entries[:-S][columns[:-S] == pinned] = 0
        return splu(csc_array((entries, (rows, columns)), shape=(S, S))).solve(sides[0])[None]
