"""What agents have learnt, and the way back from their units of reward to the user's."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax.tree_util import register_dataclass, register_static
from jaxtyping import Array, Float, Int

from imedrl_jax.common.pytrees import Held
from imedrl_jax.mdp import Task


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Estimates:
    """An agent's estimate of the MDP, and its solution. A part that the agent lacks is None."""

    visits: Int[Array, "*batch S A"]
    mean_rewards: Float[Array, "*batch S A"] | None
    transitions: Float[Array, "*batch S A S"] | None
    gain: Float[Array, "*batch"]
    bias: Float[Array, "*batch S"]
    """Its least entry is 0."""


def for_each_run(method: Callable[[Any, Any], Estimates]) -> Callable[[Any, Any], Estimates]:
    """Compile `estimates`, and map it over stacked states. One run's state must hold a scalar."""

    @jax.jit
    def compiled(agent: Held[Any], state: Any) -> Estimates:
        function = functools.partial(method, agent.value)
        for _ in range(min(x.ndim for x in jax.tree.leaves(state))):
            function = jax.vmap(function)
        return function(state)

    @functools.wraps(method)
    def estimates(self: Any, state: Any) -> Estimates:
        with jax.enable_x64(any(x.dtype == "float64" for x in jax.tree.leaves(state))):
            return compiled(Held.of(self), state)

    return estimates


@register_static
@dataclass(frozen=True)
class RewardUnits:
    """An agent's own measure of reward: (r − origin)/size."""

    origin: float
    size: float

    @classmethod
    def of_range(cls, task: Task) -> "RewardUnits":
        """From 0 to 1, if the range is finite."""
        low, high = task.reward_range
        return cls(low, high - low) if math.isfinite(high - low) else cls(0.0, 1.0)

    @classmethod
    def below_bound(cls, task: Task) -> "RewardUnits":
        """At most 0. The best rewards are then where floats are dense."""
        return cls(task.reward_range[1], 1.0)

    def own(self, rewards: Any) -> Any:
        return (rewards - self.origin) / self.size

    def users(self, own: Estimates) -> Estimates:
        means = own.mean_rewards
        return replace(
            own,
            mean_rewards=None if means is None else self.origin + self.size * means,
            gain=self.origin + self.size * own.gain,
            bias=self.size * (own.bias - own.bias.min()),
        )
