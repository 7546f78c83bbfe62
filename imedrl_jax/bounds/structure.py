"""The classes of MDPs, which depend only on which transitions are possible."""

from typing import Any

import numpy as np

from imedrl_jax._xla.backend import backend_of
from imedrl_jax.planning.classes import components, end_components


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
    links = np.nonzero((possible & available[..., None]).any(1))
    return not components(len(possible), *links).any()


def is_weakly_communicating(possible: np.ndarray, available: np.ndarray) -> bool:
    """Whether the states in which some policy can stay for ever all communicate."""
    labels, staying = end_components(possible, available)
    return len(set(labels[staying.any(1)])) == 1
