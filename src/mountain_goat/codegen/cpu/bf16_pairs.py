"""Packing a product's operands as bf16, and multiplying them in vectors.

Two steps of depth share a 32-bit word, so a microkernel can treat an operand as an f32 matrix of
half the depth. Each instruction is emulated where it is missing, so any machine can test this.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

from mountain_goat.codegen import half_floats, memory
from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu.transposing import transpose_vectors
from mountain_goat.codegen.indices import known, least
from mountain_goat.codegen.llvm_types import FLOAT, I16, LlvmType
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes
from mountain_goat.formats import BF16, Format

SIDE = 16
"""Operands are packed in tiles of this many words by this many rows or columns."""
_SMALLEST_NORMAL = 2.0**-126
_BYTES_AHEAD = 128


class _Variant(NamedTuple):
    """Each variant of packing a tile is a subroutine."""

    along_depth: bool
    """Whether the source is contiguous along the depth."""
    dense: bool
    transposes: bool
    ragged: bool


def pack(
    source: Matrix, depth: Index, lines: Index, place: Callable[[Index, Index], Matrix]
) -> None:
    """Pack `depth` rows of `lines` columns as bf16 pairs, padding the depth with zeros. `place`
    gives the destination of the tile that starts at a word and a line."""
    code, along_depth = source.start.code, known(source.down) == 1
    is_even = (known(depth) or 1) % (2 * SIDE) == (known(lines) or 1) % SIDE == 0
    extents = [(depth, 2 * SIDE), (lines, SIDE)][:: -1 if along_depth else 1]
    for outer in code.loop(0, *extents[0]):
        for inner in code.loop(0, *extents[1]):
            step, line = (inner, outer) if along_depth else (outer, inner)
            tile, target = source.at(step, line), place(step // 2, line)
            if along_depth:
                tile, target = tile.transposed, target.transposed
            transposes, is_dense = known(target.across) != 1, known(tile.across) == 1
            remaining = code.index(depth - step), code.index(lines - line)
            stride = target.across if transposes else target.down
            arguments = tile.start, tile.down, tile.across, target.start, stride, *remaining
            is_short = (remaining[0] < 2 * SIDE) | (remaining[1] < SIDE)
            for ragged in [False] if is_even else code.either(is_short):
                variant = _Variant(along_depth, is_dense, transposes, ragged)
                name = ".".join(["pack_bf16" + source.suffix, *compress(variant._fields, variant)])
                code.call_outlined(name, partial(_define_pack, source.format, variant), *arguments)


def _define_pack(format: Format | None, variant: _Variant, code: Function) -> None:
    along_depth, dense, transposes, ragged = variant
    start, down, across, target, stride, *remaining = code.arguments
    source = Matrix(start, FLOAT, down, 1 if dense else across, format)
    depth, lines = remaining if ragged else (2 * SIDE, SIDE)
    stored = memory.stored_as(FLOAT, format)

    def load(row: Index, column: int, count: Index) -> Value:
        part, lanes = source.at(row, column), Lanes.up_to(code, SIDE, count)
        memory.prefetch(part.start.at(_BYTES_AHEAD * 8 // stored.bits, stored))
        if format is BF16:
            return memory.load(part.start, I16, 0, part.across, lanes)
        return part.load(0, lanes)

    def words(i: int) -> Value:
        if along_depth:
            return _to_bf16(*(load(least(i, lines - 1), at, depth - at) for at in (0, SIDE)))
        rows = 2 * i, 2 * i + 1
        counts = [(code.index(depth) > row).select(lines, 0) if ragged else SIDE for row in rows]
        both = _to_bf16(*(load(row, 0, count) for row, count in zip(rows, counts)))
        return both.shuffle(both, [*chain(*zip(range(SIDE), range(SIDE, 2 * SIDE)))])

    vectors = (words(i).bitcast("float") for i in range(SIDE))
    for i, vector in enumerate(transpose_vectors([*vectors]) if transposes else vectors):
        target.at(stride * i, FLOAT).store(vector)


def _to_bf16(first: Value, second: Value) -> Value:
    """The bits of two vectors as one of bf16. It rounds to nearest even and flushes subnormals, as
    `vcvtne2ps2bf16` does."""
    code = first.code
    if first.type.is_real and code.module.target.has("avx512bf16"):
        name, type = "llvm.x86.avx512bf16.cvtne2ps2bf16.512", LlvmType("bfloat", 2 * SIDE)
        return code.call(name, type, second, first).bitcast("i16")
    if first.type.is_real:
        first, second = (half_floats.narrowed(flush_to_zero(x), BF16) for x in (first, second))
    return first.shuffle(second, [*range(2 * SIDE)])


def add_products(a: Value, b: Value, total: Value) -> Value:
    """Add the dot product of each pair to `total`, the odd term first, as `vdpbf16ps` does."""
    code, lanes = total.code, total.type.lanes
    if code.module.target.has("avx512bf16"):
        a, b = a.bitcast("bfloat"), b.bitcast("bfloat")
        return code.call(f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}", total.type, total, a, b)
    for x, y in reversed([*zip(unpack_pairs(a), unpack_pairs(b))]):
        total = flush_to_zero(x.fma(y, total))
    return total


def unpack_pairs(words: Value) -> list[Value]:
    """The low bf16 of each word, and the high one, as f32."""
    bits = words.cast("bitcast", "i32")
    return [flush_to_zero(x.cast("bitcast", FLOAT.scalar)) for x in (bits << 16, bits & -0x10000)]


def flush_to_zero(x: Value) -> Value:
    return (abs(x) < _SMALLEST_NORMAL).select(x * 0.0, x)
