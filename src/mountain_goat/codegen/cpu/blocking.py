"""Register and cache blocking for a matrix product (GEMM), from its shapes and the target."""

from __future__ import annotations

from typing import NamedTuple

from mountain_goat.codegen import memory
from mountain_goat.codegen.cpu.amx_tiles import AMX_TILE
from mountain_goat.codegen.cpu.microkernels import Tile
from mountain_goat.codegen.indices import round_up
from mountain_goat.codegen.target import Target
from mountain_goat.ir.sizes import Size, bound_of, product
from mountain_goat.schedule.kernels import Kernel
from mountain_goat.schedule.node_builder import UNCACHED_BYTES

_DEPTH = 384
_TRANSPOSED_DEPTH = 256
"""A transposed left operand is packed again for each block of columns. Less depth means wider
blocks, and so fewer packings."""
_UNHELPED_DEPTH = 1024
"""Where the hardware does the prefetching, it takes long rows to get going."""
_STREAMED_DEPTH = 8
"""With only one tile of rows, the right operand is read once, so it is streamed in order."""
_FEW_ROWS = 3
_MOST_UNPACKED_ROWS = 18
_FEW_VARYING_ROWS = 8
"""Past so many, packing the right factor pays; or past twice as many, if it is narrow."""
_MOST_SWAPPED_ROWS = 96
_SHALLOWEST_STREAM = 256
_BLOCK_BYTES_PER_ROW = 2048
"""With few rows, blocks stay small, because no work hides the cache misses on the first."""
_PREFETCHED_BYTES = 256 << 10
_SMALLEST_BF16 = 32
"""A product with any size below this would not repay converting its operands to bf16."""
_UNKNOWN_SIZE = 1 << 12
"""The size to plan for where it is not known at compile time."""


class Shapes(NamedTuple):
    """All that the choice depends on. Strides are in elements."""

    itemsize: int
    matrices: Size
    rows: Size
    columns: Size
    depth: Size
    left: tuple[Size, Size]
    """The left operand's strides, down the rows and along the depth."""
    right: tuple[Size, Size]
    """The right operand's, along the depth and across the columns."""
    stored: bool
    """Whether the result has a buffer. Without one to accumulate in, the depth is one block."""
    may_round: bool = False
    narrow: bool = False
    """Whether the right factor is widened as it is read."""
    local: tuple[bool, bool, bool] = (False, False, False)
    """Whether the left operand, the right and the outputs are thread-local, and so in cache."""

    @property
    def planned(self) -> tuple[int, int, int]:
        """The rows, columns and depth to plan for. A count of rows that varies must not change the
        order of a sum, so neither may its bound."""
        rows = _planned(self.rows) if isinstance(self.rows, int) else _UNKNOWN_SIZE
        return rows, _planned(self.columns), _planned(self.depth)

    @staticmethod
    def of(kernel: Kernel) -> Shapes:
        factors, (*batch, rows, columns) = kernel.factors, kernel.shape
        assert factors
        left = kernel.strides[factors.left][-2], factors.left_step
        right = factors.right_step, kernel.strides[factors.right][-1]
        itemsize, stored = kernel.accesses[factors.left].element.bytes, factors.result is not None
        inputs = kernel.accesses[factors.left].local, kernel.accesses[factors.right].local
        local = (*inputs, all(kernel.accesses[each].local for each in kernel.written))
        sizes = product(batch), rows, columns, factors.depth
        narrow = kernel.accesses[factors.right].format is not None
        return Shapes(itemsize, *sizes, left, right, stored, factors.may_round, narrow, local)


class Prefetches(NamedTuple):
    """Which operands the microkernel prefetches: those too large for a core's own caches."""

    left: bool = False
    right: bool = False
    result: bool = False


