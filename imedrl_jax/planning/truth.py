"""The ground truth about MDPs, on the host: each is solved once, or else it is said why not."""

import hashlib
import threading
from typing import NamedTuple

import cachetools
import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.planning.chains import Chains
from imedrl_jax.planning.classes import end_components
from imedrl_jax.planning.policy_iteration import ROUNDING, Problem, optimise
from imedrl_jax.planning.sensitivity import gain_bounds, gaps_of

_CHUNK_ENTRIES = 2**18
"""Of the tables that are solved together, so that they stay in the cache."""

_REMEMBERED_BYTES = 2**28
_LARGEST_ERROR = 1e-8
"""Of an advantage, relative to its own terms. Only a bias of over 1e22 times those exceeds it."""


class SeveralGains(InputError):
    """The optimal gain depends on the state."""


class Tables(NamedTuple):
    """MDPs along a first axis."""

    transitions: np.ndarray  # in the type that they were rounded to
    rewards: np.ndarray  # means, in 64 bits
    sizes: np.ndarray  # those of the terms that make up each mean
    available: np.ndarray

    def take(self, rows: slice) -> "Tables":
        return Tables._make(x[rows] for x in self)


class Truth(NamedTuple):
    """The fields of `Solution`, in 64 bits, except that the greatest entry of the bias is 0."""

    gain: np.ndarray
    gain_lower: np.ndarray
    gain_upper: np.ndarray
    bias: np.ndarray
    gaps: np.ndarray
    policy: np.ndarray
    converged: np.ndarray
    iterations: np.ndarray


def _digest(tables: Tables) -> bytes:
    digest = hashlib.sha256(repr([(x.shape, x.dtype) for x in tables]).encode())
    for table in tables:
        digest.update(np.ascontiguousarray(table).data)
    return digest.digest()


def _bytes(truth: Truth) -> int:
    return 2000 + sum(x.nbytes for x in truth)


