"""Two agents that do not learn, and between which every learner should lie."""

import jax.numpy as jnp
from jaxtyping import Array

from imedrl_jax._xla.indexing import get
from imedrl_jax.agents.base import StagedAgent
from imedrl_jax.agents.knowledge import facts_for
from imedrl_jax.mdp import Task, Transition
from imedrl_jax.numerics.sampling import draw, quick_bits, to_thresholds


class _Stationary(StagedAgent[Array]):
    """Its state is its policy."""

    def update(self, state: Array, transition: Transition) -> Array:
        return state


class Random(_Stationary):
    """Play an available action uniformly at random."""

    def init(self, task: Task, key: Array) -> Array:
        return to_thresholds(task.available / task.available.sum(-1, keepdims=True))

    def choose(self, state: Array, s: Array, key: Array) -> tuple[Array, Array]:
        return state, draw(state, (s,), quick_bits(key))

    def recall(self, state: Array, s: Array, key: Array) -> tuple[Array, Array]:
        return self.choose(state, s, key)[1], jnp.bool(True)


class Oracle(_Stationary):
    """Play an optimal policy, which it is told."""

    @property
    def knows(self) -> tuple[str, ...]:
        return ("optimal_policy",)

    def init(self, task: Task, key: Array) -> Array:
        return jnp.asarray(facts_for(self, task)["optimal_policy"], jnp.int32)

    def choose(self, state: Array, s: Array, key: Array) -> tuple[Array, Array]:
        return state, get(state, (s,))

    def recall(self, state: Array, s: Array, key: Array) -> tuple[Array, Array]:
        return get(state, (s,)), jnp.bool(True)
