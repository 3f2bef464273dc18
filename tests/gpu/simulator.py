"""A stand-in for NVIDIA's driver, so that the real launching code runs without a GPU.

It keeps the rules that the driver's documentation gives: copies stay inside one allocation, a
stream that is being captured can be neither waited for nor copied on, and capturing runs nothing.
"""

import ctypes
import os
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache
from unittest import mock

import numpy as np
import pytest

from mountain_goat.codegen.abi import BLOCK_THREADS
from mountain_goat.driver import pipeline
from mountain_goat.runtime import cuda
from tests.gpu.grid_on_host import HostGrid

with suppress(ImportError):  # There are no bindings for macOS, where `installed` skips.
    from cuda.bindings import driver as real

    SUCCESS = real.CUresult.CUDA_SUCCESS

_GUARD = 256
_POISON = 0xFF


class Driver:
    def __init__(self, memory: int = 4 << 30, status=None) -> None:
        self.CUresult, self.CUstream_flags = real.CUresult, real.CUstream_flags
        self.CUstreamCaptureMode = real.CUstreamCaptureMode
        self.free, self.status = memory, status or SUCCESS
        self.counts = Counter()
        self.last_arguments = {}
        self._objects = [None]
        self._allocations = {}
        self._captured = None

    def __getattr__(self, name):
        """Every function gives a status, and then whatever it makes."""
        action = getattr(type(self), f"_{name}")

        def call(*arguments):
            self.counts[name] += 1
            self.last_arguments[name] = arguments
            made = action(self, *arguments)
            if isinstance(made, real.CUresult):
                return (made,)
            return (SUCCESS,) if made is None else (SUCCESS, made)

        return call

    def _handle(self, thing) -> int:
        self._objects.append(thing)
        return len(self._objects) - 1

    def _release(self, handle):
        self._objects[handle] = None

    _cuModuleUnload = _cuStreamDestroy = _cuGraphDestroy = _cuGraphExecDestroy = _release

    def _cuInit(self, flags):
        return self.status

    def _cuDeviceGet(self, ordinal):
        return ordinal

    def _cuDevicePrimaryCtxRetain(self, device):
        return self._handle("context")

    def _cuCtxSetCurrent(self, context):
        assert self._objects[context] == "context"

    _cuCtxPushCurrent = _cuCtxSetCurrent

    def _cuCtxPopCurrent(self):
        return self._objects.index("context")

    def _cuStreamCreate(self, flags):
        return self._handle("stream")

    def _cuStreamSynchronize(self, stream):
        assert self._captured is None

    def _cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        return self._handle(HostGrid(image[:-1].decode()))

    def _cuModuleGetFunction(self, module, name):
        return self._handle((self._objects[module], name.decode()))

    def _cuMemAlloc(self, size):
        assert size > 0
        if size > self.free:
            return real.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        self.free -= size
        memory = np.full(size + 2 * _GUARD, _POISON, np.uint8)
        self._allocations[memory.ctypes.data + _GUARD] = memory
        return memory.ctypes.data + _GUARD

    def _cuMemFree(self, address):
        self.check_guards()
        self.free += len(self._allocations.pop(address)) - 2 * _GUARD

    def check_guards(self):
        for memory in self._allocations.values():
            assert set(memory[:_GUARD]) == set(memory[-_GUARD:]) == {_POISON}, "written outside"

    def _copy(self, device, target, source, size):
        assert self._captured is None
        ends = {start: start + len(x) - 2 * _GUARD for start, x in self._allocations.items()}
        assert any(start <= device and device + size <= end for start, end in ends.items())
        ctypes.memmove(target, source, size)

    def _cuMemcpyHtoDAsync(self, device, host, size, stream):
        self._copy(device, device, host, size)

    def _cuMemcpyDtoHAsync(self, host, device, size, stream):
        self._copy(device, host, device, size)

    def _cuLaunchKernel(self, function, blocks, *rest):
        *others, _, (values, _), _ = rest
        assert 0 < blocks < 2**31 and others == [1, 1, BLOCK_THREADS, 1, 1, 0]
        grid, name = self._objects[function]
        if self._captured is None:
            grid.launch(name, blocks, values)
        else:
            self._captured.append((grid, name, blocks, values))

    def _cuStreamBeginCapture(self, stream, mode):
        assert self._captured is None
        self._captured = []

    def _cuStreamEndCapture(self, stream):
        graph, self._captured = self._captured, None
        return self._handle(graph)

    def _cuGraphInstantiate(self, graph, flags):
        return self._handle(self._objects[graph])

    def _cuGraphLaunch(self, graph, stream):
        for grid, *launch in self._objects[graph]:
            grid.launch(*launch)


@cache
def _cache_folder():
    """What is cached here holds LLVM IR in place of PTX, so it is kept apart."""
    return tempfile.TemporaryDirectory()


@contextmanager
def installed(driver: Driver | None = None):
    if sys.platform != "linux":
        pytest.skip("the simulated grid needs POSIX barriers")
    driver = driver or Driver()
    cuda.gpu.cache_clear()
    with (
        mock.patch("cuda.bindings.driver", driver),
        mock.patch.object(pipeline, "ptx", str),
        mock.patch.dict(os.environ, MGC_CACHE_DIR=_cache_folder().name),
    ):
        try:
            yield driver
            driver.check_guards()
        finally:
            cuda.gpu.cache_clear()
