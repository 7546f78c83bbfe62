"""MDPs from Gymnasium and pymdptoolbox, and for Gymnasium and gymnax."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from imedrl_jax.errors import InputError
from imedrl_jax.io.outcomes import Outcomes, mdp_of, range_for
from imedrl_jax.mdp import MDP
from imedrl_jax.tables import as_numbers, check_size, make_mdp


def from_gymnasium(env: Any, *, initial: Any = None, reward_range: Any = None) -> MDP:
    """The MDP of an environment that has a table `P`, such as FrozenLake, Taxi or CliffWalking.

    An episode's end leads to a new first state. Time limits and other wrappers are ignored.

    Args:
        env: The environment, wrapped or not.
        initial: The first state or its distribution, by default `initial_state_distrib`.
        reward_range: By default (0, 1) if that holds the rewards, and otherwise their own range.
    """
    env = getattr(env, "unwrapped", env)
    if not isinstance(table := getattr(env, "P", None), Mapping | list):
        raise InputError(
            f"{type(env).__name__} has no table P of transitions, so it cannot be read."
        )
    if getattr(env, "fickle_passenger", False):
        raise InputError("A fickle passenger is not in Taxi's table P: switch that option off.")
    initial = getattr(env, "initial_state_distrib", None) if initial is None else initial
    if initial is None:
        raise InputError("The environment has no initial_state_distrib: give initial=.")
    size, start = len(table), as_numbers(initial, "initial")
    start = 1.0 * (np.arange(size) == start) if start.ndim == 0 else start
    restarts = [(x, start[x] / start.sum()) for x in np.flatnonzero(start)]
    rows = [
        (state, action, x, probability * chance, reward)
        for state, actions in _entries(table)
        for action, outcomes in _entries(actions)
        for probability, next_state, reward, terminated in outcomes
        for x, chance in (restarts if terminated else [(next_state, 1)])
    ]
    columns = as_numbers(rows, "P").reshape(-1, 5).T
    if not np.isin(columns[[0, 2]], np.arange(size)).all() or columns[1].min(initial=0) < 0:
        raise InputError(f"The states of P must be numbered from 0 to {size - 1}, actions from 0.")
    outcomes = Outcomes._make([*columns[:3].astype(int), *columns[3:]])
    shape = size, int(outcomes.action.max(initial=0)) + 1
    return mdp_of(outcomes, shape, rewards="constant", reward_range=reward_range, initial=initial)


def _entries(table: Any) -> Any:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def from_mdptoolbox(
    P: Any, R: Any, *, rewards: str = "constant", reward_range: Any = None, initial: Any = 0
) -> MDP:
    """An MDP from tables with the action first. The other arguments are those of `load_mdp`.

    Args:
        P: [A, S, S], or a list of A matrices, dense or sparse.
        R: [S, A], [S], or [A, S, S] in the same forms as `P`.

    >>> from imedrl_jax import solve
    >>> P = [[[1, 0], [0, 1]], [[0.5, 0.5], [0.25, 0.75]]]
    >>> print(f"{solve(from_mdptoolbox(P, [[0.1, 0], [0.2, 1]])).gain:.4f}")
    0.6667
    """
    P, R = _dense(P, "P"), _dense(R, "R")
    if P.ndim != 3 or P.shape[1] != P.shape[2]:
        raise InputError(
            f"P must have shape [A, S, S], not {list(P.shape)}. For [S, A, S], use make_mdp."
        )
    A, S, _ = P.shape
    if R.shape not in ((S,), (S, A), P.shape):
        raise InputError(f"R must have shape {[S]}, {[S, A]} or {[A, S, S]}, not {list(R.shape)}.")
    P = P.swapaxes(0, 1)
    R = R.swapaxes(0, 1) if R.ndim == 3 else np.broadcast_to(R.reshape(S, -1), (S, A))
    bounds = range_for(R[P > 0] if R.ndim == 3 else R) if reward_range is None else reward_range
    return make_mdp(P, R, rewards=rewards, reward_range=bounds, initial=initial)


def _dense(table: Any, name: str) -> np.ndarray:
    if hasattr(table, "toarray"):
        check_size(table.shape[0], 1)
        return as_numbers(table.toarray(), name)
    if isinstance(table, list | tuple) or getattr(table, "dtype", None) == np.dtype(object):
        table = [_dense(x, name) if hasattr(x, "toarray") else x for x in table]
    return as_numbers(table, name)


def to_gymnasium(mdp: MDP) -> Any:
    """The MDP as a `gymnasium.Env`, whose observations are its states."""
    from imedrl_jax.io.gymnasium_env import GymnasiumEnv

    return GymnasiumEnv(mdp)


def to_gymnax(mdp: MDP) -> tuple[Any, Any]:
    """The MDP as a gymnax environment and its parameters, as `gymnax.make` returns them."""
    from imedrl_jax.io.gymnax_env import GymnaxEnv

    env = GymnaxEnv(mdp)
    return env, env.default_params
