"""Triton's interpreter, given what it lacks: libdevice, bf16, and a check of every address.

Programs run last first, since on a GPU nothing may count on their order.
"""

import math
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle, interpreter_builder

from mountain_goat.codegen.gpu.compiling import function_of

_BUILDER = type(interpreter_builder)
_OPTIONS = replace(interpreter_builder.options, sanitize_overflow=False)
_cast, _dot, _binary = _BUILDER.cast_impl, _BUILDER.create_dot, _BUILDER.binary_op
_load, _store = _BUILDER.create_masked_load, _BUILDER.create_masked_store


def _lifted(function):
    def call(*operands):
        result = function(*(x.handle.data.astype(np.float64) for x in operands))
        model = operands[0].handle
        return tl.tensor(
            TensorHandle(result.astype(model.data.dtype), model.dtype), operands[0].type
        )

    return call


def _byte_perm(low, high, picks):
    a, b, nibbles = (x.handle.data.view(np.uint32).astype(np.uint64) for x in (low, high, picks))
    assert not (nibbles & 0x8888).any(), "the instruction would spread a sign"
    word = sum(((a | b << 32) >> (nibbles >> 4 * i & 7) * 8 & 0xFF) << 8 * i for i in range(4))
    return tl.tensor(TensorHandle(word.astype(np.int32), tl.int32), low.type)


_NAMES = ("exp", "log", "log1p", "tanh", "sin", "cos", "rint", "fmod", "copysign")
_FUNCTIONS = {name: getattr(np, name) for name in _NAMES}
_FUNCTIONS |= {"pow": np.power, "erf": np.vectorize(math.erf, otypes=[float])}
_LIBDEVICE = SimpleNamespace(**{name: _lifted(each) for name, each in _FUNCTIONS.items()})
_LIBDEVICE.byte_perm = _byte_perm


def _widened(handle):
    is_narrow = handle.dtype.scalar == tl.bfloat16
    data = handle.data.view(ml_dtypes.bfloat16).astype(np.float32) if is_narrow else handle.data
    return TensorHandle(data, tl.float32 if is_narrow else handle.dtype)


def _rounding_cast(builder, source, type):
    if type.scalar == tl.bfloat16:
        return TensorHandle(source.data.astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)
    return _cast(builder, _widened(source), type)


def _typed_binary(builder, left, right, operation):
    """It would give a comparison the type of its operands."""
    result = _binary(builder, left, right, operation)
    return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


def _widening_dot(builder, a, b, total, precision, limit):
    assert a.dtype.scalar == tl.bfloat16 or precision.name == "IEEE", "it would be TF32"
    return _dot(builder, _widened(a), _widened(b), total, precision, limit)


def _reduce(x, axis, combine):
    data = combine(x.handle.data, axis=axis, keepdims=len(x.shape) == 1)
    shape = [*x.shape[:axis], *x.shape[axis + 1 :]]
    return tl.tensor(
        TensorHandle(data, x.dtype), tl.block_type(x.dtype, shape) if shape else x.dtype
    )


def _checked(access, which, extents):
    lows, highs = np.array(sorted(extents) or [(0, 0)], np.uint64).T

    def call(builder, pointers, *rest):
        places = pointers.data[np.broadcast_to(rest[which].data, pointers.data.shape)]
        if places.size:
            size, low = max(1, pointers.get_element_ty().primitive_bitwidth // 8), places.min()
            home = np.searchsorted(lows, low, "right") - 1
            assert home >= 0 and places.max() + size <= highs[home], "an address is out of bounds"
            assert low % size == 0, "an address is misaligned"
        return access(builder, pointers, *rest)

    return call


def _multiple_of(pointer, count):
    assert not pointer.handle.data.item() % count, "an alignment was promised falsely"
    return pointer


@cache
def _function(job):
    function = function_of(job).fn
    function.__globals__.update(libdevice=_LIBDEVICE, largest=np.max, least=np.min)
    return function


def parameter_count(job):
    return _function(job).__code__.co_argcount


@contextmanager
def session(extents):
    """Kernels may run in here, on the memory between these pairs of addresses."""
    with ExitStack() as patches, np.errstate(all="ignore"):
        patches.callback(interpreter._patch_lang(run).restore)
        for owner, name, replacement in (
            (_BUILDER, "cast_impl", _rounding_cast),
            (_BUILDER, "binary_op", _typed_binary),
            (_BUILDER, "create_dot", _widening_dot),
            (_BUILDER, "create_masked_load", _checked(_load, 0, extents)),
            (_BUILDER, "create_masked_store", _checked(_store, 1, extents)),
            (interpreter_builder, "options", _OPTIONS),
            (tl, "multiple_of", _multiple_of),
            (tl, "reduce", _reduce),
            (
                tl,
                "sum",
                lambda x, axis: _reduce(x, axis, partial(np.sum, dtype=x.handle.data.dtype)),
            ),
            (tl, "max", lambda x, axis: _reduce(x, axis, np.nanmax)),
            (tl, "min", lambda x, axis: _reduce(x, axis, np.nanmin)),
            (tl, "cumsum", _cumsum),
            (tl.tensor, "__index__", lambda x: int(x.handle.data.item())),
        ):
            patches.enter_context(mock.patch.object(owner, name, replacement))
        yield


def run(job, grid, arguments):
    types = [tl.pointer_type(tl.int64)] * 2 + [tl.int64] * (len(arguments) - 2)
    given = [
        tl.tensor(TensorHandle(np.array([x], np.uint64 if type.is_ptr() else np.int64), type), type)
        for x, type in zip(arguments, types)
    ]
    interpreter_builder.set_grid_dim(*grid, 1)
    for program, member in reversed(list(np.ndindex(*grid))):
        interpreter_builder.set_grid_idx(program, member, 0)
        _function(job)(*given)


def _cumsum(x, axis):
    return tl.tensor(TensorHandle(np.cumsum(x.handle.data, axis), x.dtype), x.type)
