"""Reading the mean rewards of a deterministic MDP."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from imedrl_jax.common.errors import InputError, is_concrete
from imedrl_jax.deterministic.families import Exponential, Family
from imedrl_jax.deterministic.graph import NONE, edges_of
from imedrl_jax.mdp.tables import as_numbers


def edge_means(next_state: np.ndarray, mean: Any, family: Family, by_state: bool) -> Any:
    """Means [..., S, A], checked. If they go `by_state` entered, they may be given as [..., S]."""
    means, available = as_numbers(mean, "mean"), next_state != NONE
    if means.shape[-2:] != next_state.shape:
        if not (by_state and means.shape[-1:] == next_state.shape[:1]):
            raise InputError(
                f"mean must end in the shape {list(next_state.shape)} of next_state"
                f"{', or have one entry for each state' * by_state}, not {list(means.shape)}."
            )
        means = means[..., next_state]
    if means.size == 0:
        raise InputError("The batch of means is empty.")
    if not is_concrete(means):
        return jnp.where(jnp.broadcast_to(available, means.shape), means, 0)

    low, high = family.domain
    above = means > low if isinstance(family, Exponential) else means >= low
    _refuse(
        available & ~(np.isfinite(means) & above & (means <= high)),
        means,
        f"{type(family).__name__} rewards cannot have that mean",
    )
    if by_state:
        numbers, _, targets = edges_of(next_state)
        entries = numbers[np.unique(targets, return_index=True)[1]]
        first = means.reshape(*means.shape[:-2], -1)[..., entries][..., next_state]
        _refuse(
            available & (means != first), means, "another way into the same state pays otherwise"
        )
    return np.where(available, means, 0)


def _refuse(wrong: np.ndarray, means: np.ndarray, fault: str) -> None:
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        raise InputError(
            f"State {place[-2]}, action {place[-1]} pays {means[place]:g}, but {fault}."
        )
