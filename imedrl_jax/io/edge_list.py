"""MDPs as CSV: a row for each outcome, under a header that names the columns."""

import re
from collections.abc import Iterator
from typing import Any
from unicodedata import normalize

import numpy as np

from imedrl_jax.errors import InputError, plain_name
from imedrl_jax.io.csv_table import Header, Table
from imedrl_jax.io.outcomes import Outcomes, mdp_of
from imedrl_jax.mdp import MDP
from imedrl_jax.rewards import Bernoulli, Constant, Finite
from imedrl_jax.tables import rounding_slack

_NAMES = {
    "state": "state idstatefrom statefrom fromstate from currentstate s",
    "action": "action idaction a",
    "next_state": "nextstate idstateto stateto tostate to next snext statenext s2",
    "probability": "probability prob p",
    "reward": "reward r",
    "initial": "initial",
    "reward_min": "rewardmin",
    "reward_max": "rewardmax",
}
COLUMNS = {name: column for column, names in _NAMES.items() for name in names.split()}


def read_edge_list(
    lines: list[str], header: Header, *, rewards: str, reward_range: Any, initial: Any
) -> MDP:
    table = Table(lines, header, required=Outcomes._fields)
    state, next_state = _numbered(table, "state", "next_state")
    (action,) = _numbered(table, "action")
    probability, reward, starts, *ends = table.numbers(list(_NAMES)[3:])
    outcomes = Outcomes(state, action, next_state, probability, reward)
    shape = int(state.max()) + 1, int(action.max()) + 1
    _check_spelling(table, outcomes)
    _check_probabilities(table, probability, pairs=state * shape[1] + action)

    ends = [np.unique(end[~np.isnan(end)]) for end in ends]
    if reward_range is None and any(map(len, ends)):
        if any(len(end) != 1 for end in ends):
            raise InputError("The columns reward_min and reward_max must each hold one value.")
        reward_range = np.ravel(ends)
    low, high = np.array((-np.inf, np.inf) if reward_range is None else reward_range, np.float32)
    table.refuse(~np.isfinite(reward), "reward", "is infinite")
    outside = (np.float32(reward) < low) | (np.float32(reward) > high)
    table.refuse(outside, "reward", "is outside the reward range")
    if initial is None:
        initial = np.zeros(shape[0])
        np.fmax.at(initial, state, starts)
        initial = initial if "initial" in table.cells else 0
    return mdp_of(outcomes, shape, rewards=rewards, reward_range=reward_range, initial=initial)


def _identity(text: str) -> int | str:
    whole = re.fullmatch(r"([+-]?\d{1,15})([.,]0*)?", text)
    return int(whole[1]) if whole else " ".join(normalize("NFKC", text).casefold().split())


def _numbered(table: Table, *names: str) -> list[np.ndarray]:
    """Whole numbers are ranked, and other names numbered as they first appear in `names[0]`."""
    known: list[Any] = list(dict.fromkeys(map(_identity, dict.fromkeys(table.cells[names[0]]))))
    whole = all(isinstance(x, int) for x in known)
    ranks = {x: rank for rank, x in enumerate(sorted(known) if whole else known)}
    columns = []
    for name in names:
        numbers = {text: ranks.get(_identity(text), -1) for text in set(table.cells[name])}
        columns.append(np.array([numbers[text] for text in table.cells[name]]))
        table.refuse(
            columns[-1] < 0, name, "has no rows of its own. Give it one, such as a restart"
        )
    return columns


def _check_spelling(table: Table, outcomes: Outcomes) -> None:
    """A state that nothing leads to may be another one, with a stray mark."""
    names = dict(zip(outcomes.state.tolist(), table.cells["state"], strict=True))
    entered = {plain_name(names[x]): names[x] for x in np.unique(outcomes.next_state)}
    for text in (names[x] for x in np.setdiff1d(outcomes.state, outcomes.next_state)):
        if isinstance(_identity(text), str) and (other := entered.get(plain_name(text))):
            row = table.cells["state"].index(text)
            raise table.fault(row, f"nothing leads to the state {text!r}; is it {other!r}?")


def _check_probabilities(table: Table, probability: np.ndarray, pairs: np.ndarray) -> None:
    table.refuse((probability < 0) | (probability > 1 + 1e-6), "probability", "is not in [0, 1]")
    _, pair = np.unique(pairs, return_inverse=True)
    sums, slack = np.bincount(pair, probability), rounding_slack(np.bincount(pair))
    if (wrong := (abs(sums - 1) > slack)[pair]).any():
        row = int(wrong.argmax())
        where = f"state {table.cells['state'][row]}, action {table.cells['action'][row]}"
        raise table.fault(row, f"the probabilities of {where} sum to {sums[pair[row]]:.7g}, not 1.")


def edge_list_rows(mdp: MDP) -> Iterator[list[Any]]:
    """The header, and a row for each next state and each reward of each pair."""
    if not isinstance(mdp.rewards, Constant | Bernoulli | Finite):
        raise InputError(
            f"An edge list cannot hold {type(mdp.rewards).__name__} rewards: save as .npz."
        )
    P, initial = np.asarray(mdp.transitions), np.asarray(mdp.initial)
    values, weights = map(np.asarray, mdp.rewards.atoms())
    yield list(_NAMES)
    for s, a, x in np.argwhere((P > 0) & np.asarray(mdp.available)[..., None]).tolist():
        for value, weight in zip(values[s, a], weights[s, a], strict=True):
            if weight > 0:
                yield [s, a, x, P[s, a, x] * weight, value, initial[s], *mdp.reward_range]
