"""MDPs from Gymnasium and pymdptoolbox, and for Gymnasium and gymnax."""

import math
from collections.abc import Mapping
from inspect import getattr_static
from typing import Any

import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.io.outcomes import Outcomes, mdp_of, range_of_tables, restarted
from imedrl_jax.mdp import MDP
from imedrl_jax.mdp.tables import as_numbers, check_size, make_mdp

_HARMLESS_STEPS = {
    *("Wrapper", "OrderEnforcing", "PassiveEnvChecker", "TimeLimit", "RecordEpisodeStatistics"),
    *("ObservationWrapper", "TimeAwareObservation", "FrameStackObservation"),
    *("RecordVideo", "RenderCollection", "HumanRendering"),
}
"""The wrappers whose `step` leaves states and rewards as they are."""


def from_gymnasium(env: Any, *, initial: Any = None, reward_range: Any = None) -> MDP:
    """The MDP of an environment that has a table `P`, such as FrozenLake or Taxi.

    An episode's end leads to a new first state, and time limits are ignored. Wrappers that map
    each reward to another are applied. One that changes the process in another way is refused.

    Args:
        env: The environment, wrapped or not.
        initial: The first state or its distribution, by default `initial_state_distrib`.
        reward_range: By default (0, 1) if that holds the rewards, and otherwise their own range.
    """
    layers = [env]
    while "env" in getattr(layers[-1], "__dict__", ()):
        layers.append(layers[-1].env)

    def outermost(name: str) -> tuple[int, Any]:
        """Some wrappers pass an attribute on, so look where it really is."""
        owners = (n for n, x in enumerate(layers) if getattr_static(x, name, None) is not None)
        return next(((n, getattr(layers[n], name)) for n in owners), (0, None))

    depth, table = outermost("P")
    if not isinstance(table, Mapping | list):
        raise InputError(
            f"{type(layers[-1]).__name__} has no table P of transitions, so it cannot be read."
        )
    if outermost("fickle_passenger")[1]:
        raise InputError("A fickle passenger is not in Taxi's table P: switch that option off.")
    if (initial := outermost("initial_state_distrib")[1] if initial is None else initial) is None:
        raise InputError("The environment has no initial_state_distrib: give initial=.")
    rows = [
        (state, action, *outcome, *[False] * (len(outcome) == 3))
        for state, actions in _entries(table)
        for action, outcomes in _entries(actions)
        for outcome in outcomes
    ]
    if {len(row) for row in rows} != {6}:
        raise InputError("An outcome in P must be (probability, next state, reward, terminated).")
    state, action, probability, next_state, reward, ended = as_numbers(rows, "P").T
    size, ended = len(table), ended != 0
    if not np.isin(np.r_[state, next_state[~ended]], np.arange(size)).all() or action.min() < 0:
        raise InputError(f"The states of P must be numbered from 0 to {size - 1}, actions from 0.")
    for wrapper in reversed(layers[:depth]):
        reward = _wrapped_rewards(wrapper, reward)
    places = (x.astype(int) for x in (state, action, np.where(ended, 0, next_state)))
    outcomes = restarted(Outcomes._make([*places, probability, reward]), ended, initial, size)
    shape = size, int(action.max()) + 1
    return mdp_of(outcomes, shape, rewards="constant", reward_range=reward_range, initial=initial)


def _entries(table: Any) -> Any:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _wrapped_rewards(wrapper: Any, rewards: np.ndarray) -> np.ndarray:
    definers = {
        next(x for x in type(wrapper).__mro__ if method in vars(x)).__name__
        for method in ("step", "reset")
    }
    if definers <= _HARMLESS_STEPS:
        return rewards
    if definers <= _HARMLESS_STEPS | {"RewardWrapper"}:
        distinct, places = np.unique(rewards, return_inverse=True)
        first, again = ([float(wrapper.reward(x)) for x in distinct.tolist()] for _ in range(2))
        if first == again:
            return np.array(first)[places]
    raise InputError(
        f"The wrapper {type(wrapper).__name__} may change what happens, in a way that cannot be "
        "applied to the table P. To read the MDP without any wrapper, give env.unwrapped."
    )


def from_mdptoolbox(
    P: Any,
    R: Any,
    *,
    rewards: str = "constant",
    reward_range: Any = None,
    initial: Any = 0,
    available: Any = None,
) -> MDP:
    """An MDP from tables with the action first. The other arguments are those of `load_mdp`.

    Args:
        P: [A, S, S], or a list of A matrices, dense or sparse.
        R: [S, A], [S], [A, S, S] in the same forms as `P`, or a tuple of A arrays [S], which is
            how the toolbox's solvers keep it. −∞ marks an unavailable action.
        available: A mask [S, A] of the actions that exist.

    >>> from imedrl_jax import solve
    >>> P = [[[1, 0], [0, 1]], [[0.5, 0.5], [0.25, 0.75]]]
    >>> print(f"{solve(from_mdptoolbox(P, [[0.1, 0], [0.2, 1]])).gain:.4f}")
    0.6667
    """
    vectors = isinstance(R, list | tuple) and all(getattr(x, "ndim", 0) == 1 for x in R)
    as_kept, P, R = isinstance(R, tuple), _dense(P, "P"), _dense(R, "R")
    if P.ndim != 3 or P.shape[1] != P.shape[2]:
        raise InputError(
            f"P must have shape [A, S, S], not {list(P.shape)}. For [S, A, S], use make_mdp."
        )
    A, S, _ = P.shape
    if vectors and R.shape == (A, S):
        if S == A and not as_kept and (R != R.T).any():
            raise InputError(
                "R is a list of vectors, and S = A: they may be states' or actions'. Give an "
                "array [S, A], or a tuple with a vector for each action."
            )
        R = R.T
    if R.shape not in ((S,), (S, A), P.shape):
        raise InputError(f"R must have shape {[S]}, {[S, A]} or {[A, S, S]}, not {list(R.shape)}.")
    P = P.swapaxes(0, 1)
    R = R.swapaxes(0, 1) if R.ndim == 3 else np.broadcast_to(R.reshape(S, -1), (S, A))
    bounds = range_of_tables(P, R, available) if reward_range is None else reward_range
    return make_mdp(
        P, R, rewards=rewards, reward_range=bounds, initial=initial, available=available
    )


def _dense(table: Any, name: str) -> np.ndarray:
    listed = isinstance(table, list | tuple) or getattr(table, "dtype", None) == np.dtype(object)
    parts = list(table) if listed else [table]
    shapes: set[tuple[int, ...]] = {getattr(x, "shape", ()) for x in parts}
    for shape in shapes:
        if len(shape) > 1 and shape[-1] == shape[-2]:
            check_size(shape[-1], len(parts) * math.prod(shape[:-2]))
    parts = [x.toarray() if hasattr(x, "toarray") else x for x in parts]
    return as_numbers(parts if listed else parts[0], name)


def to_gymnasium(mdp: MDP) -> Any:
    """The MDP as a `gymnasium.Env`, whose observations are its states."""
    from imedrl_jax.io.gymnasium_env import GymnasiumEnv

    return GymnasiumEnv(mdp)


def to_gymnax(mdp: MDP) -> tuple[Any, Any]:
    """The MDP as a gymnax environment and its parameters, as `gymnax.make` returns them."""
    from imedrl_jax.io.gymnax_env import GymnaxEnv

    env = GymnaxEnv(mdp)
    return env, env.default_params
