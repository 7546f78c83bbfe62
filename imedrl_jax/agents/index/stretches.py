"""What a stretch of steps under one policy does to an empirical MDP, for all its steps at once.

While the bias stands still, a pair's advantage is a running mean, so cumulative sums give its
value at every step. This is `EmpiricalModel.add` in closed form, for as long as no reward is new
to its pair and the skeleton does not change.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from imedrl_jax.agents.index.model import EmpiricalModel
from imedrl_jax.mdp import Transition


class Stretch(NamedTuple):
    """Each field has an entry for each of the L steps, as things stand before that step."""

    steps: Transition
    visits: Int[Array, " L"]  # of the pair played
    advantages: Float[Array, "L A"]  # of the state's actions
    residual_low: Float[Array, " L"]
    residual_high: Float[Array, " L"]
    is_routine: Bool[Array, " L"]  # its reward has a slot, and its action is in the skeleton
    slots: Int[Array, " L"]
    advantage_after: Float[Array, " L"]
    residual_after: Float[Array, " L"]

    @classmethod
    def of(cls, model: EmpiricalModel, weight: Array, steps: Transition) -> "Stretch":
        """For steps in which each state has one action. `weight` is that of the prior."""
        plan, seen, s, a = model.plan, model.seen, steps.state, steps.action
        here = s[:, None] == jnp.arange(len(plan.bias))[None]

        def so_far(terms: Array) -> Array:
            """The sum over this and the earlier steps in the same state."""
            sums = jnp.cumsum(jnp.where(here, terms[:, None], 0), 0, dtype=terms.dtype)
            return jnp.take_along_axis(sums, s[:, None], 1)[:, 0]

        start, visits = plan.advantages[a, s], seen.visits[a, s] + so_far(jnp.ones_like(s)) - 1
        climbs = plan.bias[steps.next_state] - plan.bias[s]
        surprises = (steps.reward - plan.gain) + climbs - start
        total = so_far(surprises)
        before = start + (total - surprises) / (visits + weight)
        after = start + total / (visits + 1 + weight)

        played = a[:, None] == jnp.arange(len(plan.advantages))[None]
        in_skeleton = (seen.visits >= model.skeleton_visits[None]).T[s]
        row = plan.advantages.T[s]
        residuals = jnp.where(played, after[:, None], row).max(
            1, where=in_skeleton, initial=-jnp.inf
        )
        matches = (seen.reward_values[s, a] == steps.reward[:, None]) & (
            seen.reward_counts[s, a] > 0
        )
        return cls(
            steps=steps,
            visits=visits,
            advantages=jnp.where(played, before[:, None], row),
            residual_low=lax.cummin(jnp.append(plan.residual_low, residuals[:-1])),
            residual_high=lax.cummax(jnp.append(plan.residual_high, residuals[:-1])),
            is_routine=matches.any(1) & (in_skeleton & played).any(1),
            slots=matches.argmax(1).astype(jnp.int32),
            advantage_after=after,
            residual_after=residuals,
        )

    def added_to(self, model: EmpiricalModel, count: Array) -> EmpiricalModel:
        """The model after the first `count` steps, which must all be routine."""
        plan, seen, (S, L) = model.plan, model.seen, (len(model.plan.bias), len(self.visits))
        s, a, x = self.steps.state, self.steps.action, self.steps.next_state
        taken = jnp.arange(L) < count
        ones = taken.astype(jnp.int32)
        seen = replace(
            seen,
            visits=seen.visits.at[a, s].add(ones),
            successors=seen.successors.at[s, a, x].add(ones),
            reward_counts=seen.reward_counts.at[s, a, self.slots].add(ones),
        )
        arrivals = seen.arrivals.at[x, a * S + s].set(seen.successors[s, a, x].astype(float))
        latest = jnp.full(S, -1).at[s].max(jnp.where(taken, jnp.arange(L), -1))
        moved = (a[latest][None] == jnp.arange(len(plan.advantages))[:, None]) & (latest >= 0)[None]
        plan = replace(
            plan,
            advantages=jnp.where(moved, self.advantage_after[latest][None], plan.advantages),
            residuals=jnp.where(latest >= 0, self.residual_after[latest], plan.residuals),
            residual_low=self.residual_after.min(where=taken, initial=plan.residual_low),
            residual_high=self.residual_after.max(where=taken, initial=plan.residual_high),
            sweeps=jnp.where(count > 0, 0, plan.sweeps),
        )
        return replace(model, seen=replace(seen, arrivals=arrivals), plan=plan)
