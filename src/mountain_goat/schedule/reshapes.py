"""Moving reshapes out of fusion's way.

Fusion joins nodes that loop over the same axes. If a node's first reader sees its rows under other
leading axes, as `[batch, time, width]` for `[batch * time, width]`, the node takes those axes,
and so in turn may what it reads.
"""

from __future__ import annotations

from mountain_goat.ir.sizes import Shape, product
from mountain_goat.schedule.nodes import Map, Move, Multiply, Node, Reduce, Round, Work
from mountain_goat.schedule.steps import Step, bodies
from mountain_goat.schedule.views import Buffer, View, dense_strides


def adopt_readers_axes(items: list[Step]) -> None:
    wanted: dict[Buffer, Shape] = {}
    for item in reversed(items):
        if not isinstance(item, Node):
            for body in bodies(item):
                adopt_readers_axes(body)
            continue
        if (shape := wanted.get(item.target.buffer)) and shape != item.target.shape:
            _reshape(item, shape)
        by_rows = isinstance(item.work, Map | Round | Move) or _reduces_rows(item)
        for view in item.inputs:
            wanted[view.buffer] = _as_read(view) if by_rows else ()


def _reduces_rows(node: Node) -> bool:
    return isinstance(node.work, Reduce) and node.reduced == (len(node.shape) - 1,)


def _as_read(view: View) -> Shape:
    """The shape in which it reads all of its buffer in order, perhaps each element for a row."""
    shape, strides = view.shape, view.strides
    if strides and strides[-1] == 0:
        shape, strides = shape[:-1], strides[:-1]
    is_whole = view.offset == 0 and not view.shifts and product(shape) == product(view.buffer.shape)
    return shape if is_whole and strides == dense_strides(shape) else ()


def _reshape(node: Node, shape: Shape) -> None:
    old, buffer = node.target.shape, node.target.buffer
    if node.pinned or node.target != buffer.view() or not old:
        return
    work: Work
    match node.work:
        case Map() | Round():
            work = node.work
        case Reduce(kind) if _reduces_rows(node):
            work = Reduce(kind, (len(shape),))
        case Multiply(_, may_round, one_pass) if _has_one_right_factor(node, shape):
            work = Multiply(len(shape), may_round, one_pass)
        case _:
            return
    loops = shape + node.shape[len(old) :]
    inputs = [reshaped for view in node.inputs if (reshaped := view.reshaped(loops))]
    if len(inputs) == len(node.inputs):
        buffer.shape = shape
        node.work, node.shape, node.inputs, node.target = work, loops, inputs, buffer.view()


def _has_one_right_factor(node: Node, shape: Shape) -> bool:
    """Whether the product's leading axes only count its rows, before and after."""
    left, right = node.inputs[:2]
    has_rows = len(shape) > 1 and len(node.shape) > 2 and shape[-1] == node.shape[-2]
    is_plain = not (left.buffer.format and left.buffer.format.coding)
    return has_rows and is_plain and set(right.strides[:-2]) == {0}
