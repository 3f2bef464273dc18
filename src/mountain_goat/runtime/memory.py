"""Memory from the system: getting it, how much is left, and the error when it is too little."""

from __future__ import annotations

import math
import mmap
import os
import re
from contextlib import suppress
from typing import Any

import numpy as np

from mountain_goat.abi.artifact import Artifact
from mountain_goat.abi.step_table import resolve
from mountain_goat.diagnostics import Diagnostic, PlacedNote, RunError
from mountain_goat.formats import dtype_of
from mountain_goat.runtime.formatting import Array, amount

_MEMORY_LIMITS = (
    ("/proc/meminfo", r"MemAvailable: *(\d+)", 1024),
    ("/sys/fs/cgroup/memory.max", r"\d+", 1),
)
_HUGE_PAGE = 2 << 20


class Resident(np.ndarray[Any, Any]):
    """An array that is given to many calls, and so remembers where it is."""

    address = 0


def pages(size: int) -> Array:
    """Zeroed memory that takes no room until it is touched."""
    if size < _HUGE_PAGE:
        return np.frombuffer(mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE), np.uint8)
    memory = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    return whole[-whole.ctypes.data % _HUGE_PAGE :]


def available_bytes() -> int:
    """What can be had without swapping, and within a container's limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path, pattern, unit in _MEMORY_LIMITS:
        with suppress(OSError), open(path) as file:
            limits += (int(n) * unit for n in re.findall(pattern, file.read()))
    return min(limits)


def out_of_memory(artifact: Artifact, slots: memoryview[int], size: int, kind: str) -> RunError:
    tensors = []
    for place, element, words in artifact.largest_tensors:
        shape = [max(0, resolve(slots, word)) for word in words]
        tensors.append((math.prod(shape) * dtype_of(element).itemsize, place, shape))
    tensors = sorted(tensors, key=lambda x: (x[0], str(x[1])), reverse=True)[:3]
    largest, first, _ = tensors[0] if tensors else (0, None, [])
    needed = amount(size) if size > 0 else f"over {amount(largest)}"
    notes = tuple(
        PlacedNote(at, f"a tensor of {'x'.join(map(str, shape))} takes {amount(n)}", quoted=False)
        for n, at, shape in tensors
        if n > largest // 100
    )
    message = f"out of {kind}: the program needs {needed}"
    return RunError(Diagnostic(message, first, notes, quoted=False))
