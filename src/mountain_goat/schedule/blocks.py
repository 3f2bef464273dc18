"""Nodes on tensors that are stored in blocks.

No view can look inside a block. So such a tensor is also widened where it is made, and most readers
see that. Products and lookups of rows go to the blocks instead, and if they are all there is, the
widening has no reader and fusion drops it.
"""

from __future__ import annotations

from mountain_goat.formats import ROUNDED_FACTOR, Format
from mountain_goat.ir.sizes import Shape, Size, ceildiv, floordiv, product
from mountain_goat.ir.types import F32, Element
from mountain_goat.schedule.computing import Nodes
from mountain_goat.schedule.kernels import Form
from mountain_goat.schedule.nodes import Multiply, Node, Scan
from mountain_goat.schedule.views import Buffer, View, squeezed

BAND = 16
"""With so many rows interleaved, each lane of a vector works on a result of its own."""
SPARE_ROWS = 8
"""A tile may read past the last row of a rounded factor."""


def room(nodes: Nodes, element: Element, shape: Shape, format: Format) -> Buffer:
    rows = ceildiv(product(shape[:-1]), format.band) * format.band
    rows = rows + SPARE_ROWS * (format is ROUNDED_FACTOR)
    return Buffer(element, (rows, floordiv(shape[-1], format.block)), nodes.site, format=format)


def _grid(view: View, shape: Shape, down: Size = 0) -> View:
    return View(view.buffer, shape, (down, 0), view.offset)


def narrow(nodes: Nodes, view: View, shape: Shape, format: Format) -> Buffer:
    target = room(nodes, view.buffer.element, shape, format)
    source = view if view.is_run else nodes.copy(view)
    grid = product(shape[:-1]), target.shape[1]
    inputs = [_grid(source, grid, shape[-1])]
    nodes.items.append(
        Node(Scan(Form.NARROW), grid, inputs, _grid(target.view(), grid), nodes.site)
    )
    return target


def interleave(nodes: Nodes, blocks: Buffer) -> None:
    view = _grid(blocks.view(), blocks.shape)
    nodes.items.append(
        Node(Scan(Form.INTERLEAVE), view.shape, [view], view, nodes.site, True, True)
    )


def widen(nodes: Nodes, blocks: Buffer, rows: View, shape: Shape) -> View:
    """The rows that an int tensor names, as a tensor of this shape."""
    target, grid = nodes.fresh(blocks.element, shape), (product(shape[:-1]), blocks.shape[1])
    inputs = [_grid(blocks.view(), grid), _grid(nodes.dense(rows), grid, 1)]
    nodes.items.append(
        Node(Scan(Form.WIDEN), grid, inputs, _grid(target, grid, shape[-1]), nodes.site)
    )
    return target


def multiply(nodes: Nodes, rounded: Buffer, blocks: Buffer, shape: Shape) -> View:
    """Rows times transposed blocks. `shape` is the result's, and then the depth."""
    shape = squeezed(shape)
    factors = [View(buffer, shape, (0,) * len(shape)) for buffer in (rounded, blocks)]
    return nodes.compute(Multiply(len(shape) - 1), F32, factors)
