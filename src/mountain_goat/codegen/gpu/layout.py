"""A GPU's plan as the host's step table, the graphs that it replays, and their operands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from mountain_goat.abi import step_table
from mountain_goat.abi.artifact import Artifact, Binary, GpuLaunch, GpuPart, HostCall, Operand
from mountain_goat.abi.step_table import GpuSlot, word
from mountain_goat.codegen.builder import Index, Module, Value
from mountain_goat.codegen.frames import Frame, Slots
from mountain_goat.codegen.gpu import generate
from mountain_goat.codegen.gpu.compiling import Job
from mountain_goat.codegen.gpu.programs import KernelConfig, Source
from mountain_goat.codegen.gpu.tabulate import checks_in
from mountain_goat.codegen.indices import round_up
from mountain_goat.codegen.layout import Emit, Layout
from mountain_goat.codegen.llvm_types import I8
from mountain_goat.ir.sizes import bound_of, evaluate, product
from mountain_goat.schedule.arena import place_buffers
from mountain_goat.schedule.gpu.graphs import is_on_host
from mountain_goat.schedule.gpu.tiles import planned
from mountain_goat.schedule.kernels import Form
from mountain_goat.schedule.machines import Gpu
from mountain_goat.schedule.steps import (
    Address,
    Argument,
    Call,
    Dispatch,
    Download,
    Graph,
    Launch,
    Parallel,
    Plan,
    Stage,
    Step,
    outline,
)
from mountain_goat.schedule.views import Storage

LAUNCH_SECONDS = 1.3e-6
_CYCLES_A_SECOND = 3e9
_READS_ELEMENTS = Form.ROWS, Form.PRODUCT
"""Other forms loop over whole blocks."""


def job_of(source: Source) -> Job:
    return Job(source.code.name, str(source.code), source.warps, source.stages)


class Cost(NamedTuple):
    """What one launch does, at the bounds of its sizes and loops."""

    bytes: int
    operations: int
    """The FLOPs of products that are not on tensor cores."""
    tensor_operations: int

    def seconds(self, chip: Gpu) -> float:
        """An estimate, from the chip's peaks."""
        computing = self.operations / chip.flops + self.tensor_operations / chip.tensor_flops
        return LAUNCH_SECONDS + max(self.bytes / chip.bandwidth, computing)


class Launched(NamedTuple):
    dispatch: Dispatch
    source: Source
    job: Job
    cost: Cost


