"""The compile cache. It is disposable: whatever goes wrong with it is a miss."""

from __future__ import annotations

import fcntl
import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from mountain_goat import files
from mountain_goat.codegen.machine import llvm_version
from mountain_goat.environment import mpi

LIMIT_BYTES = 512 << 20
LIMIT_VARIANTS = 8
_SUFFIX = ".mgcache"


def folder() -> Path:
    if chosen := os.environ.get("MGC_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("mountain-goat")


@cache
def _compiler_digest() -> bytes:
    digest = hashlib.sha256(llvm_version().encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def key(*parts: object) -> str:
    """The name of the entry for `parts`. It changes with the compiler's own source."""
    digest = hashlib.sha256(_compiler_digest())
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


def fetch_variant(name: str, is_valid: Callable[[Any], bool]) -> Any:
    """The value under `name` whose dependencies are valid now, if there is one.

    The entry `name` is an index of (key, dependencies), most recently used first. The values are
    entries of their own, so that only the one that is wanted is read."""
    index: list[tuple[str, object]] = fetch(name) or []
    for position, (variant, dependencies) in enumerate(index):
        if is_valid(dependencies) and (value := fetch(variant)) is not None:
            if position:
                keep(name, [index[position], *index[:position], *index[position + 1 :]])
            return value
    return None


def keep_variant(name: str, dependencies: object, value: object) -> None:
    """Add a value under `name`, and evict the least recently used if there are then too many."""
    variant = key(name, pickle.dumps(dependencies).hex())
    others = [entry for entry in fetch(name) or [] if entry[0] != variant]
    index = [(variant, dependencies), *others]
    keep(variant, value)
    keep(name, index[:LIMIT_VARIANTS])
    for evicted, _ in index[LIMIT_VARIANTS:]:
        with suppress(OSError):
            (folder() / (evicted + _SUFFIX)).unlink()


@contextmanager
def locked_across_processes() -> Iterator[None]:
    """Under MPI, one process compiles while the others wait, and then they find its entry."""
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
