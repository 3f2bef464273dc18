"""The tile for paired bf16 on a matrix unit: two by two squares of sums."""

from __future__ import annotations

from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu.amx import LEFT, RIGHT, copy, registers
from mountain_goat.codegen.cpu.bf16_pairs import SIDE
from mountain_goat.codegen.cpu.microkernels import Tile, packed
from mountain_goat.codegen.cpu.prefetch import STEPS_PER_LINE, Errand
from mountain_goat.codegen.indices import least
from mountain_goat.codegen.llvm_types import FLOAT, I1
from mountain_goat.codegen.matrices import Matrix

SQUARES = Tile(2 * SIDE, 2, SIDE, pairs=True)
_CORNERS = [(row, column) for row in (0, SIDE) for column in (0, SIDE)]


def multiply(
    left: Matrix,
    panels: Value,
    sums: Matrix,
    extents: tuple[Index, Index, Index],
    adds: Value | bool,
    errand: Errand | None,
) -> None:
    """A row of tiles, from packed factors. The extents are its rows, words and columns."""
    code = panels.code
    adding = code.constant(I1, adds) if isinstance(adds, bool) else adds
    arguments = left.start, left.down, panels, sums.start, sums.down, *extents, adding
    name = "squares" + ".fetching" * bool(errand)
    code.share(name, _define_row, *arguments, *(errand or ()))


def _define_row(code: Function) -> None:
    a, a_down, panels, c, c_down, rows, words, columns, adds, *given = code.arguments
    unit = registers(code)
    left, side = Matrix(a, FLOAT, a_down, 1), SQUARES.columns
    aside = Matrix(code.stack(FLOAT.times(SIDE), side * side // SIDE), FLOAT, side, 1)
    for column in code.loop(0, columns, side):
        right = [packed(panels, FLOAT, words, SIDE, SIDE, column + at) for at in (0, SIDE)]
        result, width = Matrix(c, FLOAT, c_down, 1).at(0, column), least(columns - column, side)
        # A register moves whole or not at all, so a tile at an edge works aside.
        is_ragged = code.index(least(rows, width)) < side
        start, down = is_ragged.select(aside.start, result.start), is_ragged.select(side, c_down)
        sums = [Matrix(start, FLOAT, down, 1).at(*corner) for corner in _CORNERS]
        with code.when(is_ragged & adds):
            copy(result, aside, rows, width)
        for is_adding in code.either(adds):
            for register, square in enumerate(sums):
                unit.load(register, square) if is_adding else unit.clear(register)
        for word in code.loop(0, words, SIDE):
            for register, (row, within) in enumerate(_CORNERS):
                if not within:
                    unit.load(LEFT + bool(row), left.at(row, word))
                if not row:
                    unit.load(RIGHT + bool(within), right[bool(within)].at(word, 0))
                unit.add_pairs(register, LEFT + bool(row), RIGHT + bool(within))
            for step in range(0, SIDE, STEPS_PER_LINE) if given else ():
                Errand(*given).run(column // side * words + word + step)
        for register, square in enumerate(sums):
            unit.store(register, square)
        with code.when(is_ragged):
            copy(aside, result, rows, width)
