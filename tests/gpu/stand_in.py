"""A stand-in for NVIDIA's driver, so that all of the GPU back end runs on a machine with none.

It is a real `libcuda.so.1`, whose functions are those of `Driver`. So the real bindings and the
native runner call it as they would the real one. Device memory is the host's, and a kernel's
"binary" is its source, which Triton's interpreter runs.

Queued work waits until someone waits for it, so a missing wait shows as a wrong result.

`python -m tests.gpu.stand_in run --device cuda ...` is `mgc` with it. A built library finds it once
it is `installed`, and so does an executable that is linked with `-shared` and given to `start`.
"""

import ctypes
import gc
import mmap
import os
import pickle
import signal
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
_NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuCtxPush", "cuGetErrorName")
_OUT_OF_MEMORY, _INVALID_CONTEXT, _NO_BINARY_FOR_GPU, _LAUNCH_FAILED = 2, 201, 209, 719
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
        self.shared_bytes = 227 << 10
        self.refusals = {}
        """The error's number for each call that is to fail."""
        self.counts = Counter()
        self.chosen = None
        self._entered = Counter()
        self._handles, self._queue, self._callbacks = {}, [], {}
        self._allocations, self._pinned, self._opted_in, self._names = {}, {}, {}, {}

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
        if name in self.refusals:
            return self.refusals[name]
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

    def cuGetErrorName(self, error, place):
        from cuda.bindings.driver import CUresult

        name = self._names.setdefault(error, c_char_p(CUresult(error & 0xFFFFFFFF).name.encode()))
        _give(place, ctypes.cast(name, c_void_p).value)

    def cuDeviceGetCount(self, count):
        _give(count, self.devices, c_int)

    def cuDeviceGet(self, device, number):
        self.chosen = number & 0xFFFFFFFF
        _give(device, self.chosen, c_int)

    def cuDeviceGetAttribute(self, value, which, device):
        major, minor = self.capability
        known = {_SHARED_MEMORY: self.shared_bytes, _MAJOR: major, _MINOR: minor}
        _give(value, known[which & 0xFFFFFFFF], c_int)

    def cuDevicePrimaryCtxRetain(self, context, device):
        _give(context, 1)

    def cuDevicePrimaryCtxRelease(self, device):
        pass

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

    def cuStreamDestroy(self, stream):
        assert stream == 77 and not self._queue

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

    def _free_bytes(self):
        return self.memory - sum(map(len, self._allocations.values()))

    def cuMemGetInfo(self, free, total):
        _give(free, self._free_bytes())
        _give(total, self.memory)

    def cuMemAlloc(self, address, size):
        if size > self._free_bytes():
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
        kind, built_for, job = pickle.loads(bytes.fromhex(ctypes.string_at(image).decode()))
        self.counts[kind] += 1
        # From sm_90a on, Triton's code is for one chip alone.
        is_heir = (9, 0) > built_for < self.capability and (
            kind == "ptx" or built_for[0] == self.capability[0]
        )
        if built_for != self.capability and not is_heir:
            return _NO_BINARY_FOR_GPU
        self._new(module, job)

    def cuModuleUnload(self, module):
        del self._handles[module]

    def cuModuleGetFunction(self, function, module, name):
        assert self._of(module).name == ctypes.string_at(name).decode()
        _give(function, module)

    def cuFuncSetAttribute(self, function, which, value):
        assert (
            which & 0xFFFFFFFF == _DYNAMIC_SHARED_MEMORY and value & 0xFFFFFFFF <= self.shared_bytes
        )
        self._opted_in[function] = value & 0xFFFFFFFF

    def _launch(self, function, shape, parameters):
        from tests.gpu import interpreting

        job, (programs, members, depth, threads, *rest, shared) = self._of(function), shape
        assert 0 < programs < 2**31 and 0 < members < 2**16 and [depth, *rest] == [1, 1, 1]
        assert threads == job.warps * 32 and shared <= self._opted_in.get(function, 48 << 10)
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
    def binary(job):
        built_for = divmod(chip.capability, 10)
        cubin, ptx = (pickle.dumps((kind, built_for, job)).hex() for kind in ("cubin", "ptx"))
        return Binary(job.name, f"{cubin}\0".encode(), job.warps, chip.shared_bytes, ptx)

    return {job: binary(job) for job in jobs}


def start(path, *words, given=b""):
    """Call the `main` in a shared object, in a fork. Gives its status, output and errors."""
    from tests.gpu import interpreting  # noqa: F401  Each fork would import it again.

    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("input", "output", "errors")]
        streams[0].write_bytes(given)
        if not (child := os.fork()):
            try:
                for number, stream in enumerate(streams):
                    os.dup2(os.open(stream, os.O_RDWR | os.O_CREAT), number)
                arguments = [os.fsencode(str(word)) for word in (path, *words)]
                vector = (c_char_p * (len(arguments) + 1))(*arguments)
                os._exit(ctypes.CDLL(str(path)).main(len(arguments), vector))
            finally:
                os.kill(os.getpid(), signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status, streams[1].read_bytes(), streams[2].read_text()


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
    from mountain_goat.cli.main import main

    # What is compiled for it must never be taken for a real GPU's.
    os.environ.setdefault("MGC_CACHE_DIR", os.path.join(tempfile.gettempdir(), "mgc-stand-in"))
    installed()
    sys.argv[0] = "mgc"
    main()
