"""Kernels that only transpose a matrix, in square blocks held in registers."""

from __future__ import annotations

from collections.abc import Iterator

from mountain_goat.codegen import half_floats, memory
from mountain_goat.codegen.bodies import Body, LaunchInfo
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.indices import dot, least, unravel
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import LLVM_TYPES
from mountain_goat.formats import BF16
from mountain_goat.ir.sizes import ceildiv, product
from mountain_goat.schedule.kernels import Form, Read, Store

_SMALLEST_SIDE, _LARGEST_SIDE = 4, 8
_FEWEST_ELEMENTS = 4096
_ELEMENTS_AHEAD = 32
_BLOCK = 64
"""The side of a unit of work, small enough that its source and target both stay in L1."""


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

    def joined(pieces: list[Value]) -> Value:
        while len(pieces) > 1:
            picks = [*range(2 * pieces[0].type.lanes)]
            pieces = [a.shuffle(b, picks) for a, b in zip(pieces[::2], pieces[1::2])]
        if is_paired:
            return pieces[0].bitcast("float")
        return half_floats.widened(pieces[0], matrix.format) if matrix.format else pieces[0]

    def mixed(a: Value, b: Value, picks: tuple[int, ...]) -> Value:
        spread = [at + x % 4 + x // 4 * lanes for at in range(0, lanes, 4) for x in picks]
        return a.shuffle(b, spread)

    for row in range(0, count, each):
        pieces = [column.at(row, 0).start.load(stored.times(each)) for column in columns]
        a, b, c, d = (joined(pieces[first::4]) for first in range(4))
        for half in (0, 4, 1, 5), (2, 6, 3, 7):
            upper, lower = mixed(a, b, half), mixed(c, d, half)
            for found in (mixed(upper, lower, x) for x in ((0, 1, 4, 5), (2, 3, 6, 7))):
                words = found.bitcast("i32") if is_paired else found
                halves = (words << 16, words & 0xFFFF0000) if is_paired else ()
                for real in [x.bitcast("float") for x in halves] or [found]:
                    yield real.cast("fpext", matrix.type.scalar)


def transposed_axis(body: Body) -> int | None:
    """The source's contiguous axis, if the kernel is a large transposing copy."""
    kernel = body.kernel
    match kernel.body, kernel.stores:
        case [Read(element, source, ())], [Store(target, _, (), _, False)]:
            ends = kernel.accesses[source], kernel.accesses[target]
            is_plain = all(end.operand is not None and not end.format for end in ends)
            *across, along = kernel.strides[source]
            transposes = 1 in across and along not in (0, 1) and kernel.strides[target][-1] == 1
            if kernel.form is Form.ROWS and transposes and is_plain and element.bytes >= 4:
                sides = kernel.shape[across.index(1)], kernel.shape[-1]
                known = [n for n in sides if isinstance(n, int) and n >= _SMALLEST_SIDE]
                if len(known) == 2 and known[0] * known[1] >= _FEWEST_ELEMENTS and body.optimise:
                    return across.index(1)
    return None


def emit_transposing(body: Body, axis: int) -> LaunchInfo:
    """The last block along each side overlaps the one before, so that none needs a mask."""
    code, kernel, [read], [store] = body.code, body.kernel, body.kernel.body, body.kernel.stores
    rows, columns = kernel.shape[axis], kernel.shape[-1]
    assert isinstance(read, Read) and isinstance(rows, int) and isinstance(columns, int)
    type, widest = LLVM_TYPES[read.element], code.module.target.vector_bytes // read.element.bytes
    side = min(widest, _LARGEST_SIDE, 1 << min(rows, columns).bit_length() - 1)
    high, wide = (_BLOCK * _BLOCK // min(other, _BLOCK) // side * side for other in (columns, rows))
    grid = [*kernel.shape[:axis], ceildiv(rows, high), *kernel.shape[axis + 1 : -1]]
    grid.append(ceildiv(columns, wide))
    along, down = body.strides[read.access][-1], body.strides[store.access][axis]
    for unit in code.loop(body.begin, body.end):
        *outer, block = unravel(unit, [body.frame.size(size) for size in grid])
        top, outer[axis], left = outer[axis] * high, 0, block * wide
        bases = body.bases(outer)
        source, target = code.index(bases[read.access]), code.index(bases[store.access])
        for row in code.loop(top, least(top + high, rows), side):
            for column in code.loop(left, least(left + wide, columns), side):
                i, j = least(row, rows - side), least(column, columns - side)
                sources = [source.at(dot([j + n], [along]) + i, type) for n in range(side)]
                targets = [target.at(dot([i + n], [down]) + j, type) for n in range(side)]
                for place in (*sources, *targets):
                    memory.prefetch(place.at(_ELEMENTS_AHEAD, type))
                vectors = transpose_vectors([place.load(type.times(side)) for place in sources])
                for place, vector in zip(targets, vectors):
                    place.store(vector)
    return LaunchInfo(product(grid), ceildiv(product(kernel.shape), 2))
