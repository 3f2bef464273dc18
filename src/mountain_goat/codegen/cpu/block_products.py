"""Products of rows that were rounded to bytes, and a transposed matrix in bands of blocks.

Each lane works on a column of the result, so nothing is summed across lanes. A few rows read the
blocks straight from memory. For more, some columns are first decoded into the second-level cache,
where tiles of rows pass over them. Either way a result is summed group by group, to the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from mountain_goat.codegen import memory
from mountain_goat.codegen.blocks import SCALE_AT, SUMS_AT, Fields
from mountain_goat.codegen.bodies import Demands
from mountain_goat.codegen.builder import Function, Index, Value, Variable
from mountain_goat.codegen.cpu.bodies import CpuBody
from mountain_goat.codegen.cpu.dots import Dots
from mountain_goat.codegen.cpu.rows import Row
from mountain_goat.codegen.indices import least, most, unravel
from mountain_goat.codegen.llvm_types import FLOAT, I8, I32
from mountain_goat.codegen.target import Target
from mountain_goat.formats import ROUNDED_FACTOR, Coding, Format
from mountain_goat.ir.sizes import bound_of, ceildiv, floordiv, product
from mountain_goat.schedule.kernels import Kernel

_STEP = ROUNDED_FACTOR.block
_ROWS = 6
_FEW_ROWS = 2
_BYTES_AHEAD = 2048
_USUAL_DEPTH = 2048


class BlockTile(NamedTuple):
    format: Format
    dots: Dots
    rows: int
    vectors: int
    lanes: int
    width: int
    """Columns that are decoded together."""

    def __str__(self) -> str:
        how = f"blocks of {self.width} columns" if self.decodes else "streamed"
        return f"8-bit by {self.format.name} tiles of {self.rows}x{self.columns}, {how}"

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def decodes(self) -> bool:
        return self.rows > 1

    @property
    def coding(self) -> Coding:
        assert self.format.coding
        return self.format.coding

    @property
    def group_words(self) -> int:
        """For each decoded column: its codes, its scale and its offset."""
        return self.coding.group // 4 * self.dots.planes + 2


def choose_tile(kernel: Kernel, target: Target) -> BlockTile:
    assert kernel.factors
    format, lanes = kernel.accesses[kernel.factors.right].format, target.vector_bytes // 4
    assert format and format.coding
    dots, rows = Dots(target.dots, format.coding.bits), bound_of(product(kernel.shape[:-1]))
    if isinstance(rows, int) and rows <= _FEW_ROWS:
        return BlockTile(format, dots, 1, format.band // lanes, lanes, format.band)
    tile = BlockTile(format, dots, _ROWS, 2 // dots.planes, lanes, 0)
    depth = kernel.factors.depth if isinstance(kernel.factors.depth, int) else _USUAL_DEPTH
    column_bytes = max(depth // tile.coding.group, 1) * tile.group_words * 4
    unit = max(format.band, tile.columns)
    return tile._replace(width=max(1, target.second_cache // 2 // column_bytes // unit) * unit)


class _Group(NamedTuple):
    """One group of depth, in one vector of columns. An element is `code * scale + offset`."""

    planes: Callable[[int], list[Value]]
    factors: Callable[[], Sequence[Value]]


def _from_blocks(tile: BlockTile, fields: Fields, group: int) -> _Group:
    coding = tile.coding

    def factors() -> Sequence[Value]:
        scale = coding.scale(fields, group)
        offset = scale * (tile.dots.shift - coding.zero)
        return scale, offset + coding.minimum(fields, group) if coding.minimum else offset

    first = group * coding.group // 4
    return _Group(lambda four: tile.dots.split(coding.codes(fields, first + four)), factors)


def _word_at(tile: BlockTile, panel: Value, group: Index, vector: int, word: int) -> Value:
    start = panel.at(group * (tile.group_words * tile.columns), I32)
    return start.at(word * tile.columns + vector * tile.lanes, I32)


def _from_panel(tile: BlockTile, panel: Value, group: Index, vector: int) -> _Group:
    start, planes = _word_at(tile, panel, group, vector, 0), tile.dots.planes

    def word(index: int) -> Value:
        return start.at(index * tile.columns, I32).load(I32.times(tile.lanes))

    return _Group(
        lambda four: [word(four * planes + plane) for plane in range(planes)],
        lambda: [word(tile.group_words - back).seen_as("float") for back in (2, 1)],
    )


def _fetch_ahead(tile: BlockTile, fields: Fields) -> None:
    for line in range(0, tile.format.bytes * tile.format.band, memory.LINE):
        memory.prefetch(fields.start.at(_BYTES_AHEAD + line, I8))


def _define_decoder(tile: BlockTile, code: Function) -> None:
    matrix, blocks, column, last, panel = code.arguments
    coding, groups = tile.coding, tile.format.block // tile.coding.group
    for block in code.loop(0, blocks):
        for vector in range(tile.vectors):
            # A tile may be wider than a band, and so overhang the last one.
            first = column + vector * tile.lanes
            fields = Fields.of(matrix, tile.format, blocks, (first <= last).select(first, 0), block)
            if not vector:
                _fetch_ahead(tile, fields)
            for group in range(groups):
                source = _from_blocks(tile, fields._replace(lanes=tile.lanes), group)
                codes = [plane for i in range(coding.group // 4) for plane in source.planes(i)]
                start = _word_at(tile, panel, block * groups + group, vector, 0)
                for word, value in enumerate((*codes, *source.factors())):
                    start.at(word * tile.columns, I32).store(value)


def _add_group(
    tile: BlockTile,
    columns: list[_Group],
    rows: list[Value],
    half: int,
    totals: list[list[Variable]],
) -> None:
    """`rows` are blocks of the rounded factor, of which a group takes all, or just this half."""
    dots, fours = tile.dots, tile.coding.group // 4
    wholes: dict[tuple[int, int], Value] = {}
    for first in range(0, fours, dots.chain):
        partials: dict[tuple[int, int, int], Value] = {}
        for four in range(first, min(first + dots.chain, fours)):
            vectors = [column.planes(four) for column in columns]
            for i, row in enumerate(rows):
                other = row.at(half * fours + four, I32).load(I32).splat(tile.lanes)
                for j, planes in enumerate(vectors):
                    for k, plane in enumerate(planes):
                        partials[i, j, k] = dots.add(partials.get((i, j, k)), plane, other)
        for i, j in ((i, j) for i, j, k in partials if not k):
            whole = dots.total([partials[i, j, k] for k in range(dots.planes)])
            wholes[i, j] = wholes[i, j] + whole if first else whole
    factors = [column.factors() for column in columns]
    sum_at = SUMS_AT + (4 + 4 * half) * (tile.coding.group < _STEP)
    for i, row in enumerate(rows):
        row_scale, row_sum = (row.at(at, I8).load(FLOAT) for at in (SCALE_AT, sum_at))
        for j, (scale, offset) in enumerate(factors):
            dot = wholes[i, j].cast("sitofp", FLOAT.scalar) * row_scale
            totals[i][j].value = dot.fma(scale, offset.fma(row_sum, totals[i][j].value))


def _define_tile(tile: BlockTile, code: Function) -> None:
    """`right` is a decoded panel, or else a band."""
    left, steps, right, sums, width = code.arguments
    zero, format = code.constant(FLOAT.times(tile.lanes), 0), tile.format
    totals = [[code.variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]
    starts = [left.at(steps * (row * ROUNDED_FACTOR.bytes), I8) for row in range(tile.rows)]
    together, halves = 1 if tile.decodes else format.block // _STEP, _STEP // tile.coding.group
    for block in code.loop(0, steps // together):
        fields = Fields.of(right, format, 0, 0, block)._replace(lanes=tile.lanes)
        if not tile.decodes:
            _fetch_ahead(tile, fields)
        for group in range(together * halves):
            columns = [
                _from_panel(tile, right, block * halves + group, vector)
                if tile.decodes
                else _from_blocks(tile, fields._replace(row=vector * tile.lanes), group)
                for vector in range(tile.vectors)
            ]
            at = (block * together + group // halves) * ROUNDED_FACTOR.bytes
            _add_group(tile, columns, [x.at(at, I8) for x in starts], group % halves, totals)
    for row, vectors in enumerate(totals):
        for vector, total in enumerate(vectors):
            sums.at(width * row + vector * tile.lanes, FLOAT).store(total.value)


def emit_block_product(body: CpuBody) -> Demands:
    code, kernel, factors = body.code, body.kernel, body.kernel.factors
    assert factors
    tile, size = choose_tile(kernel, code.module.target), body.frame.size
    name, all_rows = f"{tile.format.name}.{tile.rows}x{tile.columns}", product(kernel.shape[:-1])
    left, matrix = (code.index(body.origins[side]) for side in (factors.left, factors.right))
    steps, blocks = (size(floordiv(factors.depth, n)) for n in (_STEP, tile.format.block))
    column_words = floordiv(factors.depth, tile.coding.group) * tile.group_words * tile.decodes
    sums, decoded = body.scratch, body.scratch.at(tile.rows * tile.width, FLOAT)
    tiles, across = ceildiv(all_rows, tile.rows), ceildiv(kernel.shape[-1], tile.width)

    run = size(tiles)
    for group in code.loop(body.begin // run, (body.end - 1) // run + 1):
        start = group * tile.width
        columns = (
            tile.width
            if across * tile.width == kernel.shape[-1]
            else least(body.shape[-1] - start, tile.width)
        )
        for column in code.loop(0, columns, tile.columns) if tile.decodes else ():
            panel = decoded.at(column * size(column_words), I32)
            arguments = matrix, blocks, start + column, body.shape[-1] - 1, panel
            code.share(f"decode.{name}", partial(_define_decoder, tile), *arguments)
        for index in code.loop(
            most(body.begin - group * run, 0), least(body.end - group * run, run)
        ):
            row = index * tile.rows
            rows = left.at(row * steps * ROUNDED_FACTOR.bytes, I8)
            for column in code.loop(0, columns, tile.columns):
                right = (
                    decoded.at(column * size(column_words), I32)
                    if tile.decodes
                    else Fields.of(matrix, tile.format, blocks, start, 0).start
                )
                place = rows, steps, right, sums.at(column, FLOAT), tile.width
                code.share(f"tile.{name}", partial(_define_tile, tile), *place)
            for offset in code.loop(0, least(size(all_rows) - row, tile.rows)):
                bases = body.bases([*unravel(row + offset, body.shape[:-1]), start])
                Row(body).emit(bases, columns, sums.at(offset * tile.width, FLOAT))
    work = ceildiv(all_rows * kernel.shape[-1] * factors.depth, 24 if tile.decodes else 4)
    return Demands(across * tiles, work + body.work(), (column_words + tile.rows) * tile.width * 4)
