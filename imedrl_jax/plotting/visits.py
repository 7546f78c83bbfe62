"""How often a learner played each pair, against what a lower bound demands."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.experiments.result import Result
from imedrl_jax.plotting.style import add_legend, axes_or_new, constant_of, looks_for

_MARKERS = {"-": "o", "--": "s", "-.": "^", ":": "D"}


def plot_exploration(results: Mapping[str, Result], bound: Any, ax: Any = None) -> Any:
    """Draw each pair's mean visits against log T/K, with bars from the 0.1 to the 0.9 quantile.

    Args:
        results: Results by label.
        bound: From `lower_bound` or `deterministic_lower_bound`. Pairs that it does not require
            to be explored are left out.
        ax: The Matplotlib axes to draw on, by default those of a new figure.

    Returns:
        The axes.
    """
    constant_of(bound)
    rates = np.asarray(bound.rates)
    ax, marks, critical = axes_or_new(ax), [], rates > 0
    for result, look in zip(results.values(), looks_for(results), strict=True):
        if result.counts.shape[-2:] != rates.shape:
            raise InputError("The bound must be that of the one MDP on which the agents ran.")
        visits = np.reshape(result.counts, (-1, *rates.shape))[:, critical]
        needed = rates[critical] * np.log(np.max(result.times))
        ax.vlines(needed, *np.quantile(visits, [0.1, 0.9], axis=0), color=look.color, alpha=0.4)
        marks += ax.plot(
            needed, visits.mean(0), _MARKERS[look.linestyle], color=look.color, markersize=4
        )
    ax.set(xlabel="Visits that the bound requires, log T / K", ylabel="Visits (mean, 10–90%)")
    if ax.dataLim.x1 > 0 and ax.dataLim.y1 > 0:
        ax.set(xscale="log", yscale="log")
        marks += ax.plot(*[ax.get_xlim()] * 2, color="black", linewidth=0.8, scalex=False)
    ax.grid(alpha=0.3)
    add_legend(ax, marks, [*results, "as required"][: len(marks)])
    return ax
