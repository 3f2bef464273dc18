"""A product whose rows are counted only while running, for when they turn out to be few.

Packing the right factor would then cost more than the arithmetic, so it is read where it lies. Each
result is summed in just the order that `products.py` has for many rows, so a row gets the same bits
however many others there are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from mountain_goat.codegen.bodies import Body
from mountain_goat.codegen.builder import Index
from mountain_goat.codegen.cpu.blocking import Blocking
from mountain_goat.codegen.cpu.microkernels import Operands, Tile
from mountain_goat.codegen.cpu.rows import Row
from mountain_goat.codegen.indices import known, least, most, unravel
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.ir.sizes import Size, ceildiv, product

_TALLEST = 4
_PANEL = 32
"""The columns in a unit of work."""

Factors = Callable[[list[Index], Index], tuple[Matrix, Matrix]]


def count_units(body: Body) -> Size:
    shape = body.kernel.shape
    return product(shape[:-2]) * ceildiv(shape[-1], _PANEL)


def scratch_elements(blocking: Blocking) -> int:
    return blocking.few_rows * _PANEL


def emit_few_rows(
    body: Body, blocking: Blocking, factors: Factors, begin: Index, end: Index
) -> None:
    code, kernel, (*batch, rows, columns) = body.code, body.kernel, body.shape
    assert kernel.factors
    depth, stored = body.frame.size(kernel.factors.depth), kernel.factors.result
    for unit in code.loop(begin, end):
        *indices, panel = unravel(unit, [*batch, (columns + (_PANEL - 1)) // _PANEL])
        bases = body.advanced(body.bases(indices), [panel * _PANEL], len(batch) + 1)
        is_even = (known(columns) or 1) % _PANEL == 0
        width = _PANEL if is_even else least(columns - panel * _PANEL, _PANEL)
        type = factors(bases, 0)[0].type
        sums = Matrix(body.scratch, type, _PANEL, 1)
        if stored is not None:
            sums = Matrix(code.index(bases[stored]), type, body.strides[stored][-2], 1)
        for row, column, tile, last in _tiles(body, blocking.tile, width):
            for done in code.loop(0, most(depth, 1), blocking.depth):
                (left, right), steps = factors(bases, done), least(depth - done, blocking.depth)
                adds = done != 0 if isinstance(done, int) else done > 0
                # If the columns follow one another, this goes through the next tile's in order.
                following = right.at(done * (tile.columns - 1), column + tile.columns).start
                matrices = left.at(row, 0), right.at(0, column), sums.at(row, column)
                operands = Operands(*matrices, steps, last, adds, ahead=following)
                tile._replace(transposes=known(right.down) == 1).multiply(operands)
        for row in code.loop(0, rows) if kernel.stores else ():
            Row(body).emit(body.advanced(bases, [row], len(batch)), width, sums.at(row, 0).start)


def _tiles(body: Body, full: Tile, width: Index) -> Iterator[tuple[Index, Index, Tile, Index]]:
    """Cover the rows and `width` columns: each tile's corner, and the lanes in its last vector."""
    code, rows, lanes = body.code, body.shape[-2], full.lanes
    for row in code.loop(0, rows, _TALLEST):
        for height in range(1, _TALLEST + 1):
            # Deep columns are streams from memory, which is best with few of them.
            vectors = 1 if full.alternates else min(_PANEL // lanes, 4 if height <= 2 else 2)
            tile = full._replace(rows=height, vectors=vectors)
            whole = width // tile.columns * tile.columns
            with code.when(code.index(least(rows - row, _TALLEST)).equals(height)):
                for column in code.loop(0, whole, tile.columns):
                    yield row, column, tile, lanes
                for column in code.loop(whole, width, lanes):
                    yield row, column, tile._replace(vectors=1), least(width - column, lanes)
