"""Arrays in a GPU's memory, and their exchange with other libraries by DLPack (dlpack.h)."""

from __future__ import annotations

import ctypes
import math
import weakref
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from mountain_goat.diagnostics import RunError, UsageError
from mountain_goat.runtime import cuda
from mountain_goat.runtime.formatting import Array, amount

CUDA, CUDA_MANAGED = 2, 13
BFLOAT, UNSIGNED = 4, 1
_KINDS = {0: "int", UNSIGNED: "uint", 2: "float", BFLOAT: "bfloat"}
_BOOL = 6


class Description(ctypes.Structure):
    """A DLTensor, which is also how a DLManagedTensor starts."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def description(capsule: object) -> Description:
    return Description.from_address(_capsule_pointer(capsule, b"dltensor"))


def is_on_gpu(value: Any) -> bool:
    locate = getattr(value, "__dlpack_device__", None)
    try:
        return locate is not None and locate()[0] in (CUDA, CUDA_MANAGED)
    except (BufferError, RuntimeError, ValueError):  # It is on several devices, say.
        return False


@dataclass(frozen=True, eq=False, repr=False)
class CudaArray:
    """An array on the GPU. Give it to another library's `from_dlpack`, which copies nothing, or to
    `numpy.asarray`, which downloads it."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object
    """What keeps the memory alive."""
    strides: tuple[int, ...] | None = None
    """In elements, unless it is dense. Only a borrowed array has them."""

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> CudaArray:
        device, size = cuda.device(), math.prod(shape) * dtype.itemsize
        try:
            with device.current():
                memory = device.allocate(size)
        except MemoryError:
            raise RunError(f"out of GPU memory for a tensor of {amount(size)}") from None
        return CudaArray(memory.address, shape, dtype, memory)

    @staticmethod
    def holding(array: Array) -> CudaArray:
        device, copy = cuda.device(), CudaArray.empty(array.shape, array.dtype)
        with device.current():
            device.upload(copy.address, array)
            device.wait()
        return copy

    @staticmethod
    def borrowed(array: Any) -> CudaArray:
        """Wrap another library's array. DLPack makes our stream wait for pending writes."""
        device = cuda.device()
        if (number := array.__dlpack_device__()[1]) != device.number:
            raise UsageError(f"this array is on GPU {number}, but defs run on GPU {device.number}")
        capsule = array.__dlpack__(stream=int(device.stream))
        given = description(capsule)
        name = "bool" if given.code == _BOOL else f"{_KINDS.get(given.code)}{given.bits}"
        if given.lanes != 1 or name.startswith("None") or given.bits < 8 or name == "float8":
            raise UsageError(f"a def cannot take an array of {array.dtype}")
        dtype = np.dtype(import_module("ml_dtypes").bfloat16 if given.code == BFLOAT else name)
        shape = tuple(given.shape[axis] for axis in range(given.ndim))
        dense = tuple(math.prod(shape[axis + 1 :]) for axis in range(given.ndim))
        strides = tuple(given.strides[: given.ndim]) if given.ndim and given.strides else dense
        is_dense = 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense))
        # The capsule is left unconsumed, so its own destructor gives the array back.
        address = given.data + given.byte_offset
        return CudaArray(address, shape, dtype, capsule, None if is_dense else strides)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def synchronise(self) -> None:
        """Wait for the whole device if this was exported, since any stream may be writing to it."""
        if isinstance(self.owner, cuda.Owned) and self.owner.is_lent:
            cuda.device().call("cuCtxSynchronize")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on a GPU cannot be seen by NumPy without a copy")
        device, width = cuda.device(), self.dtype.itemsize
        strides = [width * stride for stride in self.strides or ()]
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, strides)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = sum(map(abs, reaches)) + width if strides else math.prod(self.shape) * width
        memory = np.empty(span, np.uint8)
        with device.current():
            self.synchronise()
            device.download(self.address - before, memory)
            device.wait()
        return np.asarray(
            np.ndarray(self.shape, self.dtype, memory, before, strides or None), dtype
        )

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __repr__(self) -> str:
        elements = np.array2string(np.asarray(self), separator=", ", prefix="CudaArray(")
        return f"CudaArray({elements}, dtype={self.dtype})"

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, cuda.device().number

    def __dlpack__(self, *, copy: bool | None = None, dl_device: Any = None, **_: object) -> object:
        """Export the array. Calls are synchronous, so the consumer's stream need not wait.

        NumPy builds the capsule and its deleter, from a view of the address that it never reads.
        """
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a CudaArray is only lent where it lies: numpy.asarray copies it")
        assert isinstance(self.owner, cuda.Owned)
        self.owner.is_lent = True
        view = _HostView(self)
        # A borrower lets go with its kernels still queued, and freeing need not wait for them.
        weakref.finalize(view, cuda.device().release, "cuCtxSynchronize").atexit = False
        capsule = np.asarray(view).__dlpack__()
        lent = description(capsule)
        lent.device_type, lent.device_id = self.__dlpack_device__()
        return capsule


class _HostView:
    """Presents a device address to NumPy as a host array, and keeps its owner alive."""

    def __init__(self, array: CudaArray) -> None:
        self._array = array
        self.__array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": array.dtype.str,
            "data": (array.address, False),
        }
