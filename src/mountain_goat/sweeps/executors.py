"""Spreading runs over local processes or a Dask cluster.

The first run with each set of consts goes ahead of the rest, which then find its code in the cache.
"""

from __future__ import annotations

import _thread
import logging
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from mountain_goat import files
from mountain_goat.diagnostics import RunError, UsageError, extra
from mountain_goat.sweeps.grids import Cell, by_consts
from mountain_goat.sweeps.jobs import DataFiles, Job, Outcome, missing_files, run_cell

Submit = Callable[[Job, Cell], Future[Outcome]]

_SECONDS_TO_CONNECT = 10
_LOST = "the process that ran it died, perhaps for want of memory"


def outcomes(
    submit: Submit, job: Job, cells: Sequence[Cell], consts: Container[str], at_once: int
) -> Iterator[tuple[Cell, Outcome]]:
    """Each run's outcome, as it ends."""
    followers = {first: rest for first, *rest in by_consts(cells, consts)}
    # A worker's death fails every run in the pool, so each is retried alone to find the culprit.
    ready, suspects = deque(followers), deque[Cell]()
    running: dict[Future[Outcome], Cell] = {}
    while ready or suspects or running:
        alone = bool(suspects) and not running
        queue, room = (suspects, int(alone)) if suspects else (ready, at_once)
        while queue and len(running) < room:
            cell = queue.popleft()
            running[submit(job, cell)] = cell
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            cell = running.pop(future)
            if future.cancelled():
                raise RunError("the connection to the scheduler was lost")
            error = future.exception()
            if isinstance(error, BrokenProcessPool) and not alone:
                suspects.append(cell)
                continue
            ready.extend(followers.pop(cell, ()))
            cause = _LOST if isinstance(error, BrokenProcessPool) else f"{error!r}"
            yield cell, Outcome({}, cause) if error else future.result()


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and exit if the parent is killed."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The compiler forks only if `threading` counts one thread. This one holds no lock, so it is
    # safe to hide.
    _thread.start_new_thread(follow_parent, ())


@contextmanager
def local(processes: int) -> Iterator[Submit]:
    def start() -> Executor:
        # Forked workers begin with the compiler imported.
        return ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start_worker)

    pool = start()

    def submit(job: Job, cell: Cell) -> Future[Outcome]:
        nonlocal pool
        try:
            return pool.submit(run_cell, job, cell)
        except BrokenProcessPool:
            pool = start()
            return pool.submit(run_cell, job, cell)

    others = multiprocessing.active_children()
    try:
        yield submit
    finally:
        for worker in multiprocessing.active_children():
            if worker not in others:
                worker.kill()
        pool.shutdown(cancel_futures=True)


@contextmanager
def cluster(address: str, data: Sequence[str]) -> Iterator[Submit]:
    dask = extra("distributed", "distributed")
    # Dask logs a traceback for each failure that is reported here in a line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = dask.Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            raise UsageError(f"the Dask scheduler at {address} has no workers")
        executor = client.get_executor(pure=False)
        wanted = {path for paths in client.run(missing_files, data).values() for path in paths}
        contents = {path: Path(files.expanded(path)).read_bytes() for path in wanted}
        # As a task's result, the data moves to each worker once, and survives the loss of any.
        data_files = client.submit(partial(DataFiles, contents), pure=False) if wanted else None
        yield lambda job, cell: executor.submit(run_cell, job, cell, data_files)
