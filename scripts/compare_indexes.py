"""Print the tables of docs/imed-rl.md: the two indexes, and the error from merging rewards."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np

import imedrl_jax as ij
from imedrl_jax.agents.index.observations import Observations


def compare_indexes(horizon: int = 100_000, seeds: int = 256) -> None:
    print("| Environment | `imed-rl` mean | worst | `imed-rl-2022` mean | worst |")
    print("|---|--:|--:|--:|--:|")
    mdps = {
        name: ij.make_env(name) for name in ("river-swim-6", "four-room", "reward-rich", "nasty")
    }
    mdps |= {f"`random_mdp(5, 2, seed={i})`": ij.envs.random_mdp(5, 2, seed=i) for i in range(3)}
    for name, mdp in mdps.items():
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            results = [ij.simulate(mdp, a, horizon, seeds) for a in (ij.IMEDRL(), ij.IMEDRL2022())]
        cells = [f"{r.regret[:, -1].mean():,.0f} | {r.regret.max():,.0f}" for r in results]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def excess_of_merged_kinf(rewards: jax.Array, capacity: int) -> jax.Array:
    """How far merging raises K, at a threshold half a standard deviation above the mean."""

    def add(seen: Observations, reward: jax.Array) -> tuple[Observations, None]:
        zero = jnp.int32(0)
        step = ij.Transition(state=zero, action=zero, reward=reward, next_state=zero)
        return seen.add(step), None

    task = ij.Task(available=jnp.ones((1, 1), bool), reward_range=(-np.inf, 1.0))
    seen, _ = jax.lax.scan(add, Observations.none(task, capacity), rewards)
    threshold = rewards.mean() + rewards.std() / 2
    merged = ij.kinf(seen.reward_values[0, 0], seen.reward_counts[0, 0], threshold, 1)
    return merged / ij.kinf(rewards, jnp.ones_like(rewards), threshold, 1) - 1


def compare_capacities(capacities: tuple[int, ...] = (4, 8, 16, 32)) -> None:
    print(f"\n| Rewards | {' | '.join(map(str, capacities))} |\n|---|{'--:|' * len(capacities)}")
    rng, shape = np.random.default_rng(0), (200, 1000)
    samples = {
        "Uniform": rng.random(shape),
        "Beta(2, 5)": rng.beta(2, 5, shape),
        "1 minus an exponential": 1 - rng.exponential(size=shape),
    }
    excess = jax.jit(jax.vmap(excess_of_merged_kinf, (0, None)), static_argnums=1)
    for name, rewards in samples.items():
        print(f"| {name} | {' | '.join(f'{excess(rewards, c).mean():.1%}' for c in capacities)} |")


if __name__ == "__main__":
    compare_indexes()
    compare_capacities()