class Blocking(NamedTuple):
    tile: Tile
    depth: int
    width: int
    """The depth and the width of a block of the right operand, which stays in L2."""
    packs_left: bool = False
    packs_right: bool = False
    streams: bool = False
    """Whether the right factor is read just once, row after row."""
    prefetches_stream: bool = False
    prefetches: Prefetches = Prefetches()
    few_rows: int = 0
    """If the rows are counted only while running, up to so many need no packing."""
    swaps: bool = False
    """Whether all but the fewest then change roles with the right factor."""
    dotted: int = 0
    """How many last columns are dot products, being too few to be worth a vector."""

    def __str__(self) -> str:
        packed = ["left"] * self.packs_left + ["right"] * self.packs_right
        how = "streamed" if self.streams else f"blocks of {self.depth}x{self.width}"
        packing = f", packing {' and '.join(packed)}" if packed else ""
        how = "along the depth" if self.tile.along_depth else how
        packing += f", but up to {self.few_rows} rows in place" * bool(self.few_rows)
        narrow = "bf16 " * self.tile.pairs
        return f"{narrow}tiles of {self.tile.rows}x{self.tile.columns}, {how}{packing}"


def choose_blocking(shapes: Shapes, target: Target) -> Blocking:
    rows, columns, depth = shapes.planned
    lanes = max(2, memory.lanes_for(target.vector_bytes // shapes.itemsize, columns))
    vectors = min(target.registers // (4 if rows <= _FEW_ROWS else 8), -(-columns // lanes))
    height = min(rows, 8, max(_FEW_ROWS, (target.registers - vectors - 2) // vectors))
    tile = Tile(height, vectors, lanes)

    may_use_bf16 = shapes.may_round and target.bf16 and shapes.itemsize == 4
    if may_use_bf16 and min(rows, columns, depth) >= _SMALLEST_BF16:
        return _in_bf16(shapes, target, tile)
    along_depth = shapes.left[1] == shapes.right[0] == 1 and depth >= 4 * lanes
    if rows <= _FEW_ROWS and along_depth:
        deep = even_share(depth, _DEPTH * lanes, lanes) if shapes.stored else depth
        dots = Tile(rows, 1, lanes, along_depth=True)
        return Blocking(dots, deep, even_share(columns, 16 * lanes, lanes))
    blocks = _in_blocks(shapes, target, tile)
    deep = blocks.depth
    if along_depth and deep >= 8 * lanes and rows <= min(_MOST_UNPACKED_ROWS, deep // 8):
        return Blocking(tile._replace(along_depth=True), deep, blocks.width)
    if shapes.left[1] != 1 or lanes < 4:
        return blocks
    if not isinstance(shapes.rows, int):
        return _for_any_rows(shapes, blocks) if 1 in shapes.right else blocks
    is_one_block = shapes.columns == columns <= blocks.width and blocks.packs_right
    is_deep = deep >= 16 * lanes and height <= lanes < columns and not blocks.streams
    rest = columns % lanes
    return blocks._replace(dotted=rest * (is_one_block and is_deep and rest <= lanes // 4))


def _planned(size: Size, otherwise: int = _UNKNOWN_SIZE) -> int:
    most = bound_of(size)
    return max(abs(most), 1) if isinstance(most, int) else otherwise


def _prefetches(shapes: Shapes) -> Prefetches:
    (_, columns, depth), rows = shapes.planned, _planned(shapes.rows)
    large = -(-_PREFETCHED_BYTES // (_planned(shapes.matrices, 1) * shapes.itemsize))
    counts = rows * depth, depth * columns, rows * columns
    return Prefetches(*(n >= large and not own for n, own in zip(counts, shapes.local)))


def _in_bf16(shapes: Shapes, target: Target, tile: Tile) -> Blocking:
    tile = AMX_TILE if target.bf16 == "amx" else tile._replace(pairs=True)
    (_, columns, depth), panel, l2 = shapes.planned, tile.columns, target.second_cache // 2
    deepest = max(_DEPTH, l2 // (round_up(columns, panel) * 2))
    deep = even_share(depth, deepest if shapes.stored else depth, _SMALLEST_BF16)
    width = even_share(columns, max(1, l2 // (deep * 2 * panel)) * panel, panel)
    return Blocking(tile, deep, width, True, True, prefetches=_prefetches(shapes))


def _in_blocks(shapes: Shapes, target: Target, tile: Tile) -> Blocking:
    itemsize, l1, l2 = shapes.itemsize, target.first_cache // 2, target.second_cache // 2
    (rows, columns, depth), panel = shapes.planned, tile.columns
    right_bytes = depth * columns * itemsize
    dense, transposed = shapes.right[1] == 1, shapes.left[0] == 1
    streams = rows <= tile.rows and dense and right_bytes > l1 and columns >= 2 * panel
    uncached = _planned(shapes.matrices, 1) * right_bytes > UNCACHED_BYTES
    prefetches_stream = streams and uncached and target.streams_want_prefetching
    # Short rows lie too close for the hardware to prefetch each, so a block takes more of them.
    streamed = max(_STREAMED_DEPTH, l1 // (columns * itemsize))
    prefetches_stream |= streams and streamed > 4 * _STREAMED_DEPTH
    prefetches_stream &= depth > streamed
    # An operand that fits the first-level cache is read in place, however it is laid out.
    footprint = _planned(shapes.right[0], columns) * depth * itemsize
    spread_out = footprint > l1 and shapes.right[0] != panel
    packs_right = not dense or ((spread_out or shapes.narrow) and rows > 3 * tile.rows)

    l2 = l2 if streams else min(l2, rows * _BLOCK_BYTES_PER_ROW)
    is_unhelped = not target.tiles_want_prefetching and isinstance(shapes.rows, int)
    # Spilling into L3 then costs less than packing a tall left operand again.
    spills = is_unhelped and transposed and rows >= columns
    plain = _UNHELPED_DEPTH if is_unhelped else _DEPTH
    usual = _DEPTH if spills else _TRANSPOSED_DEPTH if transposed else plain
    deepest = max(usual, l2 // (round_up(columns, panel) * itemsize))
    deep = streamed if streams else even_share(depth, deepest) if shapes.stored else depth
    if shapes.stored and not isinstance(shapes.rows, int):
        # The depth's bound must not change the order of a sum: more depth only adds zeros.
        deep = round_up(deep, 8) if isinstance(shapes.depth, int) else usual
    room = 3 * l2 if spills else l2
    width = even_share(columns, max(1, room // (deep * itemsize * panel)) * panel, panel)
    reused = rows > tile.rows and columns > panel
    packs_left = transposed and reused and _planned(shapes.left[1], rows) * deep * itemsize > 4 * l1
    is_helped = target.tiles_want_prefetching and not streams
    prefetches = _prefetches(shapes) if is_helped else Prefetches()
    return Blocking(
        tile, deep, width, packs_left, packs_right, streams, prefetches_stream, prefetches
    )


def _for_any_rows(shapes: Shapes, blocks: Blocking) -> Blocking:
    """Add a way for rows that turn out to be few, which sums in the same order."""
    is_deep = isinstance(shapes.depth, int) and shapes.depth >= _SHALLOWEST_STREAM
    tile = blocks.tile._replace(alternates=shapes.right[1] != 1 and is_deep)
    multiples = (shapes.left[0], 2), (shapes.depth, 2), (shapes.columns, tile.lanes)
    is_even = all(isinstance(size, int) and size % n == 0 for size, n in multiples)
    swaps = tile.alternates and is_even and shapes.itemsize == 4 and not shapes.narrow
    few = _MOST_SWAPPED_ROWS if swaps else _FEW_VARYING_ROWS * (1 + shapes.narrow)
    return blocks._replace(tile=tile, few_rows=few, swaps=swaps)


def even_share(total: int, most_each: int, multiple: int = 1) -> int:
    """The size of a part, when `total` is cut into the fewest even parts of `most_each` or less."""
    parts = max(1, -(-total // most_each))
    return max(1, -(-total // (parts * multiple))) * multiple
