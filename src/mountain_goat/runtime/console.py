"""Where a program's output goes."""

from __future__ import annotations

import codecs
import sys
from typing import Any, TextIO

from mountain_goat import files
from mountain_goat.abi.settings import Scalar
from mountain_goat.runtime import formatting
from mountain_goat.runtime.formatting import encoded


class Console:
    """Where output goes. Subclasses collect reports or show progress."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")

    def write_json(self, value: Any, continues: bool = False) -> None:
        """Write a line of JSON. If `continues`, hold back a string's partial last character."""
        if isinstance(value, str):
            value = self._decoder.decode(encoded(value), final=not continues)
        else:
            self.finish()
        self.write(formatting.as_json(value) + "\n")

    def finish(self) -> None:
        if rest := self._decoder.decode(b"", final=True):
            self.write_json(rest)

    def write(self, text: str) -> None:
        _write(sys.stdout, text)

    def write_tree(self, tree: Any) -> None:
        self.write("".join(line + "\n" for line in formatting.as_lines(_escape_names(tree))))

    def report(self, figures: dict[str, Scalar]) -> None:
        if self.as_json:
            self.write_json(figures)
        else:
            self.write(formatting.as_report(_escape_names(figures)) + "\n")

    def write_error(self, text: str) -> None:
        _write(sys.stderr, text)

    def note(self, text: str) -> None:
        print(f"mgc: note: {text}", file=sys.stderr)

    def resume(self) -> None:
        """The program has read a file that an earlier run of it saved."""

    def progress(self, loop: str | None, done: int, trips: int) -> None:
        """Called many times a second, with the outermost counted loop if one is running."""


class SilentConsole(Console):
    def write(self, text: str) -> None:
        pass

    write_error = write


def _write(stream: TextIO, text: str) -> None:
    if hasattr(stream, "buffer"):
        stream.flush()
        stream.buffer.write(encoded(text))
    else:
        stream.write(encoded(text).decode(errors="replace"))
    stream.flush()


def _escape_names(tree: Any) -> Any:
    """Escape control characters in field names, which may be keys from a file."""
    if isinstance(tree, dict):
        return {files.visible(name): _escape_names(item) for name, item in tree.items()}
    return list(map(_escape_names, tree)) if isinstance(tree, list) else tree
