"""Lines of UTF-8, without their ends or a byte order mark."""

import codecs
import io
import re
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from mountain_goat.files.errors import ContentError, reporting
from mountain_goat.files.regular import open_regular
from mountain_goat.limits import LINE_BYTES

_THROUGH_AN_END = re.compile(rb"[^\r\n]*[\r\n]?")
_TERMINAL_BYTES = 4095
"""Linux's terminals silently drop whatever is typed on one line beyond this."""
_ENDS = b"\r", b"\n"
_input_lines: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
"""The lines read so far from standard input, so that numbering continues across loops."""


def read_line(path: str | None, offset: int) -> tuple[bytes | None, int]:
    """The line at `offset` if there is one, and where the next starts. None is standard input."""
    with reporting("read", "standard input" if path is None else path):
        if path is not None:
            with open_regular(path) as stream:
                stream.seek(offset)
                return _checked(_raw_line(stream), offset, lambda: _count(stream, offset) + 1)
        if not sys.stdin:
            return None, offset
        raw = _raw_line(sys.stdin.buffer)
        number = _input_lines[sys.stdin] = _input_lines.get(sys.stdin, 0) + bool(raw)
        if len(raw) > _TERMINAL_BYTES and sys.stdin.isatty():
            raise ContentError(f"line {number} is too long for a terminal; pipe it in instead")
        return _checked(raw, offset, lambda: number)


def count_lines(path: str) -> int:
    with reporting("read", path), open_regular(path) as stream:
        return _count(stream, stream.seek(0, io.SEEK_END))


def _count(stream: Any, end: int) -> int:
    """Count the lines that start before `end`, including invalid and overlong ones."""
    stream.seek(0)
    stream.seek(3 if stream.read(3) == codecs.BOM_UTF8 else 0)
    count, is_new = 0, True
    while stream.tell() < end and (raw := _raw_line(stream)):
        count, is_new = count + is_new, raw.endswith(_ENDS)
    return count


def _raw_line(stream: Any) -> bytes:
    """Read one line with its end, and no further. A line over the limit is cut just past it."""
    raw = b""
    while not raw.endswith(_ENDS) and len(raw) < LINE_BYTES + 5 and (ahead := _peek(stream)):
        raw += stream.read(next(_THROUGH_AN_END.finditer(ahead)).end())
    return raw + stream.read(1) if raw.endswith(b"\r") and _peek(stream)[:1] == b"\n" else raw


def _peek(stream: Any) -> bytes:
    if isinstance(stream, io.BytesIO):  # A host's stand-in for standard input.
        return bytes(stream.getbuffer()[stream.tell() :][: io.DEFAULT_BUFFER_SIZE])
    return bytes(stream.peek())


def _checked(raw: bytes, offset: int, number: Callable[[], int]) -> tuple[bytes | None, int]:
    whole = raw if offset else raw.removeprefix(codecs.BOM_UTF8)
    line = whole.rstrip(b"\r\n")
    if len(line) > LINE_BYTES:
        raise ContentError(f"line {number()} is longer than the limit of {LINE_BYTES} bytes")
    try:
        line.decode()
    except UnicodeDecodeError:
        raise ContentError(f"line {number()} is not UTF-8 text; save it as UTF-8") from None
    return line if whole else None, offset + len(raw)
