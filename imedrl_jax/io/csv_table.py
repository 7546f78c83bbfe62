"""A table as people and spreadsheets save it, with errors that name the line."""

import csv
import math
import re
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from imedrl_jax.common.errors import InputError, plain_name

_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 100
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class Header(NamedTuple):
    line: int  # from 0
    separator: str
    columns: list[str | None]  # None for a heading that means nothing to us


def find_header(lines: list[str], meanings: Mapping[str, str]) -> Header | None:
    """The first line that names the most columns, at least two. `meanings` are by plain name."""

    def read(line: int, separator: str) -> Header:
        headings: list[str] = next(_rows([lines[line][:10_000]], separator), [])
        # A remark in brackets does not count, and a prime means "next".
        texts = [re.sub("['′’]", "next", re.sub(r"[(\[].*", "", x)) for x in headings]
        return Header(line, separator, [meanings.get(plain_name(text)) for text in texts])

    def named(header: Header) -> int:
        return len(set(header.columns) - {None})

    headers = [read(n, x) for n in range(min(len(lines), _HEADER_WITHIN)) for x in _SEPARATORS]
    return max([header for header in headers if named(header) >= 2], key=named, default=None)


def _rows(lines: list[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


class Table:
    """The cells under a header, by column."""

    def __init__(self, lines: list[str], header: Header, required: Collection[str]) -> None:
        """Rows that start with # are kept if they fill those columns: see `remarks`."""
        place, columns = f"Line {header.line + 1}", header.columns
        for name in [*required, *filter(None, columns)]:
            if columns.count(name) != 1:
                raise InputError(
                    f"{place}: the header must name the column {name} once. It needs "
                    f"{', '.join(required)}."
                )
        self._lines: list[int] = []
        if not (rows := self._read(lines, header, [columns.index(x) for x in required])):
            raise InputError(f"{place}: there are no rows under the header.")
        self.remarks = {
            row: cells[0].strip() for row, cells in enumerate(rows) if _is_remark(cells)
        }
        """The first cell of each such row."""
        self.cells = {x: [row[i].strip() for row in rows] for i, x in enumerate(columns) if x}
        for name in required:
            if "" in self.cells[name]:
                raise self.fault(self.cells[name].index(""), f"the {name} is missing.")

    def drop(self, rows: Collection[int]) -> None:
        def others(column: list[Any]) -> list[Any]:
            return [x for row, x in enumerate(column) if row not in rows] if rows else column

        self._lines, self.cells = others(self._lines), {x: others(y) for x, y in self.cells.items()}

    def fault(self, row: int, text: str) -> InputError:
        return InputError(f"Line {self._lines[row]}: {text}")

    def refuse(self, wrong: np.ndarray, name: str, fault: str) -> None:
        """Raise for the first row that is `wrong`, quoting its cell in the column `name`."""
        if wrong.any():
            row = int(wrong.argmax())
            raise self.fault(row, f"the {name} {self.cells[name][row]} {fault}.")

    def numbers(self, names: Collection[str]) -> list[np.ndarray]:
        """All the numeric columns, with NaN for a cell that is empty or absent.

        A comma is a decimal mark, unless it might group thousands.
        """
        columns = {name: self.cells.get(name, [""] * len(self._lines)) for name in names}
        firsts: dict[str, tuple[int, str]] = {}  # where each text first stands
        for name, cells in columns.items():
            firsts |= {text: (row, name) for row, text in reversed(list(enumerate(cells)))}
        commas = sorted((text for text in firsts if "," in text), key=firsts.__getitem__)
        if commas and (any("." in x for x in firsts) or all(map(_GROUPED.fullmatch, commas))):
            advice = "use one decimal mark, and no separator of thousands"
            raise self.fault(
                firsts[commas[0]][0], f"the comma in {commas[0]!r} is ambiguous; {advice}."
            )
        values = {text: _number(text) for text in firsts}
        if wrong := sorted((*firsts[x], x) for x, value in values.items() if x and value != value):
            row, name, text = wrong[0]
            raise self.fault(row, f"the {name} {text!r} is not a number.")
        return [np.array([values[text] for text in cells]) for cells in columns.values()]

    def _read(self, lines: list[str], header: Header, required: list[int]) -> list[list[str]]:
        reader, width, rows = _rows(lines[header.line :], header.separator), len(header.columns), []
        try:
            headings = next(reader)
            for row in reader:
                if not "".join(row).strip() or row[0].startswith("```") or row == headings:
                    continue
                row += [""] * (width - len(row))
                if _is_remark(row) and not _might_be_data(row, width, required):
                    continue
                self._lines.append(header.line + reader.line_num)
                rows.append(row)
                if "".join(row[width:]).strip():
                    raise self.fault(-1, "there are too many cells. Quote a decimal comma.")
        except csv.Error as error:
            raise InputError(f"Line {header.line + reader.line_num}: {error}.") from None
        return rows


def _is_remark(row: list[str]) -> bool:
    return row[0].startswith("#")


def _might_be_data(row: list[str], width: int, required: list[int]) -> bool:
    cells = [row[i].strip() for i in required]
    numbers = sum(not math.isnan(_number(x.lstrip("#"))) for x in cells)
    return all(cells) and numbers >= 2 and not "".join(row[width:]).strip()


def _number(text: str) -> float:
    """NaN if it is none."""
    text = "".join(text.replace(",", ".").replace("−", "-").split())
    try:
        return float(Fraction(text) if "/" in text else text.replace("%", "e-2"))
    except (ValueError, ArithmeticError):
        return np.nan
