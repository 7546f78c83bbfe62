"""Print the tables of docs/choosing.md: every agent's regret, and its share of stuck seeds."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import imedrl_jax as ij

HORIZON, SEEDS, SEEDS_ON_LARGE_GRIDS = 100_000, 64, 8
STUCK = 0.4
"""The share of a run's regret that falls in its second half: 0.5 if it is linear, 0.29 if √t."""

AGENTS = [name for name in ij.agents.AGENTS if name not in ("imed", "ucycle", "imed-cycles")]
TABLES = (
    ("river-swim-6", "river-swim-25", "reward-rich", "nasty", "random ergodic"),
    ("four-room", "two-room", "grid-8x8", "grid-12x12", "grid-16x16"),
    tuple(name for name in ij.envs.PRESETS if name.startswith("trap")),
)


def cell(agent: str, env: str) -> str:
    if env == "random ergodic":
        mdps, seeds = [ij.envs.random_mdp(8, 3, seed=i) for i in range(16)], 8
    else:
        mdps = [ij.make_env(env)]
        seeds = SEEDS_ON_LARGE_GRIDS if mdps[0].num_states > 80 else SEEDS
    results = [
        ij.simulate(mdp, ij.make_agent(agent), HORIZON, seeds, key, checkpoints=[HORIZON // 2])
        for key, mdp in enumerate(mdps)
    ]
    half, whole = np.concatenate([result.regret for result in results]).T
    stuck = np.mean(whole - half > STUCK * whole)
    return f"{whole.mean():,.0f}" + (f" ({stuck:.0%})" if stuck else "")


def main() -> None:
    with ThreadPoolExecutor(2) as pool:  # one compiles while the other runs
        for envs in TABLES:
            print(f"\n| Agent | {' | '.join(envs)} |\n|---|{'--:|' * len(envs)}")
            rows = pool.map(lambda agent, envs=envs: [cell(agent, env) for env in envs], AGENTS)
            for agent, row in zip(AGENTS, rows, strict=True):
                print(f"| `{agent}` | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
