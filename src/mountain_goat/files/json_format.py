""".json: a tree of constants, which is read while compiling and may be saved with tensors in it."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from .errors import ContentError, parsing, reporting
from .regular import open_unchanging
from .stored import Array

# The name under which `write` gets the bytes of a text, with a HOLE for each further tensor.
JSON_TEXT, HOLE = ".json", "\0"
_T = TypeVar("_T")


def read_json(path: str) -> Any:
    with reporting("read", path), open_unchanging(path) as stream, parsing("the file"):
        return json.load(stream)


def part_of_json(text: bytes, name: str, kind: type[_T], place: str) -> _T:
    """The list or the string that has this dotted name. `place` says where the text is from."""
    with reporting("read", place):
        try:
            found = _parsed(text)
        except (ValueError, RecursionError) as error:
            column = f", at column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
            raise ContentError(f"it is not JSON: {getattr(error, 'msg', error)}{column}") from None
        for key in filter(None, name.split(".")):
            members = {str(i): x for i, x in enumerate(found)} if type(found) is list else found
            if type(members) is not dict or key not in members:
                raise ContentError(f"it has no {name!r}")
            found = members[key]
        if not isinstance(found, kind):
            raise ContentError(f"its {name!r} is not a {'list' if kind is list else 'string'}")
        return found


_parsed = lru_cache(maxsize=1)(json.loads)


def write(path: Path, tensors: dict[str, Array]) -> None:
    text, *holes = (tensor.tolist() for tensor in tensors.values())
    pieces = zip(bytes(text).decode().split(HOLE), [*map(json.dumps, holes), "\n"])
    path.write_text("".join(piece + filling for piece, filling in pieces))
