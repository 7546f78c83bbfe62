"""Reading a run: its tables, and what went wrong in it."""

from enum import IntFlag
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from imedrl_jax.agents.base import StagedAgent
from imedrl_jax.drivers.run import NEVER, Run, Setup


class Status(IntFlag):
    """What went wrong in a run; 0 if nothing did. Compiled code cannot raise, so it sets these."""

    PLANNER_LIMIT = 1
    NOT_A_NUMBER = 2
    UNAVAILABLE_ACTION = 4
    UNSOLVED_MDP = 8
    UNFINISHED = 16

    @property
    def advice(self) -> str:
        return " ".join(_ADVICE[flag] for flag in self)


_ADVICE = {
    Status.PLANNER_LIMIT: "The planner reached its limit, and the agent went on with the bias in "
    "hand. max_sweeps sets that limit.",
    Status.NOT_A_NUMBER: "The agent's state holds a NaN. Check its parameters and its update.",
    Status.UNAVAILABLE_ACTION: "The agent chose an action that is not available. It must keep to "
    "task.available.",
    Status.UNSOLVED_MDP: "The MDP could not be solved. Call solve on it to learn why.",
    Status.UNFINISHED: "The run was interrupted. Continue it with resume.",
}


def holds_nan(state: Any) -> Array:
    floats = [x for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.isnan(jnp.concatenate([jnp.zeros(1), *map(jnp.ravel, floats)])).any()


def read(setup: Setup, run: Run) -> dict[str, Array]:
    """The fields of a `Result` at all of the setup's times, with each record as "records/NAME"."""
    staged = isinstance(setup.agent, StagedAgent)
    hits = setup.agent.planner_limit_hits(run.learner) if staged else jnp.int32(0)
    faults = {
        Status.PLANNER_LIMIT: hits > 0,
        Status.NOT_A_NUMBER: holds_nan(run.learner),
        Status.UNAVAILABLE_ACTION: run.misplayed,
        Status.UNSOLVED_MDP: ~setup.solved,
        Status.UNFINISHED: setup.next_checkpoint(run) != NEVER,
    }
    regret, reward_regret, records = run.history
    meaningful = setup.solved & ~run.misplayed & (jnp.arange(len(regret)) < run.recorded)
    return {
        "regret": jnp.where(meaningful, regret, jnp.nan),
        "reward_regret": jnp.where(meaningful, reward_regret, jnp.nan),
        "counts": run.counts,
        "status": jnp.int32(sum(flag.value * found for flag, found in faults.items())),
        "planner_limit_hits": hits,
    } | {f"records/{name}": x for name, x in records.items()}
