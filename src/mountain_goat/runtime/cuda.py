"""NVIDIA's driver, through `cuda-bindings`: as much of it as running a plan needs."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mountain_goat.abi.artifact import Binary
from mountain_goat.abi.step_table import DRIVER_CALLS
from mountain_goat.diagnostics import RunError
from mountain_goat.environment import mpi
from mountain_goat.runtime.formatting import Array
from mountain_goat.schedule.machines import OLDEST_CAPABILITY, chip_of

_WARP = 32
_MOST_PROGRAMS = 2**31 - 1
_DEFAULT_SHARED_BYTES = 48 << 10
"""A kernel must opt in to more dynamic shared memory than this."""
_API_VERSION = 12000
"""The version of the driver API whose signatures the native runner uses."""
_TOO_NEW = "update the driver, or install an older Triton and run mgc cache clear"
_HELP = {
    "INVALID_IMAGE": _TOO_NEW,
    "NO_BINARY_FOR_GPU": _TOO_NEW,
    "NOT_INITIALIZED": "a GPU that was opened before a fork is lost to the child, so spawn it",
}


class Owned:
    """A driver resource, which is released when this object is collected."""

    def __init__(self, device: Device, handle: Any, release: str) -> None:
        self.handle, self.is_lent = handle, False
        weakref.finalize(self, device.release, release, handle).atexit = False

    @property
    def address(self) -> int:
        return int(self.handle)


class Kernel(NamedTuple):
    function: Any
    binary: Binary
    module: Owned


class Launch(NamedTuple):
    kernel: Kernel
    programs: int
    members: int
    status: int
    table: int

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid, the block, and the bytes of shared memory."""
        if self.programs > _MOST_PROGRAMS:
            message = f"a kernel needs {self.programs:,} programs, and a GPU's grid has"
            raise RunError(f"{message} {_MOST_PROGRAMS:,}", "work on the tensor in parts")
        binary = self.kernel.binary
        return self.programs, self.members, 1, binary.warps * _WARP, 1, 1, binary.shared_bytes

    @property
    def parameters(self) -> tuple[tuple[int, ...], tuple[type, ...]]:
        """The arguments and their types. Triton adds two scratch pointers, which ours never use."""
        return (self.status, self.table, 0, 0), (ctypes.c_uint64,) * 4


class Device:
    """This process's GPU, with the one stream that all its work goes into."""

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
            help = "nvidia-smi should list a GPU"
            raise RunError("no NVIDIA driver is installed", help) from None
        if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
            raise RunError("the NVIDIA driver finds no GPU", "check CUDA_VISIBLE_DEVICES")
        self.check("cuInit", status)
        self.number: int = mpi.rank_on_this_host() % self.call("cuDeviceGetCount")
        handle = self.call("cuDeviceGet", self.number)

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self.call("cuDeviceGetAttribute", which, handle))

        major, minor = (attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        if major * 10 + minor < OLDEST_CAPABILITY:
            raise RunError(
                f"this GPU has compute capability {major}.{minor}, which is too old",
                f"kernels need {OLDEST_CAPABILITY / 10} or later: an A100, an RTX 30, or newer",
            )
        self.chip = chip_of(major * 10 + minor, attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))
        try:
            self._context = self.call("cuDevicePrimaryCtxRetain", handle)
            flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
            with self.current():
                self.stream = self.call("cuStreamCreate", flags)
        except MemoryError:
            raise RunError("out of GPU memory, before anything has run", "see nvidia-smi") from None
        found = (self.call("cuGetProcAddress", x.encode(), _API_VERSION, 0) for x in DRIVER_CALLS)
        self.runners_calls = np.array(list(map(int, found)), np.int64)

    def call(self, name: str, *arguments: Any) -> Any:
        status, *values = getattr(self.driver, name)(*arguments)
        self.check(name, status)
        return values[0] if values else None

    def check(self, name: str, answer: int) -> None:
        results = self.driver.CUresult
        if (status := results(answer)) == results.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError
        if status != results.CUDA_SUCCESS:
            help = _HELP.get(status.name.removeprefix("CUDA_ERROR_"), "")
            raise RunError(f"the NVIDIA driver refused {name}: {status.name}", help)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make our context current, as driver calls need, and then restore the thread's own."""
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.driver.cuCtxPopCurrent()

    def release(self, name: str, *handles: Any) -> None:
        """The collector may call this in any thread, and after the device has failed."""
        with suppress(RunError), self.current():
            getattr(self.driver, name)(*handles)

    # Memory

    def free_bytes(self) -> int:
        with self.current():
            return int(self.call("cuMemGetInfo"))

    def allocate(self, size: int) -> Owned:
        return Owned(self, self.call("cuMemAlloc", max(size, 1)), "cuMemFree")

    def pinned(self, size: int) -> Owned:
        """Page-locked host memory, into which a copy is truly asynchronous."""
        return Owned(self, self.call("cuMemAllocHost", size), "cuMemFreeHost")

    def upload(self, address: int, array: Array) -> None:
        """The array must stay as it is until `wait`."""
        if array.nbytes:
            self.call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self.stream)

    def download(self, address: int, array: Array) -> None:
        """The array is ready after `wait`."""
        if array.nbytes:
            self.call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, self.stream)

    def holding(self, array: Array) -> Owned:
        memory = self.allocate(array.nbytes)
        self.upload(memory.address, array)
        self.wait()
        return memory

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    # Kernels

    def load(self, binary: Binary) -> Kernel:
        module = Owned(self, self.call("cuModuleLoadData", binary.cubin), "cuModuleUnload")
        function = self.call("cuModuleGetFunction", module.handle, binary.name.encode())
        if binary.shared_bytes > _DEFAULT_SHARED_BYTES:
            limit = self.driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self.call("cuFuncSetAttribute", function, limit, binary.shared_bytes)
        return Kernel(function, binary, module)

    def launch(self, launch: Launch) -> None:
        function, parameters = launch.kernel.function, launch.parameters
        self.call("cuLaunchKernel", function, *launch.shape, self.stream, parameters, 0)

    def graph(self, launches: Sequence[Launch]) -> Owned:
        """A CUDA graph of these launches, in order."""
        graph = Owned(self, self.call("cuGraphCreate", 0), "cuGraphDestroy")
        earlier: list[Any] = []
        for each in launches:
            node = self.driver.CUDA_KERNEL_NODE_PARAMS()
            node.func, node.kernelParams = each.kernel.function, each.parameters
            fields = [f"{part}Dim{axis}" for part in ("grid", "block") for axis in "XYZ"]
            for field, value in zip([*fields, "sharedMemBytes"], each.shape):
                setattr(node, field, value)
            earlier = [self.call("cuGraphAddKernelNode", graph.handle, earlier, len(earlier), node)]
        return Owned(self, self.call("cuGraphInstantiate", graph.handle, 0), "cuGraphExecDestroy")

    def event(self) -> Owned:
        flags = self.driver.CUevent_flags.CU_EVENT_DISABLE_TIMING.value
        return Owned(self, self.call("cuEventCreate", flags), "cuEventDestroy")


@cache
def device() -> Device:
    return Device()
