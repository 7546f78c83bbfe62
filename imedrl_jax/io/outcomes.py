"""From a list of outcomes, as edge lists and Gymnasium have them, to an MDP."""

import math
from typing import Any, NamedTuple

import numpy as np

from imedrl_jax.common.errors import canonical_name
from imedrl_jax.mdp import MDP
from imedrl_jax.mdp.tables import check_size, initial_distribution, make_mdp
from imedrl_jax.rewards import Finite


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


def range_of_tables(P: np.ndarray, R: np.ndarray, available: Any) -> tuple[float, float]:
    """`range_for` the rewards that can be paid."""
    paid = P > 0 if R.shape == P.shape else np.ones(R.shape, bool)
    if np.shape(available) == R.shape[:2]:
        paid[np.asarray(available) == 0] = False
    return range_for(R[paid])


def restarted(outcomes: Outcomes, ended: np.ndarray, initial: Any, num_states: int) -> Outcomes:
    """Each outcome that `ended` an episode leads to a new first state instead."""
    start = initial_distribution(initial, num_states)
    firsts = np.flatnonzero(start)
    # Merged first, since each becomes as many outcomes as there are first states.
    ends = _merged(Outcomes._make(x[ended] for x in outcomes._replace(next_state=0 * ended)))
    ends = Outcomes._make(np.repeat(x, len(firsts)) for x in ends)
    next_state = np.resize(firsts, len(ends.state))
    ends = ends._replace(next_state=next_state, probability=ends.probability * start[next_state])
    return Outcomes._make(np.r_[x[~ended], y] for x, y in zip(outcomes, ends, strict=True))


def mdp_of(
    outcomes: Outcomes, shape: tuple[int, int], *, rewards: str, reward_range: Any, initial: Any
) -> MDP:
    """A pair is unavailable if it has no outcomes, or if they all pay −∞."""
    check_size(*shape)
    available = np.zeros(shape, bool)
    available[outcomes.state, outcomes.action] = True
    possible = Outcomes._make(x[outcomes.probability != 0] for x in outcomes)
    barred, paid = np.zeros((2, *shape), bool)
    for mask, rows in (barred, possible.reward == -np.inf), (paid, possible.reward != -np.inf):
        mask[possible.state[rows], possible.action[rows]] = True
    available &= paid | ~barred
    outcomes = _merged(Outcomes._make(x[available[possible[:2]]] for x in possible))
    state, action, next_state, probability, reward = outcomes

    axes = 2 if _are_independent(outcomes) else 3
    laws = (*shape, shape[0])[:axes]
    law = np.ravel_multi_index(outcomes[:axes], laws)
    distinct = _numbered(law, reward)
    first = np.full(len(law), len(law))
    np.minimum.at(first, own := _numbered(law), distinct)
    slot = distinct - first[own]
    slots = int(slot.max(initial=0)) + 1
    check_size(*shape, slots * math.prod(laws[2:]))

    P = np.zeros((*shape, shape[0]))
    np.add.at(P, (state, action, next_state), probability)
    values, weights = np.zeros((2, *laws, slots))
    values[*outcomes[:axes], slot] = reward
    np.add.at(weights, (*outcomes[:axes], slot), probability)
    weights[~weights.any(-1), 0] = 1
    weights /= weights.sum(-1, keepdims=True)

    bounds = range_for(reward) if reward_range is None else reward_range
    shared = {"reward_range": bounds, "initial": initial, "available": available}
    rewards = canonical_name(rewards, ("constant", "bernoulli"), "reward family")
    if rewards == "bernoulli" or slots == 1:
        return make_mdp(P, (values * weights).sum(-1), rewards=rewards, **shared)
    return make_mdp(P, rewards=Finite(values=values, probabilities=weights), **shared)


def _numbered(*columns: np.ndarray) -> np.ndarray:
    """The rank of each row among the distinct rows."""
    order, ranks = np.lexsort(columns[::-1]), np.zeros(len(columns[0]), int)
    ranks[order[1:]] = np.any([x[order[1:]] != x[order[:-1]] for x in columns], 0).cumsum()
    return ranks


def _merged(outcomes: Outcomes) -> Outcomes:
    ranks = _numbered(*outcomes[:3], outcomes.reward)
    merged = Outcomes._make(x[np.unique(ranks, return_index=True)[1]] for x in outcomes)
    return merged._replace(probability=np.bincount(ranks, outcomes.probability))


def _are_independent(outcomes: Outcomes) -> bool:
    """Whether reward and next state are, up to rounding. No outcome may be repeated."""
    pair = _numbered(*outcomes[:2])
    groups = pair, _numbered(pair, outcomes.next_state), _numbered(pair, outcomes.reward)
    total, moving, paying = (np.bincount(x, outcomes.probability)[x] for x in groups)
    count, rewards, successors = (np.bincount(x)[x] for x in groups)
    complete = (count == rewards * successors).all()
    return bool(complete and np.allclose(outcomes.probability * total, moving * paying, 1e-5, 0))
