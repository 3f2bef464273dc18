"""MPI collectives among the copies of one program. `runtime/c/processes.c` does the same in C.

Before each collective, all ranks compare a tag that identifies it. Ranks that have reached
different calls, or hold different trees, then stop with a message where MPI would deadlock or mix
them up.
"""

import sys
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from mountain_goat.diagnostics import Diagnostic, RunError, UsageError, extra
from mountain_goat.environment import mpi
from mountain_goat.runtime.formatting import Array

DISAGREEMENT = "another process has ended, or is not combining a tree of this shape at this point"
_ENDING = -1
_RUN_ERROR = 3
_ABORT_DELAY = 0.2
"""Seconds for the launcher to forward an error message, before the job is aborted."""

shared_files: set[str] = set()
"""The files that copy 0 wrote or, in another copy, those that were left to it."""


@cache
def _mpi() -> Any:
    extra("mpi4py", "mpi")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise UsageError("no MPI library can be loaded", "pip install mpich brings one") from None
    if MPI.COMM_WORLD.size != mpi.count():
        raise UsageError("this mpiexec belongs to another MPI than the one that mpi4py loads")
    return MPI


def number() -> int:
    return int(_mpi().COMM_WORLD.rank) if mpi.count() > 1 else 0


def _agree(tag: int) -> bool:
    mpi, extremes = _mpi(), np.array([tag, -tag])
    mpi.COMM_WORLD.Allreduce(mpi.IN_PLACE, extremes, mpi.MAX)
    return bool(extremes.sum() == 0)


def combine(sums: bool, operands: Sequence[Array], failure: Diagnostic) -> None:
    tag, *vectors = operands
    if not _agree(int(tag)):
        raise RunError(failure.saying(DISAGREEMENT))
    for given, result in zip(vectors, vectors[len(vectors) // 2 :]):
        if sums:
            _mpi().COMM_WORLD.Allreduce(given, result)
        else:
            result[...] = given
            _mpi().COMM_WORLD.Bcast(result)


def _all_were_written() -> bool:
    lost = sorted(shared_files - _mpi().COMM_WORLD.bcast(shared_files))
    if lost:
        print(
            f"mgc: error: {lost[0]} was not written, since copy {number()} saved it and copy 0 did "
            "not\nhelp: put process() in the path of a file that one copy writes",
            file=sys.stderr,
            flush=True,
        )
    return not lost


def leave(status: int) -> None:
    """Abort the job if this rank failed. Otherwise finalise, failing any rank that waits for it."""
    if _mpi.cache_info().currsize:
        sys.stderr.flush()
        if not status and _agree(_ENDING) and not _all_were_written():
            status = _RUN_ERROR
        if status:
            time.sleep(_ABORT_DELAY)
            _mpi().COMM_WORLD.Abort(status)
        _mpi().Finalize()
