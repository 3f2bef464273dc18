""".json: a tree of constants, which is read while compiling and may be saved with tensors in it."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from .errors import ContentError, parsing, reporting
from .regular import open_unchanging
from .stored import Array

# `write` gets the JSON's bytes as a tensor named JSON_TEXT, with a HOLE where each other one goes.
JSON_TEXT, HOLE = ".json", "\0"
_T = TypeVar("_T")
_MISSING = object()


def read_json(path: str) -> Any:
    with reporting("read", path), open_unchanging(path) as stream, parsing("the file"):
        return json.load(stream)


def part_of_json(text: bytes, name: str, kind: type[_T], place: str) -> _T:
    """The list or the string that has this dotted name. `place` says where the text is from."""
    with reporting("read", place):
        try:
            found = _parsed(text)
        except (ValueError, RecursionError) as error:
            raise ContentError(f"it is not JSON: {_complaint(error)}") from None
        for key in filter(None, name.split(".")):
            found = _member(found, key)
        if found is _MISSING:
            raise ContentError(f"it has no {name!r}")
        if not isinstance(found, kind):
            raise ContentError(f"its {name!r} is not a {'list' if kind is list else 'string'}")
        if isinstance(found, str) and re.search("[\ud800-\udfff]", found):
            raise ContentError(f"its {name!r} has half of a surrogate pair")
        return found


def _member(whole: Any, key: str) -> Any:
    """Any value also has its own text as `@json`."""
    match whole:
        case dict() if key in whole:
            return whole[key]
        case list() if re.fullmatch("0|[1-9][0-9]{0,17}", key) and int(key) < len(whole):
            return whole[int(key)]
        case _ if key == "@json":
            return json.dumps(None if whole is _MISSING else whole, ensure_ascii=False)
    return _MISSING


def _complaint(error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    line = f" of its line {error.lineno}" if error.lineno > 1 else ""
    return f"{error.msg}, at column {error.colno}{line}"


_parsed = lru_cache(maxsize=1)(json.loads)


def write(path: Path, tensors: dict[str, Array]) -> None:
    text, *holes = (tensor.tolist() for tensor in tensors.values())
    pieces = zip(bytes(text).decode().split(HOLE), [*map(json.dumps, holes), "\n"])
    path.write_text("".join(piece + filling for piece, filling in pieces))
