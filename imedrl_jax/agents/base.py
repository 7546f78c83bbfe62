"""What an agent is, and what the drivers make of one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int

from imedrl_jax._xla.control import once_if
from imedrl_jax._xla.reductions import first
from imedrl_jax.agents.estimates import Estimates
from imedrl_jax.agents.parameters import check_parameters
from imedrl_jax.common.errors import InputError
from imedrl_jax.common.pytrees import Module, definer, inherits
from imedrl_jax.mdp import Task, Transition

State = TypeVar("State")
Method = TypeVar("Method", bound=Callable[..., Any])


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
    """One kind of planning. `work` is a unit of it, repeated while it is `needed`."""

    needed: Callable[[Any, Array], Array]  # (state, s) -> bool
    work: Callable[[Any, Array, Array], Any]  # (state, s, key) -> state

    def finish(self, state: State, s: Array, key: Any) -> State:
        return lax.while_loop(lambda x: self.needed(x, s), lambda x: self.work(x, s, key), state)


class StagedAgent(Module, ABC, Generic[State]):
    """An agent whose `act` finishes each of its `stages` in turn, and then calls `choose`.

    The key is the same throughout one decision. Fields are the parameters, and a subclass needs no
    decorator. Whatever it overrides is what runs.
    """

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

    def act(self, state: State, s: ArrayLike, key: Array) -> tuple[State, Array]:
        """Plan as needed, and choose an action for the MDP's state `s`."""
        s = jnp.asarray(s, jnp.int32)
        if not has_shortcut(self):
            return deliberate(self, state, s, key)
        action, certain = recalled(self, state, s, key)
        return once_if(~certain, lambda x: deliberate(self, x[0], s, key), (state, action))

    @abstractmethod
    def update(self, state: State, transition: Transition) -> State:
        """Learn from one step."""

    @property
    def stages(self) -> tuple[Stage, ...]:
        return ()

    @abstractmethod
    def choose(self, state: State, s: Array, key: Array) -> tuple[State, Array]:
        """The action, once no stage is needed."""

    def recall(self, state: State, s: Array, key: Array) -> tuple[Array, Array]:
        """A shortcut: an action, and whether the stages and `choose` would certainly give it.

        It is off in a subclass that overrides any method that it is not known to `survive`.
        """
        return jnp.int32(0), jnp.bool(False)

    def estimates(self, state: State) -> Estimates:
        """What the agent has learnt of the MDP, in the units of its rewards."""
        raise InputError(f"{type(self).__name__} keeps no estimates.")

    def planner_limit_hits(self, state: State) -> Array:
        """How many decisions were taken with a plan that had not converged."""
        return jnp.int32(0)


def survives(*methods: str) -> Callable[[Method], Method]:
    """Declare that a `recall` stays right whatever these methods do."""

    def mark(recall: Any) -> Any:
        recall.survives = methods
        return recall

    return mark


def has_shortcut(agent: StagedAgent) -> bool:
    """Whether its `recall` was written for the rule that it now follows."""
    author = definer(type(agent), "recall")
    harmless = "act", "check", "knows", "estimates", "planner_limit_hits"
    methods = {
        name
        for cls in author.__mro__
        for name, x in vars(cls).items()
        if hasattr(type(x), "__get__") and not name.startswith("__")
    }
    methods -= {*harmless, *getattr(agent.recall, "survives", ())}
    return author is not StagedAgent and inherits(agent, author, *methods)


def is_staged(agent: Agent) -> bool:
    """Whether a driver may take `act` apart, and schedule the pieces itself."""
    return isinstance(agent, StagedAgent) and inherits(agent, StagedAgent, "act")


def recalled(agent: StagedAgent, state: Any, s: Array, key: Array) -> tuple[Array, Array]:
    action, certain = agent.recall(state, s, key)
    return as_action(action), jnp.asarray(certain, bool)


def deliberate(agent: StagedAgent, state: State, s: Array, key: Array) -> tuple[State, Array]:
    """`act` without the shortcut."""
    for stage in agent.stages:
        state = stage.finish(state, s, key)
    state, action = agent.choose(state, s, key)
    return state, as_action(action)


def as_action(action: Any) -> Int[Array, ""]:
    if np.shape(action) != () or not jnp.issubdtype(jnp.result_type(action), jnp.integer):
        raise InputError("The agent's act must return (state, action), with one integer action.")
    return jnp.asarray(action, jnp.int32)


def require_bounds(agent: StagedAgent, task: Task, *, lower: bool) -> None:
    """Refuse rewards that have no upper bound or, if one is needed, no lower bound."""
    name, (low, high) = type(agent).__name__, task.reward_range
    if lower and not math.isfinite(high - low):
        raise InputError(f"{name} needs a finite reward_range, not ({low:g}, {high:g}): set one.")
    if not math.isfinite(high):
        raise InputError(f"{name} needs an upper bound on the rewards: set one in reward_range.")


def choose_among(candidates: Bool[Array, " A"], key: Array) -> Int[Array, ""]:
    """A uniformly random candidate. Random bits are drawn only if there is a choice."""

    def at_random() -> Array:
        lots = jnp.where(candidates, jax.random.bits(key, candidates.shape, jnp.uint32) | 1, 0)
        return first(lots == lots.max())

    return lax.cond(candidates.sum() > 1, at_random, lambda: first(candidates))
