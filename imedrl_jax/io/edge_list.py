"""MDPs as CSV: a row for each outcome, under a header that names the columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.io.csv_table import Header, Table
from imedrl_jax.io.names import numbered
from imedrl_jax.io.outcomes import Outcomes, mdp_of, restarted
from imedrl_jax.mdp import MDP
from imedrl_jax.mdp.tables import check_size, is_outside
from imedrl_jax.planning.classes import components
from imedrl_jax.rewards import Bernoulli, Constant, Finite

_NAMES = {
    "state": "state idstatefrom statefrom fromstate from currentstate source s",
    "action": "action idaction a",
    "next_state": "nextstate idstateto stateto tostate to next snext statenext newstate target "
    "s2 sp sprime",
    "probability": "probability transitionprobability transitionprob prob p",
    "reward": "reward r",
    "initial": "initial",
    "reward_min": "rewardmin",
    "reward_max": "rewardmax",
    "cost": "cost",
    "terminated": "terminated terminal done isterminated isterminal isdone",
    "model": "idoutcome",
}
COLUMNS = {name: column for column, names in _NAMES.items() for name in names.split()}

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0", ""), False),
}


def read_edge_list(
    lines: list[str], header: Header, *, rewards: str, reward_range: Any, initial: Any
) -> MDP:
    if {"reward", "cost"} <= set(header.columns):
        raise InputError(f"Line {header.line + 1}: give a reward or a cost, not both.")
    paid = "cost" if "cost" in header.columns else "reward"
    table = Table(lines, header, required=[*Outcomes._fields[:4], paid])
    _drop_comments(table)
    if len(models := set(table.cells.get("model", ()))) > 1:
        raise InputError(
            f"The column idoutcome numbers {len(models)} models: keep the rows of one."
        )
    ended = _ends_of_episodes(table)
    probability, reward, starts, *ends = table.numbers(
        ["probability", paid, "initial", "reward_min", "reward_max"]
    )
    reward = reward if paid == "reward" else 0 - reward
    table.refuse((probability < 0) | (probability > 1 + 1e-6), "probability", "is not in [0, 1]")
    outcomes = Outcomes._make([*numbered(table, probability, ended), probability, reward])
    shape = int(outcomes.state.max()) + 1, int(outcomes.action.max()) + 1
    check_size(*shape)

    ends = [np.unique(end[~np.isnan(end)]) for end in ends]
    if reward_range is None and any(map(len, ends)):
        if any(len(end) != 1 for end in ends):
            raise InputError("The columns reward_min and reward_max must each hold one value.")
        reward_range = np.ravel(ends)
    table.refuse(reward == np.inf, paid, "is infinite")
    if reward_range is not None:
        outside = is_outside(reward, reward_range) & (reward > -np.inf)
        table.refuse(outside, paid, "is outside the reward range")
    if initial is None and "initial" in table.cells:
        np.fmax.at(initial := np.zeros(shape[0]), outcomes.state, starts)
    if ended.any():
        if initial is None:
            _check_first_state(table, outcomes, ended)
        outcomes = restarted(outcomes, ended, 0 if initial is None else initial, shape[0])
    initial = 0 if initial is None else initial
    return mdp_of(outcomes, shape, rewards=rewards, reward_range=reward_range, initial=initial)


def _drop_comments(table: Table) -> None:
    """A full row that starts with # is of a state with such a name, or else was commented out."""
    others = [row for row in range(len(table.cells["state"])) if row not in table.remarks]
    entered, comments = set(table.cells["next_state"]), set()
    known = {table.cells[name][row] for name in ("state", "action") for row in others}
    for row, text in table.remarks.items():
        if text in entered:
            continue
        if text.lstrip("# ") not in known:
            raise table.fault(row, f"is {text!r} a comment or a name? Delete the row, or the #.")
        comments.add(row)
    table.drop(comments)


def _ends_of_episodes(table: Table) -> np.ndarray:
    cells = table.cells.get("terminated", [""] * len(table.cells["state"]))
    truths = [_TRUTHS.get(text.lower()) for text in cells]
    table.refuse(np.array([x is None for x in truths]), "terminated", "is not true or false")
    return np.array(truths, bool)


def _check_first_state(table: Table, outcomes: Outcomes, ended: np.ndarray) -> None:
    """Unless every state follows from the first, it is unlikely to be where episodes start."""
    size, links = int(outcomes.state.max()) + 1, (outcomes.probability > 0) & ~ended
    sources, targets = outcomes.state[links], outcomes.next_state[links]
    labels = components(size, np.r_[sources, :size], np.r_[targets, [0] * size])
    unreached = (labels[outcomes.state] != labels[0]) & np.isin(outcomes.state, sources)
    fix = "does not follow from the first. Say where episodes start, in a column named initial"
    table.refuse(unreached, "state", fix)


def edge_list_rows(mdp: MDP) -> Iterator[list[Any]]:
    """The header, and a row for each next state and each reward of each pair."""
    if not isinstance(mdp.rewards, Constant | Bernoulli | Finite):
        raise InputError(
            f"An edge list cannot hold {type(mdp.rewards).__name__} rewards: save as .npz."
        )
    P, initial = np.asarray(mdp.transitions), np.asarray(mdp.initial)
    values, weights = map(np.asarray, mdp.rewards.atoms())
    yield [*Outcomes._fields, "initial", "reward_min", "reward_max"]
    for edge in map(tuple, np.argwhere((P > 0) & np.asarray(mdp.available)[..., None]).tolist()):
        law = edge[: values.ndim - 1]
        for value, weight in zip(values[law], weights[law], strict=True):
            if weight > 0:
                yield [*edge, P[edge] * weight, value, initial[edge[0]], *mdp.reward_range]
