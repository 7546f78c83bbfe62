"""An MDP's optimal policy and a learner's visits, on a grid or along a chain."""

from typing import Any

import numpy as np

from imedrl_jax.common.errors import InputError
from imedrl_jax.envs.grids import MOVES, read_layout
from imedrl_jax.mdp import MDP, as_mdp
from imedrl_jax.planning import solve
from imedrl_jax.plotting.style import axes_or_new

MAX_CHAIN = 100
_LEAST_ARROW = 0.02
_WALL = "#3B3B3B"


def plot_policy(mdp: MDP, counts: Any = None, ax: Any = None) -> Any:
    """Draw the optimal policy as arrows, and shade each state by its visits.

    A grid is drawn as such. Other MDPs' states stand in a row: arrows then show the policy's
    transitions of probability 0.02 or more, and each state's action is written under it.

    Args:
        mdp: The environment.
        counts: A result's `counts`, [S, A] or [seeds, S, A]. Seeds are averaged.
        ax: The Matplotlib axes to draw on, by default those of a new figure.

    Returns:
        The axes.
    """
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, LogNorm

    mdp = as_mdp(mdp)
    check_drawable(mdp)
    layout = mdp.layout
    if counts is not None and np.shape(counts)[-2:] != mdp.available.shape:
        raise InputError(
            f"counts must end in the shape {mdp.available.shape} of states and actions."
        )
    visits = np.zeros(mdp.available.shape) if counts is None else np.asarray(counts, float)
    visits = visits.reshape(-1, *mdp.available.shape).sum(-1).mean(0).clip(min=1)
    palette = LinearSegmentedColormap.from_list("visits", ["#FFFFFF", "#A6D2EE", "#3C93CB"])
    shades = ScalarMappable(LogNorm(min(visits.min(), visits.max() / 2), visits.max()), palette)
    colours = shades.to_rgba(visits) if counts is not None else np.ones((len(visits), 4))
    if layout is None:
        ax = _draw_chain(mdp, colours, ax)
    else:
        ax = _draw_grid(mdp, colours, ax, read_layout(layout))
    if counts is not None:
        bar = ax.inset_axes((0.1, -0.08, 0.8, 0.04) if layout is not None else (1.02, 0, 0.015, 1))
        ticks = np.unique(np.geomspace(*shades.get_clim(), 3).round()).clip(*shades.get_clim())
        orientation = "vertical" if layout is None else "horizontal"
        ax.figure.colorbar(
            shades, bar, label="Visits", ticks=ticks, format="{x:,.0f}", orientation=orientation
        ).minorticks_off()
    return ax


def check_drawable(mdp: MDP) -> None:
    if not mdp.layout and mdp.num_states > MAX_CHAIN:
        raise InputError(
            f"Unless it is a grid, an MDP can be drawn with at most {MAX_CHAIN} states."
        )


def _draw_grid(mdp: MDP, colours: np.ndarray, ax: Any, cells: np.ndarray) -> Any:
    from matplotlib.colors import to_rgba

    free = cells != "#"
    ax, picture = axes_or_new(ax), np.tile(to_rgba(_WALL), (*cells.shape, 1))
    picture[free] = colours
    edges = [np.arange(size + 1) - 0.5 for size in cells.shape[::-1]]
    ax.pcolormesh(*edges, picture, edgecolors=_WALL, linewidth=0.3)
    places, kinds = np.argwhere(free), cells[free]
    states, actions = np.nonzero((np.asarray(solve(mdp).gaps) == 0) & (kinds != "G")[:, None])
    moves = 0.4 * np.array(MOVES)[actions]
    units = {"angles": "xy", "scale_units": "xy", "units": "xy", "scale": 1, "width": 0.055}
    ax.quiver(*places[states, ::-1].T, *moves[:, ::-1].T, **units)
    for (row, column), kind in zip(places, kinds, strict=True):
        if kind == "G":
            ax.text(column, row, "G", ha="center", va="center_baseline", weight="bold")
        elif kind == "S":
            ax.text(column - 0.45, row - 0.45, "S", va="top", weight="bold", size="small")
    ax.set(aspect="equal", xticks=[], yticks=[], ylim=(len(cells) - 0.5, -0.5))
    return ax


def _draw_chain(mdp: MDP, colours: np.ndarray, ax: Any) -> Any:
    from matplotlib.patches import Circle, FancyArrowPatch

    size = mdp.num_states
    ax, policy = axes_or_new(ax), np.asarray(solve(mdp).policy)
    laws, scale = np.asarray(mdp.transitions)[np.arange(size), policy], min(1, 8 / size)
    text = {"ha": "center", "va": "center_baseline", "size": 10 * scale**0.5}
    for s in range(size):
        ax.add_patch(Circle((s, 0), 0.3, facecolor=colours[s], edgecolor=_WALL, linewidth=0.8))
        ax.text(s, 0, str(s), **text)
    reach = 0.5
    for s, x in np.argwhere(laws >= _LEAST_ARROW):
        # Arrows to the right arch over the row, and those to the left hang under it.
        side = np.sign(x - s)
        ends = ((s + 0.2 * side, 0.23 * side), (x - 0.2 * side, 0.23 * side))
        ends, bend = (ends, -0.35) if side else (((s - 0.12, 0.28), (s + 0.12, 0.28)), -2.2)
        look = {
            "linewidth": (0.5 + 1.5 * laws[s, x]) * scale**0.5,
            "color": "black",
            "mutation_scale": 10 * scale**0.5,
        }
        ax.add_patch(
            FancyArrowPatch(
                *ends,
                connectionstyle=f"arc3,rad={bend}",
                arrowstyle="-|>",
                shrinkA=0,
                shrinkB=0,
                **look,
            )
        )
        reach = max(reach, 0.25 + 0.18 * abs(x - s))
    ax.set(aspect="equal", xlim=(-0.5, size - 0.5), ylim=(-reach, reach + 0.15), yticks=[])
    ax.set_xticks(range(size), map(str, policy), size=text["size"])
    ax.set_xlabel("Optimal action")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax
