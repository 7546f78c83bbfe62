"""The graph of a deterministic MDP, on the host: checking it, and listing its cycles."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from imedrl_jax.common.errors import InputError, is_concrete
from imedrl_jax.mdp import MDP
from imedrl_jax.planning.classes import components

NONE = -1
"""The next state of an unavailable action, and the padding of a table of cycles."""


def next_states_of(mdp: MDP) -> np.ndarray:
    """The next state of each pair [S, A], checked."""
    if not is_concrete(mdp.transitions, mdp.available):
        raise InputError(
            "The graph of a deterministic MDP sets array shapes, so it cannot be traced. Close "
            "over the MDP, and batch only its rewards."
        )
    P, available = np.asarray(mdp.transitions), np.asarray(mdp.available)
    if (random := np.argwhere(available & ((P > 0).sum(-1) > 1))).size:
        raise InputError(
            "The MDP is not deterministic: state {}, action {} has several next states.".format(
                *random[0]
            )
        )
    return checked_graph(np.where(available, P.argmax(-1), NONE))


def checked_graph(next_state: Any) -> np.ndarray:
    """A table of next states as integers, if every state can reach every other."""
    try:
        table = np.asarray(next_state, float)
    except (TypeError, ValueError):
        raise InputError(
            "next_state must be a fixed, rectangular table. Mark a missing action with -1."
        ) from None
    if table.ndim != 2 or table.size == 0:
        raise InputError(f"next_state must have shape [S, A], not {list(table.shape)}.")
    if (wrong := np.argwhere(~np.isin(table, np.arange(NONE, len(table))))).size:
        s, a = wrong[0]
        raise InputError(
            f"next_state[{s}, {a}] is {table[s, a]:g}. Give a state from 0 to {len(table) - 1}, "
            "or -1 for a missing action."
        )
    table = table.astype(np.int32)
    if (stuck := np.flatnonzero((table == NONE).all(1))).size:
        raise InputError(f"State {stuck[0]} has no action: give it one.")
    labels = components(len(table), *edges_of(table)[1:])
    if (apart := np.flatnonzero(labels != labels[0])).size:
        raise InputError(f"States 0 and {apart[0]} must be able to reach each other, and cannot.")
    return table


def edges_of(next_state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The number, the source and the target of each edge."""
    numbers = np.flatnonzero(next_state != NONE).astype(np.int32)
    return numbers, numbers // next_state.shape[1], next_state.ravel()[numbers]


def list_cycles(sources: np.ndarray, targets: np.ndarray, limit: int) -> np.ndarray | None:
    """The cycles as rows of positions in the list of edges, or None if there are over `limit`."""
    import networkx as nx

    # Each edge becomes a node, numbered below 0, so that parallel edges stay apart.
    graph: Any = nx.DiGraph()
    for edge, (source, target) in enumerate(zip(sources.tolist(), targets.tolist(), strict=True)):
        nx.add_path(graph, [source, ~edge, target])
    found = list(itertools.islice(nx.simple_cycles(graph), limit + 1))
    if len(found) > limit:
        return None
    return as_table(sorted(sorted(~node for node in cycle if node < 0) for cycle in found))


def cycles_of(next_state: np.ndarray, limit: int) -> np.ndarray | None:
    """`list_cycles` of a whole graph, by the edges' numbers."""
    numbers, sources, targets = edges_of(next_state)
    cycles = list_cycles(sources, targets, limit)
    return None if cycles is None else np.where(cycles == NONE, NONE, numbers[cycles])


def loops_of(next_state: np.ndarray) -> np.ndarray | None:
    """A self-loop of each state as a table of cycles, if each has one."""
    stays = next_state == np.arange(len(next_state))[:, None]
    numbers = np.arange(len(next_state)) * next_state.shape[1] + stays.argmax(1)
    return numbers[:, None].astype(np.int32) if stays.any(1).all() else None


def as_table(cycles: Iterable[Sequence[int]]) -> np.ndarray:
    return np.array(list(itertools.zip_longest(*cycles, fillvalue=NONE)), np.int32).T
