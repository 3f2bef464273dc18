"""Replacing a file so that readers see the old contents or the new, never a part."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from .regular import require_regular


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give an empty temporary file that takes the place of `path` if the block succeeds.

    As with a plain `open`, links are followed, a new file's permissions come from the umask and
    an old file's are kept. Missing folders are made, and removed again on failure.
    """
    destination = Path(os.path.realpath(path))
    old_mode = _replaceable_mode(destination)
    new_folders = list(takewhile(lambda folder: not folder.exists(), destination.parents))
    # A sibling, because renaming is atomic only within one file system. The suffix stays for
    # writers that choose a format by it.
    temporary = destination.with_name(f".partial-{os.urandom(8).hex()}{destination.suffix}")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch(exist_ok=False)
        if old_mode is not None:
            temporary.chmod(old_mode)
        yield temporary
        # Without this a power cut could keep the rename and lose the data.
        with temporary.open("rb") as stream:
            os.fsync(stream.fileno())
        temporary.replace(destination)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()
        raise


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
