"""Lowering what is stored narrow.

Any view may look at bf16 or f16, but none can look inside a block of a quantised format. So such a
tensor has two forms. One is `Blocks`, on which views, lookups and products work. The other is a
widened copy for all other readers, which fusion drops if there are none.
"""

from __future__ import annotations

from typing import NamedTuple

from mountain_goat.diagnostics import Site
from mountain_goat.formats import BAND, BF16, FORMATS, ROUNDED_FACTOR, Format
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.sizes import Shape, Size, ceildiv, floordiv, product, terms
from mountain_goat.ir.tensor_ops import inverse_permutation
from mountain_goat.ir.types import F32, INT, Origin, Type, Value, element_of, shape_of, type_of
from mountain_goat.schedule.kernels import Form
from mountain_goat.schedule.machines import Cpu, Gpu, Machine
from mountain_goat.schedule.node_builder import NodeBuilder
from mountain_goat.schedule.nodes import Dedicated, Gather, Map, Multiply, Node
from mountain_goat.schedule.views import Buffer, Storage, View, counting, squeezed

SPARE_ROWS = 16
"""A tile may read past the last row of a rounded factor."""


class Blocks(NamedTuple):
    """A quantised tensor. A view of it is the same view of `numbers`, so it copies nothing."""

    buffer: Buffer
    numbers: View
    """Which of the buffer's blocks are its own, counted row by row. It has the tensor's shape, but
    that the last axis counts blocks."""


def in_blocks(value: Value) -> Shape:
    """The shape of a quantised tensor, with the last axis counted in blocks."""
    type = type_of(value)
    assert type.format
    return (*type.shape[:-1], floordiv(type.shape[-1], type.format.block))


def grid_of(type: Type, format: Format) -> Shape:
    """The rows, and the blocks in each, of a buffer for this tensor."""
    rows = ceildiv(product(type.shape[:-1]), format.band) * format.band
    return rows + SPARE_ROWS * (format is ROUNDED_FACTOR), floordiv(type.shape[-1], format.block)


def reading_blocks(
    form: Form,
    source: Buffer,
    numbers: View,
    grid: Shape,
    target: Buffer,
    row_stride: Size,
    site: Site | None,
) -> Node:
    """A node that widens or repacks the blocks with these numbers, in rows as `grid` says."""
    blocks = View(source, grid, (source.shape[1], 0))
    numbers = numbers._replace(shape=grid, strides=tuple(numbers.strides_in(grid)))
    return Node(Dedicated(form), grid, [blocks, numbers], View(target, grid, (row_stride, 0)), site)


def band_for(is_cpu: bool, optimise: bool) -> int:
    """How many rows of blocks are interleaved. A CPU's tuned products want bands."""
    return BAND if is_cpu and optimise else 1


def allows_rounding(factor: Value) -> bool:
    """Whether a product may round its other factor to match this one."""
    narrow = type_of(factor).narrow
    return narrow is not None and narrow.format is BF16 and narrow.origin > Origin.STORED


