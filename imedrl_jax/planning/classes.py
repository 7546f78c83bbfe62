"""Sets of states that can reach each other."""

import numpy as np


def components(size: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The strongly connected component of each node."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(sources)), (sources, targets)), shape=(size, size))
    return connected_components(links, connection="strong")[1]


def end_components(possible: np.ndarray, available: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The greatest sets in which some policy can stay for ever, and visit every state.

    Returns:
        A label for each state, and a mask of the pairs that stay in their set. A state without
        such a pair is in none.
    """
    states, actions, targets = np.nonzero(possible & available[..., None])
    staying = available.copy()
    while True:
        kept = staying[states, actions]
        labels = components(len(possible), states[kept], targets[kept])
        if not (leaves := kept & (labels[states] != labels[targets])).any():
            return labels, staying
        staying[states[leaves], actions[leaves]] = False
