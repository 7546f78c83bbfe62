"""From users' arrays to a checked MDP."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imedrl_jax.errors import InputError, is_concrete, look_up, whole_number
from imedrl_jax.mdp import MDP
from imedrl_jax.rewards import Bernoulli, Constant, Finite, RewardLaw

MAX_STATES = 4000
MAX_TABLE_ENTRIES = 500_000_000


def make_mdp(
    P: Any,
    R: Any = None,
    *,
    rewards: str | RewardLaw = "constant",
    reward_range: Any = (0.0, 1.0),
    initial: Any = 0,
    available: Any = None,
) -> MDP:
    """Build an MDP from its tables, and check them.

    Under `jit`, `vmap` or `grad`, values cannot be read and only shapes are checked.

    Args:
        P: Transition probabilities [S, A, S]. Rows that miss 1 by rounding alone (1e-5, or
            1e-6 for each successor if that is more) are normalised; others are refused.
        R: Mean rewards [S, A], or rewards [S, A, S] by next state. The latter become each
            pair's reward law, drawn independently of the next state.
        rewards: "constant", "bernoulli", or, in place of `R`, a law from `imedrl_jax.rewards`.
        reward_range: The bounds that agents are told. Either may be infinite.
        initial: The first state, or its distribution [S].
        available: A mask [S, A] of the actions that exist, by default all. The entries of `P`
            and `R` for the others are ignored.

    >>> make_mdp([[[1.0], [1.0]]], [[0.9, 0.5]], rewards="bernoulli").num_actions
    2
    """
    P = _transition_table(P)
    available = _availability(available, P.shape[:2])
    xp = np if is_concrete(P, available) else jnp
    P = xp.where(available[..., None], P, np.eye(len(P))[:, None])
    P = _normalised(P, "Transitions from state {}, action {}")
    law = _reward_law(P, R, rewards, available)
    bounds = _reward_range(reward_range)
    if is_concrete(law, available):
        _check_rewards(law, bounds, available)
    mdp = MDP(
        transitions=P,
        rewards=law,
        initial=_initial_distribution(initial, len(P)),
        available=available,
        reward_range=bounds,
    )
    return jax.device_put(mdp)


def check_size(num_states: int, num_actions: int) -> None:
    """Refuse an MDP whose dense tables would be too large."""
    if num_states > MAX_STATES or num_states**2 * num_actions > MAX_TABLE_ENTRIES:
        raise InputError(
            f"{num_states:,} states and {num_actions:,} actions are too many. Tables are dense: "
            f"use at most {MAX_STATES:,} states, with S·A·S at most {MAX_TABLE_ENTRIES:,}."
        )


def rounding_slack(outcomes: Any) -> Any:
    """How far the sum of so many typed probabilities may miss 1."""
    return 1e-6 * np.maximum(10, outcomes)


def as_numbers(value: Any, name: str) -> Any:
    """A user's table as floats: in NumPy, unless it is traced."""
    if not is_concrete(value):
        return jnp.asarray(value, float)
    try:
        return np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None


def _refuse(mask: Any, place: str, fault: str, values: Any = None) -> None:
    """Raise for the first entry of `mask` that is set, if there is one."""
    if mask.any():
        index = np.unravel_index(mask.argmax(), mask.shape)
        detail = fault if values is None else fault.format(values[index])
        raise InputError(f"{place.format(*index)}: {detail}.")


def _transition_table(P: Any) -> Any:
    P = as_numbers(P, "P")
    if P.ndim != 3 or P.shape[0] != P.shape[2] or P.size == 0:
        swapped = P.ndim == 3 and P.shape[1] == P.shape[2]
        hint = " It looks like pymdptoolbox's [A, S, S]: use from_mdptoolbox."
        raise InputError(f"P must have shape [S, A, S], not {list(P.shape)}.{hint * swapped}")
    check_size(*P.shape[:2])
    return P


def _availability(available: Any, shape: tuple[int, ...]) -> Any:
    mask = np.ones(shape) if available is None else as_numbers(available, "available")
    if mask.shape != shape:
        raise InputError(f"available must have shape {list(shape)}, not {list(mask.shape)}.")
    if is_concrete(mask):
        _refuse(~np.isin(mask, (0, 1)), "available[{}, {}]", "{:g} is not True or False", mask)
        _refuse(~mask.any(1), "State {}", "no action is available; give it one, such as a loop")
    return mask != 0


def _normalised(rows: Any, place: str) -> Any:
    if is_concrete(rows):
        _refuse(~np.isfinite(rows).all(-1), place, "a probability is NaN or infinite")
        _refuse(rows.min(-1) < 0, place, "the probability {:g} is negative", rows.min(-1))
        sums, slack = rows.sum(-1), rounding_slack((rows > 0).sum(-1))
        if rows.ndim == 3:
            _refuse(sums == 0, place, "all are 0; mark a missing action with available=")
        _refuse(abs(sums - 1) > slack, place, "probabilities sum to {:.7g}, not 1", sums)
    return rows / rows.sum(-1, keepdims=True)


