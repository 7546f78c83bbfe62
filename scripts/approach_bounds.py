"""Print the table and draw the pictures of docs/lower-bounds.md: regret's slope against the bound.

python scripts/approach_bounds.py [FOLDER]
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

import imedrl_jax as ij

HORIZON, SLOPE_FROM = 10**8, 10**6


def experiments() -> dict[str, list[tuple]]:
    """For each picture: a title, the MDP, the agent, its bound, the bound's name and the seeds."""
    ergodic = {
        "random_mdp(4, 3, seed=1)": ij.envs.random_mdp(4, 3, seed=1),
        "random_mdp(5, 2, seed=1)": ij.envs.random_mdp(5, 2, seed=1),
        "river-swim-6, ε = 0.001": ij.make_env("river-swim-6", epsilon=1e-3),
    }
    links = [0.3, 0.2, 0.6, 0.8], [0.5, 0.4, 0.3, 0.6]
    lines = {
        "line-search-5": ij.make_env("line-search-5"),
        "line-search-5, Gaussian σ = 0.5": ij.envs.line_search(*links, "gaussian", 0.5),
    }
    return {
        "ergodic": [
            (title, mdp, "imed-rl", ij.lower_bound(mdp), "Proposition 2", 16)
            for title, mdp in ergodic.items()
        ],
        "line-search": [
            (title, mdp, "imed-cycles", ij.deterministic_lower_bound(mdp), "Theorem 2", 48)
            for title, mdp in lines.items()
        ],
    }


def main(folder: Annotated[Path, typer.Argument()] = Path("results")) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    print("| MDP | Agent | Seeds | C | Slope/C | Regret/(C·log T) |\n|---|---|--:|--:|--:|--:|")
    times = np.geomspace(1, HORIZON, 81).round()
    for picture, rows in experiments().items():
        figure = Figure(figsize=(4.2 * len(rows), 7), layout="constrained")
        for (top, bottom), row in zip(figure.subplots(2, len(rows)).T, rows, strict=True):
            title, mdp, agent, bound, name, seeds = row
            result = ij.simulate(mdp, ij.make_agent(agent), HORIZON, seeds, checkpoints=times)
            ij.plot_regret({agent: result}, top, log_x=True, bounds={name: bound}).set_title(title)
            ij.plot_exploration({agent: result}, bound, bottom)
            C, late = float(bound.constant), result.times >= SLOPE_FROM
            slopes = np.polyfit(np.log(result.times[late]), result.regret[:, late].T, 1)[0] / C
            levels = result.regret[:, -1] / (C * np.log(HORIZON))
            cells = [
                f"{x.mean():.2f} ± {x.std() / (seeds - 1) ** 0.5:.2f}" for x in (slopes, levels)
            ]
            print(f"| {title} | `{agent}` | {seeds} | {C:.2f} | {' | '.join(cells)} |", flush=True)
        figure.savefig(folder / f"bound-{picture}.png", dpi=100)


if __name__ == "__main__":
    typer.run(main)
