"""From a plan to LLVM IR and a step table."""

from __future__ import annotations

import heapq
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from mountain_goat.codegen.abi import Record, Slot, word
from mountain_goat.codegen.artifact import Artifact, Hog, Operand, Request
from mountain_goat.codegen.bodies import Body, Demands
from mountain_goat.codegen.builder import Function, Module
from mountain_goat.codegen.cpu.columns import emit_columns
from mountain_goat.codegen.cpu.products import emit_product
from mountain_goat.codegen.cpu.rows import emit_rows
from mountain_goat.codegen.cpu.scans import emit_argsort, emit_cumsum
from mountain_goat.codegen.cpu.tiles import rounded
from mountain_goat.codegen.frames import KERNEL_PARAMETERS, Frame, Slots
from mountain_goat.codegen.machine import Machine
from mountain_goat.codegen.values import DOUBLE, I8, I64, PTR, Index, most
from mountain_goat.ir.sizes import Shape, Size, evaluate
from mountain_goat.limits import ELEMENTS
from mountain_goat.schedule.arena import ALIGNMENT
from mountain_goat.schedule.kernels import Form, Kernel
from mountain_goat.schedule.steps import Call, Choose, Launch, Place, Plan, Repeat, Step
from mountain_goat.schedule.views import Buffer, Storage

EMITTERS: dict[Form, Callable[[Body], Demands]] = {
    Form.ROWS: emit_rows,
    Form.SCATTER: emit_rows,
    Form.COLUMNS: emit_columns,
    Form.PRODUCT: emit_product,
    Form.CUMSUM: emit_cumsum,
    Form.ARGSORT: emit_argsort,
}

_LARGEST_WORD = 1 << 42
"""No offset in a word reaches this, and no arena is as large."""
_HOGS = 3

_IDLE_CYCLES = 1_000_000
"""A kernel that does less in all is not worth the time that optimising it takes."""
_UNKNOWN = 1 << 40
"""A number of trips or of cycles that only the run will tell."""


@dataclass
class _Emitted:
    code: Function
    header: list[int]
    """The words that start each of its launches."""
    cycles: int
    launches: int = 0


