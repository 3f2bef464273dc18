"""Lowering tensor operations: each result becomes a view of a buffer, which nodes compute.

Every node writes a buffer of its own, and every change of state is a whole-buffer `Copy`. That is
plainly correct; fusion and coalescing then remove the buffers and copies that are not needed.
`control_flow.py` lowers the operations that have regions.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from xdsl.ir import Operation

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import walk
from mountain_goat.ir.sizes import Shape, Size, floordiv, product, varying_in
from mountain_goat.ir.types import F32, F64, INT, Value, element_of, shape_of, type_of
from mountain_goat.schedule.destinations import Destinations
from mountain_goat.schedule.gpu.algorithms import Algorithms
from mountain_goat.schedule.gpu.quantised import read_in_place
from mountain_goat.schedule.kernels import SHORT_SORT, Fold, Form
from mountain_goat.schedule.machines import Gpu, Machine
from mountain_goat.schedule.narrow import Blocks, NarrowLowering, allows_rounding, in_blocks
from mountain_goat.schedule.node_builder import NodeBuilder
from mountain_goat.schedule.nodes import Dedicated, Gather, Map, Node, Scatter
from mountain_goat.schedule.steps import Address, Bind, Copy
from mountain_goat.schedule.views import Buffer, Storage, View, counting, squeezed

_SHALLOW = 64
_FEW_TERMS = 4096
_SMALL_TABLE = 1 << 16


class Lowering(NodeBuilder):
    def __init__(self, function: control.Function, machine: Machine, optimise: bool) -> None:
        super().__init__(optimise)
        self.views: dict[Value, View] = {}
        self.narrow = NarrowLowering(self, machine)
        self._body = function.body.block
        self._gpu = Algorithms(self, machine) if isinstance(machine, Gpu) else None
        self._unreshaped: dict[Value, View] = {}
        """The operand of each reshape that took a copy. Writing from it can save that copy."""
        self._destinations = Destinations(self)

    def tensor_operation(self, op: ops.TensorOp) -> None:
        format = type_of(op.result).format
        is_view_of_blocks = format and format.coding and not isinstance(op, ops.Narrow)
        lowering = Lowering._of_blocks if is_view_of_blocks else LOWERINGS[type(op)]
        self.views[op.result] = lowering(self, op, *(self.views[x] for x in op.operands))

    def _elementwise(self, op: ops.Elementwise, *views: View) -> View:
        if op.primitive == "stop_grad":
            return views[0]
        return self.elementwise(op.primitive, element_of(op.result), views)

    def _constant(self, op: ops.Constant) -> View:
        element, shape, _ = type_of(op.result)
        storage = Storage.LITERAL if op.array.size == 1 else Storage.CONSTANT
        return Buffer(element, squeezed(shape), self.site, storage, op.array.tobytes()).view()

    def _bind_size(self, op: ops.BindSize, view: View) -> View:
        self.items.append(Bind(op.value.data, self.address(view)))
        return counting(offset=op.value.data)

    def _broadcast(self, op: ops.Broadcast, _: View) -> View:
        shape = shape_of(op.result)
        return self._broadcast_view(op.input, (1,) * len(shape) + shape_of(op.input), shape)

    def _transpose(self, op: ops.Transpose, view: View) -> View:
        strides = self._strides(op.input)
        return view.as_strided(shape_of(op.result), [strides[axis] for axis in op.order])

    def _windows(self, op: ops.Windows, view: View) -> View:
        (axis, step, dilation), strides = op.spacing.get_values(), self._strides(op.input)
        strides.append(strides[axis] * dilation)
        strides[axis] *= step
        return view.as_strided(shape_of(op.result), strides)

    def _reshape(self, op: ops.Reshape, view: View) -> View:
        reshaped = view.reshaped(shape_of(op.result))
        if reshaped is None:
            self._unreshaped[op.result] = view
            if (view, None) not in self.copies:
                self.copies[view, None] = self.copy(view, view.buffer.format if self._gpu else None)
            reshaped = self.copies[view, None].reshaped(shape_of(op.result))
        assert reshaped
        return reshaped

    def _reduce(self, op: ops.Reduce, view: View) -> View:
        present = [axis for axis, size in enumerate(shape_of(op.input)) if size != 1]
        axes = tuple(index for index, axis in enumerate(present) if axis in op.axes)
        if axes and self._gpu:
            return self._gpu.reduce(Fold(op.kind.data), [view], axes)
        return self.reduce(Fold(op.kind.data), view, axes) if axes else view

    def _slice(self, op: ops.Slice, view: View, *_: View) -> View:
        window = self._window(view, shape_of(op.input), op, shape_of(op.result))
        return self.copy(window) if self._outlives_an_update(op) else window

    def _update(self, op: ops.Update, view: View, *_: View) -> View:
        changed, added = self._copy_for_update(view, op), _added_by(op)
        box = self._window(changed, shape_of(op.input), op, shape_of(op.part))
        self._write(box, added or op.part, partial=True, adds=bool(added))
        return changed

    def _gather(self, op: ops.Gather, view: View, *_: View) -> View:
        if self.optimise and not self._gpu and self._sorts_long_rows(op):
            return self.compute(Dedicated(Form.SORT), element_of(op.result), [self.dense(view)])
        table = view if view.buffer.in_memory else self.copy(view)
        rows, indices, spacing = self._picked(table, shape_of(op.input), op, shape_of(op.result))
        return self.compute(Gather(spacing), element_of(op.result), [rows, *indices])

    def _sorts_long_rows(self, op: ops.Gather) -> bool:
        """Whether it reads each row of reals in that row's order, which nothing else wants."""
        (*rows, order), (element, shape, format) = op.indices, type_of(op.input)
        is_order = isinstance(order.owner, ops.Argsort) and order.owner.input is op.input
        if not (is_order and order.has_one_use() and len(rows) == len(shape) - 1):
            return False
        for axis, row in enumerate(self.views[row] for row in rows):
            own = row.as_strided(shape, [int(i == axis) for i in range(len(shape))])
            is_zero = row.buffer.storage is Storage.COUNTING and row.offset == 0 and not row.shifts
            if shape[axis] != 1 and not (is_zero and row == own):
                return False
        is_short = isinstance(shape[-1], int) and shape[-1] <= SHORT_SORT
        return element.is_real and not format and not is_short

    def _of_blocks(self, op: ops.TensorOp, *_: View) -> View:
        """A view or a lookup that cuts no block does the same to the blocks' numbers."""
        source, shape = op.operands[0], in_blocks(op.result)
        (buffer, numbers), whole = self.narrow.blocks[source], in_blocks(source)
        match op:
            case ops.Gather():
                numbers = self.narrow.gathered(*self._picked(numbers, whole, op, shape))
            case ops.Transpose():
                strides = numbers.strides_in(whole)
                numbers = numbers.as_strided(shape, [strides[axis] for axis in op.order])
            case ops.Slice():
                assert buffer.format
                numbers = self._window(numbers, whole, op, shape, buffer.format.block)
            case _:
                numbers = numbers.reshaped(shape) or self.copy(numbers)
                numbers = numbers.reshaped(shape) or numbers
        return self.narrow.widened(op.result, Blocks(buffer, numbers))

    def _scan(self, op: ops.AlongRows, view: View) -> View:
        (element, shape, _), sums = type_of(op.result), isinstance(op, ops.Cumsum)
        if shape[-1] == 1:
            return view if sums else counting().as_strided(shape, [0] * len(shape))
        if self._gpu:
            return self._gpu.cumsum(view) if sums else self._gpu.argsort(view)
        form = Form.CUMSUM if sums else Form.ARGSORT
        return self.compute(Dedicated(form), element, [self.dense(view)])

    def _strides(self, value: Value) -> list[Size]:
        return self.views[value].strides_in(shape_of(value))

    def _broadcast_view(self, value: Value, padded: Shape, shape: Shape) -> View:
        """View `value` as having the last axes of `padded`, and broadcast that to `shape`."""
        view = self.views[value]
        return view.as_strided(shape, view.strides_in(padded[len(padded) - len(shape) :]))

    def _matmul(self, op: ops.Matmul, a: View, b: View) -> View:
        left, right = op.operands
        *batch, rows, depth = shape_of(left)
        columns = shape_of(right)[-1]
        if result := self.narrow.product(op, a, b):
            return result
        shape = (*batch, rows, columns, depth)
        *outer, along_depth, along_columns = [0] * len(shape) + self._strides(right)
        strides = [*outer[len(outer) - len(batch) :], 0, along_columns, along_depth]
        second = self.views[right].as_strided(shape, strides)
        first = self._broadcast_view(left, (*batch, rows, 1, depth), shape)
        may_round = op.rounding is not None or allows_rounding(left) or allows_rounding(right)
        if self._gpu:
            blocks = self.narrow.blocks if self.optimise else {}
            (first, second), lookups = read_in_place(op, (first, second), blocks, self.views)
            if lookups:
                return self._gpu.dots(first, second, lookups)
            return self._gpu.product(first, second, (rows, columns, depth), may_round)
        is_matrix = not batch and 1 not in (rows, columns)
        if is_matrix and _is_cheaper_transposed(op):
            return self.transposed_product(first, second, may_round)
        if depth == 1:
            return self.outer_product(first, second)
        if columns == 1 and rows != 1 and first.strides[-2] == 1:
            # A transposed matrix times a column is a row times the matrix, as vectors prefer.
            first, second, columns = second, first, rows
        if is_matrix and (thin := self.thin_product(first, second, may_round)):
            return thin
        return self.product(first, second, columns != 1, may_round)

    def _window(
        self, view: View, whole: Shape, op: ops.Slice | ops.Update, shape: Shape, block: int = 1
    ) -> View:
        """The part of `view` that `op` slices or updates. Along the last axis, one element of the
        view stands for `block` of those that `op` counts."""
        offset, shifts, units = view.offset, view.shifts, [*[1] * (len(whole) - 1), block]
        for start, stride, unit in zip(op.starts, view.strides_in(whole), units):
            if (size := size_of(start)) is not None:
                offset = offset + floordiv(size, unit) * stride
            elif stride != 0:
                index = self.views[start]
                if unit > 1:
                    index = self.compute(Map("floordiv"), INT, [index, counting(offset=unit)])
                shifts += ((index if index.buffer.is_plain else self.copy(index), stride),)
        stepped = [x * step for x, step in zip(view.strides_to_cut(whole), op.steps.get_values())]
        return view._replace(offset=offset, shifts=shifts).as_strided(shape, stepped)

    def _picked(
        self, table: View, whole: Shape, op: ops.Gather | ops.Scatter, shape: Shape
    ) -> tuple[View, list[View], Shape]:
        """The table's first entry and the indices, broadcast to `shape`; and their strides."""
        strides, indices = table.strides_in(whole), op.indices
        outer = shape_of(indices[0])
        rows = table.as_strided(shape, [0] * len(outer) + strides[len(indices) :])
        padded = outer + (1,) * (len(shape) - len(outer))
        spread = [self._broadcast_view(index, padded, shape) for index in indices]
        return rows, spread, tuple(strides[: len(indices)])

    def _scatter(self, op: ops.Scatter, table: View, updates: View, *indices: View) -> View:
        adds, convert = op.kind.data == "add", Map("convert")
        if self._gpu and not self.is_local:
            changed, shape, picked = (
                self._copy_for_update(table, op),
                shape_of(op.result),
                len(indices),
            )
            self._gpu.scatter(
                changed, updates, indices, shape[:picked], product(shape[picked:]), adds
            )
            return changed
        widens = adds and element_of(op.result) is F32 and _adds_many(op)
        if widens:
            table, updates = (self.compute(convert, F64, [view]) for view in (table, updates))
        changed = self._copy_for_update(table, op)
        rows, spread, spacing = self._picked(changed, shape_of(op.input), op, shape_of(op.updates))
        work, inputs = Scatter(spacing, adds), [updates, *spread]
        self.items.append(Node(work, rows.shape, inputs, rows, self.site, True, True))
        return self.compute(convert, F32, [changed]) if widens else changed

    def _concat(self, op: ops.Concat, *views: View) -> View:
        for part, view, box in zip(op.parts, views, self._destinations.boxes(op)):
            if view != box and 0 not in box.shape:
                self._write(box, part, partial=not self._destinations.begin(box.buffer))
        return self._destinations.of(op.result)

    def _write(self, box: View, value: Value, partial: bool, adds: bool = False) -> None:
        source = self.views[value]
        if (earlier := self._unreshaped.get(value)) and (split := box.reshaped(earlier.shape)):
            box, source = split, earlier
        elif self._gpu and (own := source.as_computed) and (split := box.reshaped(own.shape)):
            box, source = split, own
        self.write(box, source, pinned=True, partial=partial, adds=adds)

    # Updates happen in place, provided that nothing still looks at the old contents.

    def _copy_for_update(self, view: View, op: ops.TensorOp) -> View:
        format = type_of(op.result).format
        changed = self.fresh(view.buffer.element, view.shape, format)
        self.items.append(Copy(changed.buffer, self.whole(view, format)))
        return changed

    def _outlives_an_update(self, op: ops.Slice) -> bool:
        updates = [
            use.operation
            for use in op.input.uses
            if use.index == 0 and isinstance(use.operation, ops.Update | ops.Scatter)
        ]
        return bool(updates) and min(self._order[u] for u in updates) <= self._last_use(op.result)

    def _last_use(self, value: Value) -> int:
        def position(user: Operation) -> int:
            if isinstance(user, ops.TensorOp) and user.VIEW:
                return self._last_use(user.result)
            return self._order[user]

        return max((position(use.operation) for use in value.uses), default=0)

    @cached_property
    def _order(self) -> dict[Operation, int]:
        return {op: position for position, op in enumerate(walk(self._body))}

    def address(self, view: View) -> Address:
        buffer = view.buffer
        if buffer.storage is Storage.LITERAL and not view.shape:
            return Address(Buffer(buffer.element, (), None, Storage.CONSTANT, buffer.data))
        is_fixed = not (view.shape or view.shifts or varying_in([view.offset]))
        if buffer.storage is Storage.COUNTING and is_fixed:
            return Address(Buffer(INT, (), None, Storage.SIZE, view.offset))
        view = self.dense(view)
        assert isinstance(view.offset, int)
        return Address(view.buffer, view.offset)


