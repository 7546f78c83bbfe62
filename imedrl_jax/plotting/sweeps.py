"""Final regret across a sweep."""

import contextlib
from typing import Any

import numpy as np

from imedrl_jax.bounds import lower_bound
from imedrl_jax.common.errors import InputError, canonical_name
from imedrl_jax.experiments.grid import Sweep
from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.summary import summarise
from imedrl_jax.plotting.style import add_legend, axes_or_new, looks_for

_MOST_NUMBERED_CELLS = 150


def plot_sweep(
    sweep: Sweep,
    x: str = "epsilon",
    ax: Any = None,
    *,
    bound: bool = True,
    log_y: bool = False,
    **labels: Any,
) -> Any:
    """Draw each agent's final regret against one axis, in a band from the 0.1 to the 0.9 quantile.

    Args:
        sweep: The results.
        x: The axis. It is logarithmic if its values span more than a factor of 30.
        ax: The Matplotlib axes to draw on, by default those of a new figure.
        bound: Whether to add C·log T (Proposition 2) wherever the MDP is ergodic.
        log_y: Whether regret is on a log axis.
        labels: One for each other axis, as for `sweep.sel`. By default, all agents are drawn.

    Returns:
        The axes.
    """
    x = canonical_name(x, list(sweep.axes)[1:], "axis")
    agents = [labels.pop("agent")] if "agent" in labels else list(sweep.axes["agent"])
    named = x == "mdp"
    values = list(sweep.axes[x]) if named else sorted(sweep.axes[x])
    places, ax, lines = range(len(values)) if named else values, axes_or_new(ax), []
    for agent, look in zip(agents, looks_for(agents), strict=True):
        cells = [sweep.sel(agent=agent, **labels, **{x: value}) for value in values]
        found = [summarise(cell) for cell in cells]
        mean, *band = np.array(
            [(y.mean[-1], y.quantile_10[-1], y.quantile_90[-1]) for y in found]
        ).T
        lines += ax.plot(places, mean, marker="o", markersize=4, **look._asdict())
        ax.fill_between(places, *band, color=look.color, alpha=0.2, linewidth=0)
    levels = [_constant(cell) * np.log(sweep.times[-1]) for cell in cells] if bound else []
    if np.isfinite(levels).any():
        lines += ax.plot(places, levels, "--", marker="x", color="black", linewidth=1)
    if named:
        _label_ticks(ax.xaxis, values)
    elif (positive := [y for y in values if y > 0]) and positive[-1] > 30 * positive[0]:
        with_zero = {"linthresh": 10 ** np.floor(np.log10(positive[0])), "linscale": 0.6}
        ax.set_xscale("log") if values[0] > 0 else ax.set_xscale("symlog", **with_zero)
        ax.set_xlim(values[0], values[-1])
    ax.set(
        ylabel=f"Regret at T = {sweep.times[-1]:,} (mean, 10–90%)",
        yscale="log" if log_y else "linear",
    )
    ax.set_xlabel(x, parse_math=False)
    ax.grid(alpha=0.3)
    add_legend(ax, lines, [*agents, "asymptotic bound, C log T (Proposition 2)"][: len(lines)])
    return ax


def plot_heatmap(sweep: Sweep, x: str, y: str, ax: Any = None, **labels: Any) -> Any:
    """Shade the mean final regret over two axes, and return the Matplotlib axes.

    Give a label for each other axis, as for `sweep.sel`.
    """
    x, y = (canonical_name(name, sweep.axes, "axis") for name in (x, y))
    if x == y:
        raise InputError("A heat map needs two different axes.")
    means = np.array(
        [
            [sweep.sel(**labels, **{x: i, y: j}).regret[:, -1].mean() for i in sweep.axes[x]]
            for j in sweep.axes[y]
        ]
    )
    ax, wide = axes_or_new(ax), means.max() > 30 * means.min() > 0
    image = ax.imshow(
        means, cmap="viridis", norm="log" if wide else "linear", origin="lower", aspect="auto"
    )
    ax.figure.colorbar(image, ax=ax, label=f"Mean regret at T = {sweep.times[-1]:,}")
    for (row, column), mean in np.ndenumerate(
        means[: len(means) * (means.size <= _MOST_NUMBERED_CELLS)]
    ):
        ink = "black" if image.norm(mean) > 0.55 else "white"
        text = f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}"
        ax.text(column, row, text, ha="center", va="center", color=ink, size="x-small")
    for axis, name in (ax.xaxis, x), (ax.yaxis, y):
        _label_ticks(axis, sweep.axes[name])
        axis.set_label_text(name, parse_math=False)
    return ax


def _label_ticks(axis: Any, labels: Any) -> None:
    texts = [x if isinstance(x, str) else f"{x:.3g}" for x in labels]
    step = -(-len(texts) // 10)
    axis.set_ticks(range(0, len(texts), step), texts[::step], parse_math=False, size="small")


def _constant(cell: Result) -> float:
    with contextlib.suppress(InputError):
        if cell.recipe:
            return float(lower_bound(cell.recipe.mdp).constant)
    return np.nan
