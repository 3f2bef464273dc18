"""Products of rows that were rounded to bytes, and a transposed matrix in bands of blocks.

A few rows read the blocks straight from memory, in one pass. For more, some columns are first
decoded into the second-level cache, where tiles of rows pass over them. If the rows are counted
only while running, so is the way chosen.
"""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial

from mountain_goat.codegen.blocks import Fields
from mountain_goat.codegen.bodies import Body, LaunchInfo
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.cpu import amx
from mountain_goat.codegen.cpu.int8_dots import Dots
from mountain_goat.codegen.cpu.quantised_tiles import (
    STEP,
    BlockTile,
    define_decoder,
    define_streams,
    define_tile,
)
from mountain_goat.codegen.cpu.rows import Row
from mountain_goat.codegen.indices import known, least, most, round_up, unravel
from mountain_goat.codegen.llvm_types import FLOAT, I8, I32
from mountain_goat.codegen.target import Target
from mountain_goat.formats import ROUNDED_FACTOR
from mountain_goat.ir.sizes import bound_of, ceildiv, floordiv, product
from mountain_goat.schedule.kernels import Kernel
from mountain_goat.schedule.narrow import SPARE_ROWS

_TILE_ROWS = 6
_FEW_ROWS, _FEW_FOR_AMX = 16, 4
_ROWS_IN_A_UNIT = 288
_STREAMED_WIDTH = 1024
_SUMS_PITCH = _STREAMED_WIDTH + 16
"""Rows that lie a power of two apart would share sets of the cache."""
_USUAL_DEPTH = 2048


