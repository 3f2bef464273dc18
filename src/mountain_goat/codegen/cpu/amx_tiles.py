"""The bf16 microkernel for AMX, which accumulates in two by two tile registers."""

from __future__ import annotations

from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu.amx import LEFT, RIGHT, copy, registers
from mountain_goat.codegen.cpu.bf16_pairs import SIDE
from mountain_goat.codegen.cpu.microkernels import Tile
from mountain_goat.codegen.cpu.packing import packed
from mountain_goat.codegen.cpu.prefetch import STEPS_PER_LINE, PrefetchCursor
from mountain_goat.codegen.indices import least
from mountain_goat.codegen.llvm_types import FLOAT, I1
from mountain_goat.codegen.matrices import Matrix

AMX_TILE = Tile(2 * SIDE, 2, SIDE, pairs=True)
_CORNERS = [(row, column) for row in (0, SIDE) for column in (0, SIDE)]


def multiply(
    left: Matrix,
    panels: Value,
    sums: Matrix,
    extents: tuple[Index, Index, Index],
    adds: Value | bool,
    prefetch: PrefetchCursor | None,
) -> None:
    """Multiply packed operands into one row of tiles. `extents` is its rows, depth and columns."""
    code = panels.code
    adding = code.constant(I1, adds) if isinstance(adds, bool) else adds
    arguments = left.start, left.down, panels, sums.start, sums.down, *extents, adding
    name = "amx_tiles" + ".prefetch" * bool(prefetch)
    code.call_outlined(name, _define_row, *arguments, *(prefetch or ()))


def _define_row(code: Function) -> None:
    a, a_down, panels, c, c_down, rows, words, columns, adds, *given = code.arguments
    tiles = registers(code)
    left, side = Matrix(a, FLOAT, a_down, 1), AMX_TILE.columns
    edge = Matrix(code.stack(FLOAT.times(SIDE), side * side // SIDE), FLOAT, side, 1)
    for column in code.loop(0, columns, side):
        right = [packed(panels, FLOAT, words, SIDE, SIDE, column + at) for at in (0, SIDE)]
        result, width = Matrix(c, FLOAT, c_down, 1).at(0, column), least(columns - column, side)
        # A tile register is loaded and stored whole, so an edge tile goes through a buffer.
        is_edge = code.index(least(rows, width)) < side
        start, down = is_edge.select(edge.start, result.start), is_edge.select(side, c_down)
        sums = [Matrix(start, FLOAT, down, 1).at(*corner) for corner in _CORNERS]
        with code.when(is_edge & adds):
            copy(result, edge, rows, width)
        for is_adding in code.either(adds):
            for register, tile in enumerate(sums):
                tiles.load(register, tile) if is_adding else tiles.clear(register)
        for word in code.loop(0, words, SIDE):
            for register, (row, within) in enumerate(_CORNERS):
                if not within:
                    tiles.load(LEFT + bool(row), left.at(row, word))
                if not row:
                    tiles.load(RIGHT + bool(within), right[bool(within)].at(word, 0))
                tiles.add_pairs(register, LEFT + bool(row), RIGHT + bool(within))
            for step in range(0, SIDE, STEPS_PER_LINE) if given else ():
                PrefetchCursor(*given).issue(column // side * words + word + step)
        for register, tile in enumerate(sums):
            tiles.store(register, tile)
        with code.when(is_edge):
            copy(edge, result, rows, width)
