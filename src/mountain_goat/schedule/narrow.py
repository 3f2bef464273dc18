"""Lowering what is stored narrow.

Any view may look at bf16 or f16, but none can look inside a block. So a tensor in blocks is also
widened where it is made, and most readers see that. Products and lookups of rows go to the blocks
instead, and if they are all there is, the widening has no reader and fusion drops it.
"""

from __future__ import annotations

from mountain_goat.formats import BAND, BF16, FORMATS, ROUNDED_FACTOR, Format
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.sizes import Shape, Size, ceildiv, floordiv, product
from mountain_goat.ir.types import F32, Type, Value, element_of, shape_of
from mountain_goat.schedule.computing import Nodes, inverse
from mountain_goat.schedule.kernels import Form
from mountain_goat.schedule.machines import Cpu, Gpu, Machine
from mountain_goat.schedule.nodes import Multiply, Node, Scan
from mountain_goat.schedule.views import Buffer, Storage, View, counting, squeezed

SPARE_ROWS = 16
"""A tile may read past the last row of a rounded factor."""


class Narrowing:
    def __init__(self, nodes: Nodes, machine: Machine) -> None:
        self._nodes = nodes
        self._band = BAND if nodes.optimise and isinstance(machine, Cpu) else 1
        """A CPU's products on blocks want their rows interleaved."""
        self._follows_memory = isinstance(machine, Gpu)
        """A GPU reads a factor either way round, so rounding need not turn it."""
        self.blocks: dict[Value, Buffer] = {}
        self.lenient: set[Buffer] = set()
        """Those in bf16, beside which a product may round its other factor."""

    def room(self, type: Type, format: Format | None, banded: bool = True) -> Buffer:
        element, shape = type
        if format is None or format.block == 1:
            return self._nodes.fresh(element, shape, format).buffer
        format = format._replace(band=self._band) if banded else format
        rows = ceildiv(product(shape[:-1]), format.band) * format.band
        grid = rows + SPARE_ROWS * (format is ROUNDED_FACTOR), floordiv(shape[-1], format.block)
        return Buffer(element, grid, self._nodes.site, self._nodes.storage, format=format)

    def view_of(self, value: Value, buffer: Buffer, lenient: bool = False) -> View:
        """Of a value that is kept in this buffer, whatever its format."""
        shape = shape_of(value)
        if buffer.format and buffer.format.coding:
            self.blocks[value] = buffer
            return self.rows(value, counting((product(shape[:-1]),)), shape)
        if lenient and buffer.format is BF16:
            self.lenient.add(buffer)
        return buffer.view()

    def lower(self, op: ops.Narrow, view: View) -> View:
        if format := FORMATS.get(op.format.data):
            if (
                format.block == 1
                and view.buffer.storage is Storage.LITERAL
                and not any(view.buffer.data)
            ):
                return view  # Each var that starts from it then clears its own memory.
            if format is BF16 and self._follows_memory:
                return view if view.buffer.format is BF16 else self._halved(view)
            buffer = self.rounded(view, shape_of(op.result), format, banded=True)
            return self.view_of(op.result, buffer, lenient=True)
        return self._nodes.copy(view) if view.buffer.format else view

    def _halved(self, view: View) -> View:
        order = view.memory_order() or range(len(view.shape))
        rounded = self._nodes.rounded(view.permuted(order), BF16)
        self.lenient.add(rounded.buffer)
        return rounded.permuted(inverse(order))

    def rounded(self, view: View, shape: Shape, format: Format, banded: bool = False) -> Buffer:
        if format.block == 1:
            return self._nodes.rounded(view, format).buffer
        target = self.room(Type(view.buffer.element, shape), format, banded)
        source = view if view.is_run else self._nodes.copy(view)
        self._recode(Form.NARROW, shape, target, (source, shape[-1]), (target.view(), 0))
        return target

    def interleave(self, blocks: Buffer) -> None:
        """Blocks that were read from a file are put into bands where they lie."""
        if blocks.format and blocks.format.band > 1:
            view = View(blocks, blocks.shape, (0, 0))
            work = Scan(Form.INTERLEAVE)
            self._nodes.items.append(Node(work, view.shape, [view], view, blocks.site, True, True))

    def rows(self, matrix: Value, ids: View, shape: Shape) -> View:
        """The rows that the ids name, as a tensor of this shape."""
        blocks, target = self.blocks[matrix], self._nodes.fresh(element_of(matrix), shape)
        ids = self._nodes.dense(ids)
        self._recode(Form.WIDEN, shape, blocks, (blocks.view(), 0), (ids, 1), (target, shape[-1]))
        return target

    def _recode(self, form: Form, shape: Shape, blocks: Buffer, *parts: tuple[View, Size]) -> None:
        """The inputs and then the target, each with its stride from row to row."""
        grid = product(shape[:-1]), blocks.shape[1]
        *inputs, target = (View(x.buffer, grid, (down, 0), x.offset) for x, down in parts)
        self._nodes.items.append(Node(Scan(form), grid, inputs, target, self._nodes.site))

    def product(self, op: ops.Matmul, left: View, right: View) -> View | None:
        """If one factor is a matrix whose blocks run along the sum."""
        turned = op.right.owner
        if isinstance(turned, ops.Transpose) and self._is_banded(turned.input):
            return self._multiply(left, shape_of(op.left), turned.input)
        if self._is_banded(op.left):
            return _flipped(self._multiply(_flipped(right), shape_of(op.right)[::-1], op.left))
        return None

    def _is_banded(self, matrix: Value) -> bool:
        shape, is_fast = shape_of(matrix), self._band > 1 and element_of(matrix) is F32
        return is_fast and matrix in self.blocks and len(shape) == 2 and shape[0] != 1

    def _multiply(self, rows: View, shape: Shape, matrix: Value) -> View:
        copies, key = self._nodes.copies, (rows, shape[-1])
        if key not in copies:
            copies[key] = self.rounded(rows, shape, ROUNDED_FACTOR).view()
        axes = squeezed((*shape[:-1], *shape_of(matrix)))
        factors = [
            View(x, axes, (0,) * len(axes)) for x in (copies[key].buffer, self.blocks[matrix])
        ]
        return self._nodes.compute(Multiply(len(axes) - 1), F32, factors)


def _flipped(view: View) -> View:
    return view.permuted(range(len(view.shape))[::-1])
