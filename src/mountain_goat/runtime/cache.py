"""The compile cache. It is disposable: whatever goes wrong with it is a miss."""

from __future__ import annotations

import fcntl
import hashlib
import os
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from mountain_goat import files
from mountain_goat.codegen.machine import llvm_version
from mountain_goat.environment import mpi

LIMIT_BYTES = 512 << 20
_SUFFIX = ".mgcache"


def folder() -> Path:
    if chosen := os.environ.get("MGC_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("mountain-goat")


@cache
def _compiler() -> bytes:
    digest = hashlib.sha256(llvm_version().encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def key(*parts: object) -> str:
    """A name for whatever this very compiler makes from `parts`."""
    digest = hashlib.sha256(_compiler())
    for part in parts:
        data = str(part).encode(errors="surrogatepass")
        digest.update(len(data).to_bytes(8) + data)
    return digest.hexdigest()


def fetch(name: str) -> Any:
    path = folder() / (name + _SUFFIX)
    try:
        data = path.read_bytes()
    except OSError:
        return None
    if hashlib.sha256(name.encode() + data[32:]).digest() != data[:32]:
        return None
    with suppress(OSError):
        path.touch()
    # An entry holds machine code, so reading it as a pickle trusts it no further than running it.
    return pickle.loads(data[32:])


def keep(name: str, value: object) -> None:
    data = pickle.dumps(value)
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with files.replacing(str(folder() / (name + _SUFFIX))) as temporary:
            temporary.write_bytes(hashlib.sha256(name.encode() + data).digest() + data)
        trim(LIMIT_BYTES)


@contextmanager
def in_turn() -> Iterator[None]:
    """Copies that were launched together wait here, and then find what the first has made."""
    with ExitStack() as held:
        with suppress(OSError):
            if mpi.count() > 1:
                folder().mkdir(mode=0o700, parents=True, exist_ok=True)
                held.callback(os.close, descriptor := os.open(folder(), os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def trim(limit: int) -> int:
    """Remove the entries used longest ago until the rest fit. Gives the bytes freed."""
    entries = []
    for path in folder().glob("*" + _SUFFIX):
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total = freed = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            path.unlink(missing_ok=True)
            freed += size
    return freed
