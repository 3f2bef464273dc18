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

stand_ins: ContextVar[dict[str, str]] = ContextVar("stand_ins")
"""Where files lie that were sent from another machine, by the paths that they had there."""


def require_regular(mode: int, path: str | os.PathLike[str]) -> None:
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "it is a folder", os.fspath(path))
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "it is not a regular file", os.fspath(path))


def expanded(path: str) -> str:
    """With a first part of `~` as the home folder. A name such as `~old.npy` is just a name."""
    if path.startswith(hub.SCHEME):
        return hub.cached(path)
    if path in (copies := stand_ins.get({})):
        return copies[path]
    return os.environ.get("HOME", "~") + path[1:] if path.partition("/")[0] == "~" else path


def fetched(path: str) -> bool:
    """Whether this is a file that the hub has, which is then in its cache."""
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
    """Unlike its `stamp`, this stays the same for an open file that another is renamed over."""
    found = os.fstat(stream.fileno())
    return found.st_ino, found.st_size, found.st_mtime_ns


@contextmanager
def open_unchanging(path: str, version: object = None) -> Iterator[IO[bytes]]:
    """Fail, rather than give parts of two files. `version` is from an earlier opening."""
    with open_regular(path) as stream:
        version = version or version_of(stream)
        yield stream
        if version_of(stream) != version:
            raise OSError(errno.ESTALE, "it changed while it was being read")


def stamp(path: str) -> object:
    """What changes whenever the file does. For a folder it is True, and for nothing, None."""
    try:
        found = os.stat(expanded(path))
    except (OSError, ValueError):
        return None
    return stat.S_ISDIR(found.st_mode) or (found.st_ino, found.st_size, found.st_ctime_ns)


def size_of(stream: IO[bytes]) -> int:
    return os.fstat(stream.fileno()).st_size
