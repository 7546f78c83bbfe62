"""What an agent is told beyond the task: exactly the facts that it lists in `knows`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jax.tree_util import register_dataclass
from jaxtyping import Array

from imedrl_jax.errors import InputError, look_up
from imedrl_jax.mdp import MDP, Task
from imedrl_jax.planning import Solution, solve


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class InformedTask(Task):
    known: dict[str, Array]
    """Any of "supports" [S, A, S], "mean_rewards" [S, A] and "optimal_policy" [S]."""


def task_for(agent: Any, mdp: MDP, solution: Solution | None = None) -> InformedTask:
    """The task to pass to `agent.init`. Give the MDP's `solution` if it is at hand."""
    facts: dict[str, Callable[[], Array]] = {
        "supports": lambda: mdp.transitions > 0,
        "mean_rewards": lambda: mdp.mean_rewards,
        "optimal_policy": lambda: (solution or solve(mdp)).policy,
    }
    known = {name: look_up(name, facts, "fact")() for name in getattr(agent, "knows", ())}
    return InformedTask(available=mdp.available, reward_range=mdp.reward_range, known=known)


def facts_for(agent: Any, task: Task) -> dict[str, Array]:
    """The facts that the agent has asked for."""
    known = task.known if isinstance(task, InformedTask) else {}
    if missing := [name for name in agent.knows if name not in known]:
        raise InputError(
            f"{type(agent).__name__} must be told the {missing[0]}: give its init the task from "
            "task_for(agent, mdp)."
        )
    return {name: known[name] for name in agent.knows}
