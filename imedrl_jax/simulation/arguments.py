"""Checking and normalising the arguments that `run` and `simulate` share."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike

from imedrl_jax.agents import Agent, StagedAgent
from imedrl_jax.agents.parameters import with_usual_types
from imedrl_jax.errors import InputError, is_concrete, whole_number
from imedrl_jax.kernels.indexing import select
from imedrl_jax.mdp import Task, Transition

MAX_HORIZON = 2_000_000_000
"""Times and counts are 32-bit integers."""

MAX_CHECKPOINTS = 30_000_000

NEVER = np.iinfo(np.int32).max


def recorded_times(horizon: Any, checkpoints: Any) -> np.ndarray:
    """The checkpoints in order, ending at the horizon. By default they suit linear and log axes."""
    if not is_concrete(horizon, checkpoints):
        raise InputError("horizon and checkpoints set array shapes: under jit, make them static.")
    horizon = whole_number(horizon, "horizon", most=MAX_HORIZON)
    if checkpoints is None:
        times = np.r_[np.linspace(0, horizon, 101)[1:], np.geomspace(1, horizon, 120)]
        return np.unique(times.round().clip(1, horizon)).astype(np.int32)
    if (count := _count(checkpoints)) > MAX_CHECKPOINTS:
        raise InputError(f"{count:,} checkpoints are too many: give at most {MAX_CHECKPOINTS:,}.")
    times = np.ravel(checkpoints)
    if times.dtype.kind not in "iuf" or not np.all((times >= 1) & (times <= horizon)):
        raise InputError(f"checkpoints must be a list of times from 1 to the horizon, {horizon:,}.")
    if np.any(times % 1):
        raise InputError("checkpoints must be whole numbers: round them.")
    return np.unique(np.r_[times, horizon]).astype(np.int32)


def _count(times: Any) -> int:
    """Without building a range, whose `len` can also overflow."""
    if isinstance(times, range):
        return max(0, -((times.start - times.stop) // times.step))
    return int(np.size(times))


def padded_times(times: np.ndarray) -> np.ndarray:
    """`times`, then `NEVER` up to one of a few lengths, so that most horizons share a program."""
    size = max(256, 1 << len(times).bit_length())
    return np.pad(times, (0, size - len(times)), constant_values=NEVER)


def as_key(key: Any) -> Array:
    """A JAX key, from a key of either style or an integer seed."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        if key.shape != ():
            raise InputError("key must be a single key. For several, use jax.vmap over run.")
        return key
    if dtype == jnp.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key)
    return jax.random.key(whole_number(key, "key", 0, 2**32 - 1) if is_concrete(key) else key)


def as_staged(agent: Any, task: Task) -> StagedAgent:
    """The agent in the form that the drivers take, checked against the task."""
    if isinstance(agent, type) or not isinstance(agent, Agent):
        raise InputError(
            "The agent must be an object with init, act and update methods, such as IMEDRL() or "
            f"make_agent('imed-rl'), not {agent!r}."
        )
    if isinstance(agent, StagedAgent):
        agent.check(task)
        return with_usual_types(agent)
    leaves, structure = jax.tree.flatten(agent)
    is_array = [isinstance(leaf, Array | np.ndarray | np.number | int | float) for leaf in leaves]
    return _Plain(
        arrays=[leaf if flag else None for leaf, flag in zip(leaves, is_array, strict=True)],
        structure=structure,
        kind=type(agent),
        objects=tuple(
            None if flag else _Object(leaf) for leaf, flag in zip(leaves, is_array, strict=True)
        ),
    )


@dataclass(frozen=True, eq=False)
class _Object:
    """Equal only to itself, so that no program is reused for an object that may have changed."""

    value: Any


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class _Plain(StagedAgent[Any]):
    """A user's agent, pytree or not, that has only `init`, `act` and `update`."""

    arrays: list[Any]
    structure: Any = field(metadata={"static": True})
    kind: type = field(metadata={"static": True})
    """See `register_variant`: `structure` alone may not tell two classes apart."""
    objects: tuple[_Object | None, ...] = field(metadata={"static": True})

    @property
    def _agent(self) -> Agent:
        pairs = zip(self.arrays, self.objects, strict=True)
        return self.structure.unflatten([x if held is None else held.value for x, held in pairs])

    @property
    def knows(self) -> tuple[str, ...]:
        return tuple(getattr(self._agent, "knows", ()))

    def check(self, task: Task) -> None:
        """It declares no parameters."""

    def init(self, task: Task, key: Array) -> Any:
        return jax.tree.map(jnp.asarray, self._agent.init(task, key))

    def choose(self, state: Any, s: Array, key: Array) -> tuple[Any, Array]:
        state, action = self._agent.act(state, s, key)
        if np.shape(action) != () or not jnp.issubdtype(jnp.result_type(action), jnp.integer):
            raise InputError(
                "The agent's act must return (state, action), with one integer action."
            )
        return state, jnp.asarray(action, jnp.int32)

    def update(self, state: Any, transition: Transition, when: ArrayLike = True) -> Any:
        return select(when, self._agent.update(state, transition), state)
