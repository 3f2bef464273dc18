"""Factors in bf16. Two steps of depth share a word, so that a tile can treat a factor as a matrix
of f32 that is half as deep.

Each instruction has a portable stand-in with the same result, so any machine can test these plans.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

from mountain_goat.codegen import half_floats, memory
from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu.transposing import turned
from mountain_goat.codegen.indices import known, least
from mountain_goat.codegen.llvm_types import FLOAT, I16, LlvmType
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes
from mountain_goat.formats import BF16, Format

SIDE = 16
"""Factors are packed in squares of so many words by so many lines."""
_SMALLEST_NORMAL = 2.0**-126
_BYTES_AHEAD = 128


class _Square(NamedTuple):
    deep: bool
    """Whether it is read along the depth, and not across the lines."""
    dense: bool
    turns: bool
    """Whether it is written the other way."""
    ragged: bool


def pack(
    source: Matrix, depth: Index, lines: Index, place: Callable[[Index, Index], Matrix]
) -> None:
    """Round `depth` rows of `lines` columns, with zeros to fill the last square's depth. `place`
    says where the square that starts at a word and a line goes."""
    code, is_deep = source.start.code, known(source.down) == 1
    is_even = (known(depth) or 1) % (2 * SIDE) == (known(lines) or 1) % SIDE == 0
    extents = [(depth, 2 * SIDE), (lines, SIDE)][:: -1 if is_deep else 1]
    for outer in code.loop(0, *extents[0]):
        for inner in code.loop(0, *extents[1]):
            step, line = (inner, outer) if is_deep else (outer, inner)
            square, target = source.at(step, line), place(step // 2, line)
            if is_deep:
                square, target = square.transposed, target.transposed
            turns, is_dense = known(target.across) != 1, known(square.across) == 1
            left = code.index(depth - step), code.index(lines - line)
            stride = target.across if turns else target.down
            arguments = square.start, square.down, square.across, target.start, stride, *left
            is_short = (left[0] < 2 * SIDE) | (left[1] < SIDE)
            for ragged in [False] if is_even else code.either(is_short):
                kind = _Square(is_deep, is_dense, turns, ragged)
                name = ".".join(["pair" + source.suffix, *compress(kind._fields, kind)])
                code.share(name, partial(_define_square, source.format, kind), *arguments)


def _define_square(format: Format | None, kind: _Square, code: Function) -> None:
    deep, dense, turns, ragged = kind
    start, down, across, target, stride, *left = code.arguments
    source = Matrix(start, FLOAT, down, 1 if dense else across, format)
    depth, lines = left if ragged else (2 * SIDE, SIDE)
    stored = memory.stored_as(FLOAT, format)

    def load(row: Index, column: int, count: Index) -> Value:
        part, lanes = source.at(row, column), Lanes.up_to(code, SIDE, count)
        memory.prefetch(part.start.at(_BYTES_AHEAD * 8 // stored.bits, stored))
        if format is BF16:
            return memory.load(part.start, I16, 0, part.across, lanes)
        return part.load(0, lanes)

    def words(i: int) -> Value:
        if deep:
            return _joined(*(load(least(i, lines - 1), at, depth - at) for at in (0, SIDE)))
        rows = 2 * i, 2 * i + 1
        counts = [(code.index(depth) > row).select(lines, 0) if ragged else SIDE for row in rows]
        both = _joined(*(load(row, 0, count) for row, count in zip(rows, counts)))
        return both.shuffle(both, [*chain(*zip(range(SIDE), range(SIDE, 2 * SIDE)))])

    vectors = (words(i).seen_as("float") for i in range(SIDE))
    for i, vector in enumerate(turned([*vectors]) if turns else vectors):
        target.at(stride * i, FLOAT).store(vector)


def _joined(first: Value, second: Value) -> Value:
    """`vcvtne2ps2bf16`: to the even neighbour, with subnormals flushed. Gives the bits."""
    code = first.code
    if first.type.is_real and code.module.target.has("avx512bf16"):
        name, type = "llvm.x86.avx512bf16.cvtne2ps2bf16.512", LlvmType("bfloat", 2 * SIDE)
        return code.call(name, type, second, first).seen_as("i16")
    if first.type.is_real:
        first, second = (half_floats.narrowed(flushed(x), BF16) for x in (first, second))
    return first.shuffle(second, [*range(2 * SIDE)])


def add_products(a: Value, b: Value, total: Value) -> Value:
    """`vdpbf16ps`: the odd pair's product is added first."""
    code, lanes = total.code, total.type.lanes
    if code.module.target.has("avx512bf16"):
        a, b = a.seen_as("bfloat"), b.seen_as("bfloat")
        return code.call(f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}", total.type, total, a, b)
    for x, y in reversed([*zip(parted(a), parted(b))]):
        total = flushed(x.fma(y, total))
    return total


def parted(words: Value) -> list[Value]:
    """The even step's reals, and the odd one's."""
    bits = words.cast("bitcast", "i32")
    return [flushed(x.cast("bitcast", FLOAT.scalar)) for x in (bits << 16, bits & -0x10000)]


def flushed(x: Value) -> Value:
    return (abs(x) < _SMALLEST_NORMAL).select(x * 0.0, x)
