"""Intel's AMX, whose instructions multiply whole tiles of 16 x 16 32-bit words.

Of its eight tile registers, four hold sums, two the left operand and two the right.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu.bf16_pairs import SIDE, flush_to_zero, unpack_pairs
from mountain_goat.codegen.cpu.int8_dots import summed_products
from mountain_goat.codegen.llvm_types import FLOAT, I8, I32
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes

CONFIGURE = "llvm.x86.ldtilecfg"
SUMS, LEFT, RIGHT = 0, 4, 6
"""The first tile register for each role."""
_ROW = FLOAT.times(SIDE)


def _shapes(depth: int) -> list[tuple[int, int]]:
    """The rows of each tile register, and the words in a row."""
    return [(SIDE, SIDE)] * 4 + [(SIDE, depth)] * 2 + [(depth, SIDE)] * 2


@contextmanager
def configured(code: Function, depth: int = SIDE) -> Iterator[None]:
    """Configure the tile registers for operands `depth` words deep. Each kernel does this itself,
    because other libraries in the process configure them differently."""
    has_amx = code.module.target.has("amx-bf16")
    if has_amx:
        palette, config, (rows, words) = [1, *[0] * 15], code.stack(I8, 64), zip(*_shapes(depth))
        widths = [byte for count in words for byte in (4 * count, 0)]
        config.store(code.vector(I8.scalar, [*palette, *widths, *[0] * 16, *rows, *[0] * 8]))
        code.invoke(CONFIGURE, config)
    yield
    if has_amx:
        code.invoke("llvm.x86.tilerelease")


def registers(code: Function, depth: int = SIDE) -> TileRegisters:
    has_amx = code.module.target.has("amx-bf16")
    return TileRegisters(code) if has_amx else _EmulatedTiles(code, depth)


class TileRegisters:
    def __init__(self, code: Function) -> None:
        self._code = code

    def _emit(self, name: str, numbers: list[int], *place: Index) -> None:
        constants = (self._code.constant(I8, number) for number in numbers)
        self._code.invoke(f"llvm.x86.{name}", *constants, *place)

    def clear(self, register: int) -> None:
        self._emit("tilezero", [register])

    def load(self, register: int, tile: Matrix) -> None:
        """The right operand is loaded with a streaming hint, to leave the left one in L1."""
        name = "tileloaddt164" if register >= RIGHT else "tileloadd64"
        self._emit(name, [register], tile.start, tile.down * 4)

    def store(self, register: int, tile: Matrix) -> None:
        self._emit("tilestored64", [register], tile.start, tile.down * 4)

    def add_pairs(self, sums: int, left: int, right: int) -> None:
        self._emit("tdpbf16ps", [sums, left, right])

    def add_bytes(self, sums: int, left: int, right: int) -> None:
        """Add the product of two tiles of signed bytes to a tile of int32."""
        self._emit("tdpbssd", [sums, left, right])


class _EmulatedTiles(TileRegisters):
    """AMX emulated in memory and vectors, to the same bits, so that any machine can test it."""

    def __init__(self, code: Function, depth: int) -> None:
        super().__init__(code)
        self._depth, self._shapes = depth, _shapes(depth)
        self._tiles = [Matrix(code.stack(_ROW, SIDE), FLOAT, SIDE, 1) for _ in self._shapes]

    def clear(self, register: int) -> None:
        for row in self._code.loop(0, SIDE):
            self._tiles[register].at(row, 0).start.store(self._code.constant(_ROW, 0))

    def load(self, register: int, tile: Matrix) -> None:
        """Like the hardware, this takes a row's words to be contiguous, whatever the stride."""
        copy(tile._replace(across=1), self._tiles[register], *self._shapes[register])

    def store(self, register: int, tile: Matrix) -> None:
        copy(self._tiles[register], tile, *self._shapes[register])

    def add_pairs(self, sums: int, left: int, right: int) -> None:
        code = self._code
        for row in code.loop(0, SIDE):
            even, odd = totals = [code.variable(code.constant(_ROW, 0)) for _ in range(2)]
            for words in self._terms(row, left, right):
                for x, y, total in zip(*map(unpack_pairs, words), totals):
                    total.value = flush_to_zero(x.fma(y, total.value))
            place = self._tiles[sums].at(row, 0).start
            place.store(
                flush_to_zero(
                    flush_to_zero(place.load(_ROW)) + flush_to_zero(even.value + odd.value)
                )
            )

    def add_bytes(self, sums: int, left: int, right: int) -> None:
        for row in self._code.loop(0, SIDE):
            place = self._tiles[sums].at(row, 0).start
            for x, y in self._terms(row, left, right):
                products = summed_products(x.bitcast("i8"), y.bitcast("i8"), "sext", 4)
                place.store(place.load(I32.times(SIDE)) + products)

    def _terms(self, row: Index, left: int, right: int) -> Iterator[tuple[Value, Value]]:
        for word in self._code.loop(0, self._depth):
            a, b = self._tiles[left].at(row, word), self._tiles[right].at(word, 0)
            yield a.start.load(FLOAT).splat(SIDE), b.start.load(_ROW)


def copy(source: Matrix, target: Matrix, rows: Index, columns: Index) -> None:
    code = source.start.code
    for column in code.loop(0, columns, SIDE):
        lanes = Lanes.up_to(code, SIDE, columns - column)
        for row in code.loop(0, rows):
            target.at(row, 0).store(column, lanes, source.at(row, 0).load(column, lanes))
