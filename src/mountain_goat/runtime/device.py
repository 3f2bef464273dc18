"""Running a program on a GPU: its memory and graphs, and the requests that cross to the host.

The native runner walks the step table and queues graphs, and waits only where the plan says so. A
check that fails on the device stops all later kernels, and is reported when the host next looks.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import numpy as np

from mountain_goat.abi import step_table
from mountain_goat.abi.artifact import Artifact, HostCall
from mountain_goat.abi.step_table import SLOT_BITS, GpuSlot, Slot, resolve
from mountain_goat.diagnostics import RunError
from mountain_goat.formats import dtype_of
from mountain_goat.runtime import cuda
from mountain_goat.runtime.dlpack import CudaArray
from mountain_goat.runtime.formatting import Array, amount
from mountain_goat.runtime.host import Host
from mountain_goat.runtime.memory import out_of_memory
from mountain_goat.runtime.native import Native, Server, Workspace

_loaded: WeakKeyDictionary[Native, tuple[list[cuda.Kernel], cuda.Owned]] = WeakKeyDictionary()
"""The kernels and the constants, which all of a function's workspaces share."""


@contextmanager
def _current() -> Iterator[None]:
    with cuda.device().current():
        yield


class _DeviceServer(Server):
    """Serves requests whose operands may be on the device."""

    def __init__(self, slots: memoryview[int], artifact: Artifact, host: Host) -> None:
        super().__init__(slots, artifact, host)
        self._device = device = cuda.device()
        self.status = device.holding(np.zeros(step_table.STATUS_WORDS, np.int64))
        self._event, self._pinned = device.event(), device.pinned(8)
        self._failed = np.ctypeslib.as_array(
            (ctypes.c_int64 * 1).from_address(self._pinned.address)
        )
        self._failed[...] = 0

    def serve(self, number: int) -> None:
        if number == step_table.POLL:
            self._throttle()
            return super().serve(number)
        if number == step_table.GPU_FAULT:
            self._device.check("a launch or a copy", self.slots[GpuSlot.REFUSAL])
        self.synchronise()
        self._exchange(self.artifact.calls[number])

    def _throttle(self) -> None:
        """Wait for what was queued before the last poll. So the device always has work in hand, and
        yet Ctrl-C and failures are soon noticed."""
        device = self._device
        device.call("cuEventSynchronize", self._event.handle)
        if self._failed.item():
            self.synchronise()
        device.download(self.status.address, self._failed)
        device.call("cuEventRecord", self._event.handle, device.stream)

    def synchronise(self) -> None:
        """Wait for the device, and raise the error of any check that failed there."""
        status = np.empty(step_table.STATUS_WORDS, np.int64)
        self._device.download(self.status.address, status)
        self._device.wait()
        halves = status.astype(np.uint32)
        if halves[0]:
            call = self.artifact.calls[halves[0] - 1]
            if not call.in_table:
                return self._exchange(call)
            words = [bytes(8), *map(bytes, halves[2:].reshape(-1, 2))]
            figures = [np.frombuffer(word, x.element, 1) for word, x in zip(words, call.operands)]
            self.host.serve(call.request, [figure.reshape(()) for figure in figures])

    def _exchange(self, call: HostCall) -> None:
        arrays = [
            np.empty(self.shape(x), dtype_of(x.element)) if x.on_device else self.array(x)
            for x in call.operands
        ]
        places = [
            (resolve(self.slots, x.address), array) for x, array in zip(call.operands, arrays)
        ]
        crossing = [index for index, operand in enumerate(call.operands) if operand.on_device]
        for index in crossing:
            if index < call.inputs:
                self._device.download(*places[index])
        self._device.wait()
        self.host.serve(call.request, arrays)
        for index in crossing:
            if index >= call.inputs:
                self._device.upload(*places[index])
        self._device.wait()