def choose_tile(kernel: Kernel, target: Target) -> BlockTile:
    assert kernel.factors
    format, lanes = kernel.accesses[kernel.factors.right].format, target.vector_bytes // 4
    assert format and format.coding
    dots = Dots("unsigned" if target.dots == "amx" else target.dots, format.coding.bits)
    centred = target.dots == "amx" and format.coding.group == STEP
    shape = (lanes, 1) if centred else (_TILE_ROWS, 2 // dots.planes)
    tile = BlockTile(format, dots, *shape, lanes, centred, _FEW_FOR_AMX if centred else _FEW_ROWS)
    assert tile.rows <= SPARE_ROWS
    rows = bound_of(product(kernel.shape[:-1]))
    if isinstance(rows, int) and rows <= tile.few:
        return tile
    depth = kernel.factors.depth if isinstance(kernel.factors.depth, int) else _USUAL_DEPTH
    column_bytes = max(depth // tile.coding.group, 1) * tile.group_words * 4
    width = max(1, target.second_cache // 2 // column_bytes // tile.unit) * tile.unit
    return tile._replace(
        width=width, few=0 if isinstance(product(kernel.shape[:-1]), int) else tile.few
    )


def emit_block_product(body: Body) -> LaunchInfo:
    return _Product(body).emit()


class _Product:
    """A unit of work is a band or two of columns, by some hundreds of rows."""

    def __init__(self, body: Body) -> None:
        code, kernel, factors = body.code, body.kernel, body.kernel.factors
        assert factors
        self.body, self.code = body, code
        self.depth, self.rows = factors.depth, product(kernel.shape[:-1])
        self.tile = tile = choose_tile(kernel, code.module.target)
        self.left, self.matrix = (
            code.index(body.origins[x]) for x in (factors.left, factors.right)
        )
        self.steps, self.blocks = (
            body.frame.size(floordiv(factors.depth, n)) for n in (STEP, tile.format.block)
        )
        self.pitch = body.strides[factors.right][-1]
        """The blocks in a row of the matrix's buffer, of which the product may read only some."""
        self.column_words = floordiv(self.depth, tile.coding.group) * tile.group_words

    def emit(self) -> LaunchInfo:
        body, code, tile, size = self.body, self.code, self.tile, self.body.frame.size
        across, down = (
            ceildiv(body.kernel.shape[-1], tile.unit),
            ceildiv(self.rows, _ROWS_IN_A_UNIT),
        )
        rows, run = size(self.rows), size(across)
        each = rows if down == 1 else round_up((rows - 1) // most(size(down), 1) + 1, tile.rows)
        for part in [0] if down == 1 else code.loop(body.begin // run, (body.end - 1) // run + 1):
            start = most(body.begin - part * run, 0) * tile.unit
            end = least((body.end - part * run) * tile.unit, body.shape[-1])
            first, count = part * each, least(rows - part * each, each)
            is_open = tile.few and tile.width
            for streams in code.either(code.index(rows) <= tile.few) if is_open else [tile.few]:
                (self._streamed if streams else self._decoded)(first, count, start, end)
        decoding = (self.column_words + tile.rows) * tile.width
        # Reading the matrix takes as long as the arithmetic of a few rows.
        terms = (self.rows + 6) * body.kernel.shape[-1] * self.depth
        work = ceildiv(terms, 40 if tile.centred and tile.width else 24) + body.work()
        return LaunchInfo(across * down, work, (decoding + tile.few * _SUMS_PITCH) * 4)

    def _streamed(self, first_row: Index, rows: Index, begin: Index, end: Index) -> None:
        """The bands are cut into a few runs, which are read side by side."""
        body, code, tile, band = self.body, self.code, self.tile, self.tile.format.band
        for start in code.loop(begin, end, _STREAMED_WIDTH):
            columns = least(end - start, _STREAMED_WIDTH)
            bands = (columns + (band - 1)) // band
            each = (bands - 1) // code.module.target.streams + 1
            for first in code.loop(0, each):
                matrix = Fields.of(self.matrix, tile.format, self.pitch, start + first * band, 0)
                runs = matrix.start, (bands - first + each - 1) // each, each * band, self.pitch
                sums = body.scratch.at(first * band, FLOAT)
                place = self._row(first_row), rows, self.blocks, *runs, sums
                is_open = known(rows) is None
                for alone in code.either(code.index(rows).equals(1)) if is_open else [rows == 1]:
                    name = f"streams.{tile.format.name}{'.alone' * alone}"
                    code.call_outlined(
                        name, partial(define_streams, tile, alone, _SUMS_PITCH), *place
                    )
            self._finish(first_row, rows, start, columns, _SUMS_PITCH)

    def _decoded(self, first_row: Index, rows: Index, begin: Index, end: Index) -> None:
        body, code, tile = self.body, self.code, self.tile
        decoded = body.scratch.at(tile.rows * tile.width, FLOAT)
        words, name = (
            body.frame.size(self.column_words),
            f"{tile.format.name}.{tile.rows}x{tile.columns}",
        )
        # A matrix unit's tile has more rows than there are registers for their addresses.
        built_in = known(self.steps) if tile.centred else None
        with amx.configured(code, STEP // 4) if tile.centred else nullcontext():
            for start in code.loop(begin, end, tile.width):
                columns = least(end - start, tile.width)
                for column in code.loop(0, columns, tile.columns):
                    source = (
                        self.matrix,
                        self.pitch,
                        self.blocks,
                        start + column,
                        body.shape[-1] - 1,
                    )
                    panel = decoded.at(column * words, I32)
                    code.call_outlined(
                        f"decode.{name}", partial(define_decoder, tile), *source, panel
                    )
                for row in code.loop(first_row, first_row + rows, tile.rows):
                    for column in code.loop(0, columns, tile.columns):
                        panel, sums = (
                            decoded.at(column * words, I32),
                            body.scratch.at(column, FLOAT),
                        )
                        place = self._row(row), self.steps, panel, sums, tile.width
                        define = partial(define_tile, tile, built_in)
                        code.call_outlined(f"tile.{name}.{built_in or 0}", define, *place)
                    height = least(first_row + rows - row, tile.rows)
                    self._finish(row, height, start, columns, tile.width)

    def _row(self, row: Index) -> Value:
        return self.left.at(row * self.steps * ROUNDED_FACTOR.bytes, I8)

    def _finish(self, first: Index, rows: Index, start: Index, columns: Index, pitch: int) -> None:
        """Run the epilogue on the sums."""
        body = self.body
        for row in self.code.loop(0, rows):
            bases = body.bases([*unravel(first + row, body.shape[:-1]), start])
            Row(body).emit(bases, columns, body.scratch.at(row * pitch, FLOAT))
