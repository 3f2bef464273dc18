"""Fetching what a product will need next, while its tiles keep the multipliers busy.

A burst of prefetches waits for memory just as the loads would. So the cache lines are listed first,
and a tile asks for them one by one as it goes through its depth.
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
_TOGETHER = 8
FORECAST_BYTES = (_MOST_LINES + 2 * _TOGETHER) * 8
_FRACTION_BITS = 16


class Errand(NamedTuple):
    """One tile's part of a forecast."""

    lines: Value
    pace: Value
    """Lines for each step, in fixed point."""

    def run(self, step: Index) -> None:
        memory.prefetch(self.lines.at(self.pace * step >> _FRACTION_BITS).load(PTR))

    def after(self, steps: Index) -> Errand:
        return self._replace(lines=self.lines.at(self.pace * steps >> _FRACTION_BITS))


class Forecast:
    """In `FORECAST_BYTES` of scratch memory: a count, and then so many addresses."""

    def __init__(self, room: Value) -> None:
        self._room = room
        room.store(0)
        room.at(1).store(room)

    def add(
        self, matrix: Matrix, rows: Index, columns: Index, part: Index = 0, parts: Index = 1
    ) -> None:
        """One of some equal parts of a matrix, if it is dense along either axis."""
        if known(matrix.across) != 1:
            matrix, rows, columns = matrix.transposed, columns, rows
        if known(matrix.across) == 1:
            item = memory.stored_as(matrix.type, matrix.format).bits // 8
            first, end = (rows * (part + i) // parts for i in (0, 1))
            rows = end - first
            if isinstance(columns, int) and known(matrix.down) == columns:
                rows, columns = 1, rows * columns
            region = matrix.at(first, 0).start, rows, matrix.down * item, columns * item
            self._room.code.share("forecast", _define_add, self._room, *region)

    def errand(self, steps: Index) -> Errand:
        """At the pace that gets through it in so many steps, or else at the fastest."""
        pace = (self._room.load() << _FRACTION_BITS) // most(steps, 1)
        fastest = (1 << _FRACTION_BITS) // STEPS_PER_LINE
        return Errand(self._room.at(1), pace.intrinsic("smin", fastest))


def _define_add(code: Function) -> None:
    """Vectors of addresses run along the rows, or down them if that is the longer way."""
    room, start, rows, stride, length = code.arguments
    first = start.cast("ptrtoint", I64.scalar)
    lines = (first % memory.LINE + length + (memory.LINE - 1)) // memory.LINE
    is_tall = rows > 2 * lines
    runs, each = is_tall.select(lines, rows), is_tall.select(rows, lines)
    apart, step = is_tall.select(memory.LINE, stride), is_tall.select(stride, memory.LINE)
    count, ramp = code.variable(room.load()), memory.ramp(code, _TOGETHER, step)
    for run in code.loop(0, runs):
        taken = least(each, _MOST_LINES - count.value)
        for line in code.loop(0, taken, _TOGETHER):
            room.at(count.value + line + 1).store(ramp + (first + apart * run + step * line))
        count.value += taken
    room.store(count.value)
