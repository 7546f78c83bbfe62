"""Small MDPs in which an easy reward competes with a distant, better one."""

import numpy as np

from imedrl_jax.mdp import MDP
from imedrl_jax.mdp.tables import make_mdp


def lock(size: int = 10) -> MDP:
    """Action 0 moves on, and pays 0.99 at the end. Action 1 goes to the start, and pays there."""
    onward = np.minimum(np.arange(size) + 1, size - 1)
    R = np.zeros((size, 2))
    R[0, 1], R[-1, 0] = 0.5, 0.99
    return make_mdp(np.eye(size)[np.c_[onward, 0 * onward]], R)


def bottleneck() -> MDP:
    """Action 0 stays and pays. Action 1 tries for the other state."""
    return make_mdp([[[1, 0], [0.99, 0.01]], [[0, 1], [1, 0]]], [[0.5, 0], [0.9, 0]])


def line(size: int = 5) -> MDP:
    """The actions move left and right. Only pushing against an end pays more than 0.1."""
    moves = np.clip(np.add.outer(np.arange(size), [-1, 1]), 0, size - 1)
    R = np.full((size, 2), 0.1)
    R[0, 0], R[-1, 1] = 0.5, 0.6
    return make_mdp(np.eye(size)[moves], R, rewards="bernoulli")
