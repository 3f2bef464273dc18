"""Loading an artifact, and calling it."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from llvmlite import binding as llvm

from mountain_goat.abi.artifact import Artifact, Operand
from mountain_goat.abi.step_table import DONE, POLL, Slot, resolve
from mountain_goat.codegen import machine, target
from mountain_goat.formats import dtype_of
from mountain_goat.runtime import threads as thread_pools
from mountain_goat.runtime.formatting import Array
from mountain_goat.runtime.host import Host
from mountain_goat.runtime.memory import Resident, available_bytes, out_of_memory, pages

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_SURELY_FREE = 64 << 20
_runners: dict[bytes, Any] = {}
idle_arenas: WeakKeyDictionary[Host, list[tuple[int, Array]]] = WeakKeyDictionary()
"""Free arenas and their addresses. A program's functions share them, one call at a time."""

# A fork waits for LLVM, whose lock even the freeing of code takes.
_llvm_lock = llvm.ffi.lib._lock._lock
os.register_at_fork(
    before=_llvm_lock.acquire, after_in_parent=_llvm_lock.release, after_in_child=_llvm_lock.release
)


def _load(code: list[bytes]) -> Any:
    """Load object code with llvmlite's memory manager, the only one that keeps code and constants
    within reach of 32-bit offsets."""
    engine = llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), machine.target_machine(target.host()), use_lmm=True
    )
    for each in code:
        engine.add_object_file(llvm.ObjectFileRef.from_data(each))
    engine.finalize_object()
    return engine


def _runner(code: bytes) -> Any:
    """The runner is loaded once and never unloaded, because the pool's threads live in it."""
    if code not in _runners:
        engine = _load([code])
        _runners.setdefault(code, _Entry(engine.get_function_address("mg.run")))
        engine.detach()
    return _runners[code]


class Native:
    """Machine code in memory. Any number of workspaces may run it at once."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        *kernels, runner = artifact.objects
        self.run = _runner(runner)
        self._engine = _load(kernels)
        self.prepare = _Entry(self._engine.get_function_address("mg.prepare"))
        self.image = pages(len(artifact.image))
        self.image[: len(artifact.image)] = np.frombuffer(artifact.image, np.uint8)


class Server:
    """Answers the requests that running code makes through its frame."""

    def __init__(self, slots: memoryview[int], artifact: Artifact, host: Host) -> None:
        self.slots, self.artifact, self.host = slots, artifact, host

    def serve(self, number: int) -> None:
        slots = self.slots
        if number == POLL:
            loop = self.artifact.loops[slots[Slot.LOOP] - 1] if slots[Slot.LOOP] else None
            self.host.console.progress(loop, slots[Slot.LOOP_DONE], slots[Slot.LOOP_TRIPS])
        else:
            call = self.artifact.calls[number]
            self.host.serve(call.request, list(map(self.array, call.operands)))

    def shape(self, operand: Operand) -> list[int]:
        return [resolve(self.slots, word) for word in operand.shape]

    def array(self, operand: Operand) -> Array:
        shape, dtype = self.shape(operand), dtype_of(operand.element)
        size = math.prod(shape) * dtype.itemsize
        memory = (ctypes.c_char * size).from_address(resolve(self.slots, operand.address))
        return np.ndarray(shape, dtype, memoryview(memory))


class Workspace:
    """The frame for one call at a time."""

    def __init__(
        self, native: Native, host: Host, symbols: Mapping[str, int], server: type[Server] = Server
    ) -> None:
        self.native, self.host = native, host
        frame = np.zeros(native.artifact.slots, np.int64)
        self.slots, self.address = frame.data, frame.ctypes.data
        self.slots[Slot.IMAGE] = native.image.ctypes.data
        self.bind(symbols)
        self.server = server(self.slots, native.artifact, host)
        self._failure: list[BaseException] = []
        self._listen()

    def bind(self, symbols: Mapping[str, int]) -> None:
        for name, slot in self.native.artifact.symbols.items():
            self.slots[slot] = symbols[name]

    def walk(self) -> None:
        """Run the steps. Python's lock is released meanwhile."""
        if self.native.run(self.address) != DONE:
            self._listen()
            raise self._failure.pop()

    def _listen(self) -> None:
        # The callback is a generator that is parked inside its `try`. A plain function could be
        # hit by Ctrl-C before entering one, and ctypes would swallow the exception.
        listener = _serve(self.server, self._failure)
        next(listener)
        self._callback = _Entry(listener.send)
        self.slots[Slot.HOST] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0


class CpuWorkspace(Workspace):
    """A workspace that takes an arena from the shared pool for the length of each run."""

    def __init__(
        self, native: Native, host: Host, symbols: Mapping[str, int], threads: int
    ) -> None:
        super().__init__(native, host, symbols)
        self.slots[Slot.THREADS], self.slots[Slot.POOL] = threads, thread_pools.pool(threads)
        self._tensor_slots = [*native.artifact.inputs, *native.artifact.outputs]
        self._size: int = native.prepare(self.address)
        self._arenas = idle_arenas.setdefault(host, [])
        self._arena_address = 0

    def resize(self, symbols: Mapping[str, int]) -> CpuWorkspace:
        self.bind(symbols)
        self._size = self.native.prepare(self.address)
        return self

    def run(self, tensors: Sequence[Array] = (), positions: Sequence[int] = ()) -> None:
        """Takes the inputs and then the outputs, all dense. With `positions`, it takes only those,
        and the rest are as they last were."""
        slots = [self._tensor_slots[i] for i in positions] if positions else self._tensor_slots
        for slot, array in zip(slots, tensors):
            try:
                if type(array) is Resident and array.address:
                    self.slots[slot] = array.address
                    continue
                self.slots[slot] = ctypes.addressof(ctypes.c_char.from_buffer(array.data))
            except (TypeError, ValueError):  # Read-only or empty. This way is several times slower.
                self.slots[slot] = array.ctypes.data
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = self._allocate(self._size)
        if not 0 <= self._size <= len(arena[1]):
            del arena
            arena = self._allocate(self._size)
        if arena[0] != self._arena_address:
            self._arena_address = 0  # Ctrl-C may come before `prepare` has run.
            self.slots[Slot.ARENA] = arena[0]
            self.native.prepare(self.address)
            self._arena_address = arena[0]
        try:
            self.walk()
        finally:
            self._arenas.append(arena)

    def _allocate(self, size: int) -> tuple[int, Array]:
        with suppress(OSError):
            if 0 <= size <= _SURELY_FREE or 0 <= size <= available_bytes():
                memory = pages(size)
                return memory.ctypes.data, memory
        raise out_of_memory(self.native.artifact, self.slots, size, "memory")


def _serve(server: Server, failure: list[BaseException]) -> Generator[int, object, None]:
    try:
        while True:
            yield DONE
            server.serve(server.slots[Slot.REQUEST])
    except GeneratorExit:
        return
    except BaseException as error:
        failure.append(error)
    yield 0
