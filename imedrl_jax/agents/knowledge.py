"""What an agent is told beyond the task: exactly the facts that it lists in `knows`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from imedrl_jax.common.errors import InputError, look_up
from imedrl_jax.deterministic import graph
from imedrl_jax.deterministic.families import Bernoulli, Family, family_of
from imedrl_jax.mdp import MDP, Task
from imedrl_jax.planning import Solution, solve

MAX_CYCLES = 2000


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class InformedTask(Task):
    known: dict[str, Any]
    """By the names in `task_for`."""


def task_for(agent: Any, mdp: MDP, solution: Solution | None = None) -> InformedTask:
    """The task to pass to `agent.init`. Give the MDP's `solution` if it is at hand."""
    facts: dict[str, Callable[[], Any]] = {
        "supports": lambda: mdp.transitions > 0,
        "mean_rewards": lambda: mdp.mean_rewards,
        "optimal_policy": lambda: (solution or solve(mdp)).policy,
        "next_states": lambda: graph.next_states_of(mdp),
        "cycles": lambda: _cycles(mdp),
        "loops": lambda: _loops(mdp),
        "reward_family": lambda: _family(mdp),
    }
    known = {name: look_up(name, facts, "fact")() for name in getattr(agent, "knows", ())}
    known = jax.tree.map(jnp.asarray, known)
    return InformedTask(available=mdp.available, reward_range=mdp.reward_range, known=known)


def facts_for(agent: Any, task: Task) -> dict[str, Any]:
    """The facts that the agent has asked for."""
    known = task.known if isinstance(task, InformedTask) else {}
    if missing := [name for name in agent.knows if name not in known]:
        raise InputError(
            f"{type(agent).__name__} must be told the {missing[0]}: give its init the task from "
            "task_for(agent, mdp)."
        )
    return {name: known[name] for name in agent.knows}


def _cycles(mdp: MDP) -> np.ndarray:
    if (cycles := graph.cycles_of(graph.next_states_of(mdp), MAX_CYCLES)) is None:
        raise InputError(f"An agent can be told at most {MAX_CYCLES:,} cycles. Try ucycle.")
    return cycles


def _loops(mdp: MDP) -> np.ndarray:
    if (loops := graph.loops_of(graph.next_states_of(mdp))) is None:
        raise InputError("The agent needs an action that stays put in every state.")
    return loops


def _family(mdp: MDP) -> Family:
    """Any law on a finite range, rescaled to [0, 1], is at least as informative as a Bernoulli."""
    if math.isfinite(mdp.reward_range[1] - mdp.reward_range[0]):
        return Bernoulli()
    if (family := family_of(mdp.rewards, mdp.available)) is None:
        raise InputError(
            "The agent needs a finite reward_range, or rewards that are all Poisson, exponential, "
            "or normal with one scale."
        )
    return family
