"""Only regular files are used: a pipe or a device has no size and cannot be read twice."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO

from . import hub
from .errors import reporting
from .split_names import later_parts

stand_ins: ContextVar[dict[str, str]] = ContextVar("stand_ins")
"""On a sweep's worker, the local copy of each file that was sent, by its original path."""


def require_regular(mode: int, path: str | os.PathLike[str]) -> None:
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "it is a folder", os.fspath(path))
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "it is not a regular file", os.fspath(path))


def expanded(path: str) -> str:
    """The local path for a hub address, a sent file or `~/...`. `~old.npy` is just a name."""
    if path.startswith(hub.SCHEME):
        return hub.cached(path)
    if path in (copies := stand_ins.get({})):
        return copies[path]
    return os.environ.get("HOME", "~") + path[1:] if path.partition("/")[0] == "~" else path


def fetched(path: str) -> bool:
    """Download the file if it is on the hub, and say whether it is."""
    if path.startswith(hub.SCHEME):
        with reporting("fetch", path), suppress(FileNotFoundError):
            hub.fetch(path)
            return True
    return False


def open_regular(path: str) -> IO[bytes]:
    if path.startswith(hub.SCHEME):
        hub.fetch(path)
    path = expanded(path)
    # Checked first, because opening a pipe waits for a writer.
    require_regular(os.stat(path).st_mode, path)
    return open(path, "rb")


def version_of(stream: IO[bytes]) -> object:
    """Identifies an open file's contents. Unlike `stamp`, it survives a rename over the file."""
    found = os.fstat(stream.fileno())
    return found.st_ino, found.st_size, found.st_mtime_ns


@contextmanager
def open_unchanging(path: str, version: object = None) -> Iterator[IO[bytes]]:
    """Open a file, and raise if it changes meanwhile or differs from an earlier `version`."""
    with open_regular(path) as stream:
        version = version or version_of(stream)
        yield stream
        if version_of(stream) != version:
            raise OSError(errno.ESTALE, "it changed while it was being read")


@contextmanager
def open_at(path: str, version: object, offset: int) -> Iterator[IO[bytes]]:
    with open_unchanging(path, version) as stream:
        stream.seek(offset)
        yield stream


def stamp(path: str) -> object:
    """A value that changes with the file or its parts. True for a folder, and None if missing."""
    try:
        found = os.stat(expanded(path))
    except (OSError, ValueError):
        return None
    parts = map(stamp, later_parts(path))
    return stat.S_ISDIR(found.st_mode) or (found.st_ino, found.st_size, found.st_ctime_ns, *parts)


def size_of(stream: IO[bytes]) -> int:
    return os.fstat(stream.fileno()).st_size
