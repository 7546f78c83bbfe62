"""From users' arrays to a checked MDP."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imedrl_jax.common.errors import (
    InputError,
    at_once_if_concrete,
    is_concrete,
    look_up,
    whole_number,
)
from imedrl_jax.common.machine import refuse_beyond
from imedrl_jax.common.pytrees import changed, fields_of, is_static
from imedrl_jax.mdp.process import MDP
from imedrl_jax.rewards import Bernoulli, Constant, RewardLaw

MAX_STATES = 4000
MAX_TABLE_ENTRIES = 500_000_000
_BYTES_PER_ENTRY = 32
"""While a table is checked, it and its copies take this many."""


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
        R: Mean rewards [S, A], or [S, A, S] by next state. −∞ marks an unavailable action.
        rewards: "constant", "bernoulli", or, in place of `R`, a law from `imedrl_jax.rewards`.
        reward_range: The bounds that agents are told. Either may be infinite.
        initial: The first state, or its distribution [S].
        available: A mask [S, A] of the actions that exist, by default all. The entries of `P`
            and `R` for the others are ignored.

    >>> make_mdp([[[1.0], [1.0]]], [[0.9, 0.5]], rewards="bernoulli").num_actions
    2
    """
    P = _transition_table(P)
    law = _reward_law(P.shape, R, rewards)
    available = _availability(available, P, None if R is None else jax.tree.leaves(law)[0])
    xp = np if is_concrete(P, available) else jnp
    P = xp.where(available[..., None], P, np.eye(len(P))[:, None])
    P = _normalised(P, "Transitions from state {}, action {}")
    law = _by_next_state(law, P, available) if law.axes == 3 else law
    law = law if R is None else _without_unavailable(law, available)
    bounds = _reward_range(reward_range)
    if is_concrete(law, available):
        _check_rewards(law, bounds, available)
    mdp = MDP(
        transitions=P,
        rewards=law,
        initial=initial_distribution(initial, len(P)),
        available=available,
        reward_range=bounds,
    )
    with at_once_if_concrete(mdp):
        return jax.device_put(mdp)


def check_size(num_states: int, num_actions: int, rewards_per_pair: int = 1) -> None:
    """Refuse an MDP whose dense tables would be too large."""
    pairs, sizes = num_states * num_actions, f"{num_states:,} states and {num_actions:,} actions"
    if num_states > MAX_STATES or pairs * num_states > MAX_TABLE_ENTRIES:
        raise InputError(
            f"{sizes} are too many. Tables are dense: use at most {MAX_STATES:,} states, with "
            f"S·A·S at most {MAX_TABLE_ENTRIES:,}."
        )
    if pairs * rewards_per_pair > MAX_TABLE_ENTRIES:
        raise InputError(
            f"With {sizes}, there are too many distinct rewards. Every pair gets room for "
            f"{rewards_per_pair:,}, and the limit for all is {MAX_TABLE_ENTRIES:,}. Round them."
        )
    entries = pairs * (num_states + rewards_per_pair)
    refuse_beyond(_BYTES_PER_ENTRY * entries, f"Tables for {sizes}", "Use a smaller MDP.")


def rounding_slack(outcomes: Any) -> Any:
    """How far the sum of so many typed probabilities may miss 1."""
    return 1e-6 * np.maximum(10, outcomes)


def is_outside(rewards: Any, bounds: Any) -> Any:
    """Compared in single precision, where a float32 0.1 equals the bound 0.1."""
    with np.errstate(over="ignore"):
        rewards, (low, high) = np.float32(rewards), np.array(bounds, np.float32)
    return (rewards < low) | (rewards > high)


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
    shape: tuple[int, ...] = getattr(P, "shape", ())
    if len(shape) == 3 and shape[0] == shape[2]:
        check_size(*shape[:2])  # before a copy is made
    P = as_numbers(P, "P")
    if P.ndim != 3 or P.shape[0] != P.shape[2] or P.size == 0:
        swapped = P.ndim == 3 and P.shape[1] == P.shape[2]
        hint = " It looks like pymdptoolbox's [A, S, S]: use from_mdptoolbox."
        raise InputError(f"P must have shape [S, A, S], not {list(P.shape)}.{hint * swapped}")
    check_size(*P.shape[:2])
    return P


