"""One run: its state, and the moves on it that all drivers share."""

from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Float, Int, UInt32

from imedrl_jax._xla.control import computed_once
from imedrl_jax._xla.indexing import add, get, put
from imedrl_jax._xla.reductions import totals
from imedrl_jax._xla.wide import Packed, in_64_bits, unpack
from imedrl_jax.agents.base import as_action, deliberate, has_shortcut, is_staged, recalled
from imedrl_jax.common.errors import InputError
from imedrl_jax.common.pytrees import Held
from imedrl_jax.mdp import MDP, Task, Transition
from imedrl_jax.numerics.sampling import Noise, draw, to_key, to_thresholds
from imedrl_jax.planning import Solution
from imedrl_jax.rewards import RewardLaw

Recorder = Callable[[Any, Transition], Any]

NEVER = np.iinfo(np.int32).max


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class Run:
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
    """The last step, if there is a recorder to see it."""
    recorded: Int[Array, "*batch"]
    history: Any
    """At each checkpoint: the regret, the reward regret, and a dict of the user's records."""
    world_seed: UInt32[Array, "*batch 2"]
    agent_seed: UInt32[Array, "*batch 2"]

    @property
    def carry(self) -> "Run":
        """The part that does not depend on what is recorded."""
        return replace(self, history=None, last=None)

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
class Setup:
    """What stays fixed while runs go on."""

    held_agent: Held[Any]
    held_rewards: Held[RewardLaw]
    task: Task
    initial: Float[Array, "*batch S"]
    thresholds: UInt32[Array, "*batch S A S"]
    gaps: Float[Array, "*batch S A"]
    shortfalls: Packed
    """The gain minus each pair's mean reward."""
    solved: Bool[Array, "*batch"]
    times: Int[Array, "*batch K"]
    """When to record, in increasing order. The last entries are `NEVER`."""
    logged: Transition | None
    """Steps that the agent learns from before its first."""
    recorder: Recorder | None = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        mdp: Held[MDP],
        agent: Held[Any],
        task: Task,
        solution: Solution,
        times: Array,
        logged: Transition | None = None,
        recorder: Recorder | None = None,
    ) -> "Setup":
        assert solution.digits is not None
        tables = mdp.value
        return cls(
            held_agent=agent,
            held_rewards=Held.of(tables.rewards),
            task=task,
            initial=tables.initial,
            thresholds=to_thresholds(tables.transitions),
            gaps=jnp.where(tables.available, solution.gaps, 0),
            shortfalls=solution.digits.shortfalls,
            solved=solution.converged,
            times=times,
            logged=logged,
            recorder=recorder,
        )

    @property
    def agent(self) -> Any:
        return self.held_agent.value

    @property
    def has_shortcut(self) -> bool:
        return is_staged(self.agent) and has_shortcut(self.agent)

    def start(self, key: Array) -> Run:
        """With no weak types, so that a run restored from the host needs no other program."""
        seeds = jax.random.bits(key, (4, 2), jnp.uint32)
        learner = jax.tree.map(jnp.asarray, self.agent.init(self.task, to_key(seeds[0])))
        zero, nothing = jnp.int32(0), jnp.zeros(())
        last = Transition(state=zero, action=zero, reward=nothing, next_state=zero)
        run = Run(
            learner=learner,
            time=zero,
            state=draw(to_thresholds(self.initial), (), seeds[1, 0]),
            action=zero,
            decided=jnp.bool(False),
            counts=jnp.zeros(self.gaps.shape, jnp.int32),
            misplayed=jnp.bool(False),
            recorded=zero,
            last=last if self.recorder else None,
            history=jax.tree.map(
                lambda x: jnp.zeros((len(self.times), *x.shape), x.dtype),
                (nothing, nothing, jax.eval_shape(self._records, learner, last)),
            ),
            world_seed=seeds[2],
            agent_seed=seeds[3],
        )
        return jax.tree.map(lambda x: x.astype(x.dtype) if x.weak_type else x, self.recall(run))

    def replay(self, run: Run, i: Array) -> Run:
        """Learn from one of the logged steps."""
        step = jax.tree.map(lambda x: get(x, (i,)), self.logged)
        return self.recall(replace(run, learner=self.agent.update(run.learner, step)))

    def decide(self, run: Run) -> Run:
        """Plan as needed, and choose the next action."""
        agent, now = self.agent, (run.learner, run.state, run.agent_key)
        learner, action = deliberate(agent, *now) if is_staged(agent) else agent.act(*now)
        action = computed_once(as_action(action))
        return replace(run, learner=learner, action=action, decided=jnp.bool(True))

    def recall(self, run: Run) -> Run:
        """Choose the next action by the agent's shortcut, if it has one."""
        if not self.has_shortcut:
            return replace(run, decided=jnp.bool(False))
        action, decided = recalled(self.agent, run.learner, run.state, run.agent_key)
        return replace(run, action=action, decided=decided)

    def outcome(self, s: Array, a: Array, noise: Noise) -> Transition:
        next_state = draw(self.thresholds, (s, a), noise[0])
        reward = self.held_rewards.value.for_step(s, a, next_state, noise)
        return Transition(state=s, action=a, reward=reward, next_state=next_state)

    def step(self, run: Run, noise: Noise) -> Run:
        """Play `run.action`, and `recall` the next."""
        transition = self.outcome(*(pair := (run.state, run.action)), noise)
        moved = replace(
            run,
            learner=self.agent.update(run.learner, transition),
            time=run.time + 1,
            state=transition.next_state,
            counts=add(run.counts, pair, 1),
            misplayed=run.misplayed | ~self.task.allows(*pair),
            last=transition if self.recorder else None,
        )
        return self.recall(moved)

    def next_checkpoint(self, run: Run) -> Int[Array, ""]:
        return get(self.times, (run.recorded,))

    def record(self, run: Run) -> Run:
        """At a checkpoint, note both regrets. They come from counts, so no error accumulates."""
        regrets = in_64_bits(_regrets, run.counts, self.gaps, self.shortfalls)
        now = *regrets, self._records(run.learner, run.last)
        history = jax.tree.map(lambda x, y: put(x, (run.recorded,), y), run.history, now)
        return replace(run, recorded=run.recorded + 1, history=history)

    def _records(self, learner: Any, last: Any) -> dict[str, Array]:
        found = self.recorder(learner, last) if self.recorder else {}
        found = vars(found) if is_dataclass(found) else found
        if not isinstance(found, dict):
            raise InputError("record must return a dict of arrays, a transition or estimates.")
        return {str(name): jnp.asarray(x) for name, x in found.items() if x is not None}


def _regrets(counts: Array, gaps: Array, shortfalls: Packed) -> tuple[Array, ...]:
    """They need 64 bits: on an optimal cycle, billions of shortfalls of either sign cancel."""
    visits = counts.astype(float)
    return totals(visits * gaps, visits * unpack(shortfalls))
