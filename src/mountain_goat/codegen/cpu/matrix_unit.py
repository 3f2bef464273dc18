"""Tiles on a matrix unit (Intel's AMX), which multiplies whole squares of paired bf16 at once.

Of its eight registers, four hold two by two squares of sums, and two each the factors' squares.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu.forecasts import STEPS_PER_LINE, Errand
from mountain_goat.codegen.cpu.pairs import SIDE, flushed, parted
from mountain_goat.codegen.cpu.tiles import Tile, packed
from mountain_goat.codegen.indices import least
from mountain_goat.codegen.llvm_types import FLOAT, I1, I8
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes

SQUARES = Tile(2 * SIDE, 2, SIDE, pairs=True)
MULTIPLY = "llvm.x86.tdpbf16ps"
_CONFIGURATION = [1, *[0] * 15, *[4 * SIDE, 0] * 8, *[0] * 16, *[SIDE] * 8, *[0] * 8]
"""The first palette; each register's bytes in a row; and its rows."""
_LEFT, _RIGHT = 4, 6
_CORNERS = [(row, column) for row in (0, SIDE) for column in (0, SIDE)]
_ROW = FLOAT.times(SIDE)


class _Registers:
    def __init__(self, code: Function) -> None:
        self._code = code

    def _do(self, name: str, registers: list[int], *place: Index) -> None:
        self._code.invoke(name, *(self._code.constant(I8, each) for each in registers), *place)

    def clear(self, register: int) -> None:
        self._do("llvm.x86.tilezero", [register])

    def load(self, register: int, square: Matrix, once: bool = False) -> None:
        """What is read `once` should not push the rest out of the first-level cache."""
        name = f"llvm.x86.tileloadd{'t1' * once}64"
        self._do(name, [register], square.start, square.down * 4)

    def store(self, register: int, square: Matrix) -> None:
        self._do("llvm.x86.tilestored64", [register], square.start, square.down * 4)

    def add_product(self, sums: int, left: int, right: int) -> None:
        self._do(MULTIPLY, [sums, left, right])


class _StandIns(_Registers):
    """The same results from memory and vectors, so that any machine can test these plans."""

    def __init__(self, code: Function) -> None:
        super().__init__(code)
        self._squares = [Matrix(code.stack(_ROW, SIDE), FLOAT, SIDE, 1) for _ in range(8)]

    def clear(self, register: int) -> None:
        for row in self._code.loop(0, SIDE):
            self._squares[register].at(row, 0).start.store(self._code.constant(_ROW, 0))

    def load(self, register: int, square: Matrix, once: bool = False) -> None:
        _copy(square, self._squares[register], SIDE, SIDE)

    def store(self, register: int, square: Matrix) -> None:
        _copy(self._squares[register], square, SIDE, SIDE)

    def add_product(self, sums: int, left: int, right: int) -> None:
        code, (c, a, b) = self._code, (self._squares[each] for each in (sums, left, right))
        for row in code.loop(0, SIDE):
            even, odd = totals = [code.variable(code.constant(_ROW, 0)) for _ in range(2)]
            for word in code.loop(0, SIDE):
                words = a.at(row, word).start.load(FLOAT), b.at(word, 0).start.load(_ROW)
                for x, y, total in zip(*map(parted, words), totals):
                    total.value = flushed(x.fma(y, total.value))
            place = c.at(row, 0).start
            place.store(flushed(flushed(place.load(_ROW)) + flushed(even.value + odd.value)))


@contextmanager
def configured(code: Function) -> Iterator[None]:
    """Other libraries shape the registers otherwise, so a kernel leaves them as it found them."""
    is_real = code.module.target.has("amx-bf16")
    if is_real:
        room = code.stack(I8, len(_CONFIGURATION))
        room.store(code.vector(I8.scalar, _CONFIGURATION))
        code.invoke("llvm.x86.ldtilecfg", room)
    yield
    if is_real:
        code.invoke("llvm.x86.tilerelease")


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
    code.share(name, partial(_define_row, bool(errand)), *arguments, *(errand or ()))


def _define_row(fetches: bool, code: Function) -> None:
    a, a_down, panels, c, c_down, rows, words, columns, adds, *given = code.arguments
    unit = _Registers(code) if code.module.target.has("amx-bf16") else _StandIns(code)
    left, side = Matrix(a, FLOAT, a_down, 1), SQUARES.columns
    aside = Matrix(code.stack(_ROW, side * side // SIDE), FLOAT, side, 1)
    for column in code.loop(0, columns, side):
        right = [packed(panels, FLOAT, words, SIDE, SIDE, column + at) for at in (0, SIDE)]
        result, width = Matrix(c, FLOAT, c_down, 1).at(0, column), least(columns - column, side)
        # A register moves whole or not at all, so a tile at an edge works aside.
        is_ragged = code.index(least(rows, width)) < side
        start, down = is_ragged.select(aside.start, result.start), is_ragged.select(side, c_down)
        sums = [Matrix(start, FLOAT, down, 1).at(*corner) for corner in _CORNERS]
        with code.when(is_ragged & adds):
            _copy(result, aside, rows, width)
        for is_adding in code.either(adds):
            for register, square in enumerate(sums):
                unit.load(register, square) if is_adding else unit.clear(register)
        for word in code.loop(0, words, SIDE):
            for register, (row, within) in enumerate(_CORNERS):
                if not within:
                    unit.load(_LEFT + bool(row), left.at(row, word))
                if not row:
                    unit.load(_RIGHT + bool(within), right[bool(within)].at(word, 0), once=True)
                unit.add_product(register, _LEFT + bool(row), _RIGHT + bool(within))
            for step in range(0, SIDE, STEPS_PER_LINE) if fetches else ():
                Errand(*given).run(column // side * words + word + step)
        for register, square in enumerate(sums):
            unit.store(register, square)
        with code.when(is_ragged):
            _copy(aside, result, rows, width)


def _copy(source: Matrix, target: Matrix, rows: Index, columns: Index) -> None:
    code = source.start.code
    for column in code.loop(0, columns, SIDE):
        lanes = Lanes.up_to(code, SIDE, columns - column)
        for row in code.loop(0, rows):
            target.at(row, 0).store(column, lanes, source.at(row, 0).load(column, lanes))
