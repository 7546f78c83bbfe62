"""Running the agents of statisticalrl-learners, the IMED-RL authors' package."""

import contextlib
import importlib
import io
import time
from typing import Any

import jax
import numpy as np

import imedrl_jax as ij

_LEARNERS = {
    "imed-rl": ("MDPs_discrete.IMED_RL", "IMEDRL"),
    "psrl": ("MDPs_discrete.PSRL", "PSRL", 0.05),
    "ucrl2": ("MDPs_discrete.UCRL2", "UCRL2", 0.05),
    "ucrl2b": ("MDPs_discrete.UCRL2B", "UCRL2B", 0.05),
    "ucrl3": ("MDPs_discrete.UCRL3", "UCRL3_lazy", 0.05),
    "kl-ucrl": ("MDPs_discrete.KLUCRL", "KLUCRL", 0.05),
    "q-learning": ("Generic.Qlearning", "Qlearning"),
}
NAMES = tuple(_LEARNERS)


def _make_agent(name: str, mdp: ij.MDP) -> Any:
    vars(np)["infty"] = np.inf  # the peer was written for NumPy 1
    module, kind, *parameters = _LEARNERS[name]
    learner = getattr(importlib.import_module(f"statisticalrl_learners.{module}"), kind)
    return learner(mdp.num_states, mdp.num_actions, *parameters)


def step_seconds(name: str, mdp: ij.MDP, horizon: int, seed: int = 0) -> np.ndarray:
    """The time in the peer's `play` and `update` at each step. The environment is not counted."""
    key, rng = jax.random.key(seed), np.random.default_rng(seed)
    cumulative, means = np.cumsum(np.asarray(mdp.transitions), -1), np.asarray(mdp.mean_rewards)
    # Calls into JAX would evict the peer's data from the cache, so only random rewards make one.
    is_random = np.not_equal(*jax.device_get(mdp.rewards).support())
    random_reward = jax.jit(lambda t, s, a: mdp.step(jax.random.fold_in(key, t), s, a)[1])
    agent, state, seconds = _make_agent(name, mdp), int(mdp.reset(key)), np.zeros(horizon)
    np.random.seed(seed)  # noqa: NPY002
    agent.reset(state)
    with contextlib.redirect_stdout(io.StringIO()):
        for t in range(horizon):
            began = time.perf_counter()
            action = int(agent.play(state))
            seconds[t] = time.perf_counter() - began
            pair = state, action
            next_state = int(cumulative[pair].searchsorted(rng.random() * cumulative[pair][-1]))
            reward = float(random_reward(t, *pair) if is_random[pair] else means[pair])
            began = time.perf_counter()
            agent.update(state, action, reward, next_state)
            seconds[t] += time.perf_counter() - began
            state = next_state
    return seconds
