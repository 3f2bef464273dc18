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
from mountain_goat.ir.sizes import Size, bound_of, ceildiv, floordiv, product
from mountain_goat.schedule.kernels import Kernel

_STEP = ROUNDED_FACTOR.block
_ROWS = 6
_FEW_ROWS = 2
_STREAMS = 4
"""A core gets half as much again from memory with four streams as with one."""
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
    left, steps, panel, sums, width = code.arguments
    zero, halves = code.constant(FLOAT.times(tile.lanes), 0), _STEP // tile.coding.group
    totals = [[code.variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]
    starts = [left.at(steps * (row * ROUNDED_FACTOR.bytes), I8) for row in range(tile.rows)]
    for step in code.loop(0, steps):
        for half in range(halves):
            group = step * halves + half
            columns = [_from_panel(tile, panel, group, vector) for vector in range(tile.vectors)]
            rows = [start.at(step * ROUNDED_FACTOR.bytes, I8) for start in starts]
            _add_group(tile, columns, rows, half, totals)
    for row, vectors in enumerate(totals):
        for vector, total in enumerate(vectors):
            sums.at(width * row + vector * tile.lanes, FLOAT).store(total.value)


def _define_streams(tile: BlockTile, code: Function) -> None:
    """One row times some bands that lie `apart` rows apart, a block of each in turn."""
    left, blocks, matrix, bands, apart, sums = code.arguments
    format, halves = tile.format, _STEP // tile.coding.group
    type, together = FLOAT.times(tile.lanes), format.block // _STEP
    sums.store(code.constant(FLOAT.times(_STREAMS * format.band), 0))
    for block in code.loop(0, blocks):
        for band in code.loop(0, bands):
            start = matrix.at((band * apart * blocks + block * format.band) * format.bytes, I8)
            fields = [
                Fields(start, format, row, tile.lanes) for row in range(0, format.band, tile.lanes)
            ]
            _fetch_ahead(tile, fields[0])
            places = [sums.at(band * format.band + each.row, FLOAT) for each in fields]
            totals = [code.variable(place.load(type)) for place in places]
            for group in range(together * halves):
                columns = [_from_blocks(tile, each, group) for each in fields]
                row = left.at((block * together + group // halves) * ROUNDED_FACTOR.bytes, I8)
                _add_group(tile, columns, [row], group % halves, [totals])
            for place, total in zip(places, totals):
                place.store(total.value)


def emit_block_product(body: CpuBody) -> Demands:
    emitter = _Product(body)
    return emitter.decoded() if emitter.tile.decodes else emitter.streamed()


class _Product:
    def __init__(self, body: CpuBody) -> None:
        code, kernel, factors = body.code, body.kernel, body.kernel.factors
        assert factors
        self.body, self.depth, self.rows = body, factors.depth, product(kernel.shape[:-1])
        self.tile = tile = choose_tile(kernel, code.module.target)
        self.name = f"{tile.format.name}.{tile.rows}x{tile.columns}"
        self.left, self.matrix = (
            code.index(body.origins[x]) for x in (factors.left, factors.right)
        )
        self.steps, self.blocks = (
            body.frame.size(floordiv(factors.depth, n)) for n in (_STEP, tile.format.block)
        )
        self.across = ceildiv(kernel.shape[-1], tile.width)

    def streamed(self) -> Demands:
        """A unit is a band. A thread cuts its own into a few runs, and reads those side by side."""
        body, code, tile = self.body, self.body.code, self.tile
        each = (body.end - body.begin + (_STREAMS - 1)) // _STREAMS
        for first in code.loop(body.begin, body.begin + each):
            bands, start = (body.end - first + each - 1) // each, first * tile.width
            matrix = Fields.of(self.matrix, tile.format, self.blocks, start, 0).start
            for row in code.loop(0, body.frame.size(self.rows)):
                place = self._row(row), self.blocks, matrix, bands, each * tile.width, body.scratch
                code.share(f"streams.{self.name}", partial(_define_streams, tile), *place)
                for band in code.loop(0, bands):
                    self._finish(row, start + band * each * tile.width, band)
        return Demands(self.across, self._work(4), _STREAMS * tile.width * 4)

    def decoded(self) -> Demands:
        """A unit is a tile of rows by the columns that are decoded together."""
        body, code, tile, size = self.body, self.body.code, self.tile, self.body.frame.size
        column_words = floordiv(self.depth, tile.coding.group) * tile.group_words
        decoded, tiles = (
            body.scratch.at(tile.rows * tile.width, FLOAT),
            ceildiv(self.rows, tile.rows),
        )
        run = size(tiles)
        for group in code.loop(body.begin // run, (body.end - 1) // run + 1):
            start = group * tile.width
            columns = self._columns(start)
            for column in code.loop(0, columns, tile.columns):
                panel = decoded.at(column * size(column_words), I32)
                arguments = self.matrix, self.blocks, start + column, body.shape[-1] - 1, panel
                code.share(f"decode.{self.name}", partial(_define_decoder, tile), *arguments)
            first, end = most(body.begin - group * run, 0), least(body.end - group * run, run)
            for row in code.loop(first * tile.rows, end * tile.rows, tile.rows):
                for column in code.loop(0, columns, tile.columns):
                    panel = decoded.at(column * size(column_words), I32)
                    sums = body.scratch.at(column, FLOAT)
                    place = self._row(row), self.steps, panel, sums, tile.width
                    code.share(f"tile.{self.name}", partial(_define_tile, tile), *place)
                for offset in code.loop(0, least(size(self.rows) - row, tile.rows)):
                    self._finish(row + offset, start, offset)
        scratch = (column_words + tile.rows) * tile.width * 4
        return Demands(self.across * tiles, self._work(24), scratch)

    def _row(self, row: Index) -> Value:
        return self.left.at(row * self.steps * ROUNDED_FACTOR.bytes, I8)

    def _columns(self, start: Index) -> Index:
        is_even = self.across * self.tile.width == self.body.kernel.shape[-1]
        return self.tile.width if is_even else least(self.body.shape[-1] - start, self.tile.width)

    def _finish(self, row: Index, start: Index, line: Index) -> None:
        """Run the epilogue on one line of the sums."""
        body, sums = self.body, self.body.scratch.at(line * self.tile.width, FLOAT)
        bases = body.bases([*unravel(row, body.shape[:-1]), start])
        Row(body).emit(bases, self._columns(start), sums)

    def _work(self, each_cycle: int) -> Size:
        terms = self.rows * self.body.kernel.shape[-1] * self.depth
        return ceildiv(terms, each_cycle) + self.body.work()
