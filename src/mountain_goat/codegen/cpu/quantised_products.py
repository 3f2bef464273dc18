"""Products of rows that were rounded to bytes, and a transposed matrix in bands of blocks.

A few rows read the blocks straight from memory. For more, some columns are first decoded into the
second-level cache, where tiles of rows pass over them.
"""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial

from mountain_goat.codegen.blocks import Fields
from mountain_goat.codegen.bodies import Body, LaunchInfo
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.cpu import amx
from mountain_goat.codegen.cpu.blocking import even_share
from mountain_goat.codegen.cpu.int8_dots import Dots
from mountain_goat.codegen.cpu.quantised_tiles import (
    STEP,
    STREAMS,
    BlockTile,
    define_decoder,
    define_streams,
    define_tile,
)
from mountain_goat.codegen.cpu.rows import Row
from mountain_goat.codegen.indices import known, least, most, unravel
from mountain_goat.codegen.llvm_types import FLOAT, I8, I32
from mountain_goat.codegen.target import Target
from mountain_goat.formats import ROUNDED_FACTOR
from mountain_goat.ir.sizes import Size, bound_of, ceildiv, floordiv, product
from mountain_goat.schedule.kernels import Kernel
from mountain_goat.schedule.narrow import SPARE_ROWS

_ROWS = 6
_FEW_ROWS = 2
_USUAL_DEPTH = 2048


def choose_tile(kernel: Kernel, target: Target) -> BlockTile:
    assert kernel.factors
    format, lanes = kernel.accesses[kernel.factors.right].format, target.vector_bytes // 4
    assert format and format.coding
    dots = Dots("unsigned" if target.dots == "amx" else target.dots, format.coding.bits)
    centred = target.dots == "amx" and format.coding.group == STEP
    rows = bound_of(product(kernel.shape[:-1]))
    if isinstance(rows, int) and rows <= _FEW_ROWS:
        return BlockTile(format, dots, 1, format.band // lanes, lanes, format.band, centred)
    shape = (lanes, 1) if centred else (_ROWS, 2 // dots.planes)
    tile = BlockTile(format, dots, *shape, lanes, 0, centred)
    assert tile.rows <= SPARE_ROWS
    depth = kernel.factors.depth if isinstance(kernel.factors.depth, int) else _USUAL_DEPTH
    column_bytes = max(depth // tile.coding.group, 1) * tile.group_words * 4
    unit = max(format.band, tile.columns)
    width = max(1, target.second_cache // 2 // column_bytes // unit) * unit
    if isinstance(columns := kernel.shape[-1], int):
        width = even_share(columns, width, unit)
    return tile._replace(width=width)


def emit_block_product(body: Body) -> LaunchInfo:
    emitter = _Product(body)
    if not emitter.tile.decodes:
        return emitter.streamed()
    with amx.configured(body.code, STEP // 4) if emitter.tile.centred else nullcontext():
        return emitter.decoded()


class _Product:
    def __init__(self, body: Body) -> None:
        code, kernel, factors = body.code, body.kernel, body.kernel.factors
        assert factors
        self.body, self.depth, self.rows = body, factors.depth, product(kernel.shape[:-1])
        self.tile = tile = choose_tile(kernel, code.module.target)
        self.name = f"{tile.format.name}.{tile.rows}x{tile.columns}"
        self.left, self.matrix = (
            code.index(body.origins[x]) for x in (factors.left, factors.right)
        )
        self.steps, self.blocks = (
            body.frame.size(floordiv(factors.depth, n)) for n in (STEP, tile.format.block)
        )
        self.pitch = body.strides[factors.right][-1]
        """The blocks in a row of the matrix's buffer, of which the product may read only some."""
        self.across = ceildiv(kernel.shape[-1], tile.width)

    def streamed(self) -> LaunchInfo:
        """A unit is a band. A thread cuts its own into a few runs, and reads those side by side."""
        body, code, tile = self.body, self.body.code, self.tile
        each = (body.end - body.begin + (STREAMS - 1)) // STREAMS
        for first in code.loop(body.begin, body.begin + each):
            bands, start = (body.end - first + each - 1) // each, first * tile.width
            matrix = Fields.of(self.matrix, tile.format, self.pitch, start, 0).start
            for row in code.loop(0, body.frame.size(self.rows)):
                place = (
                    self._row(row),
                    self.blocks,
                    matrix,
                    bands,
                    each * tile.width * self.pitch,
                    body.scratch,
                )
                code.call_outlined(f"streams.{self.name}", partial(define_streams, tile), *place)
                for band in code.loop(0, bands):
                    self._finish(row, start + band * each * tile.width, band)
        return LaunchInfo(self.across, self._work(4), STREAMS * tile.width * 4)

    def decoded(self) -> LaunchInfo:
        """A unit is a tile of rows by the columns that are decoded together."""
        body, code, tile, size = self.body, self.body.code, self.tile, self.body.frame.size
        column_words = floordiv(self.depth, tile.coding.group) * tile.group_words
        decoded, tiles = (
            body.scratch.at(tile.rows * tile.width, FLOAT),
            ceildiv(self.rows, tile.rows),
        )
        # A matrix unit's tile has more rows than there are registers for their addresses.
        built_in = known(self.steps) if tile.centred else None
        name, run = f"tile.{self.name}.{built_in or 0}", size(tiles)
        for group in code.loop(body.begin // run, (body.end - 1) // run + 1):
            start = group * tile.width
            columns = self._columns(start)
            for column in code.loop(0, columns, tile.columns):
                panel = decoded.at(column * size(column_words), I32)
                arguments = (
                    self.matrix,
                    self.pitch,
                    self.blocks,
                    start + column,
                    body.shape[-1] - 1,
                    panel,
                )
                code.call_outlined(f"decode.{self.name}", partial(define_decoder, tile), *arguments)
            first, end = most(body.begin - group * run, 0), least(body.end - group * run, run)
            for row in code.loop(first * tile.rows, end * tile.rows, tile.rows):
                for column in code.loop(0, columns, tile.columns):
                    panel = decoded.at(column * size(column_words), I32)
                    sums = body.scratch.at(column, FLOAT)
                    place = self._row(row), self.steps, panel, sums, tile.width
                    code.call_outlined(name, partial(define_tile, tile, built_in), *place)
                for offset in code.loop(0, least(size(self.rows) - row, tile.rows)):
                    self._finish(row + offset, start, offset)
        scratch = (column_words + tile.rows) * tile.width * 4
        return LaunchInfo(self.across * tiles, self._work(40 if tile.centred else 24), scratch)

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
