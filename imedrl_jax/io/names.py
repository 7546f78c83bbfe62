"""From the names in an edge list to the numbers of states and actions.

Two spellings, such as "Low" and "low" or "1" and "01", may be one name or two. They are whichever
gives a valid MDP. If both do, a wrong guess would go unnoticed, so the file is refused.
"""

import contextlib
import itertools
import re
from collections.abc import Callable
from unicodedata import normalize

import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.io.csv_table import Table
from imedrl_jax.mdp.tables import rounding_slack

Reading = Callable[[str], int | str]


def numbered(table: Table, probability: np.ndarray, ended: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's state, action and next state. One that `ended` an episode needs no next state."""

    def read(states: Reading, actions: Reading) -> tuple[np.ndarray, ...]:
        state, next_state = _numbers(table, states, "state", "next_state")
        fault = "has no rows of its own. Give it one, such as a restart"
        table.refuse((next_state < 0) & ~ended, "next_state", fault)
        (action,) = _numbers(table, actions, "action")
        _check_sums(table, probability, pairs=state * (action.max() + 1) + action)
        return state, action, next_state

    twins = _twins(table.cells["state"])
    readings = [(_folded, _literal)[: 1 + bool(x)] for x in (twins, _twins(table.cells["action"]))]
    valid: dict[Reading, tuple[np.ndarray, ...]] = {}
    for states, actions in itertools.product(*readings):
        with contextlib.suppress(InputError):
            valid.setdefault(states, read(states, actions))
    if len(valid) > 1:
        raise table.fault(
            table.cells["state"].index(twins[1]),
            "are {!r} and {!r} one state or two? Spell them alike, or rename one.".format(*twins),
        )
    return next(iter(valid.values())) if valid else read(_folded, _folded)


def _literal(text: str) -> int | str:
    return int(text) if re.fullmatch(r"0|-?[1-9]\d{0,14}", text) else text


def _folded(text: str) -> int | str:
    """Without letter case, a footnote's mark, or a number's needless digits."""
    text = " ".join(normalize("NFKC", text).casefold().strip("*†'").rstrip(".").split())
    whole = re.fullmatch(r"([+-]?\d{1,15})([.,]0*)?", text)
    return int(whole[1]) if whole else text


def _twins(texts: list[str]) -> tuple[str, ...]:
    """The first two spellings that might be of one name, if there are any."""
    firsts: dict[int | str, str] = {}
    pairs = ((firsts.setdefault(_folded(text), text), text) for text in dict.fromkeys(texts))
    return next((pair for pair in pairs if pair[0] != pair[1]), ())


def _numbers(table: Table, reading: Reading, *columns: str) -> list[np.ndarray]:
    """Whole numbers are ranked, and other names numbered as they first appear in `columns[0]`.

    A name that is not in that column gets −1.
    """
    known = list(dict.fromkeys(map(reading, dict.fromkeys(table.cells[columns[0]]))))
    whole = all(isinstance(x, int) for x in known)
    ranks = {x: rank for rank, x in enumerate(sorted(known) if whole else known)}

    def number(texts: list[str]) -> np.ndarray:
        numbers = {text: ranks.get(reading(text), -1) for text in set(texts)}
        return np.array([numbers[text] for text in texts])

    return [number(table.cells[column]) for column in columns]


def _check_sums(table: Table, probability: np.ndarray, pairs: np.ndarray) -> None:
    _, pair = np.unique(pairs, return_inverse=True)
    sums, slack = np.bincount(pair, probability), rounding_slack(np.bincount(pair))
    if (wrong := (abs(sums - 1) > slack)[pair]).any():
        row = int(wrong.argmax())
        where = f"state {table.cells['state'][row]}, action {table.cells['action'][row]}"
        raise table.fault(row, f"the probabilities of {where} sum to {sums[pair[row]]:.7g}, not 1.")
