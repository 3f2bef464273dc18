"""Packing a factor of a matrix product: copying it into the order that a microkernel reads."""

from __future__ import annotations

from functools import partial

from mountain_goat.codegen import memory
from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu.transposing import transpose_vectors
from mountain_goat.codegen.indices import known, least, most, round_up
from mountain_goat.codegen.llvm_types import LlvmType
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes

COLUMNS_AHEAD, ROWS_AHEAD = 16, 8
"""How far ahead to prefetch. A block's rows are too short and far apart for the hardware."""


def pack(
    source: Matrix,
    rows: Index,
    columns: Index,
    target: Value,
    panel: int,
    lanes: int,
    alternates: bool = False,
) -> None:
    """Copy `source` into panels of `panel` columns, each dense and `round_up(rows, lanes)` deep.
    For a tile that `alternates`, whose source runs along its columns, the even rows go first."""
    code, type = target.code, source.type

    def place(row: Index, column: Index) -> Matrix:
        return packed(target, type, rows, panel, lanes, column).at(row, 0)

    if known(source.down) == 1 and known(source.across) != 1:
        for column in code.loop(0, columns, lanes):
            for row in code.loop(0, rows, lanes):
                lines, length = least(columns - column, lanes), least(rows - row, lanes)
                block = source.at(row, column).transposed
                if alternates:
                    pairs, odd_at = place(row // 2, column), odd_rows_at(rows, lanes) * panel
                else:
                    pairs, odd_at = place(row, column)._replace(down=2 * panel), panel
                _transpose(block, lines, length, pairs, odd_at, lanes)
        return
    whole, per_line = columns // panel * panel, memory.LINE * 8 // type.bits
    for row in code.loop(0, rows):
        line = source.at(row, 0)
        for column in code.loop(0, columns + per_line - 1, per_line):
            memory.prefetch(line.at(ROWS_AHEAD, column).start)
        for column in code.loop(0, whole, panel):
            destination = place(row, column)
            for within in range(0, panel, lanes):
                destination.store(within, Lanes(lanes), line.load(column + within, Lanes(lanes)))
        for column in code.loop(whole, columns, lanes):
            vector = line.load(column, Lanes.up_to(code, lanes, columns - column))
            place(row, column).store(0, Lanes(lanes), vector)


def odd_rows_at(rows: Index, lanes: int) -> Index:
    return round_up(rows, lanes) // 2


def packed(
    start: Value, type: LlvmType, rows: Index, panel: int, lanes: int, column: Index
) -> Matrix:
    """What `pack` wrote, from `column` to the end of its panel."""
    within = column // panel * (round_up(rows, lanes) * panel - panel) + column
    return Matrix(start.at(within, type), type, panel, 1)


def _transpose(
    source: Matrix, lines: Index, length: Index, target: Matrix, odd_at: Index, lanes: int
) -> None:
    """Transpose a block of `lanes` by `lanes`, of which `lines` by `length` elements exist. Each
    row of `target` takes an even row of the result, and the next goes `odd_at` elements after."""
    type = source.type

    def emit(source: Matrix, lines: Index, length: Index, target: Matrix, odd_at: Index) -> None:
        mask = Lanes.up_to(source.start.code, lanes, length)
        last = most(lines - 1, 0)
        vectors = [source.at(least(line, last), 0).load(0, mask) for line in range(lanes)]
        for line in range(lanes):
            memory.prefetch(source.at(line + COLUMNS_AHEAD, 0).start)
        for line, vector in enumerate(transpose_vectors(vectors)[: known(length)]):
            target.at(line // 2, 0).store(odd_at if line % 2 else 0, Lanes(lanes), vector)

    def define(ragged: bool, inner: Function) -> None:
        a, a_down, b, b_down, b_odd_at, *given = inner.arguments
        count, extent = given if ragged else (lanes, lanes)
        block = Matrix(a, type, a_down, 1, source.format)
        emit(block, count, extent, Matrix(b, type, b_down, 1), b_odd_at)

    if isinstance(lines, int) and isinstance(length, int) and lanes <= 8:
        emit(source, lines, length, target, odd_at)
        return
    code = source.start.code
    for ragged in code.either(code.index(least(lines, length)) < lanes):
        name = f"transpose.{type.times(lanes).suffix}{source.suffix}{'.ragged' * ragged}"
        arguments = source.start, source.down, target.start, target.down, odd_at, lines, length
        code.call_outlined(name, partial(define, ragged), *arguments)
