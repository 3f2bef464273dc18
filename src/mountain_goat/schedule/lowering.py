"""From IR values to views of buffers, and from operations to nodes and steps.

Every node writes a buffer of its own, and every change of state is a whole-buffer `Copy`. That is
plainly correct; fusion and coalescing then remove the buffers and copies that are not needed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from xdsl.ir import Block, Operation

from mountain_goat.abi.requests import Load, ReadBytes, ReadInput, Save
from mountain_goat.formats import BYTE, FORMATS, Format
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import operations, site_of, walk
from mountain_goat.ir.sizes import Shape, Size, as_atom, floordiv, product, varying_in
from mountain_goat.ir.types import BOOL, F32, F64, INT, Type, Value, element_of, shape_of, type_of
from mountain_goat.schedule.computing import Nodes
from mountain_goat.schedule.destinations import Destinations
from mountain_goat.schedule.gpu.algorithms import Algorithms
from mountain_goat.schedule.gpu.fitting import obstacle
from mountain_goat.schedule.kernels import Fold, Form
from mountain_goat.schedule.machines import Gpu, Machine
from mountain_goat.schedule.narrow import Blocks, Narrowing, in_blocks, is_lenient
from mountain_goat.schedule.nodes import Fetch, Map, Node, Scan, Scatter
from mountain_goat.schedule.pointers import Pointer, before_updates, pointer_to
from mountain_goat.schedule.steps import (
    Address,
    Argument,
    Bind,
    Call,
    Choose,
    Copy,
    Iterate,
    Parallel,
    Repeat,
    Step,
    Subroutine,
    inputs_of,
)
from mountain_goat.schedule.views import (
    Buffer,
    Storage,
    View,
    counting,
    dense_strides,
    squeezed,
    zeros,
)

_SHALLOW = 64
_FEW_TERMS = 4096
_SMALL_TABLE = 1 << 16


class Lowering(Nodes):
    def __init__(self, function: control.Function, machine: Machine, optimise: bool) -> None:
        super().__init__(optimise)
        self._body = function.body.block
        self._narrow = Narrowing(self, machine)
        self._gpu = Algorithms(self, machine) if isinstance(machine, Gpu) else None
        self._views: dict[Value, View] = {}
        self._unreshaped: dict[Value, View] = {}
        """For a reshape that took a copy, its operand, which a writer may prefer."""
        self._destinations = Destinations(self)
        self.inputs = self._interface(function.argument_types, Storage.INPUT)
        # What changes in place is an output that holds something from the start.
        results, changed = (
            function.returned_types,
            list(map(self.inputs.__getitem__, function.in_place)),
        )
        self.outputs = changed + self._interface(results[len(changed) :], Storage.OUTPUT)
        for buffer in changed:
            buffer.storage = Storage.OUTPUT
        self._bind(self._body.args, self.inputs)
        self.items += self._nested(self._body, self.outputs, overlapping=bool(changed))

    def _interface(self, types: Sequence[Type], storage: Storage) -> list[Buffer]:
        buffers = [self._narrow.room(type, type.format) for type in types]
        for buffer in buffers:
            buffer.storage, buffer.site = storage, None
        return buffers

    def _block(self, block: Block) -> None:
        for op in operations(block)[:-1]:
            self.site = site_of(op)
            if isinstance(op, ops.TensorOp):
                views = [self._views[operand] for operand in op.operands]
                format = type_of(op.result).format
                is_view_of_blocks = format and format.coding and not isinstance(op, ops.Narrow)
                lowering = Lowering._of_blocks if is_view_of_blocks else LOWERINGS[type(op)]
                self._views[op.result] = lowering(self, op, *views)
            elif isinstance(op, control.Host):
                self._host(op)
            elif isinstance(op, control.If):
                self._branch(op)
            elif isinstance(op, control.ForEach):
                self._for_each(op)
            elif isinstance(op, control.Tabulate):
                self._tabulate(op)
            else:
                assert isinstance(op, control.For | control.While), f"{op.name} has no lowering"
                self._loop(op)

    # Tensor operations

    def _elementwise(self, op: ops.Elementwise, *views: View) -> View:
        if op.primitive == "stop_grad":
            return views[0]
        return self.elementwise(op.primitive, element_of(op.result), views)

    def _constant(self, op: ops.Constant) -> View:
        element, shape, _ = type_of(op.result)
        storage = Storage.LITERAL if op.array.size == 1 else Storage.CONSTANT
        return Buffer(element, squeezed(shape), self.site, storage, op.array.tobytes()).view()

    def _bind_size(self, op: ops.BindSize, view: View) -> View:
        self.items.append(Bind(op.value.data, self._address(view)))
        return counting(offset=op.value.data)

    def _broadcast(self, op: ops.Broadcast, _: View) -> View:
        shape = shape_of(op.result)
        return self._spread(op.input, (1,) * len(shape) + shape_of(op.input), shape)

    def _transpose(self, op: ops.Transpose, view: View) -> View:
        strides = self._strides(op.input)
        return view.laid_out(shape_of(op.result), [strides[axis] for axis in op.order])

    def _windows(self, op: ops.Windows, view: View) -> View:
        (axis, step, dilation), strides = op.spacing.get_values(), self._strides(op.input)
        strides.append(strides[axis] * dilation)
        strides[axis] *= step
        return view.laid_out(shape_of(op.result), strides)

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
        changed, added = self._changeable(view, op), _added_by(op)
        box = self._window(changed, shape_of(op.input), op, shape_of(op.part))
        self._write(box, added or op.part, partial=True, adds=bool(added))
        return changed

    def _gather(self, op: ops.Gather, view: View, *_: View) -> View:
        table = view if view.buffer.in_memory else self.copy(view)
        rows, indices, spacing = self._picked(table, shape_of(op.input), op, shape_of(op.result))
        return self.compute(Fetch(spacing), element_of(op.result), [rows, *indices])

    def _of_blocks(self, op: ops.TensorOp, *_: View) -> View:
        """A view or a lookup that cuts no block does the same to the blocks' numbers."""
        source, shape = op.operands[0], in_blocks(op.result)
        (buffer, numbers), whole = self._narrow.blocks[source], in_blocks(source)
        match op:
            case ops.Gather():
                numbers = self._narrow.gathered(*self._picked(numbers, whole, op, shape))
            case ops.Transpose():
                strides = numbers.strides_in(whole)
                numbers = numbers.laid_out(shape, [strides[axis] for axis in op.order])
            case ops.Slice():
                assert buffer.format
                numbers = self._window(numbers, whole, op, shape, buffer.format.block)
            case _:
                numbers = numbers.reshaped(shape) or self.copy(numbers)
                numbers = numbers.reshaped(shape) or numbers
        return self._narrow.widened(op.result, Blocks(buffer, numbers))

    def _scan(self, op: ops.AlongRows, view: View) -> View:
        (element, shape, _), sums = type_of(op.result), isinstance(op, ops.Cumsum)
        if shape[-1] == 1:
            return view if sums else counting().laid_out(shape, [0] * len(shape))
        if self._gpu:
            return self._gpu.cumsum(view) if sums else self._gpu.argsort(view)
        return self.compute(
            Scan(Form.CUMSUM if sums else Form.ARGSORT), element, [self.dense(view)]
        )

    def _strides(self, value: Value) -> list[Size]:
        return self._views[value].strides_in(shape_of(value))

    def _spread(self, value: Value, padded: Shape, shape: Shape) -> View:
        """`value`, seen as having the last axes of `padded`, stretched to `shape`."""
        view = self._views[value]
        return view.laid_out(shape, view.strides_in(padded[len(padded) - len(shape) :]))

    def _matmul(self, op: ops.Matmul, a: View, b: View) -> View:
        left, right = op.operands
        *batch, rows, depth = shape_of(left)
        columns = shape_of(right)[-1]
        if result := self._narrow.product(op, a, b):
            return result
        shape = (*batch, rows, columns, depth)
        *outer, along_depth, along_columns = [0] * len(shape) + self._strides(right)
        strides = [*outer[len(outer) - len(batch) :], 0, along_columns, along_depth]
        second = self._views[right].laid_out(shape, strides)
        first = self._spread(left, (*batch, rows, 1, depth), shape)
        may_round = op.rounding is not None or is_lenient(left) or is_lenient(right)
        if self._gpu:
            return self._gpu.product(first, second, (rows, columns, depth), may_round)
        is_matrix = not batch and 1 not in (rows, columns)
        if is_matrix and _is_cheaper_transposed(op):
            return self.turned_product(first, second, may_round)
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
        """Along the last axis, the view has one element for each `block` that `op` counts."""
        offset, shifts, units = view.offset, view.shifts, [*[1] * (len(whole) - 1), block]
        for start, stride, unit in zip(op.starts, view.strides_in(whole), units):
            if (size := size_of(start)) is not None:
                offset = offset + floordiv(size, unit) * stride
            elif stride != 0:
                index = self._views[start]
                if unit > 1:
                    index = self.compute(Map("floordiv"), INT, [index, counting(offset=unit)])
                shifts += ((index if index.buffer.is_plain else self.copy(index), stride),)
        stepped = [x * step for x, step in zip(view.strides_to_cut(whole), op.steps.get_values())]
        return view._replace(offset=offset, shifts=shifts).laid_out(shape, stepped)

    def _picked(
        self, table: View, whole: Shape, op: ops.Gather | ops.Scatter, shape: Shape
    ) -> tuple[View, list[View], Shape]:
        """The table's first entry and the indices, each spread over `shape`; and their spacing."""
        strides, indices = table.strides_in(whole), op.indices
        outer = shape_of(indices[0])
        rows = table.laid_out(shape, [0] * len(outer) + strides[len(indices) :])
        padded = outer + (1,) * (len(shape) - len(outer))
        return (
            rows,
            [self._spread(i, padded, shape) for i in indices],
            tuple(strides[: len(indices)]),
        )

    def _scatter(self, op: ops.Scatter, table: View, updates: View, *indices: View) -> View:
        adds, convert = op.kind.data == "add", Map("convert")
        if self._gpu and not self.is_local:
            changed, shape, picked = self._changeable(table, op), shape_of(op.result), len(indices)
            self._gpu.scatter(
                changed, updates, indices, shape[:picked], product(shape[picked:]), adds
            )
            return changed
        widens = adds and element_of(op.result) is F32 and _adds_many(op)
        if widens:
            table, updates = (self.compute(convert, F64, [view]) for view in (table, updates))
        changed = self._changeable(table, op)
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
        source = self._views[value]
        if (earlier := self._unreshaped.get(value)) and (split := box.reshaped(earlier.shape)):
            box, source = split, earlier
        self.write(box, source, pinned=True, partial=partial, adds=adds)

    # Updates happen in place, provided that nothing still looks at the old contents.

    def _changeable(self, view: View, op: ops.TensorOp) -> View:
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
        users = (use.operation for use in value.uses)
        return max(
            (
                self._last_use(op.result)
                if isinstance(op, ops.TensorOp) and op.VIEW
                else self._order[op]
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
        given: dict[int, str] = {}
        kept = (
            dict.fromkeys(outputs[:1], BYTE) if isinstance(request, ReadBytes | ReadInput) else {}
        )
        if isinstance(request, Save):
            given = dict(enumerate(request.formats, len(op.inputs) - len(request.formats)))
        if isinstance(request, Load) and (
            wanted := {n: x for n, x in zip(request.names, outputs) if x.first_use}
        ):
            request = replace(request, names=tuple(wanted), formats=())
            outputs = list(wanted.values())
        inputs = [self._given(x, FORMATS.get(given.get(i, ""))) for i, x in enumerate(op.inputs)]
        filled = [
            _argument(x, self._narrow.room(type_of(x), kept.get(x, type_of(x).format)))
            for x in outputs
        ]
        # The host finds each size in a slot, so one made from sizes that vary needs its own.
        for size in dict.fromkeys(size for each in (*inputs, *filled) for size in each.shape):
            if varying_in([size]) not in ([], [as_atom(size)]):
                self.items.append(Bind(size, self._address(counting(offset=size))))
        self.items.append(Call(request, inputs, filled))
        for value, ((buffer, _), _) in zip(outputs, filled):
            self._narrow.interleave(buffer)
            self._views[value] = self._narrow.view_of(value, buffer)

    def _given(self, value: Value, format: Format | None) -> Argument:
        if format is None:
            return Argument(self._address(self._views[value]), shape_of(value))
        if format.coding:
            return _argument(value, self._narrow.packed(value, banded=False))
        return _argument(value, self.whole(self._views[value], format))

    def _branch(self, op: control.If) -> None:
        condition, results = (
            self._address(self._views[op.condition]),
            self._buffers_like(op.outputs),
        )
        then, otherwise = (self._nested(region.block, results) for region in op.regions)
        self.items.append(Choose(condition, then, otherwise))
        self._bind(op.outputs, results)

    def _loop(self, op: control.For | control.While) -> None:
        state, block = self._buffers_like(op.outputs), op.body.block
        if isinstance(op, control.For):
            limit, counter = self._address(self._views[op.trips]), self.fresh(INT, ()).buffer
            arguments, results = [counter, *state], state
        else:
            limit, counter = Address(self.fresh(BOOL, ()).buffer), None
            arguments, results = state, [limit.buffer, *state]
        self._assign(state, op.initial)
        self._bind(block.args, arguments)
        body = self._nested(block, results, overlapping=True)
        self.items.append(Repeat(limit, counter, body, site_of(op)))
        self._bind(op.outputs, state)

    def _for_each(self, op: control.ForEach) -> None:
        final, bodies = op.outputs[: len(op.initial)], op.bodies
        state, step = self._buffers_like(final), Iterate([], [], [], [], site_of(op))
        self._assign(state, op.initial)
        homes = {x: self._buffers_like([x])[0] for x in op.outputs[len(final) :]}
        rows = [zip(*self._subroutine(step, body, state, homes)) for body in bodies]
        step.trips = [(number, list(next(rows[number], ()))) for number in op.order.get_values()]
        step.writes += homes.values()
        self.items.append(step)
        self._bind([*final, *homes], [*state, *homes.values()])

    def _subroutine(
        self, step: Iterate, body: control.Body, state: list[Buffer], homes: Mapping[Any, Buffer]
    ) -> list[list[Address]]:
        """Add the body to `step`. Gives, for each pointer, its address on each trip."""
        items = dict(body.items)
        pointers = self._interface([type_of(column[0]) for _, column in body.gives], Storage.OUTPUT)
        addresses = [[Address(homes[x]) for x in column] for _, column in body.gives]
        for (value, column), pointer in zip(body.gives, pointers):
            # An item that is only updated starts as its own result, and changes in place.
            if (item := before_updates(value)) in items and type_of(item) == type_of(column[0]):
                self._assign([homes[x] for x in column], items.pop(item))
                self._bind([item], [pointer])
                step.reads += (homes[x] for x in column)
        given = {x: self._pointer_to(column, type_of(x).format) for x, column in items.items()}
        outer, self.items = self.items, []
        for item, ((pointer, view), places) in given.items():
            is_blocks = view.buffer is not pointer
            self._views[item] = (
                self._narrow.widened(item, Blocks(pointer, view)) if is_blocks else view
            )
            addresses.append(places)
            step.reads += (buffer for buffer, _ in places)
        self._bind(body.state, state)
        self.items += self._nested(body.block, state + pointers, overlapping=True)
        pointers += (pointer for (pointer, _), _ in given.values())
        step.subroutines.append(Subroutine(self.items, pointers))
        self.items = outer
        return addresses

    def _pointer_to(self, column: Sequence[Value], format: Format | None) -> Pointer:
        """The items stay where they are if they lie alike, and else are made dense."""
        if format and format.coding:
            found = pointer_to([self._narrow.blocks[x] for x in column])
            found = found or pointer_to(
                [Blocks(self._narrow.packed(x), counting(in_blocks(x))) for x in column]
            )
        else:
            views = [self._views[x] for x in column]
            if not (found := pointer_to([(x.buffer, x) for x in views])):
                dense = [
                    Address(self.whole(x, format)) if format else self._address(x) for x in views
                ]
                found = pointer_to(
                    [
                        (
                            x,
                            x.view()
                            ._replace(offset=at)
                            .laid_out(views[0].shape, dense_strides(views[0].shape)),
                        )
                        for x, at in dense
                    ]
                )
        assert found
        return found

    def _tabulate(self, op: control.Tabulate) -> None:
        """One kernel if it can be, and else a loop."""
        site, count = self.site, product(size_of(x) or 0 for x in op.counts)
        stacks = list(map(self._destinations.of, op.outputs))
        self._views.update(zip(op.outputs, stacks))
        written = list(dict.fromkeys(stack.buffer for stack in stacks))
        new = list(filter(self._destinations.begin, written))
        limit = self._address(counting(offset=count))
        apart = "fusion is off" if not self.optimise else "it is inside another" * self.is_local
        if not apart:
            counter, body = self._entry(op, stacks, Storage.LOCAL)
            apart = obstacle(body, self._gpu.chip) if self._gpu else ""
        if apart:
            self.site = site
            for buffer in new:  # A loop's writes keep only what was alive before it.
                self.write(buffer.view(), zeros(buffer.element, buffer.shape), pinned=True)
            counter, body = self._entry(op, stacks, self.storage)
            self.items.append(Repeat(limit, counter, body, site, apart))
            return
        kept = [x for x in written if x not in new] + [limit.buffer] * (not self._gpu)
        reads, sizes = inputs_of(body, count, written)
        step = Parallel(count, limit, counter, body, [*reads, *kept], written, sizes, site)
        self.items.append(step)

    def _entry(
        self, op: control.Tabulate, stacks: list[View], storage: Storage
    ) -> tuple[Buffer, list[Step]]:
        """A counter, and the steps that fill in the entry that it counts."""
        outer = self.items, self.copies, self.storage, self._destinations
        self.items, self.copies, self.storage = [], dict(self.copies), storage
        self._destinations = Destinations(self)
        block, counts = op.body.block, [self._views[x] for x in op.counts]
        rest = counter = self.fresh(INT, ())
        indices: list[View] = []
        for count in reversed(counts[1:]):
            indices.insert(0, self.compute(Map("mod"), INT, [rest, count]))
            rest = self.compute(Map("floordiv"), INT, [rest, count])
        self._views.update(zip(block.args, indices := [rest, *indices]))
        self._block(block)
        for output, stack, value in zip(op.outputs, stacks, control.yielded(block)):
            strides = stack.strides_in(shape_of(output))
            shifts = tuple((index, n) for index, n in zip(indices, strides) if n != 0)
            box = stack._replace(shifts=shifts).laid_out(shape_of(value), strides[len(indices) :])
            self._write(box, value, partial=True)
        steps, (self.items, self.copies, self.storage, self._destinations) = self.items, outer
        return counter.buffer, steps

    def _nested(self, block: Block, results: list[Buffer], overlapping: bool = False) -> list[Step]:
        """The steps of `block`, ending with its yield. With `overlapping`, what it yields may be
        read from `results`, as in a swap, so everything is read before anything is written."""
        outer, self.items, self.copies = (self.items, self.copies), [], dict(self.copies)
        self._block(block)
        values = control.yielded(block)
        held = (
            [Buffer(x.element, x.shape, self.site, self.storage, format=x.format) for x in results]
            if overlapping
            else results
        )
        self._assign(held, values)
        if overlapping:
            self.items += map(Copy, results, held)
        steps, (self.items, self.copies) = self.items, outer
        return steps

    def _assign(self, targets: Sequence[Buffer], values: Sequence[Value]) -> None:
        sources = [
            self._narrow.packed(value)
            if format and format.coding
            else self.whole(self._views[value], format)
            for value, format in zip(values, (target.format for target in targets))
        ]
        self.items += map(Copy, targets, sources)

    def _buffers_like(self, values: Sequence[Value]) -> list[Buffer]:
        return [self._narrow.room(type, type.format) for type in map(type_of, values)]

    def _bind(self, values: Sequence[Value], buffers: Sequence[Buffer]) -> None:
        self._views.update(zip(values, map(self._narrow.view_of, values, buffers)))

    def _address(self, view: View) -> Address:
        if view.buffer.storage is Storage.LITERAL and not view.shape:
            return Address(
                Buffer(view.buffer.element, (), None, Storage.CONSTANT, view.buffer.data)
            )
        is_fixed = not (view.shape or view.shifts or varying_in([view.offset]))
        if view.buffer.storage is Storage.COUNTING and is_fixed:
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
    ops.Narrow: lambda lowering, op, view: lowering._narrow.lower(op, view),
    ops.Cumsum: Lowering._scan,
    ops.Argsort: Lowering._scan,
}
"""Each takes the operation and a view of each operand, and gives a view of the result."""


def _is_cheaper_transposed(op: ops.Matmul) -> bool:
    """Whether its result would be turned in memory, which costs as much as a shallow product."""
    turn, depth = op.result.get_user_of_unique_use(), shape_of(op.operands[0])[-1]
    return (
        isinstance(turn, ops.Transpose)
        and isinstance(depth, int)
        and depth <= _SHALLOW
        and all(isinstance(x.operation, control.Yield | control.Host) for x in turn.result.uses)
    )


def _argument(value: Value, buffer: Buffer) -> Argument:
    shape, in_blocks = shape_of(value), buffer.format and buffer.format.coding
    return Argument(Address(buffer), (*shape[:-1], buffer.shape[-1]) if in_blocks else shape)


def _added_by(op: ops.Update) -> Value | None:
    """What it adds to the box, if that is all it does."""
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
