"""How a matrix product is cut up for the registers and the caches."""

from __future__ import annotations

from typing import NamedTuple

from mountain_goat.codegen import memory
from mountain_goat.codegen.cpu.amx_tiles import SQUARES
from mountain_goat.codegen.cpu.microkernels import Tile
from mountain_goat.codegen.indices import rounded
from mountain_goat.codegen.target import Target
from mountain_goat.ir.sizes import Size, bound_of, product
from mountain_goat.schedule.computing import UNCACHED_BYTES
from mountain_goat.schedule.kernels import Kernel

_DEPTH = 384
_TRANSPOSED_DEPTH = 256
"""A transposed left factor is packed again for each block of columns, so those are made wider."""
_STREAMED_DEPTH = 8
"""With one tile of rows the right factor is read just once, so it is read row after row."""
_FEW_ROWS = 3
_MOST_UNPACKED_ROWS = 18
_BLOCK_BYTES_PER_ROW = 2048
"""With few rows, small blocks are best: nothing hides the wait for the first."""
_FETCHED_BYTES = 256 << 10
_PAIRED = 32
"""A product that is smaller in any way would not repay the rounding of its factors."""
_LARGE = 1 << 12
"""What a size that is not known yet is planned for as."""


class Shapes(NamedTuple):
    """All that the choice depends on. Strides are in elements."""

    item: int
    """The bytes of an element."""
    matrices: Size
    rows: Size
    columns: Size
    depth: Size
    left: tuple[Size, Size]
    """Its strides down the rows and along the depth."""
    right: tuple[Size, Size]
    """Along the depth and across the columns."""
    stored: bool
    """Whether there is memory for the result, without which the depth must be one block."""
    may_round: bool = False
    narrow: bool = False
    """Whether the right factor is widened as it is read."""
    local: tuple[bool, bool, bool] = (False, False, False)
    """Whether the left factor, the right, and all else, are in the running block's own memory."""

    @staticmethod
    def of(kernel: Kernel) -> Shapes:
        factors, (*batch, rows, columns) = kernel.factors, kernel.shape
        assert factors
        left = kernel.strides[factors.left][-2], factors.left_step
        right = factors.right_step, kernel.strides[factors.right][-1]
        item, stored = kernel.accesses[factors.left].element.bytes, factors.result is not None
        local = kernel.accesses[factors.left].local, kernel.accesses[factors.right].local
        return Shapes(
            item,
            product(batch),
            rows,
            columns,
            factors.depth,
            left,
            right,
            stored,
            factors.may_round,
            kernel.accesses[factors.right].format is not None,
            (*local, all(kernel.accesses[each].local for each in kernel.written)),
        )


class Fetches(NamedTuple):
    """The operands that are too large to be in a core's own caches, which its tiles then fetch."""

    left: bool = False
    right: bool = False
    result: bool = False


class Blocking(NamedTuple):
    tile: Tile
    depth: int
    width: int
    """Of a block of the right factor, which stays in the second-level cache."""
    packs_left: bool
    packs_right: bool
    streams: bool
    """Whether the right factor is read just once, row after row."""
    fetches_ahead: bool
    fetches: Fetches = Fetches()
    few_rows: int = 0
    """With at most so many rows, turning the right factor takes longer than the product, so the
    tiles run along the depth instead. Only the run may tell whether it is so."""

    def __str__(self) -> str:
        packed = [
            side
            for side, packs in (("left", self.packs_left), ("right", self.packs_right))
            if packs
        ]
        how = "streamed" if self.streams else f"blocks of {self.depth}x{self.width}"
        packing = f", packing {' and '.join(packed)}" if packed else ""
        how = "along the depth" if self.tile.along_depth else how
        packing += f", but up to {self.few_rows} rows along the depth" * bool(self.few_rows)
        narrow = "bf16 " * self.tile.pairs
        return f"{narrow}tiles of {self.tile.rows}x{self.tile.columns}, {how}{packing}"


