"""The runner of a program for a GPU. It walks the same table, and also calls the CUDA driver."""

from __future__ import annotations

from collections.abc import Callable

from mountain_goat.abi import step_table
from mountain_goat.abi.step_table import GpuSlot
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.cpu.runner import Runner
from mountain_goat.codegen.llvm_types import I32, I64, PTR

_WARP = 32
_ROUND_TRIP_CYCLES = 50_000


class GpuRunner(Runner):
    def handlers(self) -> dict[type[step_table.Record[Value]], Callable[..., None]]:
        return super().handlers() | {
            step_table.Replay: self._replay,
            step_table.Download: self._download,
        }

    def _driver(self, name: str, *arguments: Index) -> None:
        function = (
            self.frame.pointer(GpuSlot.DRIVER).at(step_table.DRIVER_CALLS.index(name)).load(PTR)
        )
        answer = self.code.call(function, I32, *arguments)
        with self.code.when(answer.differs(0)):
            self.frame[GpuSlot.REFUSAL] = answer.cast("zext", "i64")
            self._call_host(step_table.GPU_FAULT)

    def _replay(self, record: step_table.Replay[Value], *_: Value) -> None:
        code, frame = self.code, self.frame
        stream, null = frame[GpuSlot.STREAM], code.constant(PTR, 0)
        mailbox, count, zero = (code.stack(I64) for _ in range(3))
        parameters = code.stack(PTR, step_table.STAGED_AT_ONCE + 5)
        for first in code.loop(0, record.staged, step_table.STAGED_AT_ONCE):
            mailbox.store(frame.number(record.mailbox) + first * 8)
            count.store(record.staged - first)
            zero.store(0)
            staged = frame.address.at(first + GpuSlot.STAGED.value)
            numbers = (staged.at(index) for index in range(step_table.STAGED_AT_ONCE))
            # Triton gives each kernel two more parameters, for scratch memory that ours never use.
            given = [frame.address.at(GpuSlot.STATUS), mailbox, count, *numbers, zero, zero]
            for index, address in enumerate(given):
                parameters.at(index).store(address)
            shape = (code.constant(I32, n) for n in (1, 1, 1, _WARP, 1, 1, 0))
            self._driver("cuLaunchKernel", frame[GpuSlot.PUT], *shape, stream, parameters, null)
        self._driver("cuGraphLaunch", frame.pointer(GpuSlot.GRAPHS).at(record.graph).load(), stream)
        self._spend_fuel(frame.number(record.work))

    def _download(self, record: step_table.Download[Value], *_: Value) -> None:
        frame, stream = self.frame, self.frame[GpuSlot.STREAM]
        number = frame.place(record.target), frame.number(record.source), record.bytes
        self._driver("cuMemcpyDtoHAsync", *number, stream)
        failure = frame.address.at(GpuSlot.FAILURE), frame[GpuSlot.STATUS], 8
        self._driver("cuMemcpyDtoHAsync", *failure, stream)
        self._driver("cuStreamSynchronize", stream)
        with self.code.when(frame[GpuSlot.FAILURE].differs(0)):
            self._call_host(step_table.GPU_FAULT)
        self._spend_fuel(_ROUND_TRIP_CYCLES)
