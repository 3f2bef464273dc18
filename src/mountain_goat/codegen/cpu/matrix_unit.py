"""A matrix unit (Intel's AMX), which multiplies whole squares of words at once, and its tiles for
paired bf16.

Of its eight registers, four hold two by two squares of sums, and two each the factors' squares.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu.dots import summed_products
from mountain_goat.codegen.cpu.forecasts import STEPS_PER_LINE, Errand
from mountain_goat.codegen.cpu.pairs import SIDE, flushed, parted
from mountain_goat.codegen.cpu.tiles import Tile, packed
from mountain_goat.codegen.indices import least
from mountain_goat.codegen.llvm_types import FLOAT, I1, I8, I32
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes

SQUARES = Tile(2 * SIDE, 2, SIDE, pairs=True)
CONFIGURE = "llvm.x86.ldtilecfg"
SUMS, LEFT, RIGHT = 0, 4, 6
"""The first register for each."""
_CORNERS = [(row, column) for row in (0, SIDE) for column in (0, SIDE)]
_ROW = FLOAT.times(SIDE)


def _shapes(depth: int) -> list[tuple[int, int]]:
    """Each register's rows and words."""
    return [(SIDE, SIDE)] * 4 + [(SIDE, depth)] * 2 + [(depth, SIDE)] * 2


@contextmanager
def configured(code: Function, depth: int = SIDE) -> Iterator[None]:
    """For factors so many words deep. Other libraries shape the registers otherwise, so each
    kernel does this for itself."""
    is_real = code.module.target.has("amx-bf16")
    if is_real:
        palette, room, (rows, words) = [1, *[0] * 15], code.stack(I8, 64), zip(*_shapes(depth))
        widths = [byte for count in words for byte in (4 * count, 0)]
        room.store(code.vector(I8.scalar, [*palette, *widths, *[0] * 16, *rows, *[0] * 8]))
        code.invoke(CONFIGURE, room)
    yield
    if is_real:
        code.invoke("llvm.x86.tilerelease")


def registers(code: Function, depth: int = SIDE) -> Registers:
    return Registers(code) if code.module.target.has("amx-bf16") else _StandIns(code, depth)


class Registers:
    def __init__(self, code: Function) -> None:
        self._code = code

    def _do(self, name: str, numbers: list[int], *place: Index) -> None:
        constants = (self._code.constant(I8, number) for number in numbers)
        self._code.invoke(f"llvm.x86.{name}", *constants, *place)

    def clear(self, register: int) -> None:
        self._do("tilezero", [register])

    def load(self, register: int, square: Matrix) -> None:
        """The right factor only passes by, and must not push the left out of the nearest cache."""
        name = "tileloaddt164" if register >= RIGHT else "tileloadd64"
        self._do(name, [register], square.start, square.down * 4)

    def store(self, register: int, square: Matrix) -> None:
        self._do("tilestored64", [register], square.start, square.down * 4)

    def add_pairs(self, sums: int, left: int, right: int) -> None:
        self._do("tdpbf16ps", [sums, left, right])

    def add_bytes(self, sums: int, left: int, right: int) -> None:
        """Both factors are signed, and the sums are ints."""
        self._do("tdpbssd", [sums, left, right])


class _StandIns(Registers):
    """The same results from memory and vectors, so that any machine can test these plans."""

    def __init__(self, code: Function, depth: int) -> None:
        super().__init__(code)
        self._depth, self._shapes = depth, _shapes(depth)
        self._squares = [Matrix(code.stack(_ROW, SIDE), FLOAT, SIDE, 1) for _ in self._shapes]

    def clear(self, register: int) -> None:
        for row in self._code.loop(0, SIDE):
            self._squares[register].at(row, 0).start.store(self._code.constant(_ROW, 0))

    def load(self, register: int, square: Matrix) -> None:
        _copy(square, self._squares[register], *self._shapes[register])

    def store(self, register: int, square: Matrix) -> None:
        _copy(self._squares[register], square, *self._shapes[register])

    def add_pairs(self, sums: int, left: int, right: int) -> None:
        code = self._code
        for row in code.loop(0, SIDE):
            even, odd = totals = [code.variable(code.constant(_ROW, 0)) for _ in range(2)]
            for words in self._terms(row, left, right):
                for x, y, total in zip(*map(parted, words), totals):
                    total.value = flushed(x.fma(y, total.value))
            place = self._squares[sums].at(row, 0).start
            place.store(flushed(flushed(place.load(_ROW)) + flushed(even.value + odd.value)))

    def add_bytes(self, sums: int, left: int, right: int) -> None:
        for row in self._code.loop(0, SIDE):
            place = self._squares[sums].at(row, 0).start
            for x, y in self._terms(row, left, right):
                products = summed_products(x.seen_as("i8"), y.seen_as("i8"), "sext", 4)
                place.store(place.load(I32.times(SIDE)) + products)

    def _terms(self, row: Index, left: int, right: int) -> Iterator[tuple[Value, Value]]:
        for word in self._code.loop(0, self._depth):
            a, b = self._squares[left].at(row, word), self._squares[right].at(word, 0)
            yield a.start.load(FLOAT).splat(SIDE), b.start.load(_ROW)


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
    unit = registers(code)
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
                    unit.load(LEFT + bool(row), left.at(row, word))
                if not row:
                    unit.load(RIGHT + bool(within), right[bool(within)].at(word, 0))
                unit.add_pairs(register, LEFT + bool(row), RIGHT + bool(within))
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
