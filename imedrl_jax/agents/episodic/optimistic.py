"""UCRL2, UCRL2B and KL-UCRL: optimism in three shapes of confidence set."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from imedrl_jax import kl_ball
from imedrl_jax.agents.episodic.base import EpisodicAgent, EpisodicState, Model
from imedrl_jax.agents.episodic.box import Box
from imedrl_jax.agents.parameters import number
from imedrl_jax.kernels.reductions import larger, smaller
from imedrl_jax.planning.extended import Iterate
from imedrl_jax.planning.sweeps import DAMPING
from imedrl_jax.pytrees import register_variant


@dataclass(frozen=True, kw_only=True)
class Optimistic(EpisodicAgent):
    """Each episode follows the best policy of the best MDP in a confidence set."""

    delta: ArrayLike = number(0.05, "δ, the risk of the confidence sets.", most=1, open_ends=True)


@dataclass(frozen=True, kw_only=True)
class _Scalable(Optimistic):
    reward_radius: ArrayLike = number(1.0, "A multiplier on the radius for rewards.")
    transition_radius: ArrayLike = number(1.0, "A multiplier on the radius for transitions.")


@register_variant
@dataclass(frozen=True, kw_only=True)
class UCRL2(_Scalable):
    """Optimism in L1 balls, after Jaksch, Ortner and Auer (2010).

    The radii are √(7·log(2SAt/δ)/2N) for a reward, and √(14·S·log(2At/δ)/N) for a law.
    """

    def model(self, state: EpisodicState, key: Array) -> Model:
        seen = state.seen
        S, t, n, laws = seen.num_states, seen.time.astype(float), seen.samples, seen.transitions
        log = jnp.log(2 * seen.num_pairs * t / self.delta)
        rewards = seen.optimistic_rewards(jnp.sqrt(3.5 * log / n) * self.reward_radius)
        radius = self.transition_radius * jnp.sqrt(14 * S * (log - math.log(S)) / n)
        movable = jnp.where(seen.visits > 0, radius / 2, 1)
        ball = Box.of(jnp.zeros_like(laws), laws, laws + movable[None])
        return Model.of(rewards, ball.best_laws, lax.rsqrt(t))


@register_variant
@dataclass(frozen=True, kw_only=True)
class UCRL2B(_Scalable):
    """Optimism in empirical Bernstein intervals, after Fruit, Pirotta and Lazaric (2020).

    A mean of variance V has the radius 2·√(V·L/N) + 6·L/N, with L = log(6SAN/δ).
    """

    def model(self, state: EpisodicState, key: Array) -> Model:
        seen = state.seen
        n, laws = seen.samples, seen.transitions
        level = jnp.log(6 * seen.num_pairs * n / self.delta) / n

        def bernstein(variance: Array, level: Array) -> Array:
            return 2 * jnp.sqrt(variance * level) + 6 * level

        reward_radius = bernstein(seen.reward_variances, level) * self.reward_radius
        radius = self.transition_radius * bernstein(larger(laws * (1 - laws), 0), level[None])
        radius = jnp.where(seen.visits[None] > 0, radius, 1)
        lower = larger(laws - radius, 0)
        room = smaller(laws + radius, 1) - lower
        box, tolerance = Box.of(lower, room, room), 1 / seen.time.astype(float)
        return Model.of(seen.optimistic_rewards(reward_radius), box.best_laws, tolerance)


@register_variant
@dataclass(frozen=True, kw_only=True)
class KLUCRL(_Scalable):
    """Optimism in Kullback-Leibler balls, after Filippi, Cappé and Garivier (2010).

    With λ = log t, B = log(2e·S²·A·λ/δ) and H = B + 1/λ, the radii are √(log(4SAλ/δ)/1.99N) for
    a reward, and S·(B + (1 + 1/H)·log H)/N for KL(estimate ‖ law).
    """

    horizon: ArrayLike | None = number(None, "If given, it replaces the time in the radii.")

    def model(self, state: EpisodicState, key: Array) -> Model:
        seen = state.seen
        S, t, n, laws = seen.num_states, seen.time.astype(float), seen.samples, seen.transitions
        log_time = jnp.log(jnp.maximum(t if self.horizon is None else self.horizon, 2.0))
        log = jnp.log(seen.num_pairs * log_time / self.delta)
        reward_radius = jnp.sqrt((log + math.log(4)) / (1.99 * n)) * self.reward_radius
        B = log + math.log(2 * math.e * S)
        H = B + 1 / log_time
        radii = self.transition_radius * S * (B + (1 + 1 / H) * jnp.log(H)) / n

        def improve(plan: Iterate, rewards: Array) -> Iterate:
            next_values, hint = kl_ball.greatest_means(laws, plan.bias, radii, plan.hint)
            return plan._replace(hint=hint).swept(rewards + next_values, DAMPING)

        def best_laws(plan: Iterate) -> Array:
            return kl_ball.best_laws(laws, plan.bias, radii, plan.hint)

        rewards = seen.optimistic_rewards(reward_radius)
        return Model(rewards, improve, best_laws, lax.rsqrt(t), hint=jnp.zeros_like(n))
