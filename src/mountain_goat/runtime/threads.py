"""How many threads to use, and the memory of their pools."""

import ctypes
import math
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from mountain_goat import limits
from mountain_goat.abi.step_table import POOL_THREADS, POOL_WORDS
from mountain_goat.environment import mpi

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_pools: dict[int, "ctypes.Array[ctypes.c_int64]"] = {}


@cache
def available() -> int:
    """The CPUs that this process may use, by its affinity mask and its control groups' quotas."""
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for folder in _control_groups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                figures = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, figures.split())
                count = min(count, math.ceil(quota / period)) if quota > 0 else count
    local_ranks = mpi.count(on_this_host=True)
    with suppress(AttributeError, OSError):  # The launcher may have pinned each rank already.
        if os.sched_getaffinity(0) != os.sched_getaffinity(os.getppid()):
            local_ranks = 1
    return min(max(1, count // local_ranks), limits.THREADS)


def _control_groups() -> Iterator[Path]:
    """The process's cgroup and all its ancestors, since the quota of each applies."""
    with suppress(OSError):
        for line in os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                for each in (group, *group.parents):
                    yield _GROUPS / ("cpu" if controllers else "") / each


def pool(threads: int) -> int:
    """The address of the process's pool of this many threads, which lasts as long as it does."""
    memory = _pools.get(threads)
    if memory is None:
        pages = mmap.mmap(-1, POOL_WORDS * 8, mmap.MAP_PRIVATE)
        memory = (ctypes.c_int64 * POOL_WORDS).from_buffer(pages)
        memory[POOL_THREADS] = threads
        # Leak it, because its threads go on reading it while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
        memory = _pools.setdefault(threads, memory)
    return ctypes.addressof(memory)


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, so each pool starts again."""
    for threads, memory in _pools.items():
        ctypes.memset(memory, 0, ctypes.sizeof(memory))
        memory[POOL_THREADS] = threads


os.register_at_fork(after_in_child=_forget_threads)
