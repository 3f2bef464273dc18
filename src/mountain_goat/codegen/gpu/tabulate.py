"""A `tabulate` as one kernel: a program for each index, with its tensors in registers.

A failed check cannot stop a program, since a branch would keep Triton from pipelining the loop
around it. Instead the first failure is recorded, and the loads that the check guards are masked by
its condition. The next launch, `publish`, reports the failure.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from mountain_goat.codegen.gpu import registers, scalars
from mountain_goat.codegen.gpu.builder import Mask, Pointer, Type, Value, Variable, both, masked
from mountain_goat.codegen.gpu.programs import KernelConfig, Program, reduce_axis
from mountain_goat.codegen.gpu.registers import inside, offsets, positions
from mountain_goat.codegen.gpu.scans import precedes
from mountain_goat.ir.intervals import Interval
from mountain_goat.ir.sizes import Shape
from mountain_goat.ir.types import F32, Element
from mountain_goat.schedule.gpu.tiles import SMALLEST_DOT, tile_of
from mountain_goat.schedule.kernels import Fold, Form
from mountain_goat.schedule.nodes import (
    Dedicated,
    Gather,
    Map,
    Move,
    Multiply,
    Node,
    Reduce,
    Round,
    Scatter,
)
from mountain_goat.schedule.steps import (
    Address,
    Bind,
    Branch,
    Call,
    Copy,
    Loop,
    Parallel,
    Step,
    touched,
    walk,
)
from mountain_goat.schedule.views import Buffer, Storage, View, dense_strides

_LAST_INDEX = 2**31 - 1
_UNKNOWN_TRIPS = 16
_REGISTERS_FOR_STATE = 64
"""How many of a thread's 255 registers may hold loop-carried values, before warps are added."""


def checks_in(table: Parallel) -> list[Call]:
    return [step for step in walk(table.body) if isinstance(step, Call)]