LOWERINGS: dict[type[ops.TensorOp], Callable[..., View]] = {
    **dict.fromkeys(ops.ELEMENTWISE.values(), Lowering._elementwise),
    ops.Constant: Lowering._constant,
    ops.SizeOf: lambda _, op: counting(offset=op.value.data),
    ops.BindSize: Lowering._bind_size,
    ops.Iota: lambda _, op: counting(shape_of(op.result)),
    ops.Broadcast: Lowering._broadcast,
    ops.Reshape: Lowering._reshape,
    ops.Transpose: Lowering._transpose,
    ops.Slice: Lowering._slice,
    ops.Windows: Lowering._windows,
    ops.Update: Lowering._update,
    ops.Gather: Lowering._gather,
    ops.Scatter: Lowering._scatter,
    ops.Concat: Lowering._concat,
    ops.Reduce: Lowering._reduce,
    ops.Matmul: Lowering._matmul,
    ops.Narrow: lambda lowering, op, view: lowering.narrow.lower(op, view),
    ops.Cumsum: Lowering._scan,
    ops.Argsort: Lowering._scan,
}
"""Each takes the operation and a view of each operand, and gives a view of the result."""


def _is_cheaper_transposed(op: ops.Matmul) -> bool:
    """Whether the result would be copied transposed, which costs as much as a shallow product."""
    transpose, depth = op.result.get_user_of_unique_use(), shape_of(op.operands[0])[-1]
    return (
        isinstance(transpose, ops.Transpose)
        and isinstance(depth, int)
        and depth <= _SHALLOW
        and all(
            isinstance(x.operation, control.Yield | control.Host) for x in transpose.result.uses
        )
    )


def _added_by(op: ops.Update) -> Value | None:
    """For `x[box] += y`, the `y`. None for any other update."""
    total = op.part.owner
    if not (isinstance(total, ops.Elementwise) and total.primitive == "add"):
        return None
    old = total.inputs[0].owner
    if not isinstance(old, ops.Slice) or old.steps != op.steps:
        return None
    return total.inputs[1] if list(old.operands) == [op.input, *op.starts] else None


def _adds_many(op: ops.Scatter) -> bool:
    """Whether f32 totals could drift, and widening the table costs little beside the additions."""
    table, count = product(shape_of(op.result)), product(shape_of(op.indices[0]))
    terms = product(shape_of(op.updates))
    if isinstance(count, int) and count <= _FEW_TERMS:
        return False
    return isinstance(table, int) and table <= (terms if isinstance(terms, int) else _SMALL_TABLE)
