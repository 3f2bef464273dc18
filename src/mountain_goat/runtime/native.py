"""Loading an artifact, and calling it."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from llvmlite import binding as llvm

from mountain_goat.codegen import machine, target
from mountain_goat.codegen.abi import DONE, POLL, Slot, resolve
from mountain_goat.codegen.artifact import Artifact, Operand
from mountain_goat.diagnostics import Diagnostic, Remark, RunError
from mountain_goat.formats import dtype_of
from mountain_goat.runtime import threads as thread_pools
from mountain_goat.runtime.formatting import Array, amount
from mountain_goat.runtime.host import Host

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_HUGE_PAGE = 2 << 20
_runners: dict[bytes, Any] = {}
idle_arenas: WeakKeyDictionary[Host, list[tuple[int, Array]]] = WeakKeyDictionary()
"""With their addresses. An arena holds nothing between calls, so a program's functions share."""

# A fork waits for LLVM, whose lock even the freeing of code takes.
_llvm_lock = llvm.ffi.lib._lock._lock
os.register_at_fork(
    before=_llvm_lock.acquire, after_in_parent=_llvm_lock.release, after_in_child=_llvm_lock.release
)


def _load(code: list[bytes]) -> Any:
    """Code reaches its constants with 32 bits, and only llvmlite's manager keeps them together."""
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
        self.image = _pages(len(artifact.image))
        self.image[: len(artifact.image)] = np.frombuffer(artifact.image, np.uint8)


class CpuWorkspace:
    """The frame for one call at a time, which borrows an arena while it runs."""

    def __init__(
        self, native: Native, host: Host, symbols: Mapping[str, int], threads: int
    ) -> None:
        self.native = native
        self.host = host
        artifact = native.artifact
        self._slots = start_slots(artifact, symbols)
        self.slots = slots = self._slots.data
        self._address = self._slots.ctypes.data
        slots[Slot.IMAGE] = native.image.ctypes.data
        slots[Slot.THREADS], slots[Slot.POOL] = threads, thread_pools.pool(threads)
        self._tensor_slots = [*artifact.inputs, *artifact.outputs]
        self._size: int = native.prepare(self._address)
        self._arenas = idle_arenas.setdefault(host, [])
        self._arena_address = 0
        self._failure: list[BaseException] = []
        self._listen()

    def resize(self, symbols: Mapping[str, int]) -> CpuWorkspace:
        for name, slot in self.native.artifact.symbols.items():
            self.slots[slot] = symbols[name]
        self._size = self.native.prepare(self._address)
        return self

    def run(self, tensors: Sequence[Array] = ()) -> None:
        """Takes the inputs and then the outputs, all dense. Python's lock is released meanwhile."""
        for slot, array in zip(self._tensor_slots, tensors):
            try:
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
            self.native.prepare(self._address)
            self._arena_address = arena[0]
        status = self.native.run(self._address)
        self._arenas.append(arena)
        if status != DONE:
            self._listen()
            raise self._failure.pop()

    def _listen(self) -> None:
        # The callback is a generator that is parked inside its `try`. A plain function could be
        # hit by Ctrl-C before entering one, and ctypes would swallow the exception.
        server = _serve(self.slots, self.native.artifact, self.host, self._failure)
        next(server)
        self._callback = _Entry(server.send)
        self.slots[Slot.HOST] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def _allocate(self, size: int) -> tuple[int, Array]:
        installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        with suppress(OSError):
            if 0 <= size <= installed:
                memory = _pages(size)
                return memory.ctypes.data, memory
        raise out_of_memory(self.native.artifact, self.slots, size, "memory")


def start_slots(artifact: Artifact, symbols: Mapping[str, int]) -> Array:
    slots = np.zeros(artifact.slots, np.int64)
    for name, slot in artifact.symbols.items():
        slots[slot] = symbols[name]
    return slots


def out_of_memory(artifact: Artifact, slots: memoryview[int], size: int, kind: str) -> RunError:
    tensors = []
    for place, element, words in artifact.hogs:
        shape = [max(0, resolve(slots, word)) for word in words]
        tensors.append((math.prod(shape) * dtype_of(element).itemsize, place, shape))
    tensors = sorted(tensors, key=lambda x: (x[0], str(x[1])), reverse=True)[:3]
    largest, first, _ = tensors[0] if tensors else (0, None, [])
    needed = amount(size) if size > 0 else f"over {amount(largest)}"
    notes = tuple(
        Remark(at, f"a tensor of {'x'.join(map(str, shape))} takes {amount(n)}", quoted=False)
        for n, at, shape in tensors
        if n > largest // 100
    )
    message = f"out of {kind}: the program needs {needed}"
    return RunError(Diagnostic(message, first, notes, quoted=False))


def _pages(size: int) -> Array:
    """Zeroed memory that takes no room until it is touched."""
    if size < _HUGE_PAGE:
        return np.frombuffer(mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE), np.uint8)
    memory = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    return whole[-whole.ctypes.data % _HUGE_PAGE :]


def _serve(
    slots: memoryview[int], artifact: Artifact, host: Host, failure: list[BaseException]
) -> Generator[int, object, None]:
    try:
        while True:
            yield DONE
            if slots[Slot.REQUEST] == POLL:
                loop = artifact.loops[slots[Slot.LOOP] - 1] if slots[Slot.LOOP] else None
                host.console.progress(loop, slots[Slot.LOOP_DONE], slots[Slot.LOOP_TRIPS])
            else:
                request, operands, _ = artifact.calls[slots[Slot.REQUEST]]
                host.serve(request, [_array(slots, operand) for operand in operands])
    except GeneratorExit:
        return
    except BaseException as error:
        failure.append(error)
    yield 0


def _array(slots: memoryview[int], operand: Operand) -> Array:
    shape = [resolve(slots, word) for word in operand.shape]
    dtype = dtype_of(operand.element)
    size = math.prod(shape) * dtype.itemsize
    memory = (ctypes.c_char * size).from_address(resolve(slots, operand.address))
    return np.ndarray(shape, dtype, memoryview(memory))
