"""A product whose rows are counted only while running, for when they turn out to be few.

Packing the right factor would then cost more than the arithmetic, so it is read where it lies. Each
result is summed in just the order that `products.py` has for many rows, so a row gets the same bits
however many others there are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from mountain_goat.codegen.bodies import Body
from mountain_goat.codegen.builder import Function, Index
from mountain_goat.codegen.cpu import swapped
from mountain_goat.codegen.cpu.blocking import Blocking
from mountain_goat.codegen.cpu.microkernels import Operands, Tile, depth_blocks
from mountain_goat.codegen.cpu.rows import Row
from mountain_goat.codegen.indices import least, most, unravel
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.ir.sizes import Size, ceildiv, product

_TALLEST, _MOST_UNSWAPPED = 4, 2
_PANEL, _WIDEST = 32, 1024
"""The columns in a unit of work, and the most that are done together."""

Factors = Callable[[list[Index], Index], tuple[Matrix, Matrix]]


def count_units(body: Body) -> Size:
    shape = body.kernel.shape
    return product(shape[:-2]) * ceildiv(shape[-1], _PANEL)


def scratch_elements(blocking: Blocking) -> int:
    packed = swapped.scratch_elements(blocking.few_rows, blocking.depth, blocking.tile.lanes)
    return blocking.few_rows * _WIDEST + packed * blocking.swaps


def emit_few_rows(
    body: Body, blocking: Blocking, factors: Factors, begin: Index, end: Index
) -> None:
    code, kernel, (*batch, rows, columns) = body.code, body.kernel, body.shape
    assert kernel.factors
    depth, stored = body.frame.size(kernel.factors.depth), kernel.factors.result
    for number, start, width in _ranges(code, columns, begin, end):
        bases = body.advanced(body.bases(unravel(number, batch)), [start], len(batch) + 1)
        type = factors(bases, 0)[0].type
        sums = Matrix(body.scratch, type, _WIDEST, 1)
        if stored is not None:
            sums = Matrix(code.index(bases[stored]), type, body.strides[stored][-2], 1)
        blocks = partial(_depth_blocks, code, partial(factors, bases), sums, depth, blocking)
        for swaps in code.either(code.index(rows) > _MOST_UNSWAPPED) if blocking.swaps else [False]:
            if swaps:
                spare = body.scratch.at(blocking.few_rows * _WIDEST, type)
                for operands in blocks():
                    swapped.multiply(operands, rows, width, blocking.tile.lanes, spare)
            else:
                tallest = _MOST_UNSWAPPED if blocking.swaps else _TALLEST
                transposes = kernel.factors.right_step == 1
                full = blocking.tile._replace(rows=tallest, transposes=transposes, streams=True)
                _in_place(code, full, blocks, rows, width)
        for row in code.loop(0, rows) if kernel.stores else ():
            Row(body).emit(body.advanced(bases, [row], len(batch)), width, sums.at(row, 0).start)


def _in_place(
    code: Function, full: Tile, blocks: Callable[[], Iterator[Operands]], rows: Index, width: Index
) -> None:
    for row, tile in _heights(code, full, rows):
        for column, apart, vectors, last in _widths(code, tile, width):
            for left, right, sums, steps, _, adds, _ in blocks():
                spread = right.at(0, column)._replace(across=right.across * apart)
                result = sums.at(row, column)._replace(across=apart)
                operands = Operands(left.at(row, 0), spread, result, steps, last, adds)
                tile._replace(vectors=vectors).multiply(operands)


def _depth_blocks(
    code: Function,
    factors: Callable[[Index], tuple[Matrix, Matrix]],
    sums: Matrix,
    depth: Index,
    blocking: Blocking,
) -> Iterator[Operands]:
    for done, steps, adds in depth_blocks(code, depth, blocking.depth):
        yield Operands(*factors(done), sums, steps, blocking.tile.lanes, adds)


def _ranges(
    code: Function, columns: Index, begin: Index, end: Index
) -> Iterator[tuple[Index, ...]]:
    """The units, as runs of neighbours: each one's matrix, first column and width."""
    run = most((columns + (_PANEL - 1)) // _PANEL, 1)
    for matrix in code.loop(begin // run, (end + run - 1) // run):
        stop = least((end - matrix * run) * _PANEL, columns)
        for start in code.loop(most(begin - matrix * run, 0) * _PANEL, stop, _WIDEST):
            yield matrix, start, least(stop - start, _WIDEST)


def _heights(code: Function, full: Tile, rows: Index) -> Iterator[tuple[Index, Tile]]:
    for row in code.loop(0, rows, full.rows):
        for height in range(1, full.rows + 1):
            with code.when(code.index(least(rows - row, full.rows)).equals(height)):
                vectors = min(_PANEL // full.lanes, 4 if height + full.transposes <= 3 else 2)
                yield row, full._replace(rows=height, vectors=vectors)


def _widths(code: Function, tile: Tile, width: Index) -> Iterator[tuple[Index, Index, int, Index]]:
    """Each tile's first column, how far apart its columns are, its vectors, and the lanes in the
    last. Deep columns come from memory, quickest if each lane has a long stream of them."""
    lanes = tile.lanes
    if tile.alternates:
        whole = width // lanes * lanes
        for column in code.loop(0, width // lanes):
            yield column, width // lanes, 1, lanes
    else:
        whole = width // tile.columns * tile.columns
        for column in code.loop(0, whole, tile.columns):
            yield column, 1, tile.vectors, lanes
    for column in code.loop(whole, width, lanes):
        yield column, 1, 1, least(width - column, lanes)