@cachetools.cached(
    cachetools.LRUCache(_REMEMBERED_BYTES, _bytes),
    key=_digest,
    lock=threading.Lock(),
)
def truth_of(tables: Tables) -> Truth:
    """The arrays are shared between callers. No MDP's answer depends on the others in its batch."""
    P = tables.transitions
    size = 1 if Chains.may_be_sparse(P.shape[-1]) else max(1, _CHUNK_ENTRIES // P[0].size)
    with np.errstate(all="ignore"):
        parts = [_solve(tables.take(slice(i, i + size))) for i in range(0, len(P), size)]
        truth = Truth._make(map(np.concatenate, zip(*parts, strict=True)))
        for row in np.flatnonzero(~truth.converged & ~np.isnan(truth.gain_lower)):
            one = tables.take(slice(row, row + 1))
            if (levelled := _levelled(one)) is not None:
                for table, found in zip(truth, _solve(levelled), strict=True):
                    table[row] = found[0]
    return truth


def refusal(tables: Tables) -> InputError:
    """Why the one MDP in `tables` could not be solved."""
    if not _are_valid(tables)[0]:
        return InputError(
            "The MDP's tables hold a NaN, an infinity, or a row that is no distribution."
        )
    with np.errstate(all="ignore"):
        classes = _classes(tables)
    if classes is None or not _differ(classes):
        return InputError(
            "This MDP mixes too slowly to be solved: its bias is too large for its floats, or some "
            "of its states take over 1e14 moves to reach the others. Raise its smallest "
            "transition probabilities, or drop the transitions that are that rare."
        )

    def brief(items: list[str]) -> str:
        return ", ".join(items if len(items) <= 8 else [*items[:7], "..."])

    names = [f"{{{brief([str(s) for s in np.flatnonzero(x.pairs.any(1))])}}}" for x in classes]
    return SeveralGains(
        "The optimal gain depends on the state, so regret is undefined. A run can stay in "
        f"{brief(names)}, for a gain of {brief([f'{x.gain:.7g}' for x in classes])}. Connect "
        "those classes, or keep only the states that matter."
    )


def _are_laws(P: np.ndarray) -> np.ndarray:
    sums_to_one = abs(np.einsum("nsax->nsa", P) - 1) < 0.01
    return sums_to_one if P.min() >= 0 else sums_to_one & (P.min(3) >= 0)


def _are_valid(tables: Tables) -> np.ndarray:
    """Tables that were traced, or put together by hand, have not been checked."""
    pairs = np.isfinite(tables.rewards) & _are_laws(tables.transitions) | ~tables.available
    return pairs.all((1, 2)) & np.all(tables.available.any(2), 1)


def _solve(tables: Tables) -> Truth:
    P, rewards, sizes, available = tables
    if not (valid := _are_valid(tables)).all():
        rewards, sizes, available = (np.where(valid, x.T, True).T for x in tables[1:])
    if not (available.all() and valid.all()) and not (laws := _are_laws(P)).all():
        P = np.where(laws[..., None], P, np.eye(P.shape[1], dtype=P.dtype)[:, None])
    problem = Problem(P, Chains.of(P), np.where(available, rewards, -np.inf), sizes * available)
    found, floats = optimise(problem), np.finfo(P.dtype)
    lower, upper = gain_bounds(problem, found, float(floats.eps) / 2)
    gaps = gaps_of(problem, found, float(floats.eps) / 2)
    fits = (
        np.maximum(gaps.max((1, 2), where=available, initial=0), np.ptp(found.bias, 1)) < floats.max
    )
    terms = found.sizes + ROUNDING * problem.sizes.max((1, 2), keepdims=True)
    resolved = np.all(found.errors <= _LARGEST_ERROR * terms, (1, 2), where=available)
    converged = valid & found.converged & fits & resolved

    def where(known: np.ndarray, table: np.ndarray) -> np.ndarray:
        return np.where(known, table.T, np.nan).T

    return Truth(
        gain=where(converged, found.gain),
        gain_lower=where(valid, lower),
        gain_upper=where(valid, upper),
        bias=where(converged, found.bias - found.bias.max(1, keepdims=True)),
        gaps=where(converged, gaps),
        policy=found.policy.astype(np.int32),
        converged=converged,
        iterations=found.iterations,
    )


class _Class(NamedTuple):
    """A set of states in which a run can stay, and the best gain of doing so."""

    pairs: np.ndarray
    closed: bool  # whether it must stay
    gain: float
    lower: float
    upper: float


def _classes(tables: Tables) -> list[_Class] | None:
    """Those of one MDP, unless there is only one, or one of them cannot be solved."""
    P, rewards, sizes, available = (x[0] for x in tables)
    labels, staying = end_components(P > 0, available)
    if len(distinct := dict.fromkeys(labels[staying.any(1)].tolist())) == 1:
        return None
    classes = []
    for label in distinct:
        states = np.flatnonzero(labels == label)
        own = P[np.ix_(states, np.arange(P.shape[1]), states)], rewards[states], sizes[states]
        truth = _solve(Tables._make(x[None] for x in (*own, staying[states])))
        if not truth.converged[0]:
            return None
        pairs, closed = staying & (labels == label)[:, None], (staying == available)[states].all()
        classes.append(_Class(pairs, bool(closed), *(float(x[0]) for x in truth[:3])))
    return classes


def _differ(classes: list[_Class]) -> bool:
    """Whether some class is certainly better than one that cannot be left."""
    return max(x.lower for x in classes) > min(x.upper for x in classes if x.closed)


def _levelled(tables: Tables) -> Tables | None:
    """One MDP whose classes' gains differ by rounding alone, with rewards that make them equal."""
    if (classes := _classes(tables)) is None or _differ(classes):
        return None
    least = min(x.gain for x in classes if x.closed)
    return tables._replace(
        rewards=tables.rewards - sum(x.pairs * max(x.gain - least, 0) for x in classes)
    )
