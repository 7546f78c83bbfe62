"""One replication: its carry, and the steps on it that both drivers share."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import register_dataclass
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from imedrl_jax.agents import StagedAgent
from imedrl_jax.kernels.indexing import get, put, select
from imedrl_jax.kernels.reductions import totals
from imedrl_jax.mdp import MDP, Task, Transition
from imedrl_jax.planning import Solution
from imedrl_jax.sampling import Noise, draw, to_key, to_thresholds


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
    recorded: Int[Array, "*batch"]
    regret: Float[Array, "*batch K"]
    reward_regret: Float[Array, "*batch K"]
    world_seed: UInt32[Array, "*batch 2"]
    agent_seed: UInt32[Array, "*batch 2"]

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

    mdp: MDP
    agent: StagedAgent
    task: Task
    thresholds: UInt32[Array, "*batch S A S"]
    gaps: Float[Array, "*batch S A"]
    shortfalls: Float[Array, "*batch S A"]
    """The gain minus each pair's mean reward."""
    solved: Bool[Array, "*batch"]
    times: Int[Array, "*batch K"]
    """When to record, in increasing order. The last entries are padding, never reached."""

    @classmethod
    def of(
        cls, mdp: MDP, agent: StagedAgent, task: Task, solution: Solution, times: Array
    ) -> "Experiment":
        return cls(
            mdp=mdp,
            agent=agent,
            task=task,
            thresholds=to_thresholds(mdp.transitions),
            gaps=jnp.where(mdp.available, solution.gaps, 0),
            shortfalls=solution.gain - mdp.mean_rewards,
            solved=solution.converged,
            times=times,
        )

    def start(self, key: Array) -> Replication:
        seeds = jax.random.bits(key, (4, 2), jnp.uint32)
        learner = self.agent.init(self.task, to_key(seeds[0]))
        return Replication(
            learner=learner,
            time=jnp.int32(0),
            state=draw(to_thresholds(self.mdp.initial), (), seeds[1, 0]),
            action=jnp.int32(0),
            decided=jnp.bool(False),
            counts=jnp.zeros(self.gaps.shape, jnp.int32),
            misplayed=jnp.bool(False),
            recorded=jnp.int32(0),
            regret=jnp.zeros(self.times.shape),
            reward_regret=jnp.zeros(self.times.shape),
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
        transition = Transition(
            state=run.state,
            action=run.action,
            reward=self.mdp.rewards.sample(pair, noise),
            next_state=draw(self.thresholds, pair, noise[0]),
        )
        moved = replace(
            run,
            time=run.time + 1,
            state=transition.next_state,
            misplayed=run.misplayed | ~self.mdp.allows(*pair),
        )
        return replace(
            select(when, moved, run),
            learner=self.agent.update(run.learner, transition, when),
            counts=put(run.counts, pair, get(run.counts, pair) + 1, when),
        )

    def next_checkpoint(self, run: Replication) -> Int[Array, ""]:
        return get(self.times, (run.recorded,))

    def record(self, run: Replication) -> Replication:
        """At a checkpoint, note both regrets. They come from counts, so no error accumulates."""
        when = run.time == self.next_checkpoint(run)
        regret, reward_regret = totals(run.counts * self.gaps, run.counts * self.shortfalls)
        return replace(
            run,
            recorded=run.recorded + jnp.asarray(when, jnp.int32),
            regret=put(run.regret, (run.recorded,), regret, when),
            reward_regret=put(run.reward_regret, (run.recorded,), reward_regret, when),
        )
