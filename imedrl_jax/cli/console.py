"""What the commands show in a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from imedrl_jax.experiments.summary_table import summary_table


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], *, labels: int = 1
) -> None:
    """Print a table whose first `labels` columns hold text, and the others numbers."""
    columns = [
        Column(
            name, justify="left" if i < labels else "right", overflow="fold", no_wrap=i >= labels
        )
        for i, name in enumerate(header)
    ]
    columns[0].no_wrap = True
    table = Table(*columns, title=title, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    # No digit may be cut off: a table of numbers overflows a narrow terminal instead.
    console.width = max(console.width, 0 if labels > 1 else 200)
    console.print(table)


def print_summary(
    title: str,
    results: Any,
    format: str = "text",
    baseline: str | None = None,
    kind: str = "regret",
) -> None:
    """Print regret at the horizon."""
    table = summary_table(results, format, baseline=baseline, kind=kind).rstrip()
    print(f"\n{title}\n\n{table}\n" if format == "text" else table)
