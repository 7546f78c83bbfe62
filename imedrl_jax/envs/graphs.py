"""Deterministic MDPs with random rewards, as studied by Tranos and Proutiere."""

from typing import Any

import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.deterministic.families import named_family
from imedrl_jax.deterministic.graph import NONE, checked_graph
from imedrl_jax.deterministic.tables import edge_means
from imedrl_jax.mdp import MDP
from imedrl_jax.mdp.tables import as_numbers, check_size, make_mdp


def deterministic(
    next_state: Any, mean: Any, family: str = "bernoulli", sigma: Any = None, *, initial: Any = 0
) -> MDP:
    """Any graph in which every state can reach every other.

    Args:
        next_state: A table [S, A], with −1 for a missing action.
        mean: Mean rewards [S, A], or [S] if they depend only on the state entered.
        family: "bernoulli", "gaussian", "poisson" or "exponential". It sets the reward range.
        sigma: The standard deviation of Gaussian rewards.
        initial: The first state, or its distribution.
    """
    table, laws = checked_graph(next_state), named_family(family, sigma)
    check_size(*table.shape)
    means = edge_means(table, mean, laws, by_state=as_numbers(mean, "mean").ndim == 1)
    return make_mdp(
        np.eye(len(table))[table],
        rewards=laws.law(means),
        reward_range=laws.domain,
        initial=initial,
        available=table != NONE,
    )


def line_search(forward: Any, backward: Any, family: str = "bernoulli", sigma: Any = None) -> MDP:
    """A line of n + 1 states, whose n cycles are its links. Action 0 goes on, and 1 goes back.

    Link i pays `forward[i]` on average from state i to i + 1, and `backward[i]` on the way back.
    """
    forward, backward = as_numbers(forward, "forward"), as_numbers(backward, "backward")
    if forward.ndim != 1 or forward.shape != backward.shape or len(forward) == 0:
        raise InputError("forward and backward must be two lists with a mean for each link.")
    links = np.arange(len(forward))
    next_state = np.c_[np.r_[links + 1, NONE], np.r_[NONE, links]]
    return deterministic(next_state, np.c_[np.r_[forward, 0], np.r_[0, backward]], family, sigma)


def state_rewards(means: Any, family: str = "bernoulli", sigma: Any = None) -> MDP:
    """States in a line, each of which pays on entry. The actions are to stay, go on and go back."""
    if np.ndim(means) != 1 or len(means) == 0:
        raise InputError("means must be a list with one number for each state.")
    moves = np.add.outer(np.arange(len(means)), [0, 1, -1])
    return deterministic(np.where(moves < len(means), moves, NONE), means, family, sigma)
