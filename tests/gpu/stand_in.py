"""A stand-in for NVIDIA's driver, so that all of the GPU back end runs on a machine with none.

It is a real `libcuda.so.1`, whose functions are those of `Driver`. So the real bindings and the
native runner call it as they would the real one. Device memory is the host's, and a kernel's
"binary" is its source, which Triton's interpreter runs.

Queued work waits until someone waits for it, so a missing wait shows as a wrong result.

`python -m tests.gpu.stand_in run --device cuda ...` is `mgc` with it.
"""

import ctypes
import gc
import mmap
import pickle
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import Counter
from contextlib import nullcontext
from ctypes import CFUNCTYPE, c_char_p, c_int, c_uint, c_uint64, c_void_p
from functools import cache, partial
from pathlib import Path

import numpy as np

from mountain_goat.abi.artifact import Binary
from mountain_goat.diagnostics import RunError
from mountain_goat.driver import pipeline
from mountain_goat.runtime import cuda

_SHIM = """
int (*find)(const char *, void **);
int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    if (status) *status = 0;
    return find(name, function);
}
"""
_NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuCtxPush")
_OUT_OF_MEMORY, _INVALID_CONTEXT, _LAUNCH_FAILED = 2, 201, 719
_SHARED_MEMORY, _MAJOR, _MINOR = 97, 75, 76
_DYNAMIC_SHARED_MEMORY = 8
"""From cuda.h."""
real_binaries = pipeline.binaries


class _KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_uint64),
        ("shape", c_uint * 7),
        ("parameters", c_uint64),
        ("extra", c_uint64),
    )


def _give(place, value, kind=c_uint64):
    kind.from_address(place).value = value


