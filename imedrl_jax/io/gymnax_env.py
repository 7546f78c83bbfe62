"""An MDP as a gymnax environment. It needs the extra `gymnax`."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from jaxtyping import Array

from imedrl_jax.mdp import MDP, as_mdp


@struct.dataclass
class State(environment.EnvState):
    position: Any


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 2**31 - 1
    mdp: Any = None
    """Any MDP of the same sizes, so that a stack of them can be mapped over."""


class GymnaxEnv(environment.Environment):
    """Observations are states. An unavailable action stays put, and pays the least reward."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp = as_mdp(mdp)

    @property
    def default_params(self) -> Any:
        return Params(mdp=self.mdp)

    @property
    def num_actions(self) -> int:
        return self.mdp.num_actions

    def reset_env(self, key: Array, params: Any) -> tuple[Array, Any]:
        position = params.mdp.reset(key)
        return position, State(time=jnp.int32(0), position=position)

    def step_env(self, key: Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        position, reward = params.mdp.step_or_stay(key, state.position, action)
        state = state.replace(time=state.time + 1, position=position)
        return position, state, reward, jnp.bool(False), {}

    def observe(self, key: Any, state: Any, action: Any, params: Any) -> Array:
        return state.position

    def action_space(self, params: Any = None) -> Any:
        return spaces.Discrete(self.mdp.num_actions)

    def observation_space(self, params: Any = None) -> Any:
        return spaces.Discrete(self.mdp.num_states)

    def state_space(self, params: Any = None) -> Any:
        return spaces.Dict(
            {"position": self.observation_space(), "time": spaces.Discrete(2**31 - 1)}
        )
