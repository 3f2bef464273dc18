"""A plan as a step table, a frame and an arena."""

from __future__ import annotations

import heapq
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from mountain_goat.abi import requests, step_table
from mountain_goat.abi.artifact import Artifact, HostCall, LargeTensor, Operand
from mountain_goat.abi.step_table import Slot, word
from mountain_goat.codegen.bodies import LaunchInfo
from mountain_goat.codegen.builder import Function, Index, Module, Value
from mountain_goat.codegen.frames import Frame, Slots
from mountain_goat.codegen.indices import most, round_up
from mountain_goat.codegen.llvm_types import DOUBLE, I8, I64, PTR
from mountain_goat.diagnostics import Place
from mountain_goat.formats import ROUNDED_FACTOR
from mountain_goat.ir.sizes import Shape, Size, bound_of, evaluate
from mountain_goat.limits import ELEMENTS
from mountain_goat.schedule.arena import ALIGNMENT
from mountain_goat.schedule.kernels import Kernel, generalised
from mountain_goat.schedule.steps import (
    Address,
    Arena,
    Argument,
    Bind,
    Branch,
    Call,
    ForEach,
    Launch,
    Loop,
    Parallel,
    Plan,
    Step,
    Tiled,
    bodies,
)
from mountain_goat.schedule.views import Buffer, Storage

_LARGEST_WORD = 1 << 42
"""No offset in a word reaches this, and no arena is as large."""
_LARGEST_NAMED = 3

_COLD_CYCLES = 1_000_000
"""A kernel that does less in all is not worth the time that optimising it takes."""
_LAUNCH_CYCLES, _FEW_TRIPS = 20, 64
_UNKNOWN = 1 << 40
"""A number of trips or of cycles that only the run will tell."""


@dataclass
class _Emitted:
    code: Function
    header: list[int]
    """The words that start each of its launches."""
    work: Size
    launches: int = 0

    @property
    def cycles(self) -> int:
        return self.work if isinstance(self.work, int) else _UNKNOWN


Emit = Callable[[int, Kernel, Slots], tuple[Function, LaunchInfo]]
"""Generates the code of a kernel, given its number."""


