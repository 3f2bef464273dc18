"""Software prefetching for matrix products, spread through the microkernel's loop.

A burst of prefetches stalls on memory just as loads would. So the addresses of the cache lines are
queued first, and the microkernel prefetches them one at a time between its multiplications.
"""

from __future__ import annotations

from typing import NamedTuple

from mountain_goat.codegen import memory
from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.indices import known, least, most
from mountain_goat.codegen.llvm_types import I64, PTR
from mountain_goat.codegen.matrices import Matrix

STEPS_PER_LINE = 2
_MOST_LINES = 8192
_LANES = 8
QUEUE_BYTES = (_MOST_LINES + 2 * _LANES) * 8
_FRACTION_BITS = 16


class PrefetchCursor(NamedTuple):
    """A position in a `PrefetchQueue`, from which one microkernel prefetches."""

    lines: Value
    rate: Value
    """Lines for each step, in fixed point."""

    def issue(self, step: Index) -> None:
        memory.prefetch(self.lines.at(self.rate * step >> _FRACTION_BITS).load(PTR))

    def after(self, steps: Index) -> PrefetchCursor:
        return self._replace(lines=self.lines.at(self.rate * steps >> _FRACTION_BITS))


class PrefetchQueue:
    """The cache lines to prefetch: a count and that many addresses, in `QUEUE_BYTES` of scratch."""

    def __init__(self, queue: Value) -> None:
        self._queue = queue
        queue.store(0)
        queue.at(1).store(queue)

    def add(
        self, matrix: Matrix, rows: Index, columns: Index, part: Index = 0, parts: Index = 1
    ) -> None:
        """Queue one of `parts` equal slices of a matrix, if it is contiguous along either axis."""
        if known(matrix.across) != 1:
            matrix, rows, columns = matrix.transposed, columns, rows
        if known(matrix.across) == 1:
            itemsize = memory.stored_as(matrix.type, matrix.format).bits // 8
            first, end = (rows * (part + i) // parts for i in (0, 1))
            rows = end - first
            if isinstance(columns, int) and known(matrix.down) == columns:
                rows, columns = 1, rows * columns
            region = matrix.at(first, 0).start, rows, matrix.down * itemsize, columns * itemsize
            self._queue.code.call_outlined("prefetch.enqueue", _define_add, self._queue, *region)

    def cursor(self, steps: Index) -> PrefetchCursor:
        """A cursor paced to finish the queue in `steps` steps, if the top rate allows."""
        rate = (self._queue.load() << _FRACTION_BITS) // most(steps, 1)
        fastest = (1 << _FRACTION_BITS) // STEPS_PER_LINE
        return PrefetchCursor(self._queue.at(1), rate.intrinsic("smin", fastest))


def _define_add(code: Function) -> None:
    """Append the addresses of a region's cache lines, in vectors along its longer side."""
    queue, start, rows, stride, length = code.arguments
    first = start.cast("ptrtoint", I64.scalar)
    lines = (first % memory.LINE + length + (memory.LINE - 1)) // memory.LINE
    is_tall = rows > 2 * lines
    runs, each = is_tall.select(lines, rows), is_tall.select(rows, lines)
    apart, step = is_tall.select(memory.LINE, stride), is_tall.select(stride, memory.LINE)
    count, ramp = code.variable(queue.load()), memory.ramp(code, _LANES, step)
    for run in code.loop(0, runs):
        taken = least(each, _MOST_LINES - count.value)
        for line in code.loop(0, taken, _LANES):
            queue.at(count.value + line + 1).store(ramp + (first + apart * run + step * line))
        count.value += taken
    queue.store(count.value)
