"""Products in bf16. Two steps of depth share a word, so that packing and tiles can treat a factor
as a matrix of f32 that is half as deep.

Each instruction has a portable stand-in with the same result, so any machine can test these plans.
"""

from __future__ import annotations

from mountain_goat.codegen import halves
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.indices import known, rounded
from mountain_goat.codegen.llvm_types import FLOAT
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes
from mountain_goat.formats import BF16

_SMALLEST_NORMAL = 2.0**-126


def room_for(source: Matrix, depth: Index, lines: Index, start: Value, lanes: int) -> Matrix:
    """A place for the words, which lie in memory as the source does."""
    if known(source.down) == 1:
        return Matrix(start, FLOAT, 1, rounded((depth + 1) // 2, lanes))
    return Matrix(start, FLOAT, rounded(lines, lanes), 1)


def pair_up(source: Matrix, depth: Index, lines: Index, paired: Matrix, lanes: int) -> None:
    """Round `depth` rows of `lines` columns."""
    code, words = paired.start.code, (depth + 1) // 2
    if known(source.down) == 1:
        for line in code.loop(0, lines):
            for at in code.loop(0, depth, 2 * lanes):
                reals = source.at(0, line).transposed.load(
                    at, Lanes.up_to(code, 2 * lanes, depth - at)
                )
                paired.at(at // 2, line).start.store(_rounded(reals).seen_as("float"))
        return
    for word in code.loop(0, words):
        has_odd = code.index(word * 2 + 1) < depth
        for at in code.loop(0, lines, lanes):
            masks = (
                Lanes.up_to(code, lanes, n) for n in (lines - at, has_odd.select(lines - at, 0))
            )
            even, odd = (
                _rounded(source.at(word * 2 + i, 0).load(at, x)) for i, x in enumerate(masks)
            )
            picks = [lane + side * lanes for lane in range(lanes) for side in (0, 1)]
            paired.at(word, at).start.store(even.shuffle(odd, picks).seen_as("float"))


def add_products(a: Value, b: Value, total: Value) -> Value:
    """`vdpbf16ps`: the odd pair's product is added first, and subnormal sums are flushed."""
    code, lanes = total.code, total.type.lanes
    if code.module.target.has("avx512bf16"):
        a, b = a.seen_as("bfloat"), b.seen_as("bfloat")
        return code.call(f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}", total.type, total, a, b)
    bits = [x.cast("bitcast", "i32") for x in (a, b)]
    for pair in ([x & -0x10000 for x in bits], [x << 16 for x in bits]):
        a, b = (x.cast("bitcast", FLOAT.scalar) for x in pair)
        total = _flushed(a.fma(b, total))
    return total


def _rounded(x: Value) -> Value:
    """`vcvtneps2bf16`: to the even neighbour, with subnormals flushed. Gives the bits."""
    if x.code.module.target.has("avx512bf16"):
        return x.cast("fptrunc", "bfloat").cast("bitcast", "i16")
    return halves.narrowed(_flushed(x), BF16)


def _flushed(x: Value) -> Value:
    return (abs(x) < _SMALLEST_NORMAL).select(x * 0.0, x)