class NarrowLowering:
    def __init__(self, nodes: NodeBuilder, machine: Machine) -> None:
        self._nodes = nodes
        self._band = band_for(isinstance(machine, Cpu), nodes.optimise)
        self._follows_memory = isinstance(machine, Gpu)
        """Whether rounding keeps a transposed layout. A GPU reads a factor either way round."""
        self.blocks: dict[Value, Blocks] = {}

    def allocate(self, type: Type, format: Format | None, banded: bool = True) -> Buffer:
        if format is None or format.block == 1:
            return self._nodes.fresh(type.element, type.shape, format).buffer
        format = format._replace(band=self._band) if banded else format
        nodes = self._nodes
        return Buffer(type.element, grid_of(type, format), nodes.site, nodes.storage, format=format)

    def view_of(self, value: Value, buffer: Buffer) -> View:
        """The view of a value that is stored in this buffer, whatever its format."""
        if buffer.format and buffer.format.coding:
            return self.widened(value, Blocks(buffer, counting(in_blocks(value))))
        return buffer.view()

    def widened(self, value: Value, blocks: Blocks) -> View:
        """Note where the value's blocks are, and give its widened copy."""
        self.blocks[value] = blocks
        target = self._nodes.fresh(element_of(value), shape_of(value))
        self._read(Form.WIDEN, value, target.buffer, shape_of(value)[-1])
        return target

    def packed(self, value: Value, banded: bool = True) -> Buffer:
        """A buffer of exactly this value's blocks, copied only if they are part of a larger one."""
        (buffer, numbers), type = self.blocks[value], type_of(value)
        target = self.allocate(type, type.format, banded)
        is_counted = numbers.buffer.storage is Storage.COUNTING
        is_all = is_counted and numbers[1:] == counting(in_blocks(value))[1:]
        if is_all and (buffer.shape, buffer.format) == (target.shape, target.format):
            return buffer
        self._read(Form.REPACK, value, target, 0)
        return target

    def _read(self, form: Form, value: Value, target: Buffer, row_stride: Size) -> None:
        (buffer, numbers), (*leading, count) = self.blocks[value], in_blocks(value)
        grid = product(leading), count
        if not (flat := numbers.reshaped(grid)) or numbers.buffer.in_memory or numbers.shifts:
            flat = self._nodes.dense(numbers).reshaped(grid)
        assert flat
        self._nodes.items.append(
            reading_blocks(form, buffer, flat, grid, target, row_stride, self._nodes.site)
        )

    def gathered(self, first: View, indices: list[View], spacing: Shape) -> View:
        """The numbers that a lookup picks, given the first entry's and the indices' strides."""
        nodes, numbers = self._nodes, first
        if first.buffer.in_memory:
            return nodes.compute(Gather(spacing), INT, [first, *indices])
        for index, stride in zip(indices, spacing):
            step = counting(offset=stride).as_strided(first.shape, [0] * len(first.shape))
            moved = nodes.compute(Map("mul"), INT, [index, step])
            numbers = nodes.compute(Map("add"), INT, [numbers, moved])
        return numbers

    def lower(self, op: ops.Narrow, view: View) -> View:
        if format := FORMATS.get(op.format.data):
            is_zeros = view.buffer.storage is Storage.LITERAL and not any(view.buffer.data)
            if format.block == 1 and is_zeros:
                return view  # Each var that starts from it then clears its own memory.
            if format is BF16 and self._follows_memory:
                return view if view.buffer.format is BF16 else self._as_bf16(view)
            if format.block == 1 and self._follows_memory and (own := view.as_computed):
                return view._replace(buffer=self.rounded(own, own.shape, format))
            return self.view_of(op.result, self.rounded(view, shape_of(op.result), format))
        return self._nodes.copy(view) if view.buffer.format else view

    def _as_bf16(self, view: View) -> View:
        order = view.memory_order() or range(len(view.shape))
        return self._nodes.rounded(view.permuted(order), BF16).permuted(inverse_permutation(order))

    def rounded(self, view: View, shape: Shape, format: Format) -> Buffer:
        if format.block == 1:
            return self._nodes.rounded(view, format).buffer
        target = self.allocate(
            Type(view.buffer.element, shape), format, format is not ROUNDED_FACTOR
        )
        source = view if view.is_contiguous else self._nodes.copy(view)
        grid = product(shape[:-1]), target.shape[1]
        rows = View(source.buffer, grid, (shape[-1], 0), source.offset)
        blocks = View(target, grid, (0, 0))
        self._nodes.items.append(
            Node(Dedicated(Form.NARROW), grid, [rows], blocks, self._nodes.site)
        )
        return target

    def interleave(self, blocks: Buffer) -> None:
        """Blocks that were read from a file are put into bands where they lie."""
        if blocks.format and blocks.format.band > 1:
            view = View(blocks, blocks.shape, (0, 0))
            work = Dedicated(Form.INTERLEAVE)
            self._nodes.items.append(Node(work, view.shape, [view], view, blocks.site, True, True))

    def product(self, op: ops.Matmul, left: View, right: View) -> View | None:
        """A product directly on quantised blocks, if one factor's blocks run along the sum."""
        transpose = op.right.owner
        if isinstance(transpose, ops.Transpose) and self._is_banded(transpose.input):
            return self._multiply(left, shape_of(op.left), transpose.input)
        if self._is_banded(op.left):
            return _transposed(
                self._multiply(_transposed(right), shape_of(op.right)[::-1], op.left)
            )
        return None

    def _is_banded(self, matrix: Value) -> bool:
        shape, is_fast = shape_of(matrix), self._band > 1 and element_of(matrix) is F32
        return is_fast and matrix in self.blocks and len(shape) == 2 and shape[0] != 1

    def _multiply(self, rows: View, shape: Shape, matrix: Value) -> View:
        copies, key = self._nodes.copies, (rows, shape[-1])
        if key not in copies:
            copies[key] = self.rounded(rows, shape, ROUNDED_FACTOR).view()
        axes = squeezed((*shape[:-1], *shape_of(matrix)))
        bands = self._bands(matrix) or self.packed(matrix).view()
        strides = (*[0] * (len(axes) - 2), bands.buffer.shape[1], 0)
        left = View(copies[key].buffer, axes, (0,) * len(axes))
        factors = left, bands._replace(shape=axes, strides=strides)
        return self._nodes.compute(Multiply(len(axes) - 1), F32, factors)

    def _bands(self, matrix: Value) -> View | None:
        """The matrix in place, if its rows are the buffer's own from the start of a band."""
        buffer, numbers = self.blocks[matrix]
        pitch, shape = buffer.shape[1], in_blocks(matrix)
        if numbers.buffer.in_memory or numbers.strides_in(shape) != [pitch, int(shape[1] != 1)]:
            return None
        if numbers.offset == 0 and not numbers.shifts:
            return buffer.view()
        if not isinstance(pitch, int) or not isinstance(shape[1], int):
            return None
        column = dict(terms(numbers.offset)).get((), 0) % pitch
        moves = [numbers.offset - column, *(stride for _, stride in numbers.shifts)]
        splits_a_band = (n % (pitch * self._band) for x in moves for _, n in terms(x))
        if column + shape[1] > pitch or any(splits_a_band):
            return None
        return numbers._replace(buffer=buffer, offset=moves[0] + column * self._band)


def _transposed(view: View) -> View:
    return view.permuted(range(len(view.shape))[::-1])
