"""Matrix products (GEMM): the cache-blocking loops around the microkernel, and the epilogue.

A block of the right operand, packed where that pays, stays in L2 while tiles of rows pass over it.
The left operand is read in place, unless it is large and transposed. The epilogue runs on each
tile's rows as soon as they are complete. Every element is summed in order of depth, in blocks that
depend on the shape alone, so the result is the same for any number of threads.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

from mountain_goat.abi.step_table import Slot
from mountain_goat.codegen import memory
from mountain_goat.codegen.bodies import Body, LaunchInfo
from mountain_goat.codegen.builder import Index
from mountain_goat.codegen.cpu import amx, amx_tiles, bf16_pairs, few_rows
from mountain_goat.codegen.cpu.blocking import Shapes, choose_blocking
from mountain_goat.codegen.cpu.microkernels import DepthBlock, Operands, Tile, depth_blocks
from mountain_goat.codegen.cpu.packing import pack, packed
from mountain_goat.codegen.cpu.prefetch import QUEUE_BYTES, PrefetchCursor, PrefetchQueue
from mountain_goat.codegen.cpu.quantised_products import emit_block_product
from mountain_goat.codegen.cpu.rows import Row
from mountain_goat.codegen.indices import known, least, most, round_up, unravel
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import LLVM_TYPES, ONE
from mountain_goat.ir.sizes import Size, ceildiv, product

_ROWS_IN_A_SHARE = 256
_NARROW_STREAM = 8192
"""A stream adds to its sums over and over. With so few columns it keeps them to itself, since the
cache lines between two threads' columns would go back and forth."""
_STRIP_TILES = 8
"""Tiles of a transposed left factor that are packed together, so as to use whole cache lines."""


class _Block(NamedTuple):
    """Some tiles of rows by some columns, of one matrix in the batch."""

    batch: Index
    first_tile: Index
    end_tile: Index
    first_column: Index
    columns: Index


def emit_product(body: Body) -> LaunchInfo:
    return emit_block_product(body) if body.kernel.has_blocks else _Product(body).emit()


