"""An MDP as a Gymnasium environment. It needs the extra `gymnasium`."""

from typing import Any

import gymnasium
import jax
import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.common.pytrees import Held
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.numerics.sampling import to_key

_reset = jax.jit(lambda mdp, words: mdp.value.reset(to_key(words)))
_step = jax.jit(
    lambda mdp, words, state, action: mdp.value.step_or_stay(to_key(words), state, action)
)


class GymnasiumEnv(gymnasium.Env):
    """Observations are states, and no episode ends. `info["action_mask"]` marks what is available.

    Any other action stays put, and pays the least reward.
    """

    def __init__(self, mdp: MDP) -> None:
        self.mdp = as_mdp(mdp)
        self._held = Held.of(self.mdp)
        self.observation_space = gymnasium.spaces.Discrete(mdp.num_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.num_actions)
        self._masks = np.asarray(mdp.available, np.int8)
        self._state: int | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        return self._enter(_reset(self._held, self._random_words()))

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if not 0 <= int(action) < self.mdp.num_actions:
            raise InputError(
                f"The action must be from 0 to {self.mdp.num_actions - 1}, not {action}."
            )
        next_state, reward = _step(self._held, self._random_words(), self._state, int(action))
        state, info = self._enter(next_state)
        return state, float(reward), False, False, info

    def _random_words(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=2, dtype=np.uint32)

    def _enter(self, state: Any) -> tuple[int, dict[str, Any]]:
        self._state = int(state)
        return self._state, {"action_mask": self._masks[self._state].copy()}
