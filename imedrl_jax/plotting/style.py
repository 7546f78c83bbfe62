"""What all pictures share: each agent's look, and labels that stay plain text."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from imedrl_jax.common.errors import InputError, plain_name


class Look(NamedTuple):
    color: str
    linestyle: str = "-"


# The palettes of Okabe and Ito, and of Tol, were made for colour-blind readers. No palette holds
# this many colours apart for everyone, so neighbours in hue also differ in their dashes.
_LOOKS = {
    "imed-rl": Look("#0072B2"),
    "imed-rl-2022": Look("#56B4E9", "--"),
    "imed-rl-optimistic": Look("#332288", "-."),
    "imed-rl-known-support": Look("#44AA99", ":"),
    "imed-rl-soft": Look("#88CCEE", "-."),
    "imed-rl-lazy": Look("#004488", ":"),
    "imed": Look("#6699CC"),
    "burnetas-katehakis": Look("#AA4499", "--"),
    "psrl": Look("#E69F00"),
    "tsde": Look("#997700", "--"),
    "ucrl2": Look("#882255"),
    "ucrl2b": Look("#CC6677", ":"),
    "ucrl3": Look("#009E73"),
    "kl-ucrl": Look("#D55E00", "-."),
    "q-learning": Look("#CC79A7"),
    "ucycle": Look("#EE7733", "--"),
    "imed-cycles": Look("#117733"),
    "random": Look("#888888", ":"),
    "oracle": Look("#000000", ":"),
}
_SPARE = ("#000000", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("-", "--", "-.", ":")


def looks_for(labels: Iterable[str]) -> list[Look]:
    """An agent's own look if the label starts with its name, and otherwise a colour not in use.

    The name may be followed by a colon, a comma or a bracket. A look is never given twice.
    """
    own = {plain_name(name): look for name, look in _LOOKS.items()}
    wanted = [own.get(plain_name(re.split(r"[:,(]", str(label))[0])) for label in labels]
    taken = {look.color for look in wanted if look}
    spare = itertools.cycle([colour for colour in _SPARE if colour not in taken] or _SPARE)
    looks: list[Look] = []
    for look in wanted:
        look = look or Look(next(spare))
        options = (look, *(look._replace(linestyle=dashes) for dashes in _DASHES))
        looks.append(next((option for option in options if option not in looks), look))
    return looks


def constant_of(bound: Any) -> float:
    """C, for a bound that may be shown as one."""
    if np.ndim(bound.constant) != 0 or not np.isfinite(bound.constant):
        raise InputError("Only a valid bound, for one MDP, can be drawn.")
    return float(bound.constant)


def axes_or_new(ax: Any) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def add_legend(ax: Any, lines: Sequence[Any], labels: Iterable[str]) -> None:
    """Labels are shown as typed, never as TeX."""
    for text in ax.legend(lines, list(labels), frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)
