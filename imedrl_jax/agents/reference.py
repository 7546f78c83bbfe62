"""Two agents that do not learn, and between which every learner should lie."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from imedrl_jax.agents.base import ReactiveAgent
from imedrl_jax.agents.knowledge import facts_for
from imedrl_jax.kernels.indexing import get
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.pytrees import register_variant
from imedrl_jax.sampling import draw, quick_bits, to_thresholds


class _Stationary(ReactiveAgent[Array]):
    """Its state is its policy."""

    compiles_whole: ClassVar[bool] = True

    def update(self, state: Array, transition: Transition, when: ArrayLike = True) -> Array:
        return state


@register_variant
@dataclass(frozen=True, kw_only=True)
class Random(_Stationary):
    """Play an available action uniformly at random."""

    def init(self, task: Task, key: Array) -> Array:
        return to_thresholds(task.available / task.available.sum(-1, keepdims=True))

    def react(self, state: Array, s: Array, key: Array) -> Array:
        return draw(state, (s,), quick_bits(key))


@register_variant
@dataclass(frozen=True, kw_only=True)
class Oracle(_Stationary):
    """Play an optimal policy, which it is told."""

    @property
    def knows(self) -> tuple[str, ...]:
        return ("optimal_policy",)

    def init(self, task: Task, key: Array) -> Array:
        return jnp.asarray(facts_for(self, task)["optimal_policy"], jnp.int32)

    def react(self, state: Array, s: Array, key: Array) -> Array:
        return get(state, (s,))
