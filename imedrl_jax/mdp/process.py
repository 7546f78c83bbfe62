"""The MDP, and the two records through which an agent sees it.

Shapes throughout the package use S for states, A for actions, K for recorded times and V for
distinct reward values. `*batch` is what `vmap` adds.
"""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from imedrl_jax._xla.indexing import get
from imedrl_jax._xla.wide import in_64_bits
from imedrl_jax.common.errors import InputError, at_once_if_concrete, is_concrete
from imedrl_jax.numerics.sampling import draw, to_thresholds
from imedrl_jax.rewards import RewardLaw


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Task:
    """What a learner knows in advance: sizes, available actions and the reward range."""

    available: Bool[Array, "*batch S A"]
    reward_range: tuple[float, float] = field(metadata={"static": True})

    @property
    def num_states(self) -> int:
        return self.available.shape[-2]

    @property
    def num_actions(self) -> int:
        return self.available.shape[-1]

    @property
    def reward_scale(self) -> float:
        """The width of the reward range if it is finite, else 1."""
        width = self.reward_range[1] - self.reward_range[0]
        return width if math.isfinite(width) else 1.0

    def allows(self, state: ArrayLike, action: ArrayLike) -> Bool[Array, ""]:
        """Whether the pair exists and is available."""
        s, a = jnp.asarray(state), jnp.asarray(action)
        exists = (s >= 0) & (s < self.num_states) & (a >= 0) & (a < self.num_actions)
        return exists & get(self.available, (s, a))


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Transition:
    """One step of experience."""

    state: Int[Array, "*batch"]
    action: Int[Array, "*batch"]
    reward: Float[Array, "*batch"]
    next_state: Int[Array, "*batch"]


@functools.partial(
    register_dataclass,
    data_fields=["available", "transitions", "rewards", "initial"],
    meta_fields=["reward_range"],
    drop_fields=["layout"],
)
@dataclass(frozen=True, kw_only=True, repr=False)
class MDP(Task):
    """A finite MDP under the average-reward criterion. Build one with `make_mdp`."""

    transitions: Float[Array, "*batch S A S"]
    rewards: RewardLaw
    initial: Float[Array, "*batch S"]
    layout: tuple[str, ...] | None = None
    """A grid's drawing, for pictures and files. JAX's transformations drop it."""

    @property
    def mean_rewards(self) -> Float[Array, "*batch S A"]:
        """Each pair's mean reward; 0 where the action is unavailable."""
        return self.by_pair(self.rewards.mean)

    @property
    def pays_by_next_state(self) -> bool:
        """Whether the reward law is one for each state, action and next state."""
        return self.rewards.axes == self.transitions.ndim

    def by_pair(self, table: Array) -> Float[Array, "*batch S A"]:
        """Each pair's mean of a table that has an entry for each of the reward laws."""
        if self.pays_by_next_state:
            terms = jnp.where(self.transitions > 0, self.transitions * table, 0)
            table = terms.sum(-1) / self.transitions.sum(-1)
        return jnp.where(self.available, table, 0)

    @property
    def task(self) -> Task:
        """The part of this MDP that an agent may see."""
        return Task(available=self.available, reward_range=self.reward_range)

    def __repr__(self) -> str:
        *stack, S, A = getattr(self.available, "shape", ()) or ("?", "?")
        sizes = [*[f"a stack of {stack}"] * bool(stack), f"{S} states", f"{A} actions"]
        law, (low, high) = type(self.rewards).__name__, self.reward_range
        return f"MDP({', '.join(sizes)}, {law} rewards in [{low:g}, {high:g}])"

    def reset(self, key: Array) -> Int[Array, ""]:
        """Draw a first state."""
        return draw(to_thresholds(self.initial), (), jax.random.bits(key, dtype=jnp.uint32))

    def step(
        self, key: Array, state: ArrayLike, action: ArrayLike
    ) -> tuple[Int[Array, ""], Float[Array, ""]]:
        """Draw the next state and the reward.

        A pair that is unavailable or out of range gives the reward NaN.
        """
        noise, pair = jax.random.bits(key, (2,), jnp.uint32), (state, action)
        next_state = draw(to_thresholds(get(self.transitions, pair)), (), noise[0])
        reward = self.rewards.for_step(state, action, next_state, noise)
        return next_state, jnp.where(self.allows(state, action), reward, jnp.nan)

    def step_or_stay(
        self, key: Array, state: ArrayLike, action: ArrayLike
    ) -> tuple[Int[Array, ""], Float[Array, ""]]:
        """`step`, for interfaces without masks: an unavailable action stays, and pays the least."""
        next_state, reward = self.step(key, state, action)
        low, allowed = self.reward_range[0], self.allows(state, action)
        least = low if math.isfinite(low) else self.mean_rewards.min()
        return jnp.where(allowed, next_state, jnp.int32(state)), jnp.where(allowed, reward, least)


def as_mdp(mdp: Any) -> MDP:
    """A caller's MDP as JAX arrays of the precision now in force, whichever it was built in."""
    if not isinstance(mdp, MDP):
        raise InputError(f"Expected an MDP, from make_env or make_mdp, not {type(mdp).__name__}.")
    if mdp.transitions.ndim != 3:
        raise InputError("Expected one MDP, not a stack of them. For several, use jax.vmap.")
    floats = jax.dtypes.canonicalize_dtype(float)
    if all(isinstance(x, jax.Array) and x.dtype in (bool, floats) for x in jax.tree.leaves(mdp)):
        return mdp
    with at_once_if_concrete(mdp):
        cast = jax.tree.map(lambda x: jnp.asarray(x, bool if x.dtype == bool else floats), mdp)
    return replace(cast, layout=mdp.layout)


def mix(mdp: MDP, epsilon: ArrayLike) -> MDP:
    """The ε-mixture of Pesquerel and Maillard (Section 5), which may be traced in ε.

    With probability ε, the next state follows a uniformly random available action instead of
    the chosen one. The reward laws are unchanged, so one that goes by next state follows the state
    that is reached. For ε > 0, a communicating MDP becomes ergodic.
    """
    if np.ndim(epsilon) != 0:
        raise InputError("epsilon must be one number. For several, use jax.vmap over mix.")
    if is_concrete(epsilon) and not 0 <= np.asarray(epsilon) <= 1:
        raise InputError(f"epsilon is a probability: it must be in [0, 1], not {epsilon}.")
    mdp = as_mdp(mdp)
    with at_once_if_concrete(mdp, epsilon):
        return replace(mdp, transitions=_mixture(mdp.transitions, mdp.available, epsilon))


@jax.jit
def _mixture(transitions: Array, available: Array, epsilon: Array) -> Array:
    """Rounded only once, so that a symmetry of the MDP stays exact."""

    def mixture(transitions: Array, available: Array, epsilon: Array) -> Array:
        random = transitions.mean(-2, keepdims=True, where=available[..., None])
        return (1 - epsilon) * transitions + epsilon * random

    return in_64_bits(mixture, transitions, available, jnp.asarray(epsilon, transitions.dtype))