def choose_blocking(shapes: Shapes, target: Target) -> Blocking:
    def number(size: Size, otherwise: int = _LARGE) -> int:
        most = bound_of(size)
        return max(abs(most), 1) if isinstance(most, int) else otherwise

    item, near, far = shapes.item, target.first_cache // 2, target.second_cache // 2
    rows, columns, depth = map(number, (shapes.rows, shapes.columns, shapes.depth))
    lanes = max(2, memory.lanes_for(target.vector_bytes // item, columns))
    vectors = min(target.registers // (4 if rows <= _FEW_ROWS else 8), -(-columns // lanes))
    tile = Tile(
        min(rows, 8, max(_FEW_ROWS, (target.registers - vectors - 2) // vectors)), vectors, lanes
    )
    panel, right_bytes = tile.columns, depth * columns * item

    large = -(-_FETCHED_BYTES // (number(shapes.matrices, 1) * item))
    counts = rows * depth, depth * columns, rows * columns
    fetches = Fetches(*(n >= large and not own for n, own in zip(counts, shapes.local)))

    if shapes.may_round and target.bf16 and item == 4 and min(rows, columns, depth) >= _PAIRED:
        tile = SQUARES if target.bf16 == "squares" else tile._replace(pairs=True)
        panel = tile.columns
        deepest = max(_DEPTH, far // (rounded(columns, panel) * 2))
        deep = even_share(depth, deepest if shapes.stored else depth, _PAIRED)
        width = even_share(columns, max(1, far // (deep * 2 * panel)) * panel, panel)
        return Blocking(tile, deep, width, True, True, False, False, fetches)

    along_depth = shapes.left[1] == shapes.right[0] == 1 and depth >= 4 * lanes
    if rows <= _FEW_ROWS and along_depth:
        deep = even_share(depth, _DEPTH * lanes, lanes) if shapes.stored else depth
        dots = Tile(rows, 1, lanes, along_depth=True)
        return Blocking(
            dots, deep, even_share(columns, 16 * lanes, lanes), False, False, False, False
        )

    dense, transposed = shapes.right[1] == 1, shapes.left[0] == 1
    streams = rows <= tile.rows and dense and right_bytes > near and columns >= 2 * panel
    uncached = number(shapes.matrices, 1) * right_bytes > UNCACHED_BYTES
    fetches_ahead = streams and uncached and target.streams_want_prefetching
    # Short rows are too close together to be streams of their own, so more of them go at once.
    streamed = max(_STREAMED_DEPTH, near // (columns * item))
    fetches_ahead |= streams and streamed > 4 * _STREAMED_DEPTH
    fetches_ahead &= depth > streamed
    # An operand that fits the first-level cache is read in place, however it is laid out.
    spread_out = number(shapes.right[0], columns) * depth * item > near and shapes.right[0] != panel
    packs_right = not dense or ((spread_out or shapes.narrow) and rows > 3 * tile.rows)

    far = far if streams else min(far, rows * _BLOCK_BYTES_PER_ROW)
    deepest = max(
        _TRANSPOSED_DEPTH if transposed else _DEPTH, far // (rounded(columns, panel) * item)
    )
    deep = streamed if streams else even_share(depth, deepest) if shapes.stored else depth
    width = even_share(columns, max(1, far // (deep * item * panel)) * panel, panel)
    reused = rows > tile.rows and columns > panel
    packs_left = transposed and reused and number(shapes.left[1], rows) * deep * item > 4 * near
    fetches = Fetches() if streams else fetches
    few = min(_MOST_UNPACKED_ROWS, deep // 8) * (along_depth and deep >= 8 * lanes)
    if isinstance(bound_of(shapes.rows), int) and rows > few:
        few = 0
    return Blocking(
        tile, deep, width, packs_left, packs_right, streams, fetches_ahead, fetches, few
    )


def even_share(total: int, most_each: int, multiple: int = 1) -> int:
    parts = max(1, -(-total // most_each))
    return max(1, -(-total // (parts * multiple))) * multiple