class GpuLayout(Layout):
    def __init__(self, plan: Plan, module: Module, emit: Emit, chip: Gpu, mixed: bool) -> None:
        """`emit` writes the host's own kernels."""
        self.chip, self._mixed = chip, mixed
        self.jobs = {job_of(generate.put()): 0}
        """Each distinct kernel, with its number."""
        self.graphs: list[list[Launched]] = []
        self._launches: list[list[GpuLaunch]] = []
        self._operands: list[int] = []
        self._host_arena = place_buffers(plan.steps, Storage.HOST)
        stages = (step.position + 1 for step in outline(plan.steps) if isinstance(step, Stage))
        staged = round_up(max(stages, default=0), step_table.STAGED_AT_ONCE)
        super().__init__(plan, module, emit, Slots(GpuSlot.STAGED + staged))

    def linked(self, artifact: Artifact, binaries: Mapping[Job, Binary]) -> Artifact:
        kernels = [binaries[job]._replace(ptx="") for job in self.jobs]
        host_bytes = self._host_arena.static_bytes + self._scratch_bytes
        part = GpuPart(kernels, self._launches, self._operands, self._table_bytes, host_bytes)
        return replace(artifact, gpu=part)

    @property
    def _scratch_bytes(self) -> int:
        """The host's kernels are of single numbers, and need only the header."""
        return step_table.SCRATCH_HEADER_WORDS * 8

    def _scratch_at(self, frame: Frame, used: Index) -> Value:
        return frame.pointer(GpuSlot.HOST_ARENA).at(self._host_arena.static_bytes, I8)

    def _address(self, address: Address) -> int:
        if (home := address.buffer.home).storage is Storage.HOST:
            return word(GpuSlot.HOST_ARENA, self._host_arena.offsets[home])
        return super()._address(address)

    def _device_address(self, address: Address) -> int:
        """An address for a kernel. Of a constant, it is that of the device's copy."""
        moved = GpuSlot.CONSTANTS - self._constants_slot
        return self._address(address) + moved * (address.buffer.home.storage is Storage.CONSTANT)

    def _operand(self, argument: Argument) -> Operand:
        return super()._operand(argument)._replace(on_device=not is_on_host(argument.address))

    def _step(self, step: Step, times: int) -> None:
        match step:
            case Stage(source, position):
                self._record(step_table.Bind(self._address(source), GpuSlot.STAGED + position))
            case Download(target, source):
                size = source.buffer.stored.bytes
                self._record(
                    step_table.Download(self._address(target), self._address(source), size)
                )
            case Graph(body, mailbox):
                self.graphs.append([])
                self._launches.append([])
                for dispatch in body:
                    assert isinstance(dispatch, Dispatch)
                    self._launch(dispatch)
                seconds = sum(each.cost.seconds(self.chip) for each in self.graphs[-1])
                work = self._number(int(seconds * _CYCLES_A_SECOND))
                place = self._address(Address(mailbox))
                staged = evaluate(product(mailbox.shape), {})
                self._record(step_table.Replay(len(self.graphs) - 1, place, staged, work))
            case _:
                super()._step(step, times)

    def _launch(self, dispatch: Dispatch) -> None:
        first, predicate = dispatch.members[0], dispatch.predicate
        rows = [each[:1] if isinstance(first, Call) else each for each in dispatch.operands]
        aligned = tuple(
            all(offset * buffer.stored.bytes % 16 == 0 for buffer, offset in column)
            for column in zip(*rows)
        )
        config = KernelConfig(self.chip, self._mixed, aligned, bool(predicate))
        source = generate.source_of(dispatch, config)
        job, start = job_of(source), len(self._operands)
        self._operands += (self._device_address(x) for column in zip(*rows) for x in column)
        shared = [self._device_address(predicate)] if predicate else []
        shared += [self._number(number) for number in self._requests(dispatch)]
        shared += [word(self._derived_slot(size)) for size in source.sizes]
        self._operands += (each for each in shared for _ in rows)
        programs = bound_of(source.programs)
        work = (planned(programs) * len(rows) * source.operations[x] for x in (False, True))
        cost = Cost(sum(map(_bytes_moved, dispatch.members)), *work)
        self._append(Launched(dispatch, source, job, cost), start)
        if isinstance(first, Parallel) and checks_in(first):
            source = generate.publish()
            self._append(Launched(dispatch, source, job_of(source), Cost(0, 0, 0)), start)

    def _append(self, launched: Launched, start: int) -> None:
        number = self.jobs.setdefault(launched.job, len(self.jobs))
        programs, members = bound_of(launched.source.programs), len(launched.dispatch.operands)
        self.graphs[-1].append(launched)
        self._launches[-1].append(GpuLaunch(number, self._number(programs), members, start))

    def _requests(self, dispatch: Dispatch) -> list[int]:
        """The number of its first check's request, if it makes any."""
        step, first = dispatch.members[0], len(self._calls)
        if isinstance(step, Call):
            given = [x._replace(address=y) for x, y in zip(step.inputs, dispatch.operands[0])]
            self._call(Call(step.request, given, []))
        for check in checks_in(step) if isinstance(step, Parallel) else ():
            figures = [Operand(0, each.address.buffer.element.value, ()) for each in check.inputs]
            self._calls.append(HostCall(check.request, figures, len(figures), in_table=True))
        return [first] * (len(self._calls) > first)


def _bytes_moved(step: Launch | Parallel | Call) -> int:
    """The traffic to and from device memory, if each element moves just once."""
    if not isinstance(step, Launch):
        buffers = [*step.reads, *step.writes] if isinstance(step, Parallel) else []
        return sum(planned(buffer.bytes) for buffer in buffers)
    kernel, total = step.kernel, 0
    for index, (access, strides) in enumerate(zip(kernel.accesses, kernel.strides)):
        if access.operand is not None:
            buffer = step.operands[access.operand].buffer
            count = product(size for size, stride in zip(kernel.shape, strides) if stride != 0)
            if kernel.factors and index in (kernel.factors.left, kernel.factors.right):
                count *= kernel.factors.depth
            count *= kernel.parts if index in kernel.written[-1:] else 1
            items = planned(count) // (
                access.format.block if access.format and kernel.form in _READS_ELEMENTS else 1
            )
            total += min(items * buffer.stored.bytes, planned(buffer.bytes, 1 << 40))
    return total
