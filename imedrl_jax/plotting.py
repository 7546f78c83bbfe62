"""Regret curves. Matplotlib loads only when one is drawn."""

from collections.abc import Mapping
from typing import Any

from imedrl_jax.simulation import Result
from imedrl_jax.summary import summarise

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""


def plot_regret(results: Mapping[str, Result], ax: Any = None) -> Any:
    """Draw each result's mean regret, in a band from the 0.1 to the 0.9 quantile.

    Args:
        results: Results by label. Labels are shown as typed, never as TeX.
        ax: The Matplotlib axes to draw on, by default those of a new figure.

    Returns:
        The axes.
    """
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    lines = []
    for number, result in enumerate(results.values()):
        curve, colour = summarise(result), _COLOURS[number % len(_COLOURS)]
        lines += ax.plot(curve.time, curve.mean, color=colour)
        ax.fill_between(
            curve.time, curve.quantile_10, curve.quantile_90, color=colour, alpha=0.2, linewidth=0
        )
    ax.set(xlabel="Time step", ylabel="Regret (mean, 0.1 and 0.9 quantiles)")
    ax.margins(x=0)
    ax.grid(alpha=0.3)
    for text in ax.legend(lines, list(results), frameon=False).get_texts():
        text.set_parse_math(False)
    return ax
