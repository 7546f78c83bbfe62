"""Regret curves."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np

from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.summary import summarise
from imedrl_jax.plotting.style import add_legend, axes_or_new, constant_of, looks_for


def plot_regret(
    results: Mapping[str, Result],
    ax: Any = None,
    *,
    kind: str = "regret",
    log_x: bool = False,
    log_y: bool = False,
    bounds: Mapping[str, Any] | None = None,
) -> Any:
    """Draw each result's mean regret, in a band from the 0.1 to the 0.9 quantile.

    Args:
        results: Results by label. A label that starts with an agent's name gets its colour.
        ax: The Matplotlib axes to draw on, by default those of a new figure.
        kind: "regret", or "reward_regret" as in the paper's figures.
        log_x: Whether time is on a log axis.
        log_y: Whether regret is. A regret of 0 or less then lies below the picture.
        bounds: Lower bounds by label, each drawn as C·log t.

    Returns:
        The axes.
    """
    ax, lines = axes_or_new(ax), []
    curves = [summarise(result, kind) for result in results.values()]
    for curve, look in zip(curves, looks_for(results), strict=True):
        lines += ax.plot(curve.time, curve.mean, **look._asdict())
        band = curve.time, curve.quantile_10, curve.quantile_90
        ax.fill_between(*band, color=look.color, alpha=0.2, linewidth=0)
    labels, times = list(results), np.unique(np.concatenate([curve.time for curve in curves]))
    for (label, bound), dashes in zip((bounds or {}).items(), cycle(["--", "-.", ":"])):
        constant = constant_of(bound)
        lines += ax.plot(times, constant * np.log(times), dashes, color="black", linewidth=1)
        labels.append(f"{constant:.4g} log t ({label})")
    name = "Regret" if kind == "regret" else "Reward regret"
    ax.set(xlabel="Time step", ylabel=f"{name} (mean, 10–90%)")
    if log_x:
        ax.set_xscale("log")
    if log_y and (means := [c.mean[c.mean > 0].min() for c in curves if (c.mean > 0).any()]):
        ax.set_yscale("log")
        ax.set_ylim(bottom=min(means) / 2)
    ax.margins(x=0)
    ax.grid(alpha=0.3)
    add_legend(ax, lines, labels)
    return ax
