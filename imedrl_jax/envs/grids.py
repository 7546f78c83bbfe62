"""Slippery grid worlds, drawn as text or generated at random."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from imedrl_jax.common.errors import InputError, whole_number
from imedrl_jax.mdp import MDP
from imedrl_jax.mdp.tables import check_size, make_mdp
from imedrl_jax.rewards import Constant, TruncatedNormal

MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left, right
_OTHER_WALLS = str.maketrans("XW", "##")
_LEGEND = "Use # for a wall, . for a free cell, S for a start and G for a goal."


def grid(
    layout: str | Sequence[str], *, slip: float = 0.1, reward: float = 0.99, noise: float = 0.0
) -> MDP:
    """A grid world whose edges wrap round. States are the cells that are not walls, in row order.

    The actions are up, down, left and right, and a move into a wall stays put. Every action in
    a goal pays, and jumps to a start or, if none is drawn, to any cell that is not a goal. The
    run begins as after such a jump.

    Args:
        layout: Rows of # (wall, also X or W), . (free), S (start) and G (goal), as one string or a
            list. Letter case and blank lines do not matter. In a layout without dots, a space is
            a free cell, unless spaces set all cells apart.
        slip: The probability of staying put, and also of each of the two sideways moves.
        reward: What a goal pays.
        noise: If positive, goals pay a normal(reward, noise) truncated to [0, 1].

    >>> grid(["#####", "#S.G#", "#####"]).num_states
    3
    """
    if not 0 <= slip <= 1 / 3:
        raise InputError(f"slip applies to three outcomes, so it must be in [0, 1/3], not {slip}.")
    cells = read_layout(layout)
    free = cells != "#"
    kinds, size = cells[free], int(free.sum())
    goal = kinds == "G"
    starts = kinds == "S" if "S" in kinds else ~goal
    if not goal.any() or not starts.any():
        raise InputError(f"The layout needs a goal and at least one other cell. {_LEGEND}")
    if (sealed := np.argwhere(free & ~_connected(free, cells == "G"))).size:
        row, column = sealed[0] + 1
        raise InputError(
            f"No goal can be reached from row {row}, column {column}. Open a path, or wall it in."
        )

    states, number = np.arange(size), np.cumsum(free).reshape(free.shape) - 1
    P = np.zeros((size, len(MOVES), size))
    P[states, :, states] = slip
    for move in MOVES:
        arrival = np.where(_neighbour(free, move), _neighbour(number, move), number)[free]
        for action, aim in enumerate(MOVES):
            P[states, action, arrival] += {1: 1 - 3 * slip, 0: slip, -1: 0}[np.dot(aim, move)]
    P[goal] = initial = starts / starts.sum()
    pays = np.repeat(goal[:, None], len(MOVES), axis=1)
    noisy: Any = {"loc": reward * pays, "scale": noise * pays, "low": 0, "high": 1}
    law = TruncatedNormal(**noisy) if noise else Constant(value=reward * pays)
    return replace(make_mdp(P, rewards=law, initial=initial), layout=tuple(map("".join, cells)))


def random_layout(rows: int, columns: int, *, seed: int = 0, walls: float = 0.3) -> list[str]:
    """A layout with one goal, in which each other cell is a wall with probability `walls`.

    Cells from which the goal cannot be reached are walled in.
    """
    shape = whole_number(rows, "rows", 2, 1000), whole_number(columns, "columns", 2, 1000)
    if not 0 <= walls < 1:
        raise InputError(f"walls is a probability: it must be in [0, 1), not {walls}.")
    rng = np.random.default_rng(whole_number(seed, "seed", least=0))
    goal = np.zeros(shape, bool)
    goal.flat[rng.integers(goal.size)] = True
    doors = np.any([_neighbour(goal, move) for move in MOVES], axis=0)
    free = _connected((rng.random(shape) >= walls) | goal | doors, goal)
    return ["".join(row) for row in np.where(goal, "G", np.where(free, ".", "#"))]


def random_grid(rows: int, columns: int, *, seed: int = 0, walls: float = 0.3) -> MDP:
    """The grid of `random_layout`, with the noisy goal of the paper's random grids."""
    return grid(random_layout(rows, columns, seed=seed, walls=walls), noise=0.01)


def read_layout(layout: str | Sequence[str]) -> np.ndarray:
    """The cells, as a table of #, ., S and G."""
    text = layout if isinstance(layout, str) else "\n".join(layout)
    lines = text.upper().translate(_OTHER_WALLS).splitlines()
    rows = {n: line.rstrip() for n, line in enumerate(lines, 1) if line.strip()}
    if not rows:
        raise InputError(f"The layout is empty. {_LEGEND}")
    if "." in text or not re.search(r"\S\S", text):  # then spaces only set cells apart
        rows = {n: "".join(row.split()) for n, row in rows.items()}
    else:
        start = min(len(row) - len(row.lstrip()) for row in rows.values())
        end, numbers = max(map(len, rows.values())), range(min(rows), max(rows) + 1)
        rows = {n: row.replace(" ", ".") for n in numbers if (row := lines[n - 1][start:end])}
    if {"F", "H"} & (marks := set().union(*rows.values())) and marks <= set("SFHG"):
        raise InputError("This is a map of Gymnasium's FrozenLake: read that with from_gymnasium.")
    width = len(rows[min(rows)])
    for number, row in rows.items():
        if unknown := re.search("[^#.SG]", row):
            raise InputError(f"Line {number} of the layout has {unknown[0]!r}. {_LEGEND}")
        if len(row) != width:
            raise InputError(
                f"Line {number} of the layout has {len(row)} cells, but line {min(rows)} has "
                f"{width}. {_LEGEND}"
            )
    check_size(sum(width - row.count("#") for row in rows.values()), len(MOVES))
    return np.array(list(rows.values())).view("U1").reshape(len(rows), width)


def _neighbour(cells: np.ndarray, move: tuple[int, int]) -> np.ndarray:
    """What each cell sees one `move` away."""
    return np.roll(cells, (-move[0], -move[1]), axis=(0, 1))


def _connected(free: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The free cells with a path to one of the `sources`."""
    reached, grown = np.zeros_like(free), sources
    while (grown != reached).any():
        reached = grown
        grown = reached | (free & np.any([_neighbour(reached, move) for move in MOVES], axis=0))
    return reached
