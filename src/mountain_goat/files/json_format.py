""".json: a tree of constants, which is read while compiling and may be saved with tensors in it."""

import json
from pathlib import Path
from typing import Any

from .errors import parsing, reporting
from .regular import open_unchanging
from .stored import Array

# The name under which `write` gets the bytes of a text, with a HOLE for each further tensor.
JSON_TEXT, HOLE = ".json", "\0"


def read_json(path: str) -> Any:
    with reporting("read", path), open_unchanging(path) as stream, parsing("the file"):
        return json.load(stream)


def write(path: Path, tensors: dict[str, Array]) -> None:
    text, *holes = (tensor.tolist() for tensor in tensors.values())
    pieces = zip(bytes(text).decode().split(HOLE), [*map(json.dumps, holes), "\n"])
    path.write_text("".join(piece + filling for piece, filling in pieces))
