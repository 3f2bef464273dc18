"""Transposing in registers."""

from __future__ import annotations

from collections.abc import Iterator

from mountain_goat.codegen import half_floats, memory
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.indices import least
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import joined
from mountain_goat.formats import BF16


def transpose_vectors(vectors: list[Value]) -> list[Value]:
    """Transpose a square of vectors: swap its off-diagonal quarters, and recurse into each."""
    lanes, vectors = len(vectors), list(vectors)
    for side in (lanes >> n for n in range(1, lanes.bit_length())):
        picks = [lanes + lane - side if lane & side else lane for lane in range(lanes)]
        for line in (line for line in range(lanes) if not line & side):
            upper, lower = vectors[line], vectors[line + side]
            vectors[line] = upper.shuffle(lower, picks)
            vectors[line + side] = upper.shuffle(lower, [pick + side for pick in picks])
    return vectors


def rows_of(matrix: Matrix, count: int, lanes: int, in_use: Index) -> Iterator[Value]:
    """The first `count` rows of a matrix whose columns are contiguous, widened, `lanes` of each.

    Shuffles within four lanes are the cheap ones, so the loads do the rest of the transposing. A
    lane that holds two bf16 moves both at once.
    """
    stored, is_paired = memory.stored_as(matrix.type, matrix.format), matrix.format == BF16
    columns = [matrix.at(0, least(lane, in_use - 1)) for lane in range(lanes)]
    each = 8 if is_paired else 4

    def as_lanes(bits: Value) -> Value:
        if is_paired:
            return bits.bitcast("float")
        return half_floats.widened(bits, matrix.format) if matrix.format else bits

    def mixed(a: Value, b: Value, picks: tuple[int, ...]) -> Value:
        spread = [at + x % 4 + x // 4 * lanes for at in range(0, lanes, 4) for x in picks]
        return a.shuffle(b, spread)

    for row in range(0, count, each):
        pieces = [column.at(row, 0).start.load(stored.times(each)) for column in columns]
        a, b, c, d = (as_lanes(joined(pieces[first::4])) for first in range(4))
        for half in (0, 4, 1, 5), (2, 6, 3, 7):
            upper, lower = mixed(a, b, half), mixed(c, d, half)
            for found in (mixed(upper, lower, x) for x in ((0, 1, 4, 5), (2, 3, 6, 7))):
                words = found.bitcast("i32") if is_paired else found
                halves = (words << 16, words & 0xFFFF0000) if is_paired else ()
                for real in [x.bitcast("float") for x in halves] or [found]:
                    yield real.cast("fpext", matrix.type.scalar)
