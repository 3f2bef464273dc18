"""The records of a file of training data, each with the line on which it starts."""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from mountain_goat.files.errors import ContentError, FileError, reporting, visible
from mountain_goat.files.regular import open_unchanging
from mountain_goat.text.messages import RequestError
from mountain_goat.text.tokenizing import Json

SHAPES = "messages", "conversations", "instruction", "prompt", "completion", "text"
"""A record has one of these fields."""
NO_SHAPE = "no 'messages', 'conversations', 'instruction', 'prompt' or 'text'"
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
_TABLES = (
    {"prompt", "completion"}, {"prompt", "response"}, {"instruction", "output"},
    {"question", "answer"}, {"role", "content"}, {"user", "assistant"},
)  # fmt: skip


@contextmanager
def blaming(path: str, line: int) -> Iterator[None]:
    try:
        yield
    except (ContentError, RequestError, RecursionError) as error:
        raise _error(path, line, str(error)) from None


def _error(path: str, line: int, complaint: str) -> FileError:
    return FileError(visible(f"{path}:{line}: {complaint}"))


def is_plain(path: str) -> bool:
    return path.lower().endswith((".txt", ".md"))


def plain_text(path: str) -> str:
    text = _text(path)
    top = text.lstrip()[:256]
    header = {x.strip(' "') for x in re.split(f"[{_DELIMITERS}]", top.partition("\n")[0].lower())}
    is_json = re.match(r"""\{\s*["']|(\[\s*)+\{""", top) or '"[{""' in top  # Or in a cell.
    if is_json or any(map(header.issuperset, _TABLES)):
        advice = "give its records in a .jsonl, .json or .csv"
        raise FileError(f"{path} looks like JSON or a table, and not plain text; {advice}")
    return text + "\n" * (text[-1:] not in "\n")


def records(path: str) -> Iterator[tuple[int, Json]]:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".jsonl", ".ndjson", ".json", ".csv"):
        advice = "give records in a .jsonl, .json or .csv, or text in a .txt or .md"
        raise FileError(f"cannot learn from {path}: {advice}")
    return (_from_csv if suffix == ".csv" else _from_json)(path, _text(path))


def _text(path: str) -> str:
    with reporting("read", path), open_unchanging(path) as stream:
        text = io.TextIOWrapper(io.BytesIO(stream.read()), "utf-8-sig", "surrogateescape").read()
    if found := re.search("[\0\udc80-\udcff]", text):
        line = text.count("\n", 0, found.start()) + 1
        raise _error(path, line, "it is not text in UTF-8; save it as that")
    return text


def _from_json(path: str, text: str) -> Iterator[tuple[int, Json]]:
    """The brackets of an array are read here, as `json` would not say where its items are."""
    decoder, at, line, depth = json.JSONDecoder(), 0, 1, 0
    while at < len(text):
        if text[at] == "{":
            try:
                record, end = decoder.raw_decode(text, at)
            except (ValueError, RecursionError) as error:
                raise _error(path, line, f"it is not JSON: {error}") from None
            yield line, record
        elif text[at] == "[" or (text[at] == "]" and depth):
            depth, end = depth + (1 if text[at] == "[" else -1), at + 1
        elif (end := next(_BETWEEN_RECORDS.finditer(text, at)).end()) == at:
            raise _error(path, line, "it is not JSON with a record in braces for each example")
        at, line = end, line + text.count("\n", at, end)
    if depth:
        raise _error(path, line, "the file ends before its array does")


def _names(cells: list[str]) -> list[str]:
    return [x.strip().lower() for x in cells]


def _header(path: str, lines: Iterator[str]) -> tuple[int, list[str], Json]:
    """The first line that names a known column: its number, its names, and how it is written.
    Those above must have fewer cells, or else they are no title and this is a row of data."""
    top: list[str] = []
    for line in islice(lines, _TITLE_LINES):
        top.append(line)
        for delimiter in _DELIMITERS:
            form: Json = {"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in line}
            *titles, names = (_names(*csv.reader([x], **form)) for x in top)
            widest = max(sum(map(bool, names)) - 1, 1)
            if {*names} & {*SHAPES} and all(sum(map(bool, x)) <= widest for x in titles):
                return len(top), names, form
    raise _error(path, 1, f"the header has {NO_SHAPE}")


def _from_csv(path: str, text: str) -> Iterator[tuple[int, Json]]:
    """Unlike those of a table of numbers, its cells keep their spaces. An empty one is left out."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    above, header, form = _header(path, lines := io.StringIO(text))
    for name in (x for x in header if x and header.count(x) > 1):
        raise _error(path, above, f"two columns are named '{name}'")
    width = max(i for i, name in enumerate(header, 1) if name)
    rows, line = csv.reader(lines, strict=True, **form), above + 1
    try:
        for cells in rows:
            if "".join(cells[width:]).strip():
                advice = f"put quotes round a cell that has a {form['delimiter']!r}"
                raise _error(path, line, f"it has more cells than the header; {advice}")
            if "".join(cells).strip() and _names(cells) != header:
                yield line, {name: x for name, x in zip(header, cells) if x.strip()}
            line = above + rows.line_num + 1
    except csv.Error as error:
        raise _error(path, line, f"it has a stray or unclosed quote ({error})") from None