class Layout:
    def __init__(self, plan: Plan, module: Module, emit: Emit, slots: Slots | None = None) -> None:
        self.plan = plan
        self.module = module
        self._emit = emit
        self.slots = slots or Slots()
        self.table: list[int] = []
        self.positions: dict[Launch, int] = {}
        """Where each launch is in the table."""
        self.blocks: dict[Launch, int] = {}
        """The launches that run block by block, with the number of blocks."""
        self.local_bytes = 0
        self._tables: list[tuple[int, Arena]] = []
        """The first slot of each table's local memory, and what that holds."""
        self.kernels: dict[Kernel, _Emitted] = {}
        self._calls: list[HostCall] = []
        self._loops: list[str] = []
        self._scratch: dict[Size, None] = {}
        self._derived: dict[Size, int] = {}
        self._varies: dict[Size, int] = {}
        self._constants = bytearray()
        self._constants_slot = self.slots.new()
        self._cells = [self.slots.new() for _ in plan.arena.cells]
        self._inputs = [self.slots.new() for _ in plan.inputs]
        self._outputs = [self.slots.new() for _ in plan.outputs]
        self._homes = dict(zip(plan.inputs + plan.outputs, map(word, self._inputs + self._outputs)))
        self._steps(plan.steps, 1)
        self._largest = self._largest_tensors()
        self._prepare = module.function("mg.prepare", I64, (PTR,))
        self._define_prepare(self._prepare)

    def cold_functions(self) -> set[Function]:
        """The functions that do too little to repay optimising, if the plan runs once."""
        emitted = self.kernels.values()
        cold = {
            each.code
            for each in emitted
            if (each.cycles + _LAUNCH_CYCLES) * each.launches < _COLD_CYCLES
        }
        return {*cold, self._prepare}

    def artifact(self, objects: list[bytes]) -> Artifact:
        table = array("q", self.table).tobytes().ljust(self._table_bytes, b"\0")
        return Artifact(
            objects,
            table + self._constants,
            self.slots.count,
            self.slots.symbols,
            self._inputs,
            self._outputs,
            self._calls,
            self._loops,
            self._largest,
        )

    @cached_property
    def _table_bytes(self) -> int:
        return round_up(len(self.table) * 8, ALIGNMENT)

    def _steps(self, steps: Iterable[Step], times: int) -> None:
        for step in steps:
            if isinstance(step, ForEach):
                self._for_each(step, times)
            else:
                with self._sized_record():
                    self._step(step, times)

    @contextmanager
    def _sized_record(self) -> Iterator[int]:
        """Give the position of the next record, and afterwards fill in its length."""
        start = len(self.table)
        yield start
        self.table[start + 1] = len(self.table) - start

    def _for_each(self, step: ForEach, times: int) -> None:
        calls, trips = [], Counter(number for number, _ in step.trips)
        for number, (body, pointers) in enumerate(step.subroutines):
            first_slot = self.slots.count
            self._homes.update((pointer, word(self.slots.new())) for pointer in pointers)
            with self._sized_record() as start:
                self._record(step_table.Subroutine())
                self._steps(body, times * trips[number])
            calls.append(step_table.Invoke(start, first_slot))
        for number, addresses in step.trips:
            with self._sized_record():
                self._record(calls[number])
                self.table += map(self._address, addresses)

    def _step(self, step: Step, times: int) -> None:
        table, start = self.table, len(self.table)
        match step:
            case Launch():
                kernel, given = generalised(step.kernel) if self._varies else (step.kernel, ())
                emitted = self.kernels.get(kernel) or self._kernel(kernel)
                emitted.launches += times
                table += [*emitted.header, *map(self._address, step.operands)]
                table += map(self._number, given)
                self.positions[step] = start
            case Call():
                self._record(self._call(step))
            case Tiled():
                self._tiled(step, times)
            case Parallel():
                self._parallel(step, times)
            case Bind():
                slot = self._varies.setdefault(step.size, self.slots.new())
                self._record(step_table.Bind(self._address(step.source), slot))
            case Loop(counter=Buffer() as counter):
                self._loops.append(str(step.site.user_span) if step.site else "")
                trips, counting = self._address(step.limit), self._address(Address(counter))
                self._record(step_table.For(trips, counting, len(self._loops)))
                limit = step.limit.buffer
                known = limit.storage is Storage.CONSTANT and not limit.shape
                self._steps(step.body, times * (array("q", limit.data)[0] if known else _UNKNOWN))
            case Loop():
                self._record(step_table.While(self._address(step.limit)))
                self._steps(step.body, _UNKNOWN)
            case Branch():
                self._record(step_table.If(self._address(step.condition), 0))
                first = len(table)
                self._steps(step.then, times)
                self._patch(start, step_table.If, "first_length", len(table) - first)
                self._steps(step.otherwise, times)

    def _parallel(self, step: Parallel, times: int) -> None:
        assert step.arena
        arena, start, count = step.arena, len(self.table), bound_of(step.count)
        first, *cells = (self.slots.new() for _ in range(1 + len(arena.cells)))
        self._tables.append((first, arena))
        self.local_bytes = max(self.local_bytes, arena.static_bytes)
        self._homes.update((x, word(first, at % _LARGEST_WORD)) for x, at in arena.offsets.items())
        self._homes.update((x, word(cells[cell])) for x, cell in arena.cell_of.items())
        limit, counter = map(self._address, (step.limit, Address(step.counter)))
        self._record(step_table.Parallel(limit, counter, 0, first, first + 1 + len(cells)))
        self._steps(step.body, times * (count if isinstance(count, int) else _UNKNOWN))
        work = self._cycles(step.body) * count
        self._patch(start, step_table.Parallel, "work", self._number(work))

    def _cycles(self, steps: Iterable[Step]) -> Size:
        """An estimate, supposing that each loop makes a few trips."""
        total: Size = 0
        for step in steps:
            if isinstance(step, Launch):
                total += self.kernels[generalised(step.kernel)[0]].work + _LAUNCH_CYCLES
            for body in bodies(step):
                total += self._cycles(body) * (_FEW_TRIPS if isinstance(step, Loop) else 1)
        return total

    def _tiled(self, step: Tiled, times: int) -> None:
        start = len(self.table)
        self._record(step_table.Tiled(step.blocks, 0, len(step.body)))
        self._homes.update(
            (buffer, word(Slot.ZERO, at)) for buffer, at in step.arena.offsets.items()
        )
        self.local_bytes = max(self.local_bytes, step.arena.static_bytes)
        self._steps(step.body, times * step.blocks)
        launches = [launch for launch in step.body if isinstance(launch, Launch)]
        self.blocks.update(dict.fromkeys(launches, step.blocks))
        work = sum((self.kernels[generalised(launch.kernel)[0]].work for launch in launches), 0)
        self._patch(start, step_table.Tiled, "work", self._number(work * step.blocks))

    def _record(self, record: step_table.Record[int]) -> None:
        self.table += [step_table.TAGS[type(record)], 0, *record]

    def _patch(self, start: int, kind: type[step_table.Record[int]], field: str, word: int) -> None:
        self.table[start + step_table.position(kind, field)] = word

    def _call(self, step: Call) -> step_table.Record[int]:
        number = len(self._calls)
        operands = list(map(self._operand, (*step.inputs, *step.outputs)))
        self._calls.append(HostCall(step.request, operands, len(step.inputs)))
        if isinstance(step.request, requests.Check):
            return step_table.Check(number, operands[0].address)
        return step_table.Call(number)

    def _operand(self, argument: Argument) -> Operand:
        address, shape = argument
        return Operand(self._address(address), _type_name(address.buffer), self._shape(shape))

    def _kernel(self, kernel: Kernel) -> _Emitted:
        number = len(self.kernels)
        code, info = self._emit(number, kernel, self.slots)
        code.leave()
        info = LaunchInfo(*map(bound_of, info))
        self._scratch[info.scratch] = None
        launch = step_table.Launch(self._number(info.units), self._number(info.work))
        header = [number, 0, *launch]
        self.kernels[kernel] = _Emitted(code, header, info.work)
        return self.kernels[kernel]

    def _number(self, size: Size) -> int:
        if isinstance(size, int):
            return word(Slot.ZERO, max(0, min(size, _LARGEST_WORD)))
        return word(self._varies.get(size) or self._derived_slot(size))

    def _derived_slot(self, size: Size) -> int:
        if size not in self._derived:
            self._derived[size] = self.slots.new()
        return self._derived[size]

    def _shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self._number, shape))

    def _address(self, address: Address) -> int:
        buffer, offset = address.buffer.home, address.offset
        home = self._homes.get(buffer)
        if home is None:
            arena = self.plan.arena
            if buffer.storage is Storage.CONSTANT:
                home = word(self._constants_slot, len(self._constants))
                self._constants += buffer.data.ljust(round_up(len(buffer.data), ALIGNMENT), b"\0")
            elif buffer.storage is Storage.SIZE:
                slot = self._varies.get(buffer.data) or self._derived_slot(buffer.data)
                home = word(Slot.FRAME, slot * 8)
            elif buffer in arena.offsets:
                # An arena too large to address is refused by `prepare`, before any step runs.
                home = word(Slot.ARENA, arena.offsets[buffer] % _LARGEST_WORD)
            else:
                home = word(self._cells[arena.cell_of[buffer]])
            self._homes[buffer] = home
        # An offset past the limit is never used, since the check before it fails.
        return home + word(0, offset * buffer.stored.bytes) if 0 < abs(offset) <= ELEMENTS else home

    def _largest_tensors(self) -> list[LargeTensor]:
        arena = self.plan.arena
        static = heapq.nlargest(
            _LARGEST_NAMED, arena.offsets, key=lambda buffer: evaluate(buffer.bytes, {})
        )
        return [
            LargeTensor(
                Place.of(buffer.site.user_span),
                _type_name(buffer),
                self._shape(tuple(map(bound_of, buffer.shape))),
            )
            for buffer in (*static, *arena.cells)
            if buffer.site and buffer.format is not ROUNDED_FACTOR  # No host knows that format.
        ]

    def _define_prepare(self, code: Function) -> None:
        frame = Frame(code.arguments[0], self.slots)
        arena, kernels = frame.pointer(Slot.ARENA), (each.code for each in self.kernels.values())
        frame[Slot.KERNELS] = code.address_table(list(kernels))
        frame[Slot.FRAME], frame[Slot.TABLE_WORDS] = frame.address, len(self.table)
        frame[self._constants_slot] = frame.pointer(Slot.IMAGE).at(self._table_bytes, I8)
        for size, slot in self._derived.items():
            frame[slot] = frame.size(size)

        total, estimate = _pack(frame, arena, self.plan.arena, self._cells)
        scratch: Index = 0
        for size in self._scratch:
            scratch = most(scratch, frame.size(size))
        frame[Slot.SLOTS] = self.slots.count
        frame[Slot.LOCALS] = scratch = (
            round_up(scratch, ALIGNMENT) + step_table.SCRATCH_HEADER_WORDS * 8
        )
        frame[Slot.SCRATCH] = first = self._scratch_at(frame, total)
        # A thread that fills a table has its copy of the frame before its local buffers.
        copy = round_up(self.slots.count * 8, ALIGNMENT)
        local: Index = min(self.local_bytes, _LARGEST_WORD)
        for slot, own in self._tables:
            frame[slot] = start = first.at(scratch + copy, I8)
            exact, rough = _pack(frame, start, own, range(slot + 1, slot + 1 + len(own.cells)))
            local, estimate = most(local, exact + copy), estimate + rough
        frame[Slot.SCRATCH_BYTES] = scratch = round_up(scratch + local, ALIGNMENT)
        total = total + frame[Slot.THREADS] * scratch
        code.leave((estimate < _LARGEST_WORD).select(code.index(total), -1))

    def _scratch_at(self, frame: Frame, used: Index) -> Value:
        return frame.pointer(Slot.ARENA).at(used, I8)


def _pack(frame: Frame, start: Value, arena: Arena, cells: Iterable[int]) -> tuple[Index, Value]:
    """Point these slots at the arena's cells. Gives its size, also as a real, which cannot wrap."""
    code = start.code
    total: Index = min(arena.static_bytes, _LARGEST_WORD)
    estimate = code.constant(DOUBLE, arena.static_bytes)
    for slot, buffer in zip(cells, arena.cells):
        frame[slot] = start.at(total, I8)
        exact, rough = code.index(buffer.stored.bytes), estimate.like(buffer.stored.bytes)
        for size in map(bound_of, buffer.shape):
            # A negative size is refused where the program uses it.
            extent = code.index(most(frame.size(size), 0))
            exact, rough = exact * extent, rough * extent.cast("sitofp", DOUBLE.scalar)
        total, estimate = total + round_up(exact, ALIGNMENT), estimate + rough
    return total, estimate


def _type_name(buffer: Buffer) -> str:
    return buffer.format.name if buffer.format else buffer.element.value
