"""The classes of MDPs, which depend only on which transitions are possible."""

from typing import Any

import numpy as np

from imedrl_jax.deterministic.graph import components
from imedrl_jax.kernels.backend import backend_of


def is_ergodic(possible: Any, available: Any) -> Any:
    """Whether every policy reaches every state from every other, in NumPy or JAX."""
    backend, (S, A) = backend_of(possible), available.shape
    links = possible.reshape(S * A, S).astype(np.float32)

    def grow(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        """forced[s, x] says that from s no policy can be sure to avoid x."""
        forced = carry[0].astype(np.float32)
        leads = (links @ (forced @ forced > 0).astype(np.float32) > 0).reshape(S, A, S)
        grown = carry[0] | (leads | ~available[..., None]).all(1)
        return grown, (grown != carry[0]).any() & ~grown.all()

    start = backend.xp.eye(S, dtype=bool), backend.xp.asarray(True)
    return backend.loop(lambda carry: carry[1], grow, start)[0].all()


def is_deterministic(possible: np.ndarray, available: np.ndarray) -> bool:
    return bool((possible.sum(-1)[available] == 1).all())


def is_communicating(possible: np.ndarray, available: np.ndarray) -> bool:
    return not _classes(possible, available).any()


def is_weakly_communicating(possible: np.ndarray, available: np.ndarray) -> bool:
    """Whether the states in which some policy can stay for ever all communicate."""
    staying = available
    while True:
        labels = _classes(possible, staying)
        leaves = (possible & (labels[:, None] != labels)[:, None]).any(-1)
        if not (staying & leaves).any():
            return len(set(labels[staying.any(1)])) == 1
        staying = staying & ~leaves


def _classes(possible: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return components(len(possible), *np.nonzero((possible & pairs[..., None]).any(1)))
