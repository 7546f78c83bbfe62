"""Batched regret simulation for average-reward MDPs, in JAX."""

from imedrl_jax import agents, envs, rewards
from imedrl_jax.agents import IMEDRL, IMEDRL2022, Agent, UniformPrior, make_agent, task_for
from imedrl_jax.bounds import (
    Analysis,
    DeterministicBound,
    LowerBound,
    analyze,
    deterministic_lower_bound,
    lower_bound,
)
from imedrl_jax.divergence import kinf
from imedrl_jax.envs import make_env
from imedrl_jax.errors import InputError
from imedrl_jax.mdp import MDP, Task, Transition, mix
from imedrl_jax.planning import Solution, solve, value_iteration
from imedrl_jax.plotting import plot_exploration, plot_policy, plot_regret
from imedrl_jax.simulation import Result, Status, load_result, run, simulate
from imedrl_jax.tables import make_mdp

__all__ = [
    "IMEDRL",
    "IMEDRL2022",
    "MDP",
    "Agent",
    "Analysis",
    "DeterministicBound",
    "InputError",
    "LowerBound",
    "Result",
    "Solution",
    "Status",
    "Task",
    "Transition",
    "UniformPrior",
    "agents",
    "analyze",
    "deterministic_lower_bound",
    "envs",
    "kinf",
    "load_result",
    "lower_bound",
    "make_agent",
    "make_env",
    "make_mdp",
    "mix",
    "plot_exploration",
    "plot_policy",
    "plot_regret",
    "rewards",
    "run",
    "simulate",
    "solve",
    "task_for",
    "value_iteration",
]
