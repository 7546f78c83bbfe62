"""The manual's agents beside ours, and the cost of recording."""

import re
from pathlib import Path
from typing import Any

import jax.numpy as jnp

import imedrl_jax as ij
from benchmarks.learners import MEDIUM
from benchmarks.timing import on_cores, print_table, seconds_per_step

ENVIRONMENTS = "river-swim-6", "four-room", "grid-16x16"


class DrawingOracle(ij.agents.Oracle):
    """It makes the draws of `Sampling`, and nothing of them. That is the cost of its own rule."""

    actions: int = 2

    def choose(self, state: Any, s: Any, key: Any) -> tuple[Any, Any]:
        draws = jnp.log(-jnp.log(ij.agents.quick_uniform(key, self.actions)))
        return state, jnp.where(draws.min() > 100, 0, state[s])


def _examples() -> dict[str, Any]:
    page = (Path(__file__).parents[2] / "docs/writing-agents.md").read_text("utf-8")
    names = {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        if "class " in code:
            exec(code.partition("\nprint(")[0], names)
    return names


def _last_step(state: Any, step: ij.Transition) -> ij.Transition:
    return step


def _rows(env: str) -> list[list[Any]]:
    mdp, names = ij.make_env(env), _examples()

    def cost(agent: Any, **options: Any) -> float:
        return 1e6 * seconds_per_step(mdp, agent, MEDIUM, 16, **options)

    imed, plain = cost(ij.IMEDRL()), cost(names["RLearning"]())
    draws = cost(DrawingOracle(actions=mdp.num_actions)) - cost(ij.agents.Oracle())
    pairs = {
        "`BernsteinUCRL2`, `ucrl2`": (cost(names["BernsteinUCRL2"]()), cost(ij.agents.UCRL2())),
        "`RootSkeleton`, `imed-rl`": (cost(names["RootSkeleton"]()), imed),
        "`Sampling`, `imed-rl`": (sampling := cost(names["Sampling"]()), imed),
        "The same, less its own draws": (sampling - draws, imed),
        "`RLearning`, `q-learning`": (plain, cost(ij.agents.QLearning())),
        "`RLearning` with `record=`, and without": (
            cost(names["RLearning"](), record=_last_step),
            plain,
        ),
        "`imed-rl` likewise": (cost(ij.IMEDRL(), record=_last_step), imed),
    }
    return [[label, f"{first / second:.2f}"] for label, (first, second) in pairs.items()]


def own_agents() -> None:
    columns = [on_cores(1, _rows, env) for env in ENVIRONMENTS]
    rows = ([cells[0][0], *(x[1] for x in cells)] for cells in zip(*columns, strict=True))
    print_table("Ratios of times on one core, T = 1e5", ("Agents", *ENVIRONMENTS), rows)
