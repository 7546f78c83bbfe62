"""Batched regret simulation for average-reward MDPs, in JAX."""

from imedrl_jax import agents, envs, rewards
from imedrl_jax.agents import IMEDRL, IMEDRL2022, Agent, UniformPrior, make_agent, task_for
from imedrl_jax.divergence import kinf
from imedrl_jax.envs import make_env
from imedrl_jax.errors import InputError
from imedrl_jax.mdp import MDP, Task, Transition, mix
from imedrl_jax.planning import Solution, solve, value_iteration
from imedrl_jax.plotting import plot_policy, plot_regret
from imedrl_jax.simulation import Result, Status, load_result, run, simulate
from imedrl_jax.tables import make_mdp

__all__ = [
    "IMEDRL",
    "IMEDRL2022",
    "MDP",
    "Agent",
    "InputError",
    "Result",
    "Solution",
    "Status",
    "Task",
    "Transition",
    "UniformPrior",
    "agents",
    "envs",
    "kinf",
    "load_result",
    "make_agent",
    "make_env",
    "make_mdp",
    "mix",
    "plot_policy",
    "plot_regret",
    "rewards",
    "run",
    "simulate",
    "solve",
    "task_for",
    "value_iteration",
]
