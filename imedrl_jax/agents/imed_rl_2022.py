"""The index of the code that Pesquerel and Maillard published with their paper."""

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from imedrl_jax._xla.reductions import extremes
from imedrl_jax.agents.base import require_bounds
from imedrl_jax.agents.imed_rl import IMEDRL
from imedrl_jax.agents.index.base import Actions
from imedrl_jax.agents.index.kinf import KinfState, rises_with_kinf
from imedrl_jax.agents.index.model import EmpiricalModel
from imedrl_jax.agents.index.prior import UniformPrior
from imedrl_jax.agents.parameters import choice
from imedrl_jax.common.errors import InputError
from imedrl_jax.mdp import Task


class IMEDRL2022(IMEDRL):
    """IMED-RL as its authors' code computes it, for reproducing the paper's figures.

    The index is N·X + log X with X = K + log B, and log N for the empirically best action.
    B is 1 plus the bias's span, with rewards rescaled to [0, 1]. The extra N·log B nearly
    switches exploration off, so with random rewards a run can lock onto a wrong action. Prefer
    `IMEDRL`, which is the algorithm that the paper analyses.
    """

    prior = UniformPrior(reward_shortfall=0.5)
    certificates: bool = choice(False, "Must stay off: they do not hold for this index.")

    @rises_with_kinf
    def index(self, actions: Actions, kinf: Array) -> Array:
        N, X = actions.visits, kinf + jnp.log(1 + actions.bias_span / actions.reward_scale)
        gaps = self.kinf_threshold(actions) - actions.potentials
        best = gaps <= actions.reward_scale * (1e-12 if gaps.dtype == jnp.float64 else 1e-7)
        return jnp.where(best, actions.log_visits, N * X + jnp.log(X))

    def check(self, task: Task) -> None:
        super().check(task)
        require_bounds(self, task, lower=True)
        if self.certificates:
            raise InputError("Certificates do not hold for imed-rl-2022: leave them off.")

    def _tolerance(self, state: KinfState) -> Array:
        return jnp.asarray(1e-3 * state.reward_scale, float)

    def _is_stale(self, state: KinfState) -> Array:
        return (state.model.plan.iterations == 0) | super()._is_stale(state)

    def _improve_bias(self, state: KinfState) -> tuple[EmpiricalModel, Array]:
        """A full, undamped iteration. The plan's test is then the largest move of b − min b."""
        model, move = state.model.iterate(self._prior(state), tolerance=0.0, damping=1.0)
        least, greatest = extremes(move)
        shift = model.plan.bias_low - state.model.plan.bias_low
        largest = jnp.maximum(greatest - shift, shift - least)
        plan = replace(model.plan, residual_low=jnp.zeros_like(largest), residual_high=largest)
        return replace(model, plan=plan), move

    def _max_odds(self, actions: Actions, headroom: Array) -> ArrayLike:
        """The code stops its variable B·x at 0.01 short of B/(B − γ)."""
        return (actions.reward_scale + actions.bias_span) / (0.01 * headroom) - 1
