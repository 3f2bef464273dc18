"""A few rows times a transposed matrix of f32, with the two factors in each other's roles.

The matrix is read once, where it lies, and its elements are broadcast. The rows are packed, with
one lane for each one's even steps of depth and one for its odd. So the sums are those of a tile
that alternates, bit for bit, though nothing large is transposed.
"""

from __future__ import annotations

from functools import partial

from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu.microkernels import Operands, Tile
from mountain_goat.codegen.cpu.packing import pack, packed
from mountain_goat.codegen.cpu.transposing import transpose_vectors
from mountain_goat.codegen.indices import least, round_up
from mountain_goat.codegen.llvm_types import DOUBLE, FLOAT, I1
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes

_VECTORS = 3


def scratch_elements(rows: int, depth: int, lanes: int) -> int:
    return round_up(rows, _VECTORS * lanes // 2) * round_up(depth, lanes)


def multiply(operands: Operands, rows: Index, columns: Index, lanes: int, scratch: Value) -> None:
    """`lanes` divides `columns`. The depth is even, and so is the left factor's stride."""
    left, right, result, depth, _, adds, _ = operands
    adding = scratch.code.constant(I1, adds) if isinstance(adds, bool) else adds
    matrices = left.start, left.down, right.start, right.across, result.start, result.down
    arguments = *matrices, rows, columns, depth // 2, adding, scratch
    scratch.code.call_outlined(f"swapped.{lanes}", partial(_define, lanes), *arguments)


def _define(lanes: int, code: Function) -> None:
    a, a_down, b, b_across, c, c_down, rows, columns, steps, adds, scratch = code.arguments
    each, result = lanes // 2, Matrix(c, FLOAT, c_down, 1)
    panel = _VECTORS * each
    pack(Matrix(a, DOUBLE, 1, a_down // 2), steps, rows, scratch, panel, each)
    sums = Matrix(code.stack(FLOAT.times(lanes), _VECTORS * lanes), FLOAT, _VECTORS * lanes, 1)
    for column in code.loop(0, columns, lanes):
        for first in code.loop(0, rows, panel):
            pairs = sums._replace(start=packed(scratch, DOUBLE, steps, panel, each, first).start)
            count = code.index(least(rows - first, panel))
            for vectors in range(1, _VECTORS + 1):
                height = min(lanes, 4 if 8 * vectors >= code.module.target.registers else 8)
                tile = Tile(height, vectors, lanes, twins=True)
                with code.when(((count + (each - 1)) // each).equals(vectors)):
                    for at in code.loop(0, lanes, height):
                        matrix = Matrix(b, FLOAT, b_across, 2).at(column + at, 0)
                        tile.multiply(Operands(matrix, pairs, sums.at(at, 0), steps, lanes, False))
            for row in code.loop(0, count, each):
                square = [sums.at(line, 2 * row).load(0, Lanes(lanes)) for line in range(lanes)]
                halves = transpose_vectors(square)
                for offset, (even, odd) in enumerate(zip(halves[::2], halves[1::2])):
                    with code.when(row + offset < count):
                        place, total = result.at(first + row + offset, column), code.variable(even)
                        with code.when(adds):
                            total.value += place.load(0, Lanes(lanes))
                        place.store(0, Lanes(lanes), total.value + odd)
