"""From IR values to views of buffers, and from operations to nodes and steps.

Every node writes a buffer of its own, and every change of state is a whole-buffer `Copy`. That is
plainly correct; fusion and coalescing then remove the buffers and copies that are not needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from xdsl.ir import Block, Operation

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import operations, site_of, walk
from mountain_goat.ir.sizes import Shape, Size, product
from mountain_goat.ir.types import BOOL, F32, F64, INT, Value, element_of, shape_of, type_of
from mountain_goat.schedule.computing import Nodes
from mountain_goat.schedule.steps import Argument, Call, Choose, Copy, Node, Place, Repeat, Step
from mountain_goat.schedule.views import Buffer, Storage, View, squeezed

_VIEWS = ops.Reshape | ops.Broadcast | ops.Transpose | ops.Slice
_FEW_TERMS = 4096
_SMALL_TABLE = 1 << 16


class Lowering(Nodes):
    def __init__(self, function: control.Function, optimise: bool) -> None:
        super().__init__(optimise)
        self._body = function.body.block
        self._views: dict[Value, View] = {}
        self._unreshaped: dict[Value, View] = {}
        """For a reshape that took a copy, its operand, which a writer may prefer."""
        self._copies: dict[View, View] = {}
        """The copies that reshapes took, and that the current block can see."""
        self.inputs = _interface(self._body.args, Storage.INPUT)
        self.outputs = _interface(control.yielded(self._body), Storage.OUTPUT)
        self._bind(self._body.args, self.inputs)
        self._block(self._body)
        self._assign(self.outputs, control.yielded(self._body))

    def _block(self, block: Block) -> None:
        for op in operations(block)[:-1]:
            self.site = site_of(op)
            if isinstance(op, ops.TensorOp):
                self._views[op.results[0]] = self._tensor(op)
            elif isinstance(op, control.Host):
                self._host(op)
            elif isinstance(op, control.If):
                self._branch(op)
            else:
                assert isinstance(op, control.For | control.While), f"{op.name} has no lowering"
                self._loop(op)

    # Tensor operations

    def _tensor(self, op: ops.TensorOp) -> View:
        element, shape = type_of(op.results[0])
        operands = tuple(op.operands)
        views = [self._views[operand] for operand in operands]
        match op:
            case ops.Elementwise():
                if op.primitive == "stop_grad":
                    return views[0]
                return self.elementwise(op.primitive, element, views)
            case ops.Broadcast():
                return self._spread(operands[0], (1,) * len(shape) + shape_of(operands[0]), shape)
            case ops.Matmul():
                return self._matmul(*operands)
            case ops.Transpose():
                strides = self._strides(operands[0])
                return views[0].laid_out(shape, [strides[axis] for axis in op.order])
            case ops.Reduce():
                present = [axis for axis, size in enumerate(shape_of(operands[0])) if size != 1]
                axes = tuple(index for index, axis in enumerate(present) if axis in op.axes)
                return self.reduce(op.kind.data, views[0], axes) if axes else views[0]
            case ops.Reshape():
                reshaped = views[0].reshaped(shape)
                if reshaped is None:
                    self._unreshaped[op.result] = views[0]
                    if views[0] not in self._copies:
                        self._copies[views[0]] = self.copy(views[0])
                    reshaped = self._copies[views[0]].reshaped(shape)
                assert reshaped
                return reshaped
            case ops.Constant():
                storage = Storage.LITERAL if op.array.size == 1 else Storage.CONSTANT
                return Buffer(
                    element, squeezed(shape), self.site, storage, op.array.tobytes()
                ).view()
            case ops.SizeOf():
                return View(Buffer(INT, (), storage=Storage.COUNTING), (), (), op.value.data)
            case ops.Iota():
                return Buffer(INT, squeezed(shape), storage=Storage.COUNTING).view()
            case ops.Slice():
                window = self._window(views[0], op, op.starts, shape)
                return self.copy(window) if self._outlives_an_update(op) else window
            case ops.Update():
                changed = self._changeable(views[0])
                box = self._window(changed, op, op.starts, shape_of(op.part))
                self._write(box, op.part, partial=True)
                return changed
            case ops.Gather():
                table = views[0] if views[0].buffer.in_memory else self.copy(views[0])
                rows, indices, spacing = self._picked(table, op, op.indices, shape)
                return self.compute("fetch", element, [rows, *indices], spacing=spacing)
            case ops.Scatter():
                if op.kind.data == "add" and element is F32 and _adds_many(op):
                    table, terms = (self.compute("convert", F64, [view]) for view in views[:2])
                    return self.compute("convert", F32, [self._scatter(op, table, terms)])
                return self._scatter(op, *views[:2])
            case ops.Concat():
                return self._concat(op)
            case ops.AlongRows():
                if shape[-1] == 1:
                    first = View(Buffer(INT, (), storage=Storage.COUNTING), (), ())
                    blank = first.laid_out(shape, [0] * len(shape))
                    return views[0] if isinstance(op, ops.Cumsum) else blank
                return self.compute(op.name.removeprefix("mg."), element, [self.dense(views[0])])
        raise AssertionError(f"{op.name} has no lowering")

    def _strides(self, value: Value) -> list[Size]:
        return self._views[value].strides_in(shape_of(value))

    def _spread(self, value: Value, padded: Shape, shape: Shape) -> View:
        """`value`, seen as having the last axes of `padded`, stretched to `shape`."""
        view = self._views[value]
        return view.laid_out(shape, view.strides_in(padded[len(padded) - len(shape) :]))

    def _matmul(self, left: Value, right: Value) -> View:
        *batch, rows, depth = shape_of(left)
        columns = shape_of(right)[-1]
        shape = (*batch, rows, columns, depth)
        *outer, along_depth, along_columns = [0] * len(shape) + self._strides(right)
        strides = [*outer[len(outer) - len(batch) :], 0, along_columns, along_depth]
        second = self._views[right].laid_out(shape, strides)
        first = self._spread(left, (*batch, rows, 1, depth), shape)
        if depth == 1:
            return self.outer_product(first, second)
        return self.product(first, second, has_columns=columns != 1)

    def _window(self, view: View, op: ops.Window, starts: Sequence[Value], shape: Shape) -> View:
        strides = view.strides_in(shape_of(op.operands[0]))
        offset, shifts = view.offset, view.shifts
        for start, stride in zip(starts, strides):
            if (size := size_of(start)) is not None:
                offset = offset + size * stride
            elif stride != 0:
                index = self._views[start]
                shifts += ((index if index.buffer.in_memory else self.copy(index), stride),)
        stepped = [stride * step for stride, step in zip(strides, op.steps.get_values())]
        return view._replace(offset=offset, shifts=shifts).laid_out(shape, stepped)

    def _picked(
        self, table: View, op: ops.Indexed, indices: Sequence[Value], shape: Shape
    ) -> tuple[View, list[View], Shape]:
        """The table's first entry and the indices, each spread over `shape`; and their spacing."""
        strides = table.strides_in(shape_of(op.operands[0]))
        outer = shape_of(indices[0])
        rows = table.laid_out(shape, [0] * len(outer) + strides[len(indices) :])
        padded = outer + (1,) * (len(shape) - len(outer))
        return (
            rows,
            [self._spread(i, padded, shape) for i in indices],
            tuple(strides[: len(indices)]),
        )

    def _scatter(self, op: ops.Scatter, table: View, updates: View) -> View:
        changed = self._changeable(table)
        rows, indices, spacing = self._picked(changed, op, op.indices, shape_of(op.updates))
        name, inputs = f"scatter-{op.kind.data}", [updates, *indices]
        self.items.append(Node(name, rows.shape, inputs, rows, self.site, (), spacing, True, True))
        return changed

    def _concat(self, op: ops.Concat) -> View:
        element, shape = type_of(op.result)
        joined = self.fresh(element, shape)
        strides = joined.strides_in(shape)
        start: Size = 0
        for part in op.parts:
            box = joined._replace(offset=start * strides[op.axis]).laid_out(shape_of(part), strides)
            self._write(box, part, partial=start != 0)
            start = start + shape_of(part)[op.axis]
        return joined

    def _write(self, box: View, value: Value, partial: bool) -> None:
        source = self._views[value]
        if (earlier := self._unreshaped.get(value)) and (split := box.reshaped(earlier.shape)):
            box, source = split, earlier
        self.write(box, source, pinned=True, partial=partial)

    # Updates happen in place, provided that nothing still looks at the old contents.

    def _changeable(self, view: View) -> View:
        changed = self.fresh(view.buffer.element, view.shape)
        self.items.append(Copy(changed.buffer, self.whole(view)))
        return changed

    def _outlives_an_update(self, op: ops.Slice) -> bool:
        updates = [
            use.operation
            for use in op.input.uses
            if use.index == 0 and isinstance(use.operation, ops.Update | ops.Scatter)
        ]
        return bool(updates) and min(self._order[u] for u in updates) <= self._last_use(op.result)

    def _last_use(self, value: Value) -> int:
        users = (use.operation for use in value.uses)
        return max(
            (
                self._last_use(op.result) if isinstance(op, _VIEWS) else self._order[op]
                for op in users
            ),
            default=0,
        )

    @cached_property
    def _order(self) -> dict[Operation, int]:
        return {op: position for position, op in enumerate(walk(self._body))}

    # Control flow and the host

    def _host(self, op: control.Host) -> None:
        request, outputs = op.request, list(op.outputs)
        if request.get("what") == "tensors" and any(value.first_use for value in outputs):
            wanted = {n: value for n, value in zip(request["names"], outputs) if value.first_use}
            request["names"], outputs = list(wanted), list(wanted.values())
        inputs = [Argument(self._place(value), shape_of(value)) for value in op.inputs]
        self._bind(outputs, self._buffers_like(outputs))
        self.items.append(
            Call(request, inputs, [Argument(self._place(v), shape_of(v)) for v in outputs])
        )

    def _branch(self, op: control.If) -> None:
        condition, results = self._place(op.condition), self._buffers_like(op.outputs)
        then, otherwise = (self._nested(region.block, results) for region in op.regions)
        self.items.append(Choose(condition, then, otherwise))
        self._bind(op.outputs, results)

    def _loop(self, op: control.For | control.While) -> None:
        state, block = self._buffers_like(op.outputs), op.body.block
        if isinstance(op, control.For):
            limit, counter = self._place(op.trips), Buffer(INT, ())
            arguments, results = [counter, *state], state
        else:
            limit, counter = (Buffer(BOOL, ()), 0), None
            arguments, results = state, [limit[0], *state]
        self._assign(state, op.initial)
        self._bind(block.args, arguments)
        body = self._nested(block, results, overlapping=True)
        self.items.append(Repeat(limit, counter, body, site_of(op)))
        self._bind(op.outputs, state)

    def _nested(self, block: Block, results: list[Buffer], overlapping: bool = False) -> list[Step]:
        """The steps of `block`, ending with its yield. With `overlapping`, what it yields may be
        read from `results`, as in a swap, so everything is read before anything is written."""
        outer, self.items, self._copies = (self.items, self._copies), [], dict(self._copies)
        self._block(block)
        values = control.yielded(block)
        held = self._buffers_like(values) if overlapping else results
        self._assign(held, values)
        if overlapping:
            self.items += map(Copy, results, held)
        steps, (self.items, self._copies) = self.items, outer
        return steps

    def _assign(self, targets: Sequence[Buffer], values: Sequence[Value]) -> None:
        sources = [self.whole(self._views[value]) for value in values]
        self.items += map(Copy, targets, sources)

    def _buffers_like(self, values: Sequence[Value]) -> list[Buffer]:
        return [self.fresh(*type_of(value)).buffer for value in values]

    def _bind(self, values: Sequence[Value], buffers: Sequence[Buffer]) -> None:
        self._views.update(zip(values, (buffer.view() for buffer in buffers)))

    def _place(self, value: Value) -> Place:
        view = self._views[value]
        if view.buffer.storage is Storage.LITERAL and not view.shape:
            return Buffer(view.buffer.element, (), None, Storage.CONSTANT, view.buffer.data), 0
        if view.buffer.storage is Storage.COUNTING and not view.shape and not view.shifts:
            return Buffer(INT, (), None, Storage.SIZE, view.offset), 0
        view = self.dense(view)
        assert isinstance(view.offset, int)
        return view.buffer, view.offset


def _adds_many(op: ops.Scatter) -> bool:
    """Whether f32 totals could drift, and widening the table costs little beside the additions."""
    table, count = product(shape_of(op.result)), product(shape_of(op.indices[0]))
    terms = product(shape_of(op.updates))
    if isinstance(count, int) and count <= _FEW_TERMS:
        return False
    return isinstance(table, int) and table <= (terms if isinstance(terms, int) else _SMALL_TABLE)


def _interface(values: Sequence[Value], storage: Storage) -> list[Buffer]:
    return [
        Buffer(element_of(value), squeezed(shape_of(value)), None, storage, position)
        for position, value in enumerate(values)
    ]
