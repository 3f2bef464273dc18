"""NVIDIA's driver, through `cuda-bindings`: as much of it as running a plan needs."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from mountain_goat.codegen.abi import BLOCK_THREADS
from mountain_goat.diagnostics import RunError
from mountain_goat.runtime.formatting import Array

_PARAMETERS = (ctypes.c_uint64, ctypes.c_uint64)
_MOST_BLOCKS = 2**31 - 1


class Launch(NamedTuple):
    function: Any
    blocks: int
    parameters: tuple[int, int]


class Gpu:
    """The first device that the driver shows. Each `Queue` on it is a stream of its own."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            help = "install the cuda extra, or pip install cuda-bindings"
            raise RunError("running on a GPU needs NVIDIA's cuda-bindings", help) from None
        self.driver = driver
        try:
            [status] = driver.cuInit(0)
        except (RuntimeError, OSError):  # The bindings could not load the driver's library.
            raise RunError(
                "no NVIDIA driver is installed", "nvidia-smi should list a GPU"
            ) from None
        if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
            raise RunError("the NVIDIA driver finds no GPU", "check CUDA_VISIBLE_DEVICES")
        self._checked("cuInit", [status])
        self._context = self.call("cuDevicePrimaryCtxRetain", self.call("cuDeviceGet", 0))
        self.capturing: set[int] = set()
        """The threads that are capturing a graph, which freeing anything would spoil."""
        self._unwanted: list[tuple[str, Any]] = []

    def call(self, name: str, *arguments: Any) -> Any:
        return self._checked(name, getattr(self.driver, name)(*arguments))

    def _checked(self, name: str, answer: Sequence[Any]) -> Any:
        status, *values = answer
        if status == self.driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError
        if status != self.driver.CUresult.CUDA_SUCCESS:
            raise RunError(f"the NVIDIA driver refused {name}: {status.name}")
        return values[0] if values else None

    def enter(self) -> None:
        """Make the device current in this thread."""
        self.call("cuCtxSetCurrent", self._context)

    def release(self, releases: Sequence[tuple[str, Any]] = ()) -> None:
        """The collector may call this in any thread, whatever that is doing."""
        self._unwanted += releases
        if threading.get_ident() in self.capturing or not self._unwanted:
            return
        if self.driver.cuCtxPushCurrent(self._context)[0] == self.driver.CUresult.CUDA_SUCCESS:
            with suppress(IndexError):
                while True:
                    name, handle = self._unwanted.pop()
                    getattr(self.driver, name)(handle)
            self.driver.cuCtxPopCurrent()


@cache
def gpu() -> Gpu:
    return Gpu()


class Queue:
    """A loaded module, the memory that it works on, and the stream that it runs in."""

    def __init__(self, ptx: bytes) -> None:
        self._releases: list[tuple[str, Any]] = []
        self._gpu = device = gpu()
        device.enter()
        self._module = self._own("cuModuleUnload", device.call("cuModuleLoadData", ptx + b"\0"))
        flags = device.driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        self._stream = self._own("cuStreamDestroy", device.call("cuStreamCreate", flags))

    def _own(self, release: str, handle: Any) -> Any:
        self._releases.append((release, handle))
        return handle

    def __del__(self) -> None:
        if self._releases:
            self._gpu.release(self._releases)

    def enter(self) -> None:
        self._gpu.enter()

    def function(self, name: str) -> Any:
        return self._gpu.call("cuModuleGetFunction", self._module, name.encode())

    def allocate(self, size: int) -> int:
        return int(self._own("cuMemFree", self._gpu.call("cuMemAlloc", max(size, 1))))

    def upload(self, address: int, array: Array) -> None:
        if array.nbytes:
            self._gpu.call(
                "cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self._stream
            )
            self.wait()

    def download(self, address: int, array: Array) -> None:
        if array.nbytes:
            self._gpu.call(
                "cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, self._stream
            )
            self.wait()

    def wait(self) -> None:
        self._gpu.call("cuStreamSynchronize", self._stream)

    def launch(self, launch: Launch) -> None:
        if launch.blocks > _MOST_BLOCKS:
            raise RunError(
                f"a kernel needs {launch.blocks:,} blocks, and a GPU's grid has {_MOST_BLOCKS:,}",
                "work on the tensor in parts",
            )
        grid, block = (launch.blocks, 1, 1), (BLOCK_THREADS, 1, 1)
        parameters = (launch.parameters, _PARAMETERS)
        self._gpu.call(
            "cuLaunchKernel", launch.function, *grid, *block, 0, self._stream, parameters, 0
        )

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """Capture the launches as a graph, without running them, and give what replays it."""
        call, modes = self._gpu.call, self._gpu.driver.CUstreamCaptureMode
        self._gpu.capturing.add(threading.get_ident())
        try:
            call("cuStreamBeginCapture", self._stream, modes.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
            try:
                for launch in launches:
                    self.launch(launch)
            finally:
                graph = self._own("cuGraphDestroy", call("cuStreamEndCapture", self._stream))
        finally:
            self._gpu.capturing.discard(threading.get_ident())
            self._gpu.release()
        ready = self._own("cuGraphExecDestroy", call("cuGraphInstantiate", graph, 0))
        stream = self._stream
        return lambda: call("cuGraphLaunch", ready, stream)
