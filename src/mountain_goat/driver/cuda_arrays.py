"""Another library's CUDA array, made into what compiled code can read."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from mountain_goat.codegen.gpu import generate
from mountain_goat.codegen.gpu.builder import Type
from mountain_goat.codegen.gpu.layout import job_of
from mountain_goat.driver import pipeline
from mountain_goat.runtime import cuda
from mountain_goat.runtime.dlpack import CudaArray
from mountain_goat.schedule.views import dense_strides

_ALIGNMENT = 16


def conformed(array: CudaArray, dtype: np.dtype[Any]) -> CudaArray:
    """The array itself, if it is dense, aligned and of this type. Else a copy, on the device."""
    device, count = cuda.device(), math.prod(array.shape)
    with device.current():
        array.synchronise()
        if array.dtype == dtype and array.strides is None and array.address % _ALIGNMENT == 0:
            return array
        copy, shape = CudaArray.empty(array.shape, dtype), array.shape or (1,)
        if count:
            strides = array.strides or dense_strides(shape)
            numbers = np.array([array.address, copy.address, count, *shape, *strides], np.int64)
            table, programs = device.holding(numbers), -(-count // generate.COPIED_AT_ONCE)
            kernel = _kernel(device, _type(array.dtype), _type(dtype), len(shape))
            device.launch(cuda.Launch(kernel, programs, 1, 0, table.address))
            device.wait()
    return copy


def _type(dtype: np.dtype[Any]) -> Type:
    return Type.U8 if dtype.kind == "b" else Type(f"tl.{dtype.name}")


@cache
def _kernel(device: cuda.Device, given: Type, wanted: Type, rank: int) -> cuda.Kernel:
    job = job_of(generate.conforming(given, wanted, rank))
    return device.load(pipeline.binaries([job], device.chip)[job])
