"""What a simulation returns."""

import os
from dataclasses import dataclass, fields, replace
from enum import IntFlag

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float, Int

from imedrl_jax.simulation import storage
from imedrl_jax.simulation.replication import Experiment, Replication


class Status(IntFlag):
    """What went wrong in a run; 0 if nothing did. Compiled code cannot raise, so it sets these."""

    PLANNER_LIMIT = 1
    NOT_A_NUMBER = 2
    UNAVAILABLE_ACTION = 4
    UNSOLVED_MDP = 8

    @property
    def advice(self) -> str:
        return " ".join(_ADVICE[flag] for flag in self)


_ADVICE = {
    Status.PLANNER_LIMIT: "The planner reached its limit, and the agent went on with the bias in "
    "hand. Raise max_sweeps to avoid it.",
    Status.NOT_A_NUMBER: "The agent's state holds a NaN. Check its parameters and its update.",
    Status.UNAVAILABLE_ACTION: "The agent chose an action that is not available. It must keep to "
    "task.available.",
    Status.UNSOLVED_MDP: "The MDP has no single optimal gain. Call solve on it to learn why.",
}


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Result:
    """Regret over time. `simulate` adds a leading axis of seeds to every field but `times`."""

    times: Int[Array | np.ndarray, "... K"]
    """The recorded times. The last is the horizon."""
    regret: Float[Array | np.ndarray, "*seeds K"]
    """The sum of the gaps of the pairs played (Lemma 1 of the paper)."""
    reward_regret: Float[Array | np.ndarray, "*seeds K"]
    """t·gain minus the sum of their mean rewards. It may be negative."""
    counts: Int[Array | np.ndarray, "*seeds S A"]
    """Each pair's visits at the horizon."""
    status: Int[Array | np.ndarray, "*seeds"]
    """Flags of `Status`."""
    planner_limit_hits: Int[Array | np.ndarray, "*seeds"]

    @classmethod
    def of(cls, experiment: Experiment, run: Replication) -> "Result":
        hits, solved = experiment.agent.planner_limit_hits(run.learner), experiment.solved
        floats = [x for x in jax.tree.leaves(run.learner) if jnp.issubdtype(x.dtype, jnp.floating)]
        faults = {
            Status.PLANNER_LIMIT: hits > 0,
            Status.NOT_A_NUMBER: sum(jnp.isnan(x).any() for x in floats) > 0,
            Status.UNAVAILABLE_ACTION: run.misplayed,
            Status.UNSOLVED_MDP: ~solved,
        }
        meaningful = solved & ~run.misplayed
        return cls(
            times=experiment.times,
            regret=jnp.where(meaningful, run.regret, jnp.nan),
            reward_regret=jnp.where(meaningful, run.reward_regret, jnp.nan),
            counts=run.counts,
            status=jnp.int32(sum(flag.value * found for flag, found in faults.items())),
            planner_limit_hits=hits,
        )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a NumPy `.npz` archive, which `load_result` and `numpy.load` read."""
        storage.write(path, vars(self), overwrite)


def without_padding(result: Result, times: Array | np.ndarray) -> Result:
    """`result` at `times` alone, which are the experiment's times before their padding."""
    recorded = np.s_[..., : len(times)]
    return replace(
        result,
        times=times,
        regret=result.regret[recorded],
        reward_regret=result.reward_regret[recorded],
    )


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read what `Result.save` or `imedrl run` wrote."""
    return Result(**storage.read(path, [field.name for field in fields(Result)]))