class Driver:
    """Each `cu` method takes machine words, and gives an error's number or nothing."""

    def __init__(self):
        self.status, self.devices, self.capability, self.memory = 0, 1, (9, 0), 1 << 36
        self.counts = Counter()
        self.chosen = None
        self._entered = Counter()
        self._handles, self._queue, self._callbacks = {}, [], {}
        self._allocations, self._pinned = {}, {}

    def find(self, name, place):
        method = getattr(self, name.decode(), None)
        if name.startswith(b"cuGetProcAddress"):
            _give(place, ctypes.cast(_library().cuGetProcAddress_v2, c_void_p).value)
        elif method:
            types = [c_uint64] * (method.__code__.co_argcount - 1)
            callback = CFUNCTYPE(c_int, *types)(partial(self._answer, method.__name__))
            _give(place, ctypes.cast(self._callbacks.setdefault(name, callback), c_void_p).value)
        else:
            _give(place, 0)
        return 0

    def _answer(self, name, *words):
        self.counts[name] += 1
        if not (name.startswith(_NEED_NO_CONTEXT) or self._entered[threading.get_ident()]):
            return _INVALID_CONTEXT
        # The collector frees device memory, and would do so in the middle of another call.
        collects = gc.isenabled()
        gc.disable()
        try:
            return getattr(self, name)(*words) or 0
        except BaseException:
            traceback.print_exc()
            return _LAUNCH_FAILED
        finally:
            if collects:
                gc.enable()

    def _new(self, place, thing):
        handle = id(holder := [thing])
        self._handles[handle] = holder
        _give(place, handle)

    def _of(self, handle):
        return self._handles[handle][0]

    def _drain(self, count=None):
        from tests.gpu import interpreting

        queue, self._queue = self._queue[:count], self._queue[len(self._queue[:count]) :]
        has_kernels = any(action.func is not ctypes.memmove for action in queue)
        with interpreting.session(self.extents()) if has_kernels else nullcontext():
            for action in queue:
                action()

    # Devices and streams

    def cuInit(self, flags):
        return self.status

    def cuDeviceGetCount(self, count):
        _give(count, self.devices, c_int)

    def cuDeviceGet(self, device, number):
        self.chosen = number & 0xFFFFFFFF
        _give(device, self.chosen, c_int)

    def cuDeviceGetAttribute(self, value, which, device):
        known = {_SHARED_MEMORY: 227 << 10, _MAJOR: self.capability[0], _MINOR: self.capability[1]}
        _give(value, known[which & 0xFFFFFFFF], c_int)

    def cuDevicePrimaryCtxRetain(self, context, device):
        _give(context, 1)

    def cuCtxPushCurrent(self, context):
        self._entered[threading.get_ident()] += 1

    def cuCtxPopCurrent(self, context):
        self._entered[threading.get_ident()] -= 1

    def cuCtxSynchronize(self):
        self._drain()

    def cuStreamCreate(self, stream, flags):
        _give(stream, 77)

    def cuStreamSynchronize(self, stream):
        assert stream == 77
        self._drain()

    def cuEventCreate(self, event, flags):
        self._new(event, [])

    def cuEventRecord(self, event, stream):
        self._of(event)[:] = self._queue[-1:]

    def cuEventSynchronize(self, event):
        for last in self._of(event):
            self._drain(self._queue.index(last) + 1 if last in self._queue else 0)

    def cuEventDestroy(self, event):
        del self._handles[event]

    # Memory

    def cuMemAlloc(self, address, size):
        if size + sum(map(len, self._allocations.values())) > self.memory:
            return _OUT_OF_MEMORY
        memory = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        memory[: 1 << 24] = 0xFF  # NaN, or -1: nothing may count on what it holds.
        self._allocations[memory.ctypes.data] = memory
        _give(address, memory.ctypes.data)

    def cuMemFree(self, address):
        self._drain()
        del self._allocations[address]

    def cuMemAllocHost(self, address, size):
        memory = np.empty(size, np.uint8)
        self._pinned[memory.ctypes.data] = memory
        _give(address, memory.ctypes.data)

    def cuMemFreeHost(self, address):
        self._drain()
        del self._pinned[address]

    def extents(self):
        return [(start, start + len(memory)) for start, memory in list(self._allocations.items())]

    def _copy(self, target, source, size, on_device, on_host):
        extents = self.extents()
        assert any(low <= on_device and on_device + size <= high for low, high in extents)
        assert not any(low <= on_host < high for low, high in extents)
        self._queue.append(partial(ctypes.memmove, target, source, size))

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._copy(target, source, size, target, source)

    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._copy(target, source, size, source, target)

    # Kernels

    def cuModuleLoadData(self, module, image):
        length = c_uint64.from_address(image).value
        self._new(module, pickle.loads(ctypes.string_at(image + 8, length)))

    def cuModuleUnload(self, module):
        del self._handles[module]

    def cuModuleGetFunction(self, function, module, name):
        assert self._of(module).name == ctypes.string_at(name).decode()
        _give(function, module)

    def cuFuncSetAttribute(self, function, which, value):
        assert which & 0xFFFFFFFF == _DYNAMIC_SHARED_MEMORY

    def _launch(self, function, shape, parameters):
        from tests.gpu import interpreting

        job, (programs, members, depth, threads, *rest, _) = self._of(function), shape
        assert 0 < programs < 2**31 and 0 < members < 2**16 and [depth, *rest] == [1, 1, 1]
        assert threads == job.warps * 32
        places = (c_uint64 * (interpreting.parameter_count(job) + 2)).from_address(parameters)
        *arguments, first, second = (ctypes.c_int64.from_address(each).value for each in places)
        assert first == second == 0
        return partial(interpreting.run, job, (programs, members), arguments)

    def cuLaunchKernel(self, function, x, y, z, tx, ty, tz, shared, stream, parameters, extra):
        assert stream == 77 and not extra
        shape = [number & 0xFFFFFFFF for number in (x, y, z, tx, ty, tz, shared)]
        self._queue.append(self._launch(function, shape, parameters))

    def cuGraphCreate(self, graph, flags):
        self._new(graph, [])

    def cuGraphAddKernelNode(self, node, graph, dependencies, count, description):
        launches, given = self._of(graph), _KernelNode.from_address(description)
        earlier = list((c_uint64 * count).from_address(dependencies)) if count else []
        assert earlier == [len(launches)] * bool(launches)
        launches.append(self._launch(given.function, list(given.shape), given.parameters))
        _give(node, len(launches))

    def cuGraphInstantiateWithFlags(self, ready, graph, flags):
        self._new(ready, list(self._of(graph)))

    def cuGraphLaunch(self, ready, stream):
        assert stream == 77
        self.counts["kernels"] += len(self._of(ready))
        self._queue += (partial(launch) for launch in self._of(ready))

    def cuGraphDestroy(self, graph):
        del self._handles[graph]

    def cuGraphExecDestroy(self, ready):
        del self._handles[ready]


@cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
        subprocess.run(command, input=_SHIM, text=True, check=True)
        return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def _as_source(jobs, chip):
    def image(job):
        data = pickle.dumps(job)
        return len(data).to_bytes(8, "little") + data

    return {job: Binary(job.name, image(job), job.warps, 0) for job in jobs}


@cache
def installed():
    """The stand-in, or None if this machine has a real GPU, which is then used."""
    try:
        ctypes.CDLL("libcuda.so.1")
        cuda.device()
        return None
    except OSError:
        pass
    except RunError as error:
        raise OSError(f"a real driver is in the way, and cannot be used: {error}") from None
    driver = Driver()
    driver.finder = CFUNCTYPE(c_int, c_char_p, c_uint64)(driver.find)
    c_void_p.in_dll(_library(), "find").value = ctypes.cast(driver.finder, c_void_p).value
    pipeline.binaries = _as_source
    return driver


if __name__ == "__main__":
    import os

    from mountain_goat.cli.main import main

    # What is compiled for it must never be taken for a real GPU's.
    os.environ.setdefault("MGC_CACHE_DIR", os.path.join(tempfile.gettempdir(), "mgc-stand-in"))
    installed()
    sys.argv[0] = "mgc"
    main()
