"""Variants of IMED-RL: three from its paper's appendices, IMED for bandits, and one of our own."""

from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from imedrl_jax.agents.index.base import IndexState
from imedrl_jax.agents.index.imed_rl import IMEDRL, IMEDRLState
from imedrl_jax.agents.index.priors import OptimisticPrior, UniformPrior
from imedrl_jax.agents.parameters import number
from imedrl_jax.errors import InputError, is_concrete
from imedrl_jax.kernels.indexing import ALL, get
from imedrl_jax.kernels.reductions import first, larger
from imedrl_jax.mdp import Task
from imedrl_jax.pytrees import register_variant
from imedrl_jax.sampling import quick_bits, to_uniform


@register_variant
@dataclass(frozen=True, kw_only=True)
class IMEDRLKnownSupport(IMEDRL):
    """IMED-RL that is told which next states each pair can reach (Appendix E of the paper).

    The bound B and the prior range over those states alone.
    """

    @property
    def knows(self) -> tuple[str, ...]:
        return ("supports",)

    @property
    def leaps(self) -> bool:
        return False  # `_certified` reads the advantages, which move during a leap

    def _certified(self, state: IMEDRLState, s: Array, gaps: Array) -> Array:
        """K is infinite where even a pair's best outcome falls short."""
        _, headroom = state.model.gaps(self._prior(state), s)
        return jnp.where((gaps > 0) & (headroom == 0), jnp.inf, super()._certified(state, s, gaps))


@register_variant
@dataclass(frozen=True, kw_only=True)
class IMEDRLSoft(IMEDRL):
    """IMED-RL that plays each other action with a small probability (Appendix E of the paper).

    That keeps a communicating MDP's every state in reach, at the price of linear regret.
    """

    epsilon: ArrayLike = number(1e-3, "The probability of each other action.", most=1)

    def check(self, task: Task) -> None:
        super().check(task)
        if is_concrete(self.epsilon, task.available):
            actions = np.sum(np.asarray(task.available), -1).max()
            if np.asarray(self.epsilon) * actions > 1:
                raise InputError(f"With {actions} actions, epsilon must be at most 1/{actions}.")

    @property
    def leaps(self) -> bool:
        return False

    def choose(self, state: IMEDRLState, s: Array, key: Array) -> tuple[IMEDRLState, Array]:
        state, action = super().choose(state, s, key)
        return state, self._soften(state, s, action, key)

    def recall(self, state: IMEDRLState, s: Array, key: Array) -> tuple[Array, Array]:
        action, certain = super().recall(state, s, key)
        return self._soften(state, s, action, key), certain

    def _soften(self, state: IMEDRLState, s: Array, action: Array, key: Array) -> Array:
        """Each available action takes a slice ε of a uniform number, and `action` the rest."""
        available = get(state.model.plan.advantages, (ALL, s)) > -jnp.inf
        slices = to_uniform(quick_bits(key)) / self.epsilon

        def other() -> Array:
            positions = jnp.arange(len(available))
            through = (available[None] & (positions[None] <= positions[:, None])).sum(1)
            return first(through > slices)

        return lax.cond(slices < available.sum(), other, lambda: action)


@register_variant
@dataclass(frozen=True, kw_only=True)
class IMEDRLLazy(IMEDRL):
    """IMED-RL that replans only when its estimates have moved enough (Appendix F.1 of the paper).

    It also replans whenever the time doubles, so that no error of the bias lasts for ever.
    """

    threshold: ArrayLike = number(
        0.01, "The span of the Bellman residual that prompts a plan, in the planner's scale."
    )

    def _is_stale(self, state: IMEDRLState) -> Array:
        plan, tolerance = state.model.plan, self._tolerance(state)
        in_earnest = (plan.sweeps > 0) | ((state.steps + 1) & state.steps == 0)
        threshold = larger(self.threshold * state.model.scale, tolerance)
        return plan.exceeds(jnp.where(in_earnest, tolerance, threshold))


@register_variant
@dataclass(frozen=True, kw_only=True)
class IMEDRLOptimistic(IMEDRL):
    """IMED-RL whose pseudo-observation leads to the best state, not to a uniform one.

    It finds distant rewards that IMED-RL can miss. It is this library's own, and has no theorem.
    """

    def check(self, task: Task) -> None:
        super().check(task)
        weights = self.prior.reward_weight, self.prior.transition_weight
        if is_concrete(weights) and weights[0] != weights[1]:
            raise InputError(
                "imed-rl-optimistic has one joint pseudo-observation: give reward_weight and "
                "transition_weight the same value."
            )

    def _prior(self, state: IndexState) -> UniformPrior:
        return OptimisticPrior(**vars(super()._prior(state)))


@register_variant
@dataclass(frozen=True, kw_only=True)
class IMED(IMEDRL):
    """IMED for bandits (Honda and Takemura, 2015): IMED-RL with one state and no prior."""

    prior: UniformPrior = field(
        default_factory=lambda: UniformPrior(reward_weight=0.0, transition_weight=0.0)
    )

    def check(self, task: Task) -> None:
        super().check(task)
        if task.num_states != 1:
            raise InputError(
                f"IMED is for bandits, which have one state, not {task.num_states}. Use imed-rl."
            )
