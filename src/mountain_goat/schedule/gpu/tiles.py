"""Tile shapes. Each is a pure function of shapes and chip, so results repeat from run to run."""

from __future__ import annotations

from typing import NamedTuple

from mountain_goat.ir import intervals
from mountain_goat.ir.sizes import Shape, Size, ceildiv
from mountain_goat.ir.types import F32, F64, Element
from mountain_goat.schedule.machines import Gpu
from mountain_goat.schedule.views import View, dense_strides

SMALLEST_DOT = 16
"""The least size of each axis of a product on tensor cores."""
COLUMNS_ABREAST = 64
"""So many neighbouring columns are reduced by one program."""
MERGED_RUNS = 16
"""How many sorted runs each pass of a merge sort merges into one."""
LONGEST_HELD_ROW = 4096
"""A row up to this length stays in registers. A longer one is read for each round of reductions."""
LARGEST_TILE = 1 << 15
"""Elements. A tabulated function's tensors must fit a program's registers."""

_UNKNOWN = 1 << 12
_PART_MULTIPLE = 64
_THIN_DEPTH = 512
_SHALLOWEST_PART = 512
_MOST_PRODUCT_PARTS = 16
_SMALLEST_PART = 1 << 14
_PARTS_OF_A_TOTAL = 256
_HEAVY_EPILOGUE = 4


def upper_bound(size: Size) -> int | None:
    """An upper bound on `size`, if one is known while compiling."""
    high = intervals.of_size(size).high
    return None if high >= 1 << 56 else max(high, 0)


def planned(size: Size, otherwise: int = _UNKNOWN) -> int:
    most = upper_bound(size)
    return otherwise if most is None else max(most, 1)


def padded(count: int) -> int:
    """Triton's tiles have a power of two along each axis."""
    return 1 << max(count - 1, 0).bit_length()


def tile_of(shape: Shape) -> tuple[int, ...]:
    return tuple(padded(planned(size)) for size in shape)


def matching_axes(view: View) -> dict[int, int] | None:
    """For each of the view's axes that moves, the buffer's, if it only permutes and broadcasts."""
    own, tile = dense_strides(view.buffer.shape), tile_of(view.buffer.shape)
    moving = {axis: stride for axis, stride in enumerate(view.strides) if stride != 0}
    if view.offset != 0 or view.shifts or len(own) != len(moving) or set(own) != {*moving.values()}:
        return None
    axes = {axis: own.index(stride) for axis, stride in moving.items()}
    fits = all(tile_of(view.shape)[mine] == tile[theirs] for mine, theirs in axes.items())
    return axes if fits and len(set(own)) == len(own) else None


def span_of(depth: Size, parts: int) -> Size:
    """How much of a depth each of its parts takes. The last ones may have less, or nothing."""
    return depth if parts == 1 else ceildiv(depth, parts * _PART_MULTIPLE) * _PART_MULTIPLE


def reduction_parts(programs: int, elements: int, chip: Gpu, is_total: bool) -> int:
    """Into how many parts to cut the work of each of some programs, so as to fill the chip."""
    if is_total:  # With few choices, the sums over a tree's leaves share their kernels.
        return 1 if elements < 2 * _SMALLEST_PART else _PARTS_OF_A_TOTAL
    return max(1, min(2 * chip.processors // programs, elements // _SMALLEST_PART))


class ProductTile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    """The depth of the pipeline that loads the factors into shared memory."""
    on_tensor_cores: bool

    @property
    def is_thin(self) -> bool:
        """Whether its lanes lie along the depth, as in a matrix-vector product."""
        return self.rows < SMALLEST_DOT

    def __str__(self) -> str:
        narrow = "bf16 " * self.on_tensor_cores
        return f"{narrow}tiles of {self.rows}x{self.columns}x{self.depth} in {self.stages} stages"


class ProductShapes(NamedTuple):
    element: Element
    matrices: Size
    rows: Size
    columns: Size
    depth: Size
    may_round: bool
    along_depth: bool
    """Whether both factors lie along the depth in memory."""
    epilogue: int = 0
    """How many tiles of operands it reads, or of values it keeps."""

    @property
    def on_tensor_cores(self) -> bool:
        smallest = min(map(planned, (self.rows, self.columns, self.depth)))
        return self.may_round and self.element is F32 and smallest >= SMALLEST_DOT

    @property
    def is_thin(self) -> bool:
        """Whether a few rows meet a matrix, so that the time goes in reading that."""
        is_deep = self.along_depth and planned(self.depth) >= _THIN_DEPTH and self.element is F32
        return is_deep and planned(self.rows) <= SMALLEST_DOT and not self.on_tensor_cores

    def tiles(self, rows: int, columns: int) -> int:
        down, across = -(-planned(self.rows) // rows), -(-planned(self.columns) // columns)
        return planned(self.matrices, 16) * down * across

    def deepest_split(self) -> int:
        return max(1, min(planned(self.depth) // _SHALLOWEST_PART, _MOST_PRODUCT_PARTS))


def product_tile(shapes: ProductShapes, chip: Gpu, parts: int = 1) -> ProductTile:
    """The largest tile that still gives work to most of the chip's processors."""
    narrow = shapes.on_tensor_cores
    if shapes.is_thin:
        rows = min(padded(planned(shapes.rows)), 8)
        return ProductTile(rows, min(32 // rows, 8), _THIN_DEPTH, 4, 1, False)
    choices = [(64, 64, 4), (32, 64, 4), (32, 32, 4)]
    if narrow:
        choices = [(128, 128, 8), (64, 128, 4), *choices]
        if shapes.epilogue < _HEAVY_EPILOGUE and chip.capability == 90:
            is_many = shapes.tiles(128, 256) >= 4 * chip.processors
            choices = [(128, 256, 8)] * is_many + choices
    elif shapes.element is F32:
        choices = [(128, 64, 8), *choices]
    most = [max(SMALLEST_DOT, padded(planned(size))) for size in (shapes.rows, shapes.columns)]
    fitted = [
        (min(rows, most[0]), min(columns, most[1]), warps) for rows, columns, warps in choices
    ]
    enough = (x for x in fitted if shapes.tiles(*x[:2]) * parts * 4 >= chip.processors * 3)
    rows, columns, warps = next(enough, fitted[-1])
    depth = min(64 if narrow else 16, max(SMALLEST_DOT, padded(planned(shapes.depth))))
    stage = (rows + columns) * depth * (2 if narrow else shapes.element.bytes)
    stages = max(1, min(3 if rows > 64 else 4, chip.shared_bytes // stage))
    if shapes.element is F64 and chip.capability < 90:
        stages = 1  # Triton's prefetch pass fails on an f64 dot of a broadcast.
    return ProductTile(rows, columns, depth, warps, stages, narrow)


def product_parts(shapes: ProductShapes, chip: Gpu) -> int:
    """The split-K factor. Where tiles are few, large ones that split the depth are quicker."""
    most = 1 if shapes.is_thin else shapes.deepest_split()
    tile = product_tile(shapes, chip, most)
    return max(1, min(most, chip.processors // shapes.tiles(tile.rows, tile.columns)))
