"""Lowering a whole function: its branches, loops and tables become steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.ir import Block

from mountain_goat.formats import Format
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import operations, site_of
from mountain_goat.ir.sizes import product
from mountain_goat.ir.types import BOOL, INT, Type, Value, shape_of, type_of
from mountain_goat.schedule.destinations import Destinations
from mountain_goat.schedule.gpu.fitting import obstacle
from mountain_goat.schedule.host_calls import lower_host_call
from mountain_goat.schedule.lowering import Lowering
from mountain_goat.schedule.machines import Machine
from mountain_goat.schedule.narrow import Blocks, in_blocks
from mountain_goat.schedule.nodes import Map
from mountain_goat.schedule.pointers import Place, Pointer, before_updates, pointer_to
from mountain_goat.schedule.steps import (
    Address,
    Branch,
    Copy,
    ForEach,
    Loop,
    Parallel,
    Step,
    Subroutine,
    inputs_of,
)
from mountain_goat.schedule.views import Buffer, Storage, View, counting, dense_strides, zeros


class FunctionLowering(Lowering):
    """Making one lowers the function into `items`."""

    def __init__(self, function: control.Function, machine: Machine, optimise: bool) -> None:
        super().__init__(function, machine, optimise)
        self.inputs = self._interface(function.argument_types, Storage.INPUT)
        # An argument that changes in place is an output that holds something from the start.
        changed = [self.inputs[index] for index in function.in_place]
        results = function.returned_types[len(changed) :]
        self.outputs = changed + self._interface(results, Storage.OUTPUT)
        for buffer in changed:
            buffer.storage = Storage.OUTPUT
        self._bind(self._body.args, self.inputs)
        self.items += self._nested(self._body, self.outputs, overlapping=bool(changed))

    def _block(self, block: Block) -> None:
        for op in operations(block)[:-1]:
            self.site = site_of(op)
            match op:
                case ops.TensorOp():
                    self.tensor_operation(op)
                case control.Host():
                    lower_host_call(self, op)
                case control.If():
                    self._branch(op)
                case control.ForEach():
                    self._for_each(op)
                case control.Tabulate():
                    self._tabulate(op)
                case _:
                    assert isinstance(op, control.For | control.While), f"{op.name} has no lowering"
                    self._loop(op)

    def _branch(self, op: control.If) -> None:
        condition = self.address(self.views[op.condition])
        results = self._buffers_like(op.outputs)
        then, otherwise = (self._nested(region.block, results) for region in op.regions)
        self.items.append(Branch(condition, then, otherwise))
        self._bind(op.outputs, results)

    def _loop(self, op: control.For | control.While) -> None:
        state, block = self._buffers_like(op.outputs), op.body.block
        if isinstance(op, control.For):
            limit, counter = self.address(self.views[op.trips]), self.fresh(INT, ()).buffer
            arguments, results = [counter, *state], state
        else:
            limit, counter = Address(self.fresh(BOOL, ()).buffer), None
            arguments, results = state, [limit.buffer, *state]
        self._assign(state, op.initial)
        self._bind(block.args, arguments)
        body = self._nested(block, results, overlapping=True)
        self.items.append(Loop(limit, counter, body, site_of(op)))
        self._bind(op.outputs, state)

    def _for_each(self, op: control.ForEach) -> None:
        final, bodies = op.outputs[: len(op.initial)], op.bodies
        state, step = self._buffers_like(final), ForEach([], [], [], [], site_of(op))
        self._assign(state, op.initial)
        homes = {x: self._buffers_like([x])[0] for x in op.outputs[len(final) :]}
        rows = [zip(*self._subroutine(step, body, state, homes)) for body in bodies]
        step.trips = [(number, list(next(rows[number], ()))) for number in op.order.get_values()]
        step.writes += homes.values()
        self.items.append(step)
        self._bind([*final, *homes], [*state, *homes.values()])

    def _subroutine(
        self, step: ForEach, body: control.Body, state: list[Buffer], homes: Mapping[Any, Buffer]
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
            self.views[item] = (
                self.narrow.widened(item, Blocks(pointer, view)) if is_blocks else view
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
        """Items that share one layout stay where they are. Otherwise they are made contiguous."""
        if format and format.coding:
            places: list[Place] = [self.narrow.blocks[x] for x in column]
        else:
            places = [(self.views[x].buffer, self.views[x]) for x in column]
        found = pointer_to(places) or pointer_to([self._contiguous(x, format) for x in column])
        assert found
        return found

    def _contiguous(self, item: Value, format: Format | None) -> Place:
        if format and format.coding:
            return self.narrow.packed(item), counting(in_blocks(item))
        view = self.views[item]
        buffer, offset = Address(self.whole(view, format)) if format else self.address(view)
        return buffer, View(buffer, view.shape, dense_strides(view.shape), offset)

    def _tabulate(self, op: control.Tabulate) -> None:
        """One kernel if it can be, and else a loop."""
        site, count = self.site, product(size_of(x) or 0 for x in op.counts)
        stacks = list(map(self._destinations.of, op.outputs))
        self.views.update(zip(op.outputs, stacks))
        written = list(dict.fromkeys(stack.buffer for stack in stacks))
        new = list(filter(self._destinations.begin, written))
        limit = self.address(counting(offset=count))
        why_unfused = (
            "fusion is off" if not self.optimise else "it is inside another" * self.is_local
        )
        if not why_unfused:
            counter, body = self._entry(op, stacks, Storage.LOCAL)
            why_unfused = obstacle(body, self._gpu.chip) if self._gpu else ""
        if why_unfused:
            self.site = site
            for buffer in new:  # A loop's partial writes need a buffer that is already live.
                self.write(buffer.view(), zeros(buffer.element, buffer.shape), pinned=True)
            counter, body = self._entry(op, stacks, self.storage)
            self.items.append(Loop(limit, counter, body, site, why_unfused))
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
        block, counts = op.body.block, [self.views[x] for x in op.counts]
        rest = counter = self.fresh(INT, ())
        indices: list[View] = []
        for count in reversed(counts[1:]):
            indices.insert(0, self.compute(Map("mod"), INT, [rest, count]))
            rest = self.compute(Map("floordiv"), INT, [rest, count])
        self.views.update(zip(block.args, indices := [rest, *indices]))
        self._block(block)
        for output, stack, value in zip(op.outputs, stacks, control.yielded(block)):
            strides = stack.strides_in(shape_of(output))
            shifts = tuple((index, n) for index, n in zip(indices, strides) if n != 0)
            box = stack._replace(shifts=shifts).as_strided(shape_of(value), strides[len(indices) :])
            self._write(box, value, partial=True)
        steps, (self.items, self.copies, self.storage, self._destinations) = self.items, outer
        return counter.buffer, steps

    def _nested(self, block: Block, results: list[Buffer], overlapping: bool = False) -> list[Step]:
        """The steps of `block`, ending with its yield. With `overlapping`, what it yields may be
        read from `results`, as in a swap, so everything is read before anything is written."""
        outer, self.items, self.copies = (self.items, self.copies), [], dict(self.copies)
        self._block(block)
        values = control.yielded(block)
        held = list(map(self._temporary_like, results)) if overlapping else results
        self._assign(held, values)
        if overlapping:
            self.items += map(Copy, results, held)
        steps, (self.items, self.copies) = self.items, outer
        return steps

    def _temporary_like(self, x: Buffer) -> Buffer:
        return Buffer(x.element, x.shape, self.site, self.storage, format=x.format)

    def _assign(self, targets: Sequence[Buffer], values: Sequence[Value]) -> None:
        sources = [
            self.narrow.packed(value)
            if format and format.coding
            else self.whole(self.views[value], format)
            for value, format in zip(values, (target.format for target in targets))
        ]
        self.items += map(Copy, targets, sources)

    def _buffers_like(self, values: Sequence[Value]) -> list[Buffer]:
        return [self.narrow.allocate(type, type.format) for type in map(type_of, values)]

    def _bind(self, values: Sequence[Value], buffers: Sequence[Buffer]) -> None:
        self.views.update(zip(values, map(self.narrow.view_of, values, buffers)))

    def _interface(self, types: Sequence[Type], storage: Storage) -> list[Buffer]:
        buffers = [self.narrow.allocate(type, type.format) for type in types]
        for buffer in buffers:
            buffer.storage, buffer.site = storage, None
        return buffers
