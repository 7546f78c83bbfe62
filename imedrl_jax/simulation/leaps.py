"""Many steps at once, in parallel over time, while an agent keeps to its habit.

Under a fixed policy each step's random bits make a map from states to states. Maps compose, so an
associative scan gives the whole path. The agent then says how much of it is what it would do.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from imedrl_jax.mdp import Transition
from imedrl_jax.sampling import draw
from imedrl_jax.simulation.replication import Experiment, Replication

_LONGEST, _SHORTEST = 1024, 32
_ELEMENTS = 2**22
"""Of a table of runs × steps × states. Beyond this the device is busy enough without leaps."""

_WARM_UP_VISITS = 100
"""Before each pair could have had this many visits, habits seldom last."""


def length_for(experiment: Experiment, runs: int) -> int:
    """The most steps in a leap; 0 if leaps are impossible, or would not pay."""
    length = min(_LONGEST, _ELEMENTS // (runs * experiment.task.num_states))
    return (
        length if experiment.agent.leaps and not experiment.recorder and length >= _SHORTEST else 0
    )


def warm_up(experiment: Experiment) -> int:
    return _WARM_UP_VISITS * experiment.task.num_states * experiment.task.num_actions


def leap(experiment: Experiment, run: Replication, stop: Array, length: int) -> Replication:
    """Take up to `length` steps, but none past `stop` or the next checkpoint."""
    policy, offsets = experiment.agent.habit(run.learner), jnp.arange(length, dtype=jnp.int32)
    noise = jax.vmap(run.noise)(run.time + offsets)

    def next_states(bits: Array) -> Array:
        states = jnp.arange(len(policy), dtype=jnp.int32)
        return jax.vmap(lambda *pair: draw(experiment.thresholds, pair, bits))(states, policy)

    maps = jax.vmap(next_states)(noise[:, 0])
    maps = lax.associative_scan(lambda first, then: jnp.take_along_axis(then, first, 1), maps)
    path = jnp.append(run.state, maps[:, run.state])
    pairs = path[:-1], policy[path[:-1]]
    rewards = jax.vmap(experiment.rewards.for_step)(*pairs, path[1:], noise)
    steps = Transition(state=pairs[0], action=pairs[1], reward=rewards, next_state=path[1:])

    most = jnp.maximum(jnp.minimum(stop, experiment.next_checkpoint(run)) - run.time, 0)
    learner, count = experiment.agent.leap(run.learner, steps, most)
    counts = run.counts.at[pairs].add((offsets < count).astype(jnp.int32))
    run = replace(run, learner=learner, time=run.time + count, state=path[count], counts=counts)
    return experiment.record(run)
