"""What the drivers ask of an agent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int

from imedrl_jax.agents.parameters import check_parameters
from imedrl_jax.errors import InputError
from imedrl_jax.kernels.reductions import first
from imedrl_jax.mdp import Task, Transition

State = TypeVar("State")


@runtime_checkable
class Agent(Protocol):
    """A learner for one run: three pure functions of a state, which is a pytree of arrays."""

    def init(self, task: Task, key: Array, /) -> Any:
        """The state before any experience."""

    def act(self, state: Any, s: Array, key: Array, /) -> tuple[Any, Array]:
        """Plan as needed, and choose an action for the MDP's state `s`."""

    def update(self, state: Any, transition: Transition, /) -> Any:
        """Learn from one step."""


class Stage(NamedTuple):
    """One kind of planning. `work` is a bounded unit of it, repeated while it is `needed`."""

    needed: Callable[[Any, Array], Array]  # (state, s) -> bool
    work: Callable[[Any, Array, Array], Any]  # (state, s, key) -> state
    burst: int = 1
    """The units in each iteration of the GPU's loop. More suits units that are cheap and many.

    With 0, the stage is seldom needed, and runs that need it wait until it is done for them all.
    """


class StagedAgent(ABC, Generic[State]):
    """An agent that exposes its planning in units, so that each driver can schedule them.

    A decision finishes each of `stages` in turn, and then calls `choose`. The key is the same
    throughout one decision. On a CPU the stages are loops. On a GPU each run does one masked
    burst of each stage per iteration, so no run waits for another's planning.
    """

    compiles_whole: ClassVar[bool] = False
    """Whether the methods keep to what `kernels.compilation.one_function` allows."""
    plans_rarely: ClassVar[bool] = False
    """Whether `recall` is nearly always certain, so that a GPU does well to plan in rounds."""
    scratch_tables: ClassVar[int] = 0
    """How many tables of S·A·S numbers planning holds at once, besides the state."""

    @property
    def knows(self) -> tuple[str, ...]:
        """The facts about the MDP that `init` must be told (see `task_for`)."""
        return ()

    def check(self, task: Task) -> None:
        """Raise `InputError` for a task that the agent cannot handle, or for bad parameters."""
        check_parameters(self)

    @abstractmethod
    def init(self, task: Task, key: Array) -> State:
        """The state before any experience."""

    @abstractmethod
    def choose(self, state: State, s: Array, key: Array) -> tuple[State, Array]:
        """The action, once no stage is needed."""

    @abstractmethod
    def update(self, state: State, transition: Transition, when: ArrayLike = True) -> State:
        """Learn from one step, if `when` holds. Masking here spares a copy of the whole state."""

    @property
    def stages(self) -> tuple[Stage, ...]:
        return ()

    def recall(self, state: State, s: Array, key: Array) -> tuple[Array, Array]:
        """A shortcut: an action, and whether `act` would certainly return it without planning."""
        return jnp.int32(0), jnp.bool(False)

    @property
    def leaps(self) -> bool:
        """Whether the agent has `habit` and `leap`, with which a GPU takes many steps at once."""
        return False

    def habit(self, state: State) -> Array:
        """The action that each of the MDP's states is likely to get, for many steps to come."""
        raise NotImplementedError

    def leap(self, state: State, steps: Transition, most: Array) -> tuple[State, Array]:
        """Learn from the first of those `steps` of the habit that `act` would certainly take too.

        Returns:
            The state after them, and their number, which may be from 0 to `most`.
        """
        raise NotImplementedError

    def planner_limit_hits(self, state: State) -> Array:
        """How many decisions were taken with a plan that had not converged."""
        return jnp.int32(0)

    def act(self, state: State, s: ArrayLike, key: Array) -> tuple[State, Array]:
        """Plan as needed, and choose an action for the MDP's state `s`."""
        s = jnp.asarray(s, jnp.int32)
        for stage in self.stages:
            state = finish(stage, state, s, key)
        return self.choose(state, s, key)


class ReactiveAgent(StagedAgent[State]):
    """An agent that never plans."""

    @abstractmethod
    def react(self, state: State, s: Array, key: Array) -> Array:
        """The action for the MDP's state `s`."""

    def choose(self, state: State, s: Array, key: Array) -> tuple[State, Array]:
        return state, self.react(state, s, key)

    def recall(self, state: State, s: Array, key: Array) -> tuple[Array, Array]:
        return self.react(state, s, key), jnp.bool(True)


class RarePlanner(StagedAgent[State]):
    """An agent that follows a plan for a whole episode, which it keeps in `state.episode`."""

    plans_rarely: ClassVar[bool] = True

    @abstractmethod
    def _next_episode(self, state: State, key: Array) -> Any:
        """Plan."""

    @abstractmethod
    def _follow(self, episode: Any, s: Array, key: Array) -> Array:
        """The episode's action for `s`."""

    @abstractmethod
    def _goes_on(self, state: State, s: Array, action: Array) -> Array:
        """Whether the episode allows that action to be played."""

    def recall(self, state: Any, s: Array, key: Array) -> tuple[Array, Array]:
        action = self._follow(state.episode, s, key)
        return action, self._goes_on(state, s, action)

    def choose(self, state: Any, s: Array, key: Array) -> tuple[State, Array]:
        def restart(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            # Tied to the carry, or XLA would hoist the work out of the loop, into every step.
            tied, tied_key = lax.optimization_barrier((replace(state, episode=carry[0]), key))
            plan_key, action_key = jax.random.split(tied_key)
            episode = self._next_episode(tied, plan_key)
            return episode, self._follow(episode, s, action_key), jnp.bool(True)

        # It runs at most once. Under `vmap` a `cond` would always plan; this does if some run must.
        start = state.episode, *self.recall(state, s, key)
        episode, action, _ = lax.while_loop(lambda carry: ~carry[2], restart, start)
        return replace(state, episode=episode), action


def require_bounds(agent: StagedAgent, task: Task, *, lower: bool) -> None:
    """Refuse rewards that have no upper bound or, if one is needed, no lower bound."""
    name, (low, high) = type(agent).__name__, task.reward_range
    if lower and not math.isfinite(high - low):
        raise InputError(f"{name} needs a finite reward_range, not ({low:g}, {high:g}): set one.")
    if not math.isfinite(high):
        raise InputError(f"{name} needs an upper bound on the rewards: set one in reward_range.")


def finish(stage: Stage, state: State, s: Array, key: Any) -> State:
    """Repeat a stage's work until it is no longer needed."""
    return lax.while_loop(lambda x: stage.needed(x, s), lambda x: stage.work(x, s, key), state)


def choose_among(candidates: Bool[Array, " A"], key: Array) -> Int[Array, ""]:
    """A uniformly random candidate. Random bits are drawn only if there is a choice."""

    def at_random() -> Array:
        lots = jnp.where(candidates, jax.random.bits(key, candidates.shape, jnp.uint32) | 1, 0)
        return first(lots == lots.max())

    return lax.cond(candidates.sum() > 1, at_random, lambda: first(candidates))
