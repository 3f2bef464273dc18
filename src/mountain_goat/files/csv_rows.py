"""Splitting the text of a CSV file into rows of cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from .errors import ContentError

# How many lines or rows are looked at to judge the layout. All the rest must then agree with it.
SAMPLE_SIZE = 200

SPREADSHEET_HINT = re.compile(r'"?sep=([,;|\t])"?')
STARTS_WITH_NUMBER = re.compile(r'[\s"]*[-+\u2212]?[.,]?\d')
# A comma comes last, since beside any of these it is a decimal mark. A tab next to one is padding.
DELIMITER_SIGNS = {";": ";", "|": r"\|", "\t": r"[^,\s] *\t\s*[^,\s]|^[^,\s]+ *\t\s*$"}
# Stands in for a comment where spaces separate, so that it stays one cell.
COMMENT = '"# comment"'
NUMBER = r"[-+]?([\d.]+(e[-+]?\d+)?|nan|inf)"
SPACED_NUMBERS = re.compile(rf"(?=.*\S +\S)\s*{NUMBER}(\s+{NUMBER})+\s*", re.IGNORECASE)
SPACED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}( \d{3})+(\.\d+)?")
# With a decimal comma, or with separators of thousands.
NUMBER_WITH_COMMA = re.compile(
    r"\s*[-+\u2212]?((\d+|\d{1,3}(\.\d{3})+),\d+(e[-+]?\d+)?|\d{1,3}(,\d{3})+(\.\d+)?)\s*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Row:
    # Counted from 1 with empty rows included, as a spreadsheet shows it.
    number: int
    # Without the empty cells that spreadsheets pad the end of a row with.
    cells: list[str]
    padded_width: int
    # The line is just "", which is how writers tell a lone missing value from an empty row.
    is_empty_cell: bool
    # How many cells of an index were taken off its start.
    skipped: int = 0

    @property
    def is_comment(self) -> bool:
        return not self.skipped and bool(self.cells) and self.cells[0].startswith("# ")

    def error(self, index: int, problem: str) -> ContentError:
        return ContentError(f"row {self.number}, column {self.skipped + index + 1}: {problem}")


def split_rows(lines: Iterator[str], is_csv: bool) -> tuple[str, Iterator[Row]]:
    """The delimiter, and every row including the empty ones."""
    sample = list(islice(lines, SAMPLE_SIZE))
    if any("\0" in line for line in sample):
        raise ContentError("it is not UTF-8 text; save it as CSV UTF-8")
    if sample and (hint := SPREADSHEET_HINT.fullmatch(sample[0].rstrip("\r\n"))):
        delimiter = hint[1]
        sample[0] = "\n"
    else:
        delimiter = _delimiter(sample, is_csv)
        if delimiter == "," and not is_csv:
            _check_commas_separate(sample)
    return delimiter, _rows(chain(sample, lines), delimiter)


def _delimiter(sample: list[str], is_csv: bool) -> str:
    # `csv.Sniffer` picks the comma in "1,5;2,5" and is misled by titles, so ask the data alone.
    data = [line for line in sample if STARTS_WITH_NUMBER.match(line)] or sample
    spaced = list(filter(SPACED_NUMBERS.fullmatch, data))
    cells = [cell.strip() for line in spaced for cell in line.split("\t") if " " in cell.strip()]
    if 2 * len(spaced) >= len(data) and not all(map(SPACED_THOUSANDS.fullmatch, cells)):
        return " "
    for delimiter, sign in DELIMITER_SIGNS.items():
        count = sum(1 for line in data if re.search(sign, line))
        if count and 2 * count >= len(data):
            return delimiter
    return " " if spaced and not is_csv else ","


def _check_commas_separate(sample: list[str]) -> None:
    """Refuse a .tsv or .txt in which each line with a comma could be a single number."""
    lines = [line for line in sample if "," in line and not line.startswith("# ")]
    if lines and all(map(NUMBER_WITH_COMMA.fullmatch, lines)):
        raise ContentError(
            f"row {sample.index(lines[0]) + 1}, column 1: {lines[0].strip()!r} could be one number "
            "or several; make the first line 'sep=;' for one, or 'sep=,' for several"
        )


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    number = 0
    if delimiter == " ":
        lines = (COMMENT if line[:2].strip() == "#" else line.replace("\t", " ") for line in lines)
    unpadded = (line.rstrip(" \r\n") + "\n" for line in lines)
    try:
        reader = csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True)
        for number, padded in enumerate(reader, start=1):
            cells = list(map(str.strip, padded))
            while cells and not cells[-1]:
                cells.pop()
            yield Row(number, cells, len(padded), padded == [""])
    except csv.Error as error:
        raise ContentError(f"row {number + 1} has a stray or unclosed quote ({error})") from error
