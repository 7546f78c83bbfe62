"""RiverSwim, bandits and random MDPs."""

from typing import Any

import numpy as np

from imedrl_jax.common.errors import InputError, look_up, whole_number
from imedrl_jax.mdp import MDP
from imedrl_jax.mdp.tables import check_size, make_mdp
from imedrl_jax.rewards import Beta


def river_swim(num_states: int, *, left_reward: float = 0.005, right_reward: float = 1.0) -> MDP:
    """A chain in which the better reward lies upstream. The run starts at the left end.

    Action 0 swims right: it moves right with probability 0.4 and left with 0.05, and otherwise
    stays. Action 1 moves left surely. Action 1 pays `left_reward` in the first state, and
    action 0 pays `right_reward` in the last.
    """
    size = whole_number(num_states, "num_states", least=2)
    check_size(size, 2)
    states, P, R = np.arange(size), np.zeros((size, 2, size)), np.zeros((size, 2))
    for action, move, probability in (0, 1, 0.4), (0, 0, 0.55), (0, -1, 0.05), (1, -1, 1.0):
        P[states, action, np.clip(states + move, 0, size - 1)] += probability
    R[0, 1], R[-1, 0] = left_reward, right_reward
    return make_mdp(P, R)


def bandit(
    means: Any, *, rewards: str = "bernoulli", reward_range: tuple[float, float] = (0.0, 1.0)
) -> MDP:
    """One state, with an action for each of the `means`."""
    if np.ndim(means) != 1 or len(means) == 0:
        raise InputError("means must be a list with one number for each arm.")
    P = np.ones((1, len(means), 1))
    return make_mdp(P, [means], rewards=rewards, reward_range=reward_range)


def random_mdp(
    num_states: int,
    num_actions: int,
    *,
    seed: int = 0,
    successors: int | None = None,
    rewards: str = "bernoulli",
) -> MDP:
    """An MDP with flat-Dirichlet transitions and mean rewards uniform on [0.05, 0.95].

    Args:
        num_states: S.
        num_actions: A.
        seed: Picks the MDP.
        successors: How many states each pair can lead to. By default all, which makes the MDP
            ergodic. With fewer, one action of each state follows a ring, so that it communicates.
        rewards: "bernoulli", "constant", or "beta" (with alpha + beta = 4).
    """
    S, A = whole_number(num_states, "num_states"), whole_number(num_actions, "num_actions")
    check_size(S, A)
    rng = np.random.default_rng(whole_number(seed, "seed", least=0))
    means = rng.uniform(0.05, 0.95, (S, A))
    weights = rng.exponential(size=(S, A, S))
    if successors is not None:
        kept = whole_number(successors, "successors", most=S)
        priority = rng.random((S, A, S))
        priority[np.arange(S), rng.integers(A, size=S), (np.arange(S) + 1) % S] = -1
        weights *= priority <= np.partition(priority, kept - 1)[..., kept - 1, None]
    beta: Any = {"alpha": 4 * means, "beta": 4 * (1 - means)}
    families: dict[str, dict[str, Any]] = {
        "bernoulli": {"R": means, "rewards": "bernoulli"},
        "constant": {"R": means},
        "beta": {"rewards": Beta(**beta)},
    }
    P = weights / weights.sum(-1, keepdims=True)
    return make_mdp(P, **look_up(rewards, families, "reward family"))