def _availability(available: Any, P: Any, R: Any) -> Any:
    shape = P.shape[:2]
    mask = np.ones(shape) if available is None else as_numbers(available, "available")
    if mask.shape != shape:
        raise InputError(f"available must have shape {list(shape)}, not {list(mask.shape)}.")
    if is_concrete(mask):
        _refuse(~np.isin(mask, (0, 1)), "available[{}, {}]", "{:g} is not True or False", mask)
        if R is not None and is_concrete(P, R) and (barred := np.isneginf(R)).any():
            mask = mask * ~(barred if R.ndim == 2 else barred.any(2) & (barred | (P == 0)).all(2))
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


def initial_distribution(initial: Any, num_states: int) -> Any:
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


def _reward_law(shape: tuple[int, ...], R: Any, rewards: str | RewardLaw) -> RewardLaw:
    if isinstance(rewards, RewardLaw):
        if R is not None:
            raise InputError("A reward law sets the mean rewards itself: leave R out.")
        return _broadcast(rewards, shape)
    family = look_up(rewards, {"constant": Constant, "bernoulli": Bernoulli}, "reward family")
    if R is None:
        raise InputError("Give the mean rewards R, or a law from imedrl_jax.rewards as rewards=.")
    R = as_numbers(R, "R")
    if R.shape not in (shape, shape[:2]):
        raise InputError(
            f"R must have shape [S, A] = {list(shape[:2])} or [S, A, S], not {list(R.shape)}."
        )
    return Constant(value=R) if family is Constant else Bernoulli(probability=R)


def _broadcast(law: Any, shape: tuple[int, ...]) -> RewardLaw:
    static = {entry.name for entry in fields_of(law) if is_static(entry)}
    tables = {name: as_numbers(x, name) for name, x in vars(law).items() if name not in static}
    xp = np if is_concrete(tables) else jnp
    axes = max(2, *(table.ndim - law.outcome_axes for table in tables.values()))
    outcomes = max(table.shape[-1:] or (1,) for table in tables.values())
    shape = shape[:axes] + outcomes * law.outcome_axes
    try:
        return changed(law, **{name: xp.broadcast_to(x, shape) for name, x in tables.items()})
    except ValueError:
        given = ", ".join(f"{name} {list(table.shape)}" for name, table in tables.items())
        raise InputError(f"Reward parameters must broadcast to {list(shape)}: {given}.") from None


def _by_next_state(law: RewardLaw, P: Any, available: Any) -> RewardLaw:
    """One law for each pair, if the next state makes no difference.

    Otherwise a next state that a pair cannot reach pays as it does for the action likeliest to
    reach it, which is what `mix` needs.
    """
    xp = np if is_concrete(law, P, available) else jnp
    (S, A, _), P = P.shape, P * available[..., None]
    s, a, x = np.ogrid[:S, :A, :S]
    likeliest = P.argmax(2)[..., None]
    usual = jax.tree.map(lambda table: table[s, a, likeliest], law)
    if xp is np and all(
        (table == own)[P > 0].all()
        for table, own in zip(jax.tree.leaves(law), jax.tree.leaves(usual), strict=True)
    ):
        return jax.tree.map(lambda table: table[:, :, 0], usual)
    reached = P.any(1, keepdims=True)
    actions = xp.where((P > 0) | ~reached, a, P.argmax(1)[:, None])
    return jax.tree.map(lambda table: table[s, actions, xp.where(reached, x, likeliest)], law)


def _without_unavailable(law: RewardLaw, available: Any) -> RewardLaw:
    xp = np if is_concrete(law, available) else jnp
    mask = available[..., None] if law.axes == 3 else available
    return jax.tree.map(lambda table: xp.where(mask, table, 0), law)


def _check_rewards(law: RewardLaw, bounds: tuple[float, float], available: Any) -> None:
    place = "Rewards of state {}, action {}"
    if law.axes == 3:
        place, available = place + ", next state {}", available[..., None]
    for table in jax.tree.leaves(law):
        missing = np.isnan(table).reshape(*table.shape[: law.axes], -1).any(-1)
        _refuse(available & missing, place, "a value is NaN")
    for mask, fault in law.faults():
        _refuse(available & mask, place, fault)
    least, greatest = law.support()
    _refuse(available & np.isinf(least) & (least == greatest), place, "a value is infinite")
    floats = np.finfo(jax.dtypes.canonicalize_dtype(float))
    for end in least, greatest:
        huge = available & np.isfinite(end) & (np.abs(end) > floats.max)
        _refuse(huge, place, "{:g} is too large for 32-bit floats; −inf bars an action", end)
    outside = f"{{:g}} is outside the range [{bounds[0]:g}, {bounds[1]:g}]; set reward_range="
    _refuse(available & is_outside(least, bounds), place, outside, least)
    _refuse(available & is_outside(greatest, bounds), place, outside, greatest)
