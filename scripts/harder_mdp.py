"""Raise an MDP's lower bound with `harden`, and see IMED-RL's regret follow."""

import numpy as np

import imedrl_jax as ij

HORIZON, SEEDS = 1_000_000, 64


def main() -> None:
    easy = ij.envs.random_mdp(4, 3, seed=1)
    print("| | Constant | Least gap | IMED-RL's regret |\n|---|--:|--:|--:|")
    for name, mdp in ("Before", easy), ("After", ij.harden(easy)):
        regret = ij.simulate(mdp, ij.IMEDRL(), HORIZON, SEEDS).regret[:, -1]
        print(
            f"| {name} | {ij.lower_bound(mdp).constant:.1f} | {ij.analyze(mdp).least_gap:.3f} | "
            f"{regret.mean():.0f} ± {regret.std() / np.sqrt(SEEDS - 1):.0f} |"
        )


if __name__ == "__main__":
    main()
