"""Reading a program's files."""

import io
import os
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from types import MappingProxyType

from mountain_goat import limits
from mountain_goat.diagnostics import Source, Span, UsageError, refusal

LIBRARY = Path(__file__).parent.parent / "stdlib"
MODULE_FOLDERS = (LIBRARY, LIBRARY / "models")


def read_source(path: str, unsaved: Mapping[str, str] = MappingProxyType({})) -> Source:
    if (typed := unsaved.get(os.path.abspath(path))) is not None:
        return source_from_text(typed, path)
    try:
        # Undecodable bytes survive as surrogates: harmless in a comment, and named anywhere else.
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(limits.SOURCE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    # Models and ready programs are ordinary code: errors and costs belong to their own lines.
    place = Path(path)
    shown = str(place.relative_to(LIBRARY.parent)) if place.is_relative_to(LIBRARY) else path
    return _bounded(Source(shown, text, place.parent == LIBRARY, path))


def source_from_text(text: str, name: str) -> Source:
    return _bounded(Source(name, io.StringIO(text.removeprefix("\ufeff"), newline=None).read()))


def find_module(name: str, folder: str) -> str | None:
    """The file that `import name` means in a program that lives in `folder`."""
    candidates = (Path(place, f"{name}.mg") for place in (folder, *MODULE_FOLDERS))
    return next((str(path) for path in candidates if path.is_file()), None)


def _bounded(source: Source) -> Source:
    if len(source.text) > limits.SOURCE_BYTES:
        limit = limits.SOURCE_BYTES >> 20
        raise refusal(Span(source, 0, 0), f"the source is longer than the limit of {limit} MiB")
    return source


def opening_comment(source: Source) -> str:
    return _comment(source.text.splitlines())


def comment_above(span: Span) -> str:
    """The comment lines that end just above the line of `span`."""
    above = span.source.text[: span.start].split("\n")[-2::-1]
    return "\n".join(_comment([line.strip() for line in above]).split("\n")[::-1])


def _comment(lines: list[str]) -> str:
    return "\n".join(line[2:] for line in takewhile(lambda x: x[:2] in ("# ", "#"), lines))
