"""MDPs as CSV: a row for each outcome, under a header that names the columns."""

import csv
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any
from unicodedata import normalize

import numpy as np

from imedrl_jax.errors import InputError, plain_name
from imedrl_jax.io.outcomes import Outcomes, mdp_of
from imedrl_jax.mdp import MDP
from imedrl_jax.rewards import Bernoulli, Constant, Finite

_NAMES = {
    "state": ("state", "idstatefrom", "statefrom", "fromstate", "from", "currentstate", "s"),
    "action": ("action", "idaction", "a"),
    "next_state": (
        "nextstate",
        "idstateto",
        "stateto",
        "tostate",
        "to",
        "next",
        "snext",
        "statenext",
        "s2",
    ),
    "probability": ("probability", "prob", "p"),
    "reward": ("reward", "r"),
    "initial": ("initial",),
    "reward_min": ("rewardmin",),
    "reward_max": ("rewardmax",),
}
_COLUMNS = {name: column for column, names in _NAMES.items() for name in names}
_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 100
_WHOLE = re.compile(r"([+-]?\d{1,15})([.,]0*)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _column_of(heading: str) -> str | None:
    """A remark in brackets does not count, and a prime means the next state."""
    return _COLUMNS.get(plain_name(re.sub("['′’]", "next", re.sub(r"[(\[].*", "", heading))))


def _rows(lines: list[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_header(lines: list[str]) -> tuple[int, str] | None:
    """The number of the first line that names the most columns, at least two, and its separator."""

    def named(place: tuple[int, str]) -> int:
        headings: list[str] = next(_rows([lines[place[0]][:10_000]], place[1]), [])
        return len(set(map(_column_of, headings)) & set(Outcomes._fields))

    places = [(n, x) for n in range(min(len(lines), _HEADER_WITHIN)) for x in _SEPARATORS]
    best = max(places, key=named, default=None)
    return best if best and named(best) >= 2 else None


class _Table:
    """The cells under the header, by column, and the line that each row came from."""

    def __init__(self, lines: list[str], first: int, separator: str) -> None:
        reader = _rows(lines[first:], separator)
        header = next(reader)
        columns = list(map(_column_of, header))
        for name in _NAMES:
            if columns.count(name) > 1 or (name in Outcomes._fields and name not in columns):
                raise InputError(
                    f"Line {first + 1}: the header must name the column {name} once. It needs "
                    f"{', '.join(Outcomes._fields)}."
                )
        self.lines, rows, width = [], [], len(header)
        try:
            for row in reader:
                if "".join(row).strip() and not row[0].startswith(("#", "```")) and row != header:
                    self.lines.append(first + reader.line_num)
                    rows.append(row if len(row) >= width else row + [""] * (width - len(row)))
                    if len(row) > width and "".join(row[width:]).strip():
                        raise self.fault(
                            -1,
                            "there are too many cells; is a decimal comma unquoted?",
                        )
        except csv.Error as error:
            raise InputError(f"Line {first + reader.line_num}: {error}.") from None
        if not rows:
            raise InputError(f"Line {first + 1}: there are no rows under the header.")
        self.cells = {
            name: [row[i].strip() for row in rows] for i, name in enumerate(columns) if name
        }
        for name in Outcomes._fields:
            if "" in self.cells[name]:
                raise self.fault(self.cells[name].index(""), f"the {name} is missing")
        self._check_decimal_mark()

    def fault(self, row: int, text: str) -> InputError:
        return InputError(f"Line {self.lines[row]}: {text}{'.' * (not text.endswith('?'))}")

    def _check_decimal_mark(self) -> None:
        """A comma is a decimal mark, unless it might group thousands."""
        numeric = [cells for name, cells in self.cells.items() if name not in Outcomes._fields[:3]]
        commas = [(row, x) for cells in numeric for row, x in enumerate(cells) if "," in x]
        dotted = commas and any("." in x for cells in numeric for x in cells)
        if commas and (dotted or all(_GROUPED.fullmatch(x) for _, x in commas)):
            row, text = commas[0]
            raise self.fault(
                row,
                f"the comma in {text!r} is ambiguous; use one decimal mark, and no separator of "
                "thousands",
            )

    def numbers(self, name: str) -> np.ndarray:
        """NaN for an empty cell."""
        cells = self.cells.get(name, [""] * len(self.lines))
        values = {}
        for text in dict.fromkeys(cells):
            try:
                values[text] = _number(text) if text else np.nan
            except (ValueError, ZeroDivisionError, OverflowError):
                raise self.fault(
                    cells.index(text), f"the {name} {text!r} is not a number"
                ) from None
        return np.array([values[text] for text in cells])

    def numbering(self, *names: str) -> list[np.ndarray]:
        """Whole numbers are ranked, and other names numbered as they first appear in `names[0]`."""
        texts = list(dict.fromkeys(self.cells[names[0]]))
        whole = all(_WHOLE.fullmatch(text) for text in texts)

        def key(text: str) -> Any:
            number = _WHOLE.fullmatch(text)
            return (
                int(number[1]) if number else " ".join(normalize("NFKC", text).casefold().split())
            )

        keys = list(dict.fromkeys(map(key, texts)))
        ranks = {x: rank for rank, x in enumerate(sorted(keys) if whole else keys)}
        columns = []
        for cells in (self.cells[name] for name in names):
            numbers = {text: ranks.get(key(text)) for text in dict.fromkeys(cells)}
            if unknown := [text for text, number in numbers.items() if number is None]:
                raise self.fault(
                    cells.index(unknown[0]),
                    f"state {unknown[0]} has no rows of its own; give it an action, say a restart",
                )
            columns.append(np.array([numbers[text] for text in cells]))
        return columns

    def check_spelling(self, state: np.ndarray, next_state: np.ndarray) -> None:
        """A state that nothing leads to may be another one, with a stray mark."""
        names = dict(zip(state.tolist(), self.cells["state"], strict=True))
        entered = {plain_name(names[number]): names[number] for number in np.unique(next_state)}
        for number in np.setdiff1d(state, next_state):
            if (other := entered.get(plain_name(text := names[number]))) and not _WHOLE.fullmatch(
                text
            ):
                row = self.cells["state"].index(text)
                raise self.fault(row, f"nothing leads to the state {text!r}; is it {other!r}?")


def _number(text: str) -> float:
    text = "".join(text.replace(",", ".").replace("−", "-").split())
    if text.endswith("%"):
        return float(f"{text[:-1]}e-2")
    value = float(Fraction(text) if "/" in text else text)
    if np.isnan(value):
        raise ValueError(text)
    return value


def read_edge_list(
    lines: list[str], header: tuple[int, str], *, rewards: str, reward_range: Any, initial: Any
) -> MDP:
    table = _Table(lines, *header)
    (state, next_state), (action,) = (
        table.numbering("state", "next_state"),
        table.numbering("action"),
    )
    table.check_spelling(state, next_state)
    probability, reward = table.numbers("probability"), table.numbers("reward")
    shape = int(state.max()) + 1, int(action.max()) + 1

    def refuse(wrong: np.ndarray, name: str, fault: str) -> None:
        if wrong.any():
            raise table.fault(
                row := int(wrong.argmax()), f"the {name} {table.cells[name][row]} {fault}"
            )

    refuse(~((probability >= 0) & (probability <= 1 + 1e-6)), "probability", "is not in [0, 1]")
    _, pair = np.unique(state * shape[1] + action, return_inverse=True)
    sums, slack = np.bincount(pair, probability), 1e-6 * np.maximum(10, np.bincount(pair))
    if (wrong := (abs(sums - 1) > slack)[pair]).any():
        row = int(wrong.argmax())
        where = f"state {table.cells['state'][row]}, action {table.cells['action'][row]}"
        raise table.fault(row, f"the probabilities of {where} sum to {sums[pair[row]]:.7g}, not 1")
    if reward_range is None and {"reward_min", "reward_max"} & set(table.cells):
        ends = [table.numbers(name) for name in ("reward_min", "reward_max")]
        reward_range = [np.unique(end[~np.isnan(end)]) for end in ends]
        if any(len(end) != 1 for end in reward_range):
            raise InputError("The columns reward_min and reward_max must each hold one value.")
        reward_range = np.ravel(reward_range)
    low, high = np.array((-np.inf, np.inf) if reward_range is None else reward_range, np.float32)
    refuse(~np.isfinite(reward), "reward", "is infinite")
    refuse(
        (np.float32(reward) < low) | (np.float32(reward) > high),
        "reward",
        "is outside the reward range",
    )
    if initial is None and "initial" in table.cells:
        initial = np.zeros(shape[0])
        np.fmax.at(initial, state, table.numbers("initial"))
    outcomes = Outcomes(state, action, next_state, probability, reward)
    return mdp_of(
        outcomes,
        shape,
        rewards=rewards,
        reward_range=reward_range,
        initial=0 if initial is None else initial,
    )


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
