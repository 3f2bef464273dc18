"""Lines of bytes, without their ends or a byte order mark."""

import codecs
import sys
from typing import IO

from mountain_goat.files.errors import ContentError, reporting
from mountain_goat.files.regular import open_regular
from mountain_goat.limits import LINE_BYTES


def read_line(path: str | None, offset: int) -> tuple[bytes | None, int]:
    """The line at `offset` if there is one, and where the next starts. None is standard input."""
    with reporting("read", "standard input" if path is None else path):
        if path is None:
            return _next_line(sys.stdin.buffer, offset) if sys.stdin else (None, offset)
        with open_regular(path) as stream:
            stream.seek(offset)
            return _next_line(stream, offset)


def count_lines(path: str) -> int:
    with reporting("read", path), open_regular(path) as stream:
        count = offset = 0
        while (found := _next_line(stream, offset))[0] is not None:
            count, offset = count + 1, found[1]
        return count


def _next_line(stream: IO[bytes], offset: int) -> tuple[bytes | None, int]:
    raw = stream.readline(LINE_BYTES + len(codecs.BOM_UTF8 + b"\r\n"))
    if not offset and raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ContentError("it is in UTF-16; save it as UTF-8")
    whole = raw if offset else raw.removeprefix(codecs.BOM_UTF8)
    line = whole.removesuffix(b"\n").removesuffix(b"\r")
    if len(line) > LINE_BYTES:
        raise ContentError(f"a line is longer than the limit of {LINE_BYTES} bytes")
    return line if whole else None, offset + len(raw)