def _initial_distribution(initial: Any, num_states: int) -> Any:
    table = as_numbers(initial, "initial")
    if table.ndim == 0:
        if is_concrete(table):
            whole_number(table, "The initial state", 0, num_states - 1)
        return 1.0 * (table == np.arange(num_states))
    if table.shape != (num_states,):
        raise InputError(f"initial must be a state, or {num_states} probabilities.")
    return _normalised(table, "The initial distribution")


def _reward_range(reward_range: Any) -> tuple[float, float]:
    bounds = as_numbers(reward_range, "reward_range")
    if not is_concrete(bounds) or bounds.shape != (2,) or not bounds[0] < bounds[1]:
        raise InputError(
            f"reward_range must be fixed numbers (low, high) with low < high, not {reward_range}."
        )
    return float(bounds[0]), float(bounds[1])


def _reward_law(P: Any, R: Any, rewards: str | RewardLaw, available: Any) -> RewardLaw:
    if isinstance(rewards, RewardLaw):
        if R is not None:
            raise InputError("A reward law sets the mean rewards itself: leave R out.")
        return _broadcast(rewards, P.shape[:2])
    family = look_up(rewards, {"constant": Constant, "bernoulli": Bernoulli}, "reward family")
    if R is None:
        raise InputError("Give the mean rewards R, or a law from imedrl_jax.rewards as rewards=.")
    R = as_numbers(R, "R")
    if R.shape not in (P.shape, P.shape[:2]):
        raise InputError(
            f"R must have shape [S, A] = {list(P.shape[:2])} or [S, A, S], not {list(R.shape)}."
        )
    xp = np if is_concrete(P, R, available) else jnp
    if R.ndim == 2:
        means = xp.where(available, R, 0)
    else:
        R = xp.where(available[..., None] & (P > 0), R, 0)
        if family is Constant:
            return _distinct_values(R, P) if xp is np else Finite(values=R, probabilities=P)
        if xp is np:
            _check_rewards(Finite(values=R, probabilities=P), (0, 1), available)
        means = xp.minimum((P * R).sum(-1), 1)
    return Constant(value=means) if family is Constant else Bernoulli(probability=means)


def _distinct_values(R: Any, P: Any) -> Finite:
    """The laws of rewards given by next state, with equal values merged."""
    order = np.argsort(np.where(P > 0, R, np.inf), axis=-1)
    R, P = np.take_along_axis(R, order, -1), np.take_along_axis(P, order, -1)
    slot = np.cumsum((np.roll(R, 1, -1) != R) & (P > 0) & (np.arange(R.shape[-1]) > 0), -1)
    values: Any = np.zeros((*R.shape[:2], slot.max() + 1))
    probabilities: Any = np.zeros_like(values)
    s, a, x = np.nonzero(P)
    values[s, a, slot[s, a, x]] = R[s, a, x]
    np.add.at(probabilities, (s, a, slot[s, a, x]), P[s, a, x])
    return Finite(values=values, probabilities=probabilities)


def _broadcast(law: Any, shape: tuple[int, ...]) -> RewardLaw:
    tables = {f.name: as_numbers(getattr(law, f.name), f.name) for f in dataclasses.fields(law)}
    xp = np if is_concrete(tables) else jnp
    outcomes = max(table.shape[-1:] or (1,) for table in tables.values())
    shape += outcomes * law.outcome_axes
    try:
        return type(law)(**{name: xp.broadcast_to(x, shape) for name, x in tables.items()})
    except ValueError:
        given = ", ".join(f"{name} {list(table.shape)}" for name, table in tables.items())
        raise InputError(f"Reward parameters must broadcast to {list(shape)}: {given}.") from None


def _check_rewards(law: RewardLaw, bounds: tuple[float, float], available: Any) -> None:
    place = "Rewards of state {}, action {}"
    for table in jax.tree.leaves(law):
        missing = np.isnan(table).reshape(*available.shape, -1).any(-1)
        _refuse(available & missing, place, "a value is NaN")
    for mask, fault in law.faults():
        _refuse(available & mask, place, fault)
    least, greatest = law.support()
    _refuse(available & np.isinf(least) & (least == greatest), place, "a value is infinite")
    outside = f"{{:g}} is outside the range [{bounds[0]:g}, {bounds[1]:g}]; set reward_range="
    # Compared in single precision, where a float32 0.1 equals the bound 0.1.
    _refuse(available & (np.float32(least) < np.float32(bounds[0])), place, outside, least)
    _refuse(available & (np.float32(greatest) > np.float32(bounds[1])), place, outside, greatest)
