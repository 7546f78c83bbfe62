"""Making an MDP harder, by gradient ascent on its lower bound."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from imedrl_jax.bounds.ergodic import lower_bound
from imedrl_jax.common.errors import InputError, whole_number
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.rewards import Bernoulli


def harden(mdp: MDP, least_gap: float = 0.05, steps: int = 500) -> MDP:
    """An ergodic MDP with its Bernoulli means moved so as to raise its `lower_bound`.

    The constant grows without limit as a gap shrinks to 0, so a barrier keeps each above
    `least_gap`. The result is the hardest MDP met on the way that keeps to it.
    """
    import optax

    mdp, steps = as_mdp(mdp), whole_number(steps, "steps", most=10**6)
    if not isinstance(mdp.rewards, Bernoulli) or not least_gap > 0:
        raise InputError("harden needs Bernoulli rewards, and a least_gap above 0.")
    suboptimal = mdp.available & (lower_bound(mdp).gaps > 0)
    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, steps))

    def with_means(logits: Array) -> MDP:
        return replace(mdp, rewards=Bernoulli(probability=jax.nn.sigmoid(logits)))

    def loss(logits: Array) -> tuple[Array, Array]:
        bound = lower_bound(with_means(logits))
        margins = jnp.where(suboptimal, bound.gaps / least_gap - 1, jnp.inf)
        barrier = jax.nn.softplus(-100 * margins).sum() / 10
        kept = (margins.min() >= 0) & (bound.constant > 0)
        return barrier - jnp.log(bound.constant), jnp.where(kept, bound.constant, 0)

    def step(carry: tuple[Array, Any], _: None) -> tuple[Any, tuple[Array, Array]]:
        logits, state = carry
        gradient, score = jax.grad(loss, has_aux=True)(logits)
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(logits, updates), state), (logits, score)

    start = jax.scipy.special.logit(mdp.rewards.probability.clip(1e-3, 1 - 1e-3))
    _, (visited, scores) = jax.lax.scan(step, (start, optimiser.init(start)), length=steps)
    if not scores.any():
        raise InputError(f"No MDP was found whose gaps all reach {least_gap:g}: lower least_gap.")
    return with_means(visited[scores.argmax()])
