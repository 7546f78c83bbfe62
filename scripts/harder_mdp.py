"""Make an MDP harder: raise its lower bound by gradient ascent on the rewards, then simulate.

The constant grows without limit as a gap shrinks to 0, so a barrier keeps every gap above a floor.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax

import imedrl_jax as ij

FLOOR, STEPS = 0.05, 500
HORIZON, SEEDS = 1_000_000, 64


def with_rewards(mdp: ij.MDP, logits: jax.Array) -> ij.MDP:
    return replace(mdp, rewards=ij.rewards.Bernoulli(probability=jax.nn.sigmoid(logits)))


def harden(mdp: ij.MDP) -> ij.MDP:
    """The hardest MDP met on the way, among those whose gaps are all above the floor."""
    suboptimal = ij.solve(mdp).gaps > 0

    def loss(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
        bound = ij.lower_bound(with_rewards(mdp, logits))
        margins = jnp.where(suboptimal, bound.gaps / FLOOR - 1, jnp.inf)
        barrier = jax.nn.softplus(-100 * margins).sum() / 10
        return barrier - jnp.log(bound.constant), jnp.where(margins.min() >= 0, bound.constant, 0)

    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, STEPS))

    def step(carry: tuple, _: None) -> tuple[tuple, tuple]:
        logits, state = carry
        gradient, score = jax.grad(loss, has_aux=True)(logits)
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(logits, updates), state), (logits, score)

    start = jax.scipy.special.logit(mdp.mean_rewards)
    _, (visited, scores) = jax.lax.scan(step, (start, optimiser.init(start)), length=STEPS)
    return with_rewards(mdp, visited[scores.argmax()])


def main() -> None:
    easy = ij.envs.random_mdp(4, 3, seed=1)
    print("| | Constant | Least gap | IMED-RL's regret |\n|---|--:|--:|--:|")
    for name, mdp in ("Before", easy), ("After", harden(easy)):
        regret = ij.simulate(mdp, ij.IMEDRL(), HORIZON, SEEDS).regret[:, -1]
        print(
            f"| {name} | {ij.lower_bound(mdp).constant:.1f} | {ij.analyze(mdp).least_gap:.3f} | "
            f"{regret.mean():.0f} ± {regret.std() / np.sqrt(SEEDS - 1):.0f} |"
        )


if __name__ == "__main__":
    main()
