"""Writing CSV tables in which text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from imedrl_jax.common.files import PathLike, replacing


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(map(_inert, header))
    table.writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def write_csv(
    path: PathLike, header: Sequence[str], rows: Iterable[Sequence[Any]], overwrite: bool
) -> None:
    with replacing(path, overwrite) as file:
        file.write(csv_text(header, rows).encode())


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith((*"=+-@",)) else cell
