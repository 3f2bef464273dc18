"""Products that a CPU does piece by piece, so that a large factor is never copied whole.

`x @ w[ids]` goes through the chosen matrices of `w` where they lie, each with all the rows that
chose it. A quantised factor whose blocks run across the sum is widened a panel at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import intervals, sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.cloning import Cloner, clone_function
from mountain_goat.ir.operation import Op, walk
from mountain_goat.ir.types import INT, Value, element_of, shape_of, type_of
from mountain_goat.transforms.dead_code import remove_dead_code

_SMALLEST_MATRIX = 4096
"""Elements. Smaller matrices are quicker to copy than to sort rows for."""
_PANEL = 64
"""The width of a panel, in columns."""
_PANEL_ELEMENTS = 1 << 17
"""A deeper panel is taken in parts, which stay in the cache."""


def split_products(function: control.Function) -> control.Function:
    if any(_side(op) is not None for op in walk(function.body.block)):
        return remove_dead_code(clone_function(function, _Splitter))
    return function


def _side(op: Op) -> int | None:
    """Which factor is worth taking in pieces, if `op` is a product that has one."""
    if isinstance(op, ops.Matmul):
        if _lookup(op.right) or _panel_width(op.right):
            return 1
        if _lookup(op.left) or (_is_swapped(op.left) and _panel_width(_unswapped(op.left))):
            return 0
    return None


def _is_swapped(x: Value) -> bool:
    rank, op = len(shape_of(x)), x.owner
    return isinstance(op, ops.Transpose) and op.order == (*range(rank - 2), rank - 1, rank - 2)


def _unswapped(x: Value) -> Value:
    return x.owner.input if isinstance(x.owner, ops.Transpose) and _is_swapped(x) else x


def _lookup(factor: Value) -> ops.Gather | None:
    """The `w[ids]` that picks this factor's matrices, if they are large."""
    op = _unswapped(factor).owner
    if not isinstance(op, ops.Gather) or (len(shape_of(op.input)), len(op.indices)) != (3, 1):
        return None
    elements = intervals.of_size(sizes.product(shape_of(factor)[-2:])).high
    return op if shape_of(op.indices[0]) and elements >= _SMALLEST_MATRIX else None


def _panel_width(matrix: Value) -> int:
    """The width of the panels to dequantise `matrix` in, or zero to leave it whole."""
    type = type_of(matrix)
    match type.format, type.shape:
        case format, (_, int(columns)) if format and format.coding:
            width = _PANEL if format.block < _PANEL and columns % _PANEL == 0 else format.block
            return width * (columns > width)
    return 0


class _Splitter(Cloner):
    def operation(self, op: Op) -> Sequence[Value]:
        if (side := _side(op)) is None:
            return super().operation(op)
        assert isinstance(op, ops.Matmul)
        builder, factor, settings = self.builder, op.operands[side], op.settings
        # A product with that factor on the left is the transpose of one with it on the right.
        oriented = builder.swap_last if side == 0 else lambda x: x
        x = oriented(self[op.operands[1 - side]])
        if lookup := _lookup(factor):
            table, ids = self.all(lookup.operands)
            x = builder.broadcast(x, shape_of(ids) + shape_of(x)[-2:])
            is_swapped = _is_swapped(factor) == bool(side)
            return [oriented(self._by_matrix(x, table, ids, is_swapped, settings))]
        return [oriented(self._product(x, oriented(self[factor]), settings))]

    def _product(self, x: Value, matrix: Value, settings: Any) -> Value:
        builder, columns = self.builder, shape_of(matrix)[1]
        if not (width := _panel_width(matrix)):
            return builder.build(ops.Matmul, x, matrix, **settings)

        def panel(index: Sequence[Value]) -> list[Value]:
            start = builder.apply("mul", index[0], builder.size(width))
            return [self._in_parts(x, builder.slice_along(matrix, 1, start, width), settings)]

        [panels] = self.tabulated([builder.size(sizes.floordiv(columns, width))], panel)
        rank = len(shape_of(x))
        joined = builder.transpose(panels, (*range(1, rank), 0, rank))
        return builder.reshape(joined, (*shape_of(x)[:-1], columns))

    def _in_parts(self, x: Value, panel: Value, settings: Any) -> Value:
        builder, (depth, width), axis = self.builder, shape_of(panel), len(shape_of(x)) - 1

        def times(start: Value, count: int) -> Value:
            left = builder.slice_along(x, axis, start, count)
            right = builder.slice_along(panel, 0, start, count)
            return builder.build(ops.Matmul, left, right, **settings)

        assert isinstance(width, int)
        if not isinstance(depth, int) or depth <= 2 * (each := _PANEL_ELEMENTS // width):
            return builder.build(ops.Matmul, x, panel, **settings)
        trips = (depth - 1) // each

        def added(i: Value, total: Sequence[Value]) -> list[Value]:
            part = times(builder.apply("mul", i, builder.size(each)), each)
            return [builder.apply("add", total[0], part)]

        last = times(builder.size(trips * each), depth - trips * each)
        return builder.for_loop(builder.size(trips), [last], added)[0]

    def _by_matrix(
        self, x: Value, table: Value, ids: Value, is_swapped: bool, settings: Any
    ) -> Value:
        """x[i] @ table[ids[i]] for each i. The x are sorted by id, and each run is one product."""
        builder, leading, count = self.builder, shape_of(ids), sizes.product(shape_of(ids))
        rows, depth = shape_of(x)[-2:]
        columns = shape_of(table)[1 if is_swapped else 2]
        x, ids = builder.reshape(x, (count, rows, depth)), builder.reshape(ids, (count,))

        def times(part: Value, id: Value) -> Value:
            matrix = builder.item(table, id)
            matrix = builder.swap_last(matrix) if is_swapped else matrix
            return self._product(part, matrix, settings)

        if count == 1:
            return builder.reshape(times(x, builder.reshape(ids, ())), (*leading, rows, columns))
        order, zero = builder.argsort(ids), builder.size(0)
        x, sorted_ids = builder.gather(x, [order]), builder.gather(ids, [order])
        none = builder.full(0, INT, shape_of(table)[:1])
        lengths = builder.scatter("add", none, builder.like(1, ids), [ids])

        def run(_: Value, state: Sequence[Value]) -> list[Value]:
            start, y = state
            id = builder.item(sorted_ids, start)
            length = builder.item(lengths, id)
            run = builder.slice_along(x, 0, start, builder.vary(length, sizes.bound_of(count)))
            y = builder.update(y, times(run, id), [start, zero, zero], [1, 1, 1])
            return [builder.apply("add", start, length), y]

        runs = builder.reduce_all("sum", builder.apply("minimum", lengths, builder.like(1, none)))
        blank = builder.full(0, element_of(x), (count, rows, columns))
        _, y = builder.for_loop(runs, [zero, blank], run)
        restored = builder.gather(y, [builder.argsort(order)])
        return builder.reshape(restored, (*leading, rows, columns))
