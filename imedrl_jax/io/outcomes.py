"""From a list of outcomes, as edge lists and Gymnasium have them, to an MDP."""

from typing import Any, NamedTuple

import numpy as np

from imedrl_jax.errors import canonical_name
from imedrl_jax.mdp import MDP
from imedrl_jax.rewards import Finite
from imedrl_jax.tables import check_size, make_mdp


class Outcomes(NamedTuple):
    """Each field has an entry for each outcome. Repeated outcomes add up."""

    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray


def range_for(rewards: Any) -> tuple[float, float]:
    """(0, 1) if that holds the rewards, and otherwise their own range."""
    finite = np.asarray(rewards)[np.isfinite(rewards)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
    if low >= 0 and high <= 1:
        return 0.0, 1.0
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def mdp_of(
    outcomes: Outcomes, shape: tuple[int, int], *, rewards: str, reward_range: Any, initial: Any
) -> MDP:
    """A pair without outcomes is unavailable. Each pair's rewards become its reward law."""
    check_size(*shape)
    state, action, next_state, probability, reward = (
        x[outcomes.probability != 0] for x in outcomes
    )
    P, available = np.zeros((*shape, shape[0])), np.zeros(shape, bool)
    np.add.at(P, (state, action, next_state), probability)
    available[outcomes.state, outcomes.action] = True

    # Give each distinct reward of a pair a slot.
    order = np.lexsort((reward, action, state))
    state, action, probability, reward = (x[order] for x in (state, action, probability, reward))
    pair = state * shape[1] + action
    distinct = np.cumsum((np.diff(pair, prepend=-1) != 0) | (reward != np.roll(reward, 1)))
    slot = distinct - distinct[np.searchsorted(pair, pair)]
    values: Any = np.zeros((*shape, slot.max(initial=0) + 1))
    weights: Any = np.zeros_like(values)
    values[state, action, slot] = reward
    np.add.at(weights, (state, action, slot), probability)
    weights[~available, 0] = 1
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)

    bounds = range_for(reward) if reward_range is None else reward_range
    shared = {"reward_range": bounds, "initial": initial, "available": available}
    rewards = canonical_name(rewards, ("constant", "bernoulli"), "reward family")
    if rewards == "bernoulli" or values.shape[-1] == 1:
        return make_mdp(P, (values * weights).sum(-1), rewards=rewards, **shared)
    return make_mdp(P, rewards=Finite(values=values, probabilities=weights), **shared)
