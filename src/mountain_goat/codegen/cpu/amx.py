"""A matrix unit (Intel's AMX), which multiplies whole squares of words at once.

Of its eight registers, four hold squares of sums, and two each the factors' squares.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu.bf16_pairs import SIDE, flushed, parted
from mountain_goat.codegen.cpu.int8_dots import summed_products
from mountain_goat.codegen.llvm_types import FLOAT, I8, I32
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes

CONFIGURE = "llvm.x86.ldtilecfg"
SUMS, LEFT, RIGHT = 0, 4, 6
"""The first register for each."""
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
        """Like the unit, it reads a row's words from consecutive places, whatever the stride."""
        copy(square._replace(across=1), self._squares[register], *self._shapes[register])

    def store(self, register: int, square: Matrix) -> None:
        copy(self._squares[register], square, *self._shapes[register])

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


def copy(source: Matrix, target: Matrix, rows: Index, columns: Index) -> None:
    code = source.start.code
    for column in code.loop(0, columns, SIDE):
        lanes = Lanes.up_to(code, SIDE, columns - column)
        for row in code.loop(0, rows):
            target.at(row, 0).store(column, lanes, source.at(row, 0).load(column, lanes))
