"""Rows of named figures, as CSV and as a table."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from mountain_goat.abi.settings import Scalar
from mountain_goat.runtime.formatting import number

Row = Mapping[str, Scalar]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def columns(rows: Iterable[Row]) -> list[str]:
    return list({name: None for row in rows for name in row})


def csv_line(cells: Sequence[Scalar]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, cells))
    return line.getvalue()


def csv_text(rows: Sequence[Row]) -> str:
    names = columns(rows)
    return csv_line(names) + "".join(csv_line([row.get(n, "") for n in names]) for row in rows)


def csv_rows(text: str) -> list[dict[str, Scalar]]:
    """The rows that `csv_text` would write as this text."""
    names, *lines = list(csv.reader(io.StringIO(text, newline=""))) or [[]]
    return [{name: _value(cell) for name, cell in zip(names, line) if cell} for line in lines]


def _value(cell: str) -> Scalar:
    for kind in (int, float):
        with suppress(ValueError):
            if str(kind(cell)) == cell or cell.startswith("-"):
                return kind(cell)
    return {"true": True, "false": False}.get(cell, cell)


def _cell(value: Scalar) -> Scalar:
    if isinstance(value, bool):
        return str(value).lower()
    # A spreadsheet would run such text as a formula. The quote makes it show it instead.
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def aligned(rows: Sequence[Row]) -> str:
    """The rows as columns of text under their names."""
    names = columns(rows)
    cells = [names, *([number(row.get(name, "")) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