class _Product:
    def __init__(self, body: Body) -> None:
        kernel, target = body.kernel, body.code.module.target
        assert kernel.factors
        self.body, self.code = body, body.code
        self.factors = factors = kernel.factors
        element = kernel.accesses[factors.left].element
        self.type, self.itemsize = LLVM_TYPES[element], element.bytes
        *_, self.rows, self.columns = body.shape
        self.depth = body.frame.size(factors.depth)
        self.along = body.frame.size(factors.left_step), body.frame.size(factors.right_step)
        self.blocking = blocking = choose_blocking(Shapes.of(kernel), target)
        self.tile = tile = blocking.tile
        self.panel = tile.columns
        self.tiles: Size = ceildiv(kernel.shape[-2], tile.rows)
        lanes = tile.lanes
        self.uses_amx = tile == amx_tiles.AMX_TILE
        self.strip_tiles = _STRIP_TILES
        if self.uses_amx:  # A tile's rows of a plain left factor just fit the first-level cache.
            self.strip_tiles = 1 if factors.left_step == 1 else _STRIP_TILES // 2
        self.words = words = blocking.depth // 2 if tile.pairs else blocking.depth
        packed_right = round_up(words, lanes) * blocking.width * blocking.packs_right
        strip = (words + tile.rows + lanes) * round_up(self.strip_tiles * tile.rows, lanes)
        self.left_at = round_up(packed_right, 16)
        self.dotted_at = self.left_at + round_up(strip * blocking.packs_left, 16)
        self.queue_at = self.dotted_at + round_up(words * blocking.dotted, 16)
        self.sums_at = self.queue_at + QUEUE_BYTES // self.itemsize * any(blocking.prefetches)
        padded_columns = ceildiv(kernel.shape[-1], lanes) * lanes
        self.sums_width: Size = padded_columns if blocking.streams else blocking.width
        is_narrow = isinstance(padded_columns, int) and padded_columns <= _NARROW_STREAM
        self.sums_in_scratch = factors.result is None or (blocking.streams and is_narrow)

    def emit(self) -> LaunchInfo:
        body, code, shape = self.body, self.code, self.body.kernel.shape
        across = ceildiv(shape[-1], self.panel if self.blocking.streams else self.blocking.width)
        batches = product(shape[:-2])
        units = by_tiles = batches * across * self.tiles
        if few := self.blocking.few_rows:
            # The two ways cut the work differently. A thread does the same share of either.
            by_panels = few_rows.count_units(body)
            units = by_tiles * by_panels
            for is_few in code.either(code.index(self.rows) <= few):
                each = most(body.frame.size(by_tiles if is_few else by_panels), 1)
                begin, end = body.begin // each, body.end // each
                if is_few:
                    few_rows.emit_few_rows(body, self.blocking, self._factors, begin, end)
                else:
                    with code.when(begin < end):
                        self._emit_blocks(body.frame.size(across), begin, end)
        else:
            self._emit_blocks(body.frame.size(across), body.begin, body.end)
        work = batches * shape[-2] * ceildiv(shape[-1], self.tile.lanes) * self.factors.depth
        scratch = self.sums_at + self.tile.rows * self.sums_width * self.sums_in_scratch
        work = work * 4 if self.blocking.streams else ceildiv(work, 8 if self.uses_amx else 2)
        if few:  # Reading the right factor takes as long as the arithmetic of a few rows.
            work += batches * ceildiv(shape[-1], self.tile.lanes) * self.factors.depth * 2
            scratch += few_rows.scratch_elements(self.blocking)
        return LaunchInfo(units, work + body.work(), scratch * self.itemsize)

    def _emit_blocks(self, across: Index, begin: Index, end: Index) -> None:
        body, code = self.body, self.code
        with amx.configured(code) if self.uses_amx else nullcontext():
            for block in self._blocks(across, begin, end):
                matrices = body.bases(unravel(block.batch, body.shape[:-2]))
                bases = body.advanced(matrices, [block.first_column], len(body.shape) - 1)
                for part in depth_blocks(code, self.depth, self.blocking.depth):
                    self._depth_block(block, bases, part)

    def _blocks(self, across: Index, begin: Index, stop: Index) -> Iterator[_Block]:
        """Group this thread's units into blocks, each of which packs the right operand once."""
        streams, tiles = self.blocking.streams, self.body.frame.size(self.tiles)
        if not streams and known(across) != 1:
            yield from self._blocks_in_shares(across, tiles, begin, stop)
            return
        run = across if streams else tiles
        for batch in self.code.loop(begin // run, (stop - 1) // run + 1):
            first, end = most(begin - batch * run, 0), least(stop - batch * run, run)
            if streams:
                start = first * self.panel
                yield _Block(batch, 0, 1, start, least(end * self.panel, self.columns) - start)
            else:
                yield _Block(batch, *((0, 1) if known(run) == 1 else (first, end)), 0, self.columns)

    def _blocks_in_shares(
        self, across: Index, tiles: Index, begin: Index, stop: Index
    ) -> Iterator[_Block]:
        """If rows are many, each thread's units are whole rows, though it must then pack all of the
        right operand. Rows stay in the core that the kernels before and after give them to, and no
        two cores write side by side, where each would prefetch the other's cache lines away."""
        code, frame, width = self.code, self.body.frame, self.blocking.width
        matrices = most(frame.size(product(self.body.kernel.shape[:-2])), 1)
        is_shared = code.index(stop - begin) < matrices * across * tiles
        threads = is_shared.select(frame[Slot.THREADS], 1)
        enough = most(least(self.columns // 4, _ROWS_IN_A_SHARE), 1)
        shares = most(least(threads // matrices, self.rows // enough), 1)
        # Where whole blocks go round evenly, none is cut, which would pack it twice.
        count = code.index(across * shares)
        is_whole = (count * matrices % threads).equals(0) & (count >= 2 * threads)
        each, unit = (tiles + shares - 1) // shares, code.variable(begin)
        with code.forever() as leave_if:
            leave_if(unit.value >= stop)
            batch, within = unravel(unit.value, [0, across * tiles])
            share, within = unravel(within, [0, across * each])
            top = share * each
            height = least(each, tiles - top)
            column_block, first = unravel(within, [0, height])
            end = least(height, first + stop - unit.value)
            unit.value += end - first
            start, even = column_block * width, (known(self.columns) or 1) % width == 0
            columns = width if even else least(self.columns - start, width)
            with code.when(~is_whole | code.index(first).equals(0)):
                yield _Block(batch, top + first, top + is_whole.select(height, end), start, columns)

    def _depth_block(self, block: _Block, bases: list[Index], part: DepthBlock) -> None:
        """Add one block of depth to every tile of `block`."""
        body, code, type, tile, factors = self.body, self.code, self.type, self.tile, self.factors
        (done, depth, adds), (left, right) = part, self._factors(bases, part.done)
        steps, columns = self._steps(depth), block.columns - self.blocking.dotted
        dotted = Matrix(body.scratch.at(self.dotted_at, type), type, self.words, 1)
        for column in range(self.blocking.dotted):
            for step in code.loop(0, depth):
                dotted.at(column, step).store(0, ONE, right.at(step, columns + column).load(0, ONE))
        if tile.pairs:
            bf16_pairs.pack(
                right, depth, block.columns, lambda i, j: self._panel(steps, j).at(i, 0)
            )
        elif self.blocking.packs_right:
            pack(right, steps, columns, body.scratch, self.panel, tile.lanes, tile.alternates)

        for index in code.loop(block.first_tile, block.end_tile):
            row = index * tile.rows
            if self.blocking.packs_left:
                rows_of_left = self._packed_left(left, depth, index - block.first_tile, row)
            else:
                rows_of_left = left.at(row, 0)
            if self.sums_in_scratch:
                buffer = body.scratch.at(self.sums_at, type)
                sums = Matrix(buffer, type, body.frame.size(self.sums_width), 1)
            else:
                assert factors.result is not None
                sums = self._matrix(bases, factors.result, -2, 1).at(row, 0)
            is_single = self.tiles == 1 and known(self.rows)
            height = tile.rows if is_single else least(self.rows - row, tile.rows)
            prefetches = any(self.blocking.prefetches)
            prefetch = self._queue_prefetches(block, bases, part, index) if prefetches else None
            if self.uses_amx:
                extents = height, steps, block.columns
                amx_tiles.multiply(rows_of_left, body.scratch, sums, extents, adds, prefetch)
            for offset, rows in () if self.uses_amx else self._heights(height):
                matrices = rows_of_left.at(offset, 0), right, sums.at(offset, 0)
                operands = Operands(*matrices, steps, tile.lanes, adds, prefetch)
                (self._dots if tile.along_depth else self._tiles)(rows, columns, operands)
            if self.blocking.dotted:
                turned = dotted, rows_of_left.transposed, sums.at(0, columns).transposed
                dots = Tile(self.blocking.dotted, 1, tile.lanes, along_depth=True)
                dots.multiply(Operands(*turned, steps, height, adds))
            if body.kernel.stores or self.sums_in_scratch:
                with code.when(done + depth >= self.depth):
                    self._finish(bases, row, height, block.columns, sums)

    def _finish(
        self, bases: list[Index], row: Index, height: Index, columns: Index, sums: Matrix
    ) -> None:
        """Put complete sums where they belong, and run the epilogue on them."""
        body, code, result = self.body, self.code, self.factors.result
        for offset in code.loop(0, height):
            at, own = body.advanced(bases, [row + offset], len(body.shape) - 2), sums.at(offset, 0)
            if result is not None and self.sums_in_scratch:
                for column, lanes in memory.vectors(code, columns, self.tile.lanes):
                    memory.store(code.index(at[result]), own.load(column, lanes), column, 1, lanes)
            if body.kernel.stores:
                Row(body).emit(at, columns, own.start)

    def _tiles(self, rows: int, columns: Index, operands: Operands) -> None:
        """Call the microkernel across a block's columns."""
        left, right, sums, steps, _, adds, prefetch = operands
        for column, vectors, last in self._widths(columns):
            panel = self._panel(steps, column) if self.blocking.packs_right else right.at(0, column)
            if self.blocking.prefetches_stream:
                self._prefetch_stream(right.at(self.blocking.depth, 0), columns, column)
            tile = self.tile._replace(rows=rows, vectors=vectors)
            is_full = tile == self.tile
            cursor = prefetch.after(column // self.panel * steps) if prefetch and is_full else None
            tile.multiply(Operands(left, panel, sums.at(0, column), steps, last, adds, cursor))

    def _panel(self, steps: Index, column: Index) -> Matrix:
        width = bf16_pairs.SIDE if self.uses_amx else self.panel
        return packed(self.body.scratch, self.type, steps, width, self.tile.lanes, column)

    def _dots(self, rows: int, columns: Index, operands: Operands) -> None:
        """As `_tiles`, but by dot products, which need no packing."""
        left, right, sums, steps, lanes, adds, *_ = operands
        tile = Tile(rows, 1, self.tile.lanes, along_depth=True)
        for column in self.code.loop(0, columns, tile.lanes):
            last = least(columns - column, lanes)
            panel, result = right.at(0, column), sums.at(0, column)
            tile.multiply(Operands(left, panel, result, steps, last, adds))

    def _queue_prefetches(
        self, block: _Block, bases: list[Index], part: DepthBlock, index: Index
    ) -> PrefetchCursor:
        """Queue this row of tiles' prefetches: the next rows of the left operand and the result,
        its own rows of the epilogue's operands, and a share of the right's next block."""
        kernel, factors, blocking = self.body.kernel, self.factors, self.blocking
        queue = PrefetchQueue(self.body.scratch.at(self.queue_at, self.type))
        (done, depth, _), height = part, self.tile.rows
        left, right = self._factors(bases, done)
        count, row = index - block.first_tile, index * height
        is_last = self.code.index(done + depth) >= self.depth
        if blocking.prefetches.left:
            tiles = self.strip_tiles if blocking.packs_left else 1
            following = left.at(row + (tiles - count % tiles) * height, 0)
            queue.add(following, tiles * height, depth, count % tiles, tiles)
        for number, access in enumerate(kernel.accesses if blocking.prefetches.result else ()):
            *_, down, across = kernel.strides[number]
            is_factor = number in (factors.left, factors.right)
            if across == 1 and down != 0 and access.operand is not None and not is_factor:
                is_result = number == factors.result
                rows = self._matrix(bases, number, -2, 1).at(row + height * is_result, 0)
                with self.code.when(is_result or is_last):
                    queue.add(rows, height, block.columns)
        if blocking.prefetches.right:
            beside = is_last.select(blocking.width, 0)
            following = right.at(is_last.select(0 - done, depth), beside)
            with self.code.when(block.first_column + beside < self.columns):
                tiles_in_all = block.end_tile - block.first_tile
                queue.add(following, depth, blocking.width, count, tiles_in_all)
        panels = (block.columns + self.panel - 1) // self.panel
        return queue.cursor(self._steps(depth) * panels)

    def _steps(self, depth: Index) -> Index:
        return (depth + 1) // 2 if self.tile.pairs else depth

    def _factors(self, bases: list[Index], done: Index) -> tuple[Matrix, Matrix]:
        left = self._matrix(bases, self.factors.left, -2, self.along[0])
        right = self._matrix(bases, self.factors.right, -1, self.along[1]).transposed
        return left.at(0, done), right.at(done, 0)

    def _prefetch_stream(self, following: Matrix, columns: Index, column: Index) -> None:
        """Prefetch this tile's share of the next streamed rows. The shares follow the order of
        memory, which is 1.5 times as fast as following the tiles' columns."""
        first = column * self.blocking.depth
        for done in self.code.loop(0, self.blocking.depth * self.panel, self.panel):
            row, start = unravel(first + done, [0, columns])
            for within in range(0, self.panel, memory.LINE // self.itemsize):
                memory.prefetch(following.at(row, start + within).start)

    def _matrix(self, bases: list[Index], access: int, axis: int, step: Index) -> Matrix:
        start, how = self.code.index(bases[access]), self.body.kernel.accesses[access]
        down = self.body.strides[access][axis]
        return Matrix(start, LLVM_TYPES[how.element], down, step, how.format)

    def _packed_left(self, left: Matrix, depth: Index, count: Index, row: Index) -> Matrix:
        """The tile of rows at `row`, from a packed strip that is refilled when it runs out."""
        place, within = self.body.scratch.at(self.left_at, self.type), count % self.strip_tiles
        height, source = self.tile.rows, left.at(row, 0).transposed
        # A stride of an odd number of cache lines avoids conflict misses.
        paired = Matrix(place, self.type, 1, self.words | bf16_pairs.SIDE)
        with self.code.when(self.code.index(within).equals(0)):
            rows = least(self.rows - row, self.strip_tiles * height)
            if self.tile.pairs:
                bf16_pairs.pack(source, depth, rows, paired.at)
            else:
                pack(source, depth, rows, place, height, height)
        if self.tile.pairs:
            return paired.at(0, within * height).transposed
        return packed(place, self.type, depth, height, height, within * height).transposed

    def _heights(self, height: Index) -> Iterator[tuple[Index, int]]:
        """Cover `height` rows with tiles: each one's first row, and its rows."""
        full, static = self.tile.rows, known(self.rows)
        if static is not None and static % full == 0:
            yield 0, full
            return
        for is_full in self.code.either(self.code.index(height).equals(full)):
            if is_full or static is not None:
                yield 0, full if is_full else (static or 0) % full
            else:
                threes = height // 3 * 3 if full > 3 else 0
                yield from ((row, 3) for row in self.code.loop(0, threes, 3))
                yield from ((row, 1) for row in self.code.loop(threes, height))

    def _widths(self, columns: Index) -> Iterator[tuple[Index, int, Index]]:
        """Cover `columns` with tiles: each one's first column, vectors, and lanes in the last."""
        lanes, whole = self.tile.lanes, columns // self.panel * self.panel
        for column in self.code.loop(0, whole, self.panel):
            yield column, self.tile.vectors, lanes
        static = known(self.columns)
        if static is None:
            for column in self.code.loop(whole, columns, lanes):
                yield column, 1, least(columns - column, lanes)
        elif rest := (static - self.blocking.dotted) % self.panel:
            with self.code.when(whole < columns):
                yield whole, -(-rest // lanes), (rest - 1) % lanes + 1
