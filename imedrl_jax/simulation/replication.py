"""One replication: its carry, and the steps on it that both drivers share."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from imedrl_jax.agents import StagedAgent
from imedrl_jax.errors import InputError
from imedrl_jax.kernels.indexing import get, put, select
from imedrl_jax.kernels.reductions import totals
from imedrl_jax.kernels.wide import Packed, in_64_bits, unpack
from imedrl_jax.mdp import MDP, Task, Transition
from imedrl_jax.planning import Solution
from imedrl_jax.rewards import RewardLaw
from imedrl_jax.sampling import Noise, draw, to_key, to_thresholds
from imedrl_jax.simulation.arguments import NEVER
from imedrl_jax.simulation.recipe import Recorder


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Replication:
    """All that a run needs to go on. Where it pauses has no effect on what follows."""

    learner: Any
    """The agent's state."""
    time: Int[Array, "*batch"]
    state: Int[Array, "*batch"]
    action: Int[Array, "*batch"]
    decided: Bool[Array, "*batch"]
    """Whether `action` is the one to play next."""
    counts: Int[Array, "*batch S A"]
    misplayed: Bool[Array, "*batch"]
    """Whether the agent has ever chosen an action that is not available."""
    last: Transition | None
    """The last step, if the experiment has a use for it."""
    recorded: Int[Array, "*batch"]
    history: Any
    """At each checkpoint: the regret, the reward regret, and a dict of the user's records."""
    world_seed: UInt32[Array, "*batch 2"]
    agent_seed: UInt32[Array, "*batch 2"]

    @property
    def carry(self) -> "Replication":
        """The part that does not depend on the checkpoints."""
        return replace(self, history=None)

    def noise(self, time: Array) -> Noise:
        """The environment's random bits at `time`. They do not depend on the agent."""
        return jax.random.key_data(jax.random.fold_in(to_key(self.world_seed), time))

    @property
    def agent_key(self) -> Array:
        """The agent's key for this step. Distinct keys give independent streams, so no hash."""
        offset = jnp.where(jnp.arange(2) == 1, self.time, 0).astype(jnp.uint32)
        return to_key(self.agent_seed + offset)


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Experiment:
    """What stays fixed while replications run."""

    agent: StagedAgent
    task: Task
    rewards: RewardLaw
    initial: Float[Array, "*batch S"]
    thresholds: UInt32[Array, "*batch S A S"]
    gaps: Float[Array, "*batch S A"]
    shortfalls: Packed
    """The gain minus each pair's mean reward."""
    solved: Bool[Array, "*batch"]
    times: Int[Array, "*batch K"]
    """When to record, in increasing order. The last entries are padding, never reached."""
    kind: type = field(metadata={"static": True})
    """The agent's class, in case it is a user's that lacks `register_variant`."""
    recorder: Recorder | None = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        mdp: MDP,
        agent: StagedAgent,
        task: Task,
        solution: Solution,
        times: Array,
        record: Recorder | None = None,
    ) -> "Experiment":
        assert solution.digits is not None
        return cls(
            rewards=mdp.rewards,
            initial=mdp.initial,
            kind=type(agent),
            recorder=record,
            agent=agent,
            task=task,
            thresholds=to_thresholds(mdp.transitions),
            gaps=jnp.where(mdp.available, solution.gaps, 0),
            shortfalls=solution.digits.shortfalls,
            solved=solution.converged,
            times=times,
        )

    def start(self, key: Array) -> Replication:
        seeds = jax.random.bits(key, (4, 2), jnp.uint32)
        learner = self.agent.init(self.task, to_key(seeds[0]))
        zero, nothing = jnp.int32(0), jnp.zeros(())
        last = self.recorder and Transition(
            state=zero, action=zero, reward=nothing, next_state=zero
        )
        return Replication(
            learner=learner,
            time=jnp.int32(0),
            state=draw(to_thresholds(self.initial), (), seeds[1, 0]),
            action=jnp.int32(0),
            decided=jnp.bool(False),
            counts=jnp.zeros(self.gaps.shape, jnp.int32),
            misplayed=jnp.bool(False),
            recorded=jnp.int32(0),
            last=last,
            history=jax.tree.map(
                lambda x: jnp.zeros((len(self.times), *x.shape), x.dtype),
                (nothing, nothing, jax.eval_shape(self._records, learner, last)),
            ),
            world_seed=seeds[2],
            agent_seed=seeds[3],
        )

    def decide(self, run: Replication) -> Replication:
        """Plan as needed, and choose the next action."""
        learner, action = self.agent.act(run.learner, run.state, run.agent_key)
        return replace(run, learner=learner, action=action, decided=jnp.bool(True))

    def recall(self, run: Replication) -> Replication:
        """Choose the next action by the agent's shortcut, if it has one."""
        action, decided = self.agent.recall(run.learner, run.state, run.agent_key)
        return replace(run, action=action, decided=decided)

    def step(self, run: Replication, noise: Noise, when: ArrayLike = True) -> Replication:
        """Play `run.action`, if `when` holds."""
        pair = run.state, run.action
        next_state = draw(self.thresholds, pair, noise[0])
        reward = self.rewards.for_step(*pair, next_state, noise)
        transition = Transition(state=pair[0], action=pair[1], reward=reward, next_state=next_state)
        moved = replace(
            run,
            time=run.time + 1,
            state=transition.next_state,
            last=self.recorder and transition,
            misplayed=run.misplayed | ~self.task.allows(*pair),
        )
        return replace(
            select(when, moved, run),
            learner=self.agent.update(run.learner, transition, when),
            counts=put(run.counts, pair, get(run.counts, pair) + 1, when),
        )

    def next_checkpoint(self, run: Replication) -> Int[Array, ""]:
        return get(self.times, (run.recorded,))

    def is_finished(self, run: Replication) -> Bool[Array, ""]:
        return self.next_checkpoint(run) == NEVER

    def record(self, run: Replication) -> Replication:
        """At a checkpoint, note both regrets. They come from counts, so no error accumulates."""
        when = run.time == self.next_checkpoint(run)
        regrets = lax.cond(
            when,
            lambda: in_64_bits(_regrets, run.counts, self.gaps, self.shortfalls),
            lambda: (jnp.zeros(()),) * 2,
        )
        now = *regrets, self._records(run.learner, run.last)
        return replace(
            run,
            recorded=run.recorded + jnp.asarray(when, jnp.int32),
            history=jax.tree.map(lambda x, y: put(x, (run.recorded,), y, when), run.history, now),
        )

    def _records(self, learner: Any, last: Any) -> dict[str, Array]:
        found = self.recorder(learner, last) if self.recorder else {}
        found = vars(found) if isinstance(found, Transition) else found
        if not isinstance(found, dict):
            raise InputError("record must return a dict of arrays, or the transition itself.")
        return {str(name): jnp.asarray(value) for name, value in found.items()}


def _regrets(counts: Array, gaps: Array, shortfalls: Packed) -> tuple[Array, ...]:
    """They need 64 bits: on an optimal cycle, billions of shortfalls of either sign cancel."""
    visits = counts.astype(float)
    return totals(visits * gaps, visits * unpack(shortfalls))
