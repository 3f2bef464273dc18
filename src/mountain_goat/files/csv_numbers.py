"""Reading CSV cells as numbers, with either a point or a comma for the decimal mark."""

import re

from .csv_rows import Row
from .errors import ContentError

MARK_NAMES = {".": "point", ",": "comma"}
COULD_BE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
BELOW_A_THOUSAND = re.compile(r"[-+\u2212]?[1-9]\d{0,2}")


def _number(cell: str) -> float:
    # An underscore is made invalid, because `float` would take the typo 1_5 for 15.
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").replace("_", "?"))


def is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True


def check_not_thousands(rows: list[Row]) -> None:
    """Refuse a column such as 31 and 1.250, unless another cell shows that the mark is decimal.

    A program that writes fractions gives 31.000 and 1.250, or else 31 and 1.25.
    """
    marked = [cell for row in rows for cell in row.cells if "." in cell or "," in cell]
    if not all(map(COULD_BE_THOUSANDS.fullmatch, marked)):
        return
    for index, column in enumerate(zip(*(row.cells for row in rows))):
        if any(map(BELOW_A_THOUSAND.fullmatch, column)):
            for row, cell in zip(rows, column):
                if cell.endswith("0") and COULD_BE_THOUSANDS.fullmatch(cell):
                    raise _ambiguous(row, index, fraction=cell[:-1])


def _ambiguous(row: Row, index: int, fraction: str) -> ContentError:
    cell = row.cells[index]
    whole = re.sub("[.,]", "", cell)
    return row.error(
        index, f"{cell!r} could be a fraction or thousands; write {fraction} or {whole}"
    )


class NumberReader:
    """Reads rows while holding the whole file to one decimal mark."""

    def __init__(self, delimiter: str) -> None:
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        self._usual_mark = "," if delimiter == ";" else "."
        self._first_use: dict[str, tuple[Row, int]] = {}
        # Whether the mark is known to be decimal, and not a separator of thousands.
        self._is_settled = False

    def read(self, row: Row) -> list[float]:
        text = "".join(row.cells)
        is_plain = text.isascii() and "," not in text and "_" not in text
        try:
            values = list(map(float if is_plain else _number, row.cells))
        except ValueError:
            index, cell = next(pair for pair in enumerate(row.cells) if not is_number(pair[1]))
            problem = f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
            raise row.error(index, problem) from None
        for mark in MARK_NAMES:
            if mark in text and not (self._is_settled and mark in self._first_use):
                self._note(mark, row)
        return values

    @property
    def mark(self) -> str | None:
        """The decimal mark that would be taken without question from here on."""
        if not self._first_use:
            return self._usual_mark
        return next(iter(self._first_use)) if self._is_settled else None

    def finish(self) -> None:
        """Raise if no cell ever showed what the mark means."""
        for mark, (row, index) in self._first_use.items():
            if not self._is_settled:
                raise _ambiguous(row, index, row.cells[index].replace(mark, self._usual_mark))

    def _note(self, mark: str, row: Row) -> None:
        marked = [index for index, cell in enumerate(row.cells) if mark in cell]
        for other, (other_row, other_index) in self._first_use.items():
            if other != mark:
                raise row.error(
                    marked[0],
                    f"{row.cells[marked[0]]!r} has a {MARK_NAMES[mark]}, but row "
                    f"{other_row.number}, column {other_row.skipped + other_index + 1} "
                    f"has a {MARK_NAMES[other]}; "
                    "use one decimal mark and no thousands separators",
                )
        self._first_use.setdefault(mark, (row, marked[0]))
        self._is_settled = mark == self._usual_mark or not all(
            COULD_BE_THOUSANDS.fullmatch(row.cells[index]) for index in marked
        )
