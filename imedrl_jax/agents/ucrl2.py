"""UCRL2, and its heirs UCRL2B and KL-UCRL: optimism in three shapes of confidence set."""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from imedrl_jax._xla.reductions import larger, smaller
from imedrl_jax.agents.episodic.base import EpisodicAgent, EpisodicState
from imedrl_jax.agents.episodic.confidence import Box, KLBall, L1Ball
from imedrl_jax.agents.episodic.model import Model
from imedrl_jax.agents.parameters import number
from imedrl_jax.planning.extended import as_row, by_pair, by_state


class Optimistic(EpisodicAgent):
    """Each episode follows the best policy of the best MDP in a confidence set."""

    delta: ArrayLike = number(0.05, "δ, the risk of the confidence sets.", most=1, open_ends=True)


class _Scalable(Optimistic):
    reward_radius: ArrayLike = number(1.0, "A multiplier on the radius for rewards.")
    transition_radius: ArrayLike = number(1.0, "A multiplier on the radius for transitions.")


class UCRL2(_Scalable):
    """Optimism in L1 balls, after Jaksch, Ortner and Auer (2010).

    The radii are √(7·log(2SAt/δ)/2N) for a reward, and √(14·S·log(2At/δ)/N) for a law.
    """

    def model(self, state: EpisodicState, key: Array) -> Model:
        seen = state.seen
        (S, A), t, N = seen.visits.shape, seen.time.astype(float), seen.samples
        log = jnp.log(2 * S * A * t / self.delta)
        bonus = jnp.sqrt(3.5 * log / N) * self.reward_radius
        radius = jnp.sqrt(14 * S * (log - math.log(S)) / N) * self.transition_radius
        return Model(seen.optimistic_rewards(bonus), L1Ball(seen.transitions, radius), lax.rsqrt(t))


class UCRL2B(_Scalable):
    """Optimism in empirical Bernstein intervals, after Fruit, Pirotta and Lazaric (2020).

    A mean of variance V has the radius 2·√(V·L/N) + 6·L/N, with L = log(6SAN/δ).
    """

    def model(self, state: EpisodicState, key: Array) -> Model:
        seen = state.seen
        N, p = seen.samples, by_pair(seen.transitions)  # the order that vectorises
        level = jnp.log(6 * N.size * N / self.delta) / N

        def bernstein(variance: Array, level: Array) -> Array:
            return 2 * jnp.sqrt(variance * level) + 6 * level

        bonus = bernstein(seen.reward_variances, level) * self.reward_radius
        radius = self.transition_radius * bernstein(larger(p * (1 - p), 0), as_row(level))
        radius = jnp.where(as_row(seen.visits) > 0, radius, 1)
        box = Box(by_state(larger(p - radius, 0), len(p)), by_state(smaller(p + radius, 1), len(p)))
        return Model(seen.optimistic_rewards(bonus), box, 1 / seen.time.astype(float))


class KLUCRL(_Scalable):
    """Optimism in Kullback-Leibler balls, after Filippi, Cappé and Garivier (2010).

    With λ = log t, B = log(2e·S²·A·λ/δ) and H = B + 1/λ, the radii are √(log(4SAλ/δ)/1.99N) for
    a reward, and S·(B + (1 + 1/H)·log H)/N for KL(estimate ‖ law).
    """

    horizon: ArrayLike | None = number(None, "If given, it replaces the time in the radii.")

    def model(self, state: EpisodicState, key: Array) -> Model:
        seen = state.seen
        (S, A), t, N = seen.visits.shape, seen.time.astype(float), seen.samples
        log_time = jnp.log(jnp.maximum(t if self.horizon is None else self.horizon, 2.0))
        log = jnp.log(S * A * log_time / self.delta)
        bonus = jnp.sqrt((log + math.log(4)) / (1.99 * N)) * self.reward_radius
        B = log + math.log(2 * math.e * S)
        H = B + 1 / log_time
        radius = self.transition_radius * S * (B + (1 + 1 / H) * jnp.log(H)) / N
        return Model(seen.optimistic_rewards(bonus), KLBall(seen.transitions, radius), lax.rsqrt(t))
