"""Print the table of docs/solving.md: `solve` against policy iteration in 300 digits.

python -m scripts.check_solve
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import imedrl_jax as ij
from tests import exact

MDPS = 500


def row(family: Callable[..., Any]) -> str:
    refused, tied, gain_error, gap_error = 0, 0, 0.0, 0.0
    for seed in range(MDPS):
        mdp = exact.make(*family(np.random.default_rng(seed)))
        try:
            solution = ij.solve(mdp)
        except ij.InputError:
            refused += 1
            continue
        (gains, gaps), found = exact.solve(mdp), np.asarray(solution.gaps, float)
        tied += bool(gaps[found == 0].any())
        gain_error = max(gain_error, abs(float(solution.gain) / gains - 1).max())
        gap_error = max(gap_error, abs(gaps[found > 0] / found[found > 0] - 1).max(initial=0))
    name = family.__name__.replace("_", " ")
    return f"| {name} | {refused} | {gain_error:.0e} | {gap_error:.0e} | {tied} |"


def main() -> None:
    print("| Family | Refused | Gain | Gaps | With a gap taken for a tie |\n|---|--:|--:|--:|--:|")
    for family in exact.FAMILIES:
        print(row(family), flush=True)


if __name__ == "__main__":
    main()
