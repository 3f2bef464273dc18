"""Telling the rows of data in a CSV file from the titles and the header above them.

A row is dropped only when it is plainly text. A doubtful one counts as data, where it fails with
its position, since dropping it would silently lose a sample.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise

from .csv_numbers import is_number
from .csv_rows import SAMPLE_SIZE, Row
from .errors import ContentError

STARTS_WITH_LETTER = re.compile(r"[\W_]*[^\W\d_]")
WORD = re.compile(r"[^\W\d_]{3}")
# Cells that start with a letter and yet stand where a number was meant.
FAILED_VALUE = re.compile(
    r"""
      \W*(?i:na|n/a|n\.a\.|nan|null|none|missing|true|false)\W*
    | \#[A-Z/0]+[!?]                      # a spreadsheet's error, such as #DIV/0!
    | (?=.*\d)[-+.,\dOolI]+               # letters typed for the digits that they resemble
    | \W*[^\W\d]?[-+]?\d*[.,]\d.*         # a stray key before a fraction
    | (?i:about|approx\w*|around|ca|circa)\.?\ +[-+]?[\d.,]+
    """,
    re.VERBOSE,
)
FRACTION = re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?")
WHOLE_NUMBER_AND_DIGITS = re.compile(r"[-+\u2212]?\d+(,\d+([eE][-+]?\d+)?)?")


@dataclass(frozen=True)
class Table:
    width: int
    # The rows of data, each checked to be that wide.
    rows: Iterator[Row]
    # How many columns lie under empty cells at the start of the header.
    index_width: int
    notes: tuple[str, ...]


def find_table(rows: Iterator[Row], delimiter: str, keep_index: bool) -> Table:
    head = list(islice(rows, SAMPLE_SIZE))
    header, index_width = _find_index(head)
    rows = chain(head, rows)
    skipped = 0 if keep_index else index_width
    if header:
        rows = (_without(skipped, row) for row in rows if row.number > header.number)
    above: list[Row] = []
    for first in rows:
        if first.cells and not (first.is_comment if header else _is_text(first)):
            break
        above.append(first)
    else:
        raise ContentError(_no_numbers(above))
    # `np.savetxt` can write a comment below the data too.
    rows = (row for row in rows if not row.is_comment)
    sample = [first, *islice(rows, SAMPLE_SIZE)]
    widths = Counter(len(row.cells) for row in sample if row.cells)
    width = max(widths, key=lambda candidate: (widths[candidate], candidate))
    if header:
        width = len(header.cells) - skipped
    _check_text(above, first, width)
    if delimiter == "," and width == 2 and above:
        _check_not_one_column(above, sample)
    data: Iterator[Row] = chain(sample, rows)
    notes = []
    if skipped:
        notes.append(
            "a first column with no header is taken for an index and skipped; "
            f"to keep it, load into a type with {width + skipped} columns"
        )
    below = [" ".join(row.cells) for row in sample[1:] if row.cells]
    has_fractions = below and all("." in row or "," in row for row in below)
    is_named = header or any(len(row.cells) == width and not row.is_comment for row in above)
    if has_fractions and _counts_up(first.cells) and not is_named:
        raise first.error(
            0,
            "this row could be data, or the header that pandas gives to columns with no names; "
            "if it is data, write its first cell as 0.0, and if not, delete it",
        )
    # Beside an index, a missing value does not look like an empty row.
    if width == 1 and not header:
        data = _without_gaps(above, data, sample)
        if above and above[-1].cells and below and not sample[1].cells:
            raise sample[1].error(0, "the cell is empty; fill it or delete the row")
    return Table(width, _checked(data, width), index_width, tuple(notes))


def _find_index(rows: list[Row]) -> tuple[Row | None, int]:
    """A header such as pandas writes, `,a,b` or `,0,1`, and its number of empty cells."""
    above: list[Row] = []
    for header, row in pairwise(row for row in rows if row.cells and not row.is_comment):
        count = next(index for index, cell in enumerate(header.cells) if cell)
        names = header.cells[count:]
        # Below another header, or above a fraction, `,0` is data that lacks a value.
        rivals = [other.number for other in above if len(other.cells) == len(header.cells)]
        if any(map(_is_label, names)):
            is_header = header.number - 1 not in rivals
        else:
            is_numbered = _counts_up(names) and not FRACTION.fullmatch(row.cells[0])
            is_header = not rivals and (is_numbered or _is_label(row.cells[0]))
        fits = len(row.cells) <= len(header.cells) <= row.padded_width
        if count and is_header and fits and any(map(is_number, row.cells[count:])):
            return header, count
        if not _is_text(header):
            break
        above.append(header)
    return None, 0


def _counts_up(cells: list[str]) -> bool:
    return cells == list(map(str, range(len(cells))))


def _without(count: int, row: Row) -> Row:
    if not count or not row.cells:
        return row
    cells = row.cells[count:] or [""]
    return replace(row, cells=cells, padded_width=row.padded_width - count, skipped=count)


def _is_text(row: Row) -> bool:
    if row.is_comment:
        return True
    if any(map(is_number, row.cells)):
        return False
    # A title such as "2024 sales" has a word without starting with one.
    return any(map(_is_label, row.cells)) or (
        len(row.cells) == 1 and " " in row.cells[0] and bool(WORD.search(row.cells[0]))
    )


def _is_label(cell: str) -> bool:
    return bool(STARTS_WITH_LETTER.match(cell)) and not FAILED_VALUE.fullmatch(cell)


def _no_numbers(rows: list[Row]) -> str:
    text = [row for row in rows if row.cells]
    if len(text) < 2:
        return "it has no rows of numbers"
    return str(text[1].error(0, f"{text[1].cells[0][:40]!r} is not a number, and no row has one"))


def _check_text(above: list[Row], first: Row, width: int) -> None:
    """Allow titles, then at most one header, which is as wide as the data."""
    text = [row for row in above if row.cells and not row.is_comment]
    for row, following in pairwise(text):
        # A row as wide as the data is the header, unless a gap sets it apart as a title.
        if len(row.cells) == width and following.number == row.number + 1:
            raise following.error(
                0,
                f"{following.cells[0][:40]!r} is not a number, and row {row.number} is already "
                "a header; if that is a title, leave an empty row below it",
            )
    if not text:
        return
    last = text[-1]
    if width == len(last.cells) == 1 and not _is_label(last.cells[0]):
        raise last.error(0, f"{last.cells[0][:40]!r} is not a number")
    if width < len(last.cells) <= first.padded_width:
        raise first.error(width, "the cell is empty")
    if len(last.cells) not in (1, width):
        raise last.error(
            min(len(last.cells), width),
            f"the header has {len(last.cells)} cells, but the rows below have {width}",
        )


def _check_not_one_column(above: list[Row], sample: list[Row]) -> None:
    """Refuse "price" over "1,5": a title and two columns, or a header and a decimal comma?"""
    data = [row for row in sample if row.cells]
    last = above[-1]
    if (
        len(last.cells) == 1
        and not last.is_comment
        and last.padded_width == 1
        and all(WHOLE_NUMBER_AND_DIGITS.fullmatch(",".join(row.cells)) for row in data)
    ):
        row = next(row for row in data if len(row.cells) == 2)
        raise row.error(
            0,
            f"{','.join(row.cells)!r} could be one number or two; name both columns, "
            "or for one column make 'sep=;' the first line",
        )


def _without_gaps(above: list[Row], rows: Iterable[Row], sample: list[Row]) -> Iterator[Row]:
    """Refuse empty rows in a lone column, as missing values, unless all rows are spaced alike."""
    numbers = [row.number for row in sample if row.cells]
    spacing = min((after - before for before, after in pairwise(numbers)), default=1)
    filled = [row for row in above if row.cells]
    previous = filled[-1] if filled and not filled[-1].is_comment else None
    for row in chain((row for row in above if row.is_empty_cell), rows):
        if row.is_empty_cell:
            raise row.error(0, "the cell is empty")
        if not row.cells:
            continue
        if previous and row.number - previous.number > spacing:
            raise ContentError(
                f"row {row.number - 1}, column 1: the cell is empty; fill it or delete the row"
            )
        previous = row
        yield row


def _checked(rows: Iterable[Row], width: int) -> Iterator[Row]:
    for row in rows:
        count = len(row.cells)
        if count == width:
            yield row
        elif count:
            if count < width <= row.padded_width:
                raise row.error(count, "the cell is empty")
            cells = "1 cell" if count == 1 else f"{count} cells"
            raise row.error(min(count, width), f"the row has {cells}, but others have {width}")