class GpuWorkspace(Workspace):
    @_current()
    def __init__(self, native: Native, host: Host, symbols: Mapping[str, int]) -> None:
        self._device = device = cuda.device()
        artifact, part = native.artifact, native.artifact.gpu
        assert part
        self._part = part
        try:
            if native not in _loaded:
                constants = np.frombuffer(artifact.image, np.uint8, offset=part.constants_at)
                _loaded[native] = list(map(device.load, part.kernels)), device.holding(constants)
            super().__init__(native, host, symbols, _DeviceServer)
            self._table = device.allocate(8 * len(part.operands))
        except MemoryError:
            raise RunError("out of GPU memory, before anything has run", "see nvidia-smi") from None
        assert isinstance(self.server, _DeviceServer)
        self._server, (self._kernels, constants_memory) = self.server, _loaded[native]
        self._words = np.array(part.operands, np.int64)
        self._resolved = np.empty(0, np.int64)
        self._host_arena = np.zeros(part.host_bytes, np.uint8)
        self._arena: cuda.Owned | None = None
        self._arena_bytes, self._symbols = -1, dict(symbols)
        self._staging: dict[int, tuple[cuda.Owned, int]] = {}
        """Device buffers for the arguments and results that are NumPy arrays, by slot."""
        slots = self.slots
        slots[Slot.THREADS], slots[GpuSlot.HOST_ARENA] = 1, self._host_arena.ctypes.data
        slots[GpuSlot.CONSTANTS] = constants_memory.address
        slots[GpuSlot.STATUS], slots[GpuSlot.STREAM] = (
            self._server.status.address,
            int(device.stream),
        )
        slots[GpuSlot.PUT] = int(self._kernels[0].function)
        slots[GpuSlot.DRIVER] = device.runners_calls.ctypes.data
        self._grids: list[list[int]] | None = None
        self._prepare()

    def resize(self, symbols: Mapping[str, int]) -> GpuWorkspace:
        if symbols != self._symbols:
            self._symbols = dict(symbols)
            self.bind(symbols)
            self._prepare()
        return self

    @_current()
    def _prepare(self) -> None:
        device, slots, graphs = self._device, self.slots, self._part.graphs
        size = self.native.prepare(self.address)
        try:
            if size < 0:
                raise MemoryError
            if size > self._arena_bytes:
                self._arena = None
                self._arena, self._arena_bytes = device.allocate(size), size
                slots[Slot.ARENA] = self._arena.address
                self.native.prepare(self.address)
            grids = [[resolve(slots, launch.programs) for launch in graph] for graph in graphs]
            if grids != self._grids:
                self._grids, self._graphs = grids, list(map(self._graph, range(len(graphs)), grids))
        except MemoryError:
            raise out_of_memory(self.native.artifact, slots, size, "GPU memory") from None
        self._handles = np.array([graph.address for graph in self._graphs], np.int64)
        slots[GpuSlot.GRAPHS] = self._handles.ctypes.data

    def _graph(self, number: int, grids: list[int]) -> cuda.Owned:
        status, table = self._server.status.address, self._table.address
        launches = [
            cuda.Launch(self._kernels[x.kernel], programs, x.members, status, table + 8 * x.start)
            for x, programs in zip(self._part.graphs[number], grids)
            if programs > 0
        ]
        return self._device.graph(launches)

    @_current()
    def run(self, tensors: Sequence[Array | CudaArray] = ()) -> None:
        """Takes the inputs and then the outputs, all dense. A `CudaArray` is used in place."""
        device, slots, artifact = self._device, self.slots, self.native.artifact
        for slot, tensor in zip([*artifact.inputs, *artifact.outputs], tensors):
            slots[slot] = (
                tensor.address
                if isinstance(tensor, CudaArray)
                else self._staging_buffer(slot, tensor)
            )
        for slot, tensor in zip(artifact.inputs, tensors):
            if isinstance(tensor, np.ndarray):
                device.upload(slots[slot], tensor)
        bases = np.asarray(slots)[self._words & (1 << SLOT_BITS) - 1]
        resolved = bases + (self._words >> SLOT_BITS)
        if not np.array_equal(resolved, self._resolved):
            self._resolved = resolved
            device.upload(self._table.address, resolved)
        try:
            self.walk()
            for slot, tensor in zip(artifact.outputs, tensors[len(artifact.inputs) :]):
                if isinstance(tensor, np.ndarray):
                    device.download(slots[slot], tensor)
            self._server.synchronise()
        finally:
            # What is queued may still use the caller's memory.
            device.driver.cuStreamSynchronize(device.stream)

    def _staging_buffer(self, slot: int, array: Array) -> int:
        if self._staging.get(slot, (None, -1))[1] < array.nbytes:
            self._staging.pop(slot, None)
            try:
                self._staging[slot] = self._device.allocate(array.nbytes), array.nbytes
            except MemoryError:
                raise RunError(
                    f"out of GPU memory for a tensor of {amount(array.nbytes)}"
                ) from None
        return self._staging[slot][0].address
