"""Replacing a file so that readers see the old contents or the new, never a part.

A writer holds a lock on its temporary file, which the system drops however the writer dies. So one
that can be locked is abandoned. `runtime/c/saving.c` keeps to the same names and locks.
"""

import errno
import fcntl
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from .regular import open_regular, require_regular

TEMPORARY_NAME = re.compile(r"\.partial-([0-9a-f]{16}(\..*)?|[0-9a-f]+-[0-9a-f]+)")
_FOLDER = "-folder"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give an empty temporary file that takes the place of `path` if the block succeeds.

    As with a plain `open`, links are followed, a new file's permissions come from the umask and
    an old file's are kept. Missing folders are made, and removed again on failure.
    """
    destination = Path(os.path.realpath(path))
    old_mode = _replaceable_mode(destination)
    new_folders = list(takewhile(lambda folder: not folder.exists(), destination.parents))
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(destination.parent)
        with _locked_sibling(destination) as (temporary, descriptor):
            if old_mode is not None:
                temporary.chmod(old_mode)
            yield temporary
            # Without this a power cut could keep the rename and lose the data.
            os.fsync(descriptor)
            temporary.replace(destination)
    except BaseException:
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()
        raise


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary folder that becomes `path`, if the block succeeds and nothing is in that."""
    destination = Path(os.path.realpath(path))
    destination.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(destination.parent)
    # The folder is abandoned if the file of its name is.
    with _locked_sibling(destination.with_name("lock")) as (lock, _):
        (temporary := lock.with_name(lock.name + _FOLDER)).mkdir()
        try:
            yield temporary
            for file in filter(Path.is_file, temporary.rglob("*")):
                with file.open("rb") as stream:
                    os.fsync(stream)
            temporary.rename(destination)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


@contextmanager
def _locked_sibling(destination: Path) -> Iterator[tuple[Path, int]]:
    """A locked temporary file beside `destination`, since a rename cannot cross file systems."""
    while True:
        # The suffix stays for writers that choose a format by it.
        path = destination.with_name(f".partial-{os.urandom(8).hex()}{destination.suffix}")
        try:
            with path.open("xb") as stream:
                # Where the file system has no locks, nothing is taken for abandoned either.
                with suppress(OSError):
                    fcntl.flock(stream, fcntl.LOCK_EX)
                # Another writer may have removed it before it was locked.
                if path.exists():
                    yield path, stream.fileno()
                    return
        finally:
            with suppress(OSError):
                path.unlink()


# Cached, or saving many files into one folder would take quadratic time.
@cache
def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(".partial-*"):
        if TEMPORARY_NAME.fullmatch(path.name):
            with suppress(OSError), open_regular(str(path)) as stream:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                shutil.rmtree(f"{path}{_FOLDER}", ignore_errors=True)
                path.unlink()


def _replaceable_mode(destination: Path) -> int | None:
    """The permissions of the file to be replaced, or None if there is none.

    A rename would happily remove a device, a pipe or a read-only file, so those are refused here.
    """
    try:
        mode = destination.stat().st_mode
    except FileNotFoundError:
        return None
    require_regular(mode, destination)
    if not os.access(destination, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(destination))
    return stat.S_IMODE(mode)
