"""The summary table: regret at the horizon, as text, CSV or LaTeX."""

import math
from collections.abc import Mapping
from typing import Any

from imedrl_jax.common.errors import InputError, canonical_name
from imedrl_jax.experiments.grid import Sweep
from imedrl_jax.experiments.result import Result
from imedrl_jax.experiments.summary import compare, summarise
from imedrl_jax.io.spreadsheets import csv_text

_HEADINGS = "mean", "std. error", "10%", "median", "90%", "worst"


def summary_table(
    results: Mapping[str, Any] | Sweep,
    format: str = "text",
    *,
    baseline: str | None = None,
    kind: str = "regret",
    confidence: float = 0.95,
) -> str:
    """A row for each result, or for each cell of a sweep.

    Args:
        results: Results by label, such dicts by the label of a group, or a sweep.
        format: "text", "csv" (with all digits) or "latex" (for the booktabs package).
        baseline: An agent's label. Each row then gets its paired difference from that agent, with
            a confidence interval and a p-value. Otherwise the interval is that of the mean.
        kind: "regret" or "reward_regret".
        confidence: That of the intervals.
    """
    from tabulate import tabulate

    format = canonical_name(format, ("text", "csv", "latex"), "format")
    cells = _cells(results)
    by_labels = {tuple(labels.values()): result for labels, result in cells}
    if not cells or baseline not in {None, *(labels[0] for labels in by_labels)}:
        raise InputError("summary_table needs results, and a baseline must be one of their labels.")

    def numbers(labels: tuple[Any, ...]) -> list[float]:
        found = [float(x[-1]) for x in summarise(by_labels[labels], kind, confidence)[1:]]
        if baseline is None:
            return found
        if (other := by_labels.get((baseline, *labels[1:]))) is None:
            raise InputError(f"{labels[-1]} has no result for the baseline, {baseline}.")
        return [*found[:-2], *compare(by_labels[labels], other, kind, confidence)]

    interval = [f"{100 * confidence:g}% CI from", "to"]
    extra = interval if baseline is None else [f"minus {baseline}", *interval, "p"]
    header, rows = [*cells[0][0], *_HEADINGS, *extra], {x: numbers(x) for x in by_labels}
    if format == "csv":
        return csv_text(header, [[*labels, *values] for labels, values in rows.items()])
    largest = max((row[0] for row in rows.values() if row[0] > 0), default=1)
    styles = [f",.{max(2, 2 - math.floor(math.log10(largest)))}f"] * (len(_HEADINGS) + len(extra))
    styles[-1] = styles[-1] if baseline is None else ".2g"
    shown = [
        [
            *(x if isinstance(x, str) else f"{x:g}" for x in labels),
            *map("{:{}}".format, row, styles),
        ]
        for labels, row in rows.items()
    ]
    sides = ["left"] * len(cells[0][0]) + ["right"] * len(styles)
    if format == "text":
        return tabulate(shown, header, disable_numparse=True, colalign=sides)
    # After the end of a row, LaTeX would read a leading [ or * as part of the command.
    latex = tabulate(shown, header, "latex_booktabs", disable_numparse=True, colalign=sides)
    return latex.replace("\n [", "\n {[}").replace("\n *", "\n {*}")


def _cells(results: Any) -> list[tuple[dict[str, Any], Result]]:
    if isinstance(results, Sweep):
        return list(results.cells())
    cells = [({"agent": x}, y) for x, y in results.items()] if isinstance(results, Mapping) else []
    if all(isinstance(group, Mapping) for _, group in cells):
        cells = [
            ({"agent": label, "group": outer["agent"]}, result)
            for outer, group in cells
            for label, result in group.items()
        ]
    if not all(isinstance(result, Result) for _, result in cells):
        raise InputError("summary_table takes a sweep, a dict of results, or a dict of such dicts.")
    return cells