class Table(Program):
    def __init__(self, table: Parallel, config: KernelConfig) -> None:
        """If it has checks, the number of the first one's request follows the operands."""
        self._checks = checks_in(table)
        super().__init__("table", config, bool(self._checks))
        code, buffers = self.code, touched(table)
        self._operands = {buffer: index for index, buffer in enumerate(buffers)}
        for number, size in enumerate(table.sizes, len(buffers)):
            self.bind(size, self.operand(number, Type.I64).load())
        [index] = self.grid_position([table.count])
        self._held: dict[Buffer, Value] = {table.counter: index}
        self._guard: Mask = None
        self._zero_padded: dict[str, Shape] = {}
        """The values that were loaded with zeros outside these shapes."""
        self._trips, self._largest, self._carried = 1, 1, 0
        figures = max((len(check.inputs) for check in self._checks), default=1) - 1
        self._failed = code.variable(code.constant(0), interval=Interval(0, len(self._checks)))
        self._figures = [code.variable(code.constant(0)) for _ in range(figures)]
        self._steps(table.body)
        self._report(index)
        self._configure_launch()

    def _configure_launch(self) -> None:
        source = self.source
        self.choose_warps(self._largest, each=32 if source.operations[True] else 16)
        while self._carried > source.warps * 32 * _REGISTERS_FOR_STATE and source.warps < 8:
            source.warps *= 2
        source.stages = 3 if source.operations[True] else 1

    # Control flow

    def _steps(self, steps: Sequence[Step]) -> None:
        guard = self._guard
        for step in steps:
            match step:
                case Node():
                    self._node(step)
                case Copy(target, source):
                    self._held[target] = self._read(target.view()._replace(buffer=source))
                case Bind(size, source):
                    self.bind(size, self._number(source))
                case Call():
                    self._check(step)
                case Loop():
                    self._repeat(step)
                case Branch():
                    results = [x.target for x in step.then if isinstance(x, Copy)]
                    variables = self._variables(step, results)
                    for is_taken in self.code.either(self._number(step.condition)):
                        with self._carrying(variables):
                            self._steps(step.then if is_taken else step.otherwise)
                    self._resume(variables)
        self._guard = guard

    def _variables(
        self, step: Loop | Branch, results: Sequence[Buffer] = ()
    ) -> dict[Buffer, Variable]:
        """A variable for each buffer that the loop or branch changes, and that outlives it."""
        writers = (x for x in walk([step]) if isinstance(x, Copy | Node))
        changed = {x.target if isinstance(x, Copy) else x.target.buffer: None for x in writers}
        kept = [buffer for buffer in changed if buffer in self._held or buffer in results]
        return {x: self.code.variable(self._whole(x), tile_of(x.shape)) for x in kept}

    @contextmanager
    def _carrying(self, variables: dict[Buffer, Variable]) -> Iterator[None]:
        self._resume(variables)
        yield
        for buffer, variable in variables.items():
            variable.set(self._held[buffer])

    def _resume(self, variables: dict[Buffer, Variable]) -> None:
        self._held.update((buffer, variable.get()) for buffer, variable in variables.items())

    def _repeat(self, step: Loop) -> None:
        code, variables, trips = self.code, self._variables(step), self._trips
        self._carried = max(self._carried, sum(math.prod(x.held.tile) for x in variables.values()))
        if step.counter:
            limit = masked(self._number(step.limit), self._has_not_failed(), 0)
            most = max(0, limit.interval.high)
            self._trips *= most if most < 2**31 else _UNKNOWN_TRIPS
            for counter in code.loop(0, limit):
                self._held[step.counter] = counter
                with self._carrying(variables):
                    self._steps(step.body)
        else:
            self._trips *= _UNKNOWN_TRIPS
            for again in code.while_loop():
                with self._carrying(variables):
                    self._steps(step.body)
                again.set(masked(self._number(step.limit), self._has_not_failed(), False))
        self._trips = trips
        self._resume(variables)

    def _has_not_failed(self) -> Mask:
        return self._failed.get().equals(0) if self._checks else None

    def _check(self, check: Call) -> None:
        passed, *figures = (self._number(each.address) for each in check.inputs)
        is_first = self._failed.get().equals(0) & ~passed
        self._failed.set(is_first.select(self._checks.index(check) + 1, self._failed.get()))
        for variable, figure in zip(self._figures, figures):
            integer = {Type.F32: Type.I32, Type.F64: Type.I64}.get(figure.type)
            bits = figure.bitcast(integer) if integer else figure.to(Type.I64)
            variable.set(is_first.select(bits, variable.get()))
        self._guard = both(self._guard, passed)

    def _report(self, index: Value) -> None:
        """Record a failure in `status`. Each word has the reversed index in its high half, so that
        an atomic max leaves the words of the lowest index that failed."""
        if (has_not_failed := self._has_not_failed()) is not None:
            with self.code.when(~has_not_failed):
                halves = [x.get() >> shift & 0xFFFFFFFF for x in self._figures for shift in (0, 32)]
                for word, half in enumerate([self.extras[0] + self._failed.get(), *halves], 1):
                    self.status.at(word).atomic_max((_LAST_INDEX - index) << 32 | half)

    # Tensors

    def _number(self, address: Address) -> Value:
        return self._read(View(address.buffer, (), (), address.offset))

    def _whole(self, buffer: Buffer) -> Value:
        return self._held.get(buffer, self.code.constant(0, scalars.TYPES[buffer.element]))

    def _start(self, view: View) -> Value:
        shifts = (self._read(index) * self.size(stride) for index, stride in view.shifts)
        return sum(shifts, self.size(view.offset))

    def _pointer(self, buffer: Buffer) -> Pointer:
        type = scalars.stored_type(buffer.element, buffer.format)
        return self.operand(self._operands[buffer], type)

    def _read(self, view: View, picks: Sequence[Value] = ()) -> Value:
        """`picks` are further offsets, as in a gather."""
        buffer = view.buffer
        if buffer.storage is Storage.SIZE:
            return self.size(buffer.data)
        is_constant = buffer.storage in (Storage.LITERAL, Storage.CONSTANT)
        if is_constant and len(buffer.data) == buffer.element.bytes:
            number = np.frombuffer(buffer.data, buffer.element).item()
            return self.code.constant(number, scalars.TYPES[buffer.element])
        is_local = buffer.storage is Storage.LOCAL
        if is_local and not picks:
            same = registers.rearranged(self._whole(buffer), view)
            if same is not None:
                return same
        at = positions(self, view.shape)
        moves = [self._start(view), *offsets(self, at, view.strides), *picks]
        if buffer.storage is Storage.COUNTING:
            return sum(moves[1:], moves[0])
        if is_local:
            flat = sum(moves[1:], moves[0])
            return registers.gathered(self, self._whole(buffer), buffer.shape, flat)
        mask = inside([place for place, stride in zip(at, view.strides) if picks or stride != 0])
        stored = self._pointer(buffer).at(*moves).load(both(mask, self._guard))
        value = scalars.widened(stored, buffer.element)
        if not picks:
            self._zero_padded[value.name] = view.shape
        return value

    def _write(self, view: View, value: Value) -> None:
        buffer = view.buffer
        if buffer.storage is not Storage.LOCAL:
            at, pointer = positions(self, view.shape), self._pointer(buffer)
            place = pointer.at(self._start(view), *offsets(self, at, view.strides))
            place.store(scalars.narrowed(value, pointer.type), both(inside(at), self._guard))
        elif view == buffer.view():
            self._held[buffer] = value
        else:
            old, start = self._whole(buffer), self._start(view)
            self._held[buffer] = registers.overwritten(self, old, view, start, value)

    def _node(self, node: Node) -> None:
        element, shape = node.target.buffer.element, node.shape
        if isinstance(node.work, Multiply):
            value = self._product(node, node.work.may_round)
        elif isinstance(node.work, Gather):
            value = self._read(node.inputs[0], self._picks(node, node.work.spacing))
        else:
            value = self._read(node.inputs[0])
        match node.work:
            case Map(primitive):
                operands = [value, *map(self._read, node.inputs[1:])]
                value = scalars.lower(primitive, element, operands, self.config.mixed)
            case Round(format):
                value = scalars.rounded(value, format)
            case Move(adds=True):
                value = self._read(node.target) + value
            case Reduce(kind, axes):
                terms = value * self._read(node.inputs[1]) if kind is Fold.DOT else value
                value = self._reduced(terms, kind, element, shape, axes)
            case Dedicated(Form.CUMSUM):
                value = value.broadcast(tile_of(shape)).cumsum(len(shape) - 1)
                value = value.to(scalars.TYPES[element])
            case Dedicated():
                value = self._argsort(value.broadcast(tile_of(shape)), shape)
            case Scatter(spacing, adds):
                return self._scatter(node, value, self._picks(node, spacing), adds)
        self._largest = max(self._largest, math.prod(value.tile))
        self._write(node.target, value)

    def _picks(self, node: Node, spacing: Shape) -> list[Value]:
        return [self._read(x) * self.size(stride) for x, stride in zip(node.inputs[1:], spacing)]

    def _reduced(
        self, terms: Value, kind: Fold, element: Element, shape: Shape, axes: Sequence[int]
    ) -> Value:
        at, tile = positions(self, shape), tile_of(shape)
        self._largest = max(self._largest, math.prod(tile))
        # Triton has two unsound rewrites of reductions. 3.6 makes a TF32 product of a broadcast
        # `a * b`, whatever the axis, and 3.9 hoists that of a load from a loop, whatever uses it.
        terms = terms.opaque()
        for axis in axes:
            terms = terms if terms.tile else terms.broadcast((1,) * len(shape))
            terms = reduce_axis(terms, kind, element, axis, tile[axis], at[axis].mask)
        kept = tuple(extent for axis, extent in enumerate(terms.tile) if axis not in axes)
        return terms.reshaped(kept) if kept else terms.item()

    def _product(self, node: Node, may_round: bool) -> Value:
        *batch, rows, columns, depth = tile_of(node.shape)
        element, last, (left, right) = node.target.buffer.element, len(node.shape) - 1, node.inputs
        if depth < SMALLEST_DOT:
            terms = self._read(left) * self._read(right)
            return self._reduced(terms, Fold.DOT, element, node.shape, [last])
        narrow = may_round and element is F32 and min(rows, columns) >= SMALLEST_DOT
        self.source.operations[narrow] += 2 * math.prod(tile_of(node.shape)) * self._trips

        def factor(view: View, axes: tuple[int, int]) -> Value:
            own = view.permuted([*range(len(batch)), *axes])
            value, tile = self._read(own), tile_of(own.shape)
            is_clean = self._zero_padded.get(value.name) == own.shape and view.strides[last] != 0
            value = value.to(Type.BF16) if narrow else value
            along = positions(self, own.shape)[len(batch) + axes.index(last)]
            value = (value if is_clean else masked(value, along.mask, 0)).broadcast(tile)
            return value.reshaped((math.prod(batch), *tile[-2:])) if batch else value

        total = factor(left, (last - 2, last)).dot(factor(right, (last, last - 1)))
        return total.reshaped((*batch, rows, columns))

    def _argsort(self, keys: Value, shape: Shape) -> Value:
        """A rank sort: rows are short here, so each element counts those that go before it."""
        rank, paired = len(shape), (*shape, shape[-1])
        *_, mine, theirs = positions(self, paired)
        leading = range(rank - 1)
        a, b = (keys.expanded([*leading, axis], rank + 1) for axis in (rank, rank - 1))
        before = precedes(a, b, theirs.index < mine.index).select(1, 0)
        places = masked(before, theirs.mask, 0).reduced("sum", rank)
        hits = both(places.expanded([*leading, rank], rank + 1).equals(mine.index), theirs.mask)
        return masked(theirs.index, hits, 0).reduced("sum", rank)

    def _scatter(self, node: Node, updates: Value, picks: list[Value], adds: bool) -> None:
        """Registers cannot be scattered to, so each element compares itself with every update."""
        view, shape, at = node.target, node.target.buffer.shape, positions(self, node.shape)
        own, theirs = tile_of(shape) or (1,), tile_of(node.shape) or (1,)
        places = sum([*offsets(self, at, view.strides), *picks], self._start(view))
        dense = offsets(self, positions(self, shape), dense_strides(shape))
        mine = sum(dense, self.code.constant(0))
        places = registers.flattened(masked(places, inside(at), -1), theirs, 1)
        hits = registers.flattened(mine, own, 0).equals(places)
        terms, old = registers.flattened(updates, theirs, 1), self._whole(view.buffer)
        if adds:
            new = old + hits.select(terms, 0).reduced("sum", 1).reshaped(own)
        else:
            last = hits.select(self.code.lanes(math.prod(theirs), 1, 2), -1).reduced("max", 1)
            new = (last.reshaped(own) >= 0).select(terms.gather(last).reshaped(own), old)
        self._held[view.buffer] = new if shape else new.item()
