"""A progress bar of plain text, which terminals and notebooks both show."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress_bar(total: int, label: str = "", **options: Any) -> Iterator[Callable[[int], object]]:
    """A function that takes the work done so far. Until it is called, the bar says "compiling"."""
    from tqdm import tqdm

    with tqdm(None, label, total, unit="", unit_scale=True, postfix="compiling", **options) as bar:

        def report(done: int) -> None:
            bar.set_postfix_str("", refresh=False)
            bar.update(done - bar.n)

        yield report