class Generator:
    def __init__(self, plan: Plan, machine: Machine, optimise: bool) -> None:
        self.plan = plan
        self.optimise = optimise
        self.module = Module(machine)
        self.slots = Slots()
        self.table: list[int] = []
        self.positions: dict[Launch, int] = {}
        """Where each launch is in the table."""
        self.kernels: dict[Kernel, _Emitted] = {}
        self._requests: list[Request] = []
        self._loops: list[str] = []
        self._scratch: dict[Size, None] = {}
        self._derived: dict[Size, int] = {}
        self._constants = bytearray()
        self._constants_slot = self.slots.new()
        self._cells = [self.slots.new() for _ in plan.arena.cells]
        self._inputs = [self.slots.new() for _ in plan.inputs]
        self._outputs = [self.slots.new() for _ in plan.outputs]
        self._homes = dict(zip(plan.inputs + plan.outputs, map(word, self._inputs + self._outputs)))
        self._steps(plan.steps, 1)
        self._hogs = self._largest_tensors()
        self._define_prepare()

    def idle_kernels(self) -> set[Function]:
        """Those that hardly run, if the plan runs once."""
        emitted = self.kernels.values()
        return {each.code for each in emitted if (each.cycles + 20) * each.launches < _IDLE_CYCLES}

    def artifact(self, objects: list[bytes]) -> Artifact:
        table = array("q", self.table).tobytes().ljust(self._table_bytes, b"\0")
        return Artifact(
            objects,
            table + self._constants,
            self.slots.count,
            self.slots.symbols,
            self._inputs,
            self._outputs,
            self._requests,
            self._loops,
            self._hogs,
        )

    @cached_property
    def _table_bytes(self) -> int:
        return rounded(len(self.table) * 8, ALIGNMENT)

    def _steps(self, steps: Iterable[Step], times: int) -> None:
        table = self.table
        for step in steps:
            start = len(table)
            match step:
                case Launch():
                    emitted = self.kernels.get(step.kernel) or self._kernel(step.kernel)
                    emitted.launches += times
                    table += [*emitted.header, *map(self._address, step.operands)]
                    self.positions[step] = start
                case Call():
                    operands = [
                        Operand(self._address(place), place[0].element.value, self._shape(shape))
                        for place, shape in (*step.inputs, *step.outputs)
                    ]
                    if step.request["action"] == "check":
                        table += [Record.CHECK, 0, len(self._requests), operands[0].address]
                    else:
                        table += [Record.CALL, 0, len(self._requests)]
                    self._requests.append(Request(step.request, operands, len(step.inputs)))
                case Repeat(counter=Buffer() as counter):
                    self._loops.append(str(step.site.user_span) if step.site else "")
                    places = map(self._address, (step.limit, (counter, 0)))
                    table += [Record.FOR, 0, *places, len(self._loops)]
                    limit = step.limit[0]
                    known = limit.storage is Storage.CONSTANT and not limit.shape
                    trips = array("q", limit.data)[0] if known else _UNKNOWN
                    self._steps(step.body, times * trips)
                case Repeat():
                    table += [Record.WHILE, 0, self._address(step.limit)]
                    self._steps(step.body, _UNKNOWN)
                case Choose():
                    table += [Record.IF, 0, self._address(step.condition), 0]
                    self._steps(step.then, times)
                    table[start + 3] = len(table) - start - 4
                    self._steps(step.otherwise, times)
            table[start + 1] = len(table) - start

    def emit(self, number: int, kernel: Kernel) -> tuple[Function, Demands]:
        code = self.module.function(f"kernel{number}.{kernel.form}", None, KERNEL_PARAMETERS)
        return code, EMITTERS[kernel.form](Body(code, kernel, self.slots, self.optimise))

    def _kernel(self, kernel: Kernel) -> _Emitted:
        number = len(self.kernels)
        code, demands = self.emit(number, kernel)
        code.leave()
        self._scratch[demands.scratch] = None
        header = [number, 0, self._number(demands.units), self._number(demands.work)]
        cycles = demands.work if isinstance(demands.work, int) else _UNKNOWN
        self.kernels[kernel] = _Emitted(code, header, cycles)
        return self.kernels[kernel]

    def _number(self, size: Size) -> int:
        if isinstance(size, int):
            return word(Slot.ZERO, max(0, min(size, _LARGEST_WORD)))
        return word(self._derived_slot(size))

    def _derived_slot(self, size: Size) -> int:
        if size not in self._derived:
            self._derived[size] = self.slots.new()
        return self._derived[size]

    def _shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self._number, shape))

    def _address(self, place: Place) -> int:
        buffer, offset = place[0].home, place[1]
        home = self._homes.get(buffer)
        if home is None:
            arena = self.plan.arena
            if buffer.storage is Storage.CONSTANT:
                home = word(self._constants_slot, len(self._constants))
                self._constants += buffer.data.ljust(rounded(len(buffer.data), ALIGNMENT), b"\0")
            elif buffer.storage is Storage.SIZE:
                home = word(Slot.FRAME, self._derived_slot(buffer.data) * 8)
            elif buffer in arena.offsets:
                # An arena too large to address is refused by `prepare`, before any step runs.
                home = word(Slot.ARENA, arena.offsets[buffer] % _LARGEST_WORD)
            else:
                home = word(self._cells[arena.cell_of[buffer]])
            self._homes[buffer] = home
        # So is an offset that large, by the check that comes before its use.
        return (
            home + word(0, offset * buffer.element.bytes) if 0 < abs(offset) <= ELEMENTS else home
        )

    def _largest_tensors(self) -> list[Hog]:
        arena = self.plan.arena
        static = heapq.nlargest(_HOGS, arena.offsets, key=lambda buffer: evaluate(buffer.bytes, {}))
        return [
            Hog(str(buffer.site.user_span), buffer.element.value, self._shape(buffer.shape))
            for buffer in (*static, *arena.cells)
            if buffer.site
        ]

    def _define_prepare(self) -> None:
        code = self.module.function("mg.prepare", I64, (PTR,))
        frame = Frame(code.arguments[0], self.slots)
        arena, kernels = frame.pointer(Slot.ARENA), (each.code for each in self.kernels.values())
        frame[Slot.KERNELS] = code.address_table([k for k in kernels if k.module is self.module])
        frame[Slot.FRAME], frame[Slot.TABLE_WORDS] = frame.address, len(self.table)
        frame[self._constants_slot] = frame.pointer(Slot.IMAGE).at(self._table_bytes, I8)
        for size, slot in self._derived.items():
            frame[slot] = frame.size(size)

        # The total is kept as a real too, where it cannot wrap around.
        total: Index = min(self.plan.arena.static_bytes, _LARGEST_WORD)
        estimate = code.constant(DOUBLE, self.plan.arena.static_bytes)
        for slot, buffer in zip(self._cells, self.plan.arena.cells):
            frame[slot] = arena.at(total, I8)
            exact, rough = code.index(buffer.element.bytes), estimate.like(buffer.element.bytes)
            for size in buffer.shape:
                # A negative size is refused where the program uses it.
                extent = code.index(most(frame.size(size), 0))
                exact, rough = exact * extent, rough * extent.cast("sitofp", DOUBLE.scalar)
            total, estimate = total + rounded(exact, ALIGNMENT), estimate + rough
        scratch: Index = 0
        for size in self._scratch:
            scratch = most(scratch, frame.size(size))
        frame[Slot.SCRATCH], frame[Slot.SCRATCH_BYTES] = (
            arena.at(total, I8),
            rounded(scratch, ALIGNMENT),
        )
        total = total + frame[Slot.THREADS] * rounded(scratch, ALIGNMENT)
        code.leave((estimate < _LARGEST_WORD).select(code.index(total), -1))
