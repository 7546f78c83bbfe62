"""An optimistic, sampled or estimated MDP, and extended value iteration for it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from imedrl_jax._xla.reductions import larger
from imedrl_jax.agents.episodic.confidence import ConfidenceSet, Exactly
from imedrl_jax.agents.estimates import Estimates
from imedrl_jax.numerics.dirichlet import log_gammas, to_dirichlet
from imedrl_jax.planning.extended import (
    HORIZON_PER_STATE,
    Iterate,
    as_row,
    by_pair,
    by_state,
    converge,
)
from imedrl_jax.planning.incremental import DAMPING


class Model(NamedTuple):
    """Rewards should be of the order of 1."""

    rewards: Float[Array, "S A"]
    transitions: ConfidenceSet
    tolerance: ArrayLike  # of the span of the Bellman residual
    damping: float = DAMPING
    project: Callable[[Array], Array] = lambda values: values  # changes each iteration's Q [S, A]

    def solve(
        self,
        available: Bool[Array, "S A"],
        bias: Float[Array, " S"] | None = None,
        max_sweeps: ArrayLike = 1000,
    ) -> tuple[Iterate, Bool[Array, ""]]:
        """The plan, started at `bias`, and whether it ended at the limit of iterations."""
        S, laws = len(available), self.transitions
        rewards = as_row(jnp.where(available, self.rewards, -jnp.inf))[0]
        tolerance = larger(self.tolerance, 8 * jnp.finfo(rewards.dtype).eps)

        def backup(plan: Iterate, next_bias: Array) -> Iterate:
            values = by_state(rewards + by_pair(next_bias), S)
            return plan.improved(by_pair(self.project(values)), self.damping)

        plan = converge(
            lambda plan: laws.iterate(plan, backup),
            lambda plan: by_pair(laws.best_laws(plan)),
            Iterate.start(jnp.zeros(S) if bias is None else bias, available.size, laws.hint),
            *(tolerance, max_sweeps, HORIZON_PER_STATE * S),
        )
        return plan, plan.exceeds(tolerance)


def sample_posterior(key: Array, wins: Array, losses: Array, weights: Array) -> tuple[Array, Array]:
    """Mean rewards from Beta(wins, losses) [S, A], and laws from Dirichlet(weights) [S, A, S]."""
    shapes = [as_row(wins), as_row(losses), by_pair(weights)]
    logs, S = log_gammas(key, jnp.concatenate(shapes, dtype=float)), len(wins)
    return by_state(jax.nn.sigmoid(logs[0] - logs[1]), S), by_state(to_dirichlet(logs[2:]), S)


def estimates_of(visits: Array, means: Array, laws: Array, available: Array) -> Estimates:
    """With the gain and the bias of the estimated MDP, on the pairs that have been played."""
    played = available & ((visits > 0) | (visits.sum(1, keepdims=True) == 0))
    laws = jnp.where(laws.any(-1, keepdims=True), laws, 1 / len(laws))
    plan, _ = Model(means, Exactly(laws), 1e-6).solve(played)
    return Estimates(
        visits=visits, mean_rewards=means, transitions=laws, gain=plan.gain, bias=plan.bias
    )
