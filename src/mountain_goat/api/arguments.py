"""Python's values as a def's arguments, and a def's results as Python's values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any, cast

import numpy as np

from mountain_goat.api.kept import Cell, Kept, locked
from mountain_goat.diagnostics import UsageError
from mountain_goat.elaborate import checks
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.patterns import tuple_like
from mountain_goat.elaborate.values import Flexible, Meaning, Number, Tensor, Text
from mountain_goat.formats import BF16, dtype_of
from mountain_goat.ir.types import Array, Narrowness, Value, shape_of
from mountain_goat.runtime import dlpack, formatting
from mountain_goat.runtime.dlpack import CudaArray

SCALAR_INT = "whole"
"""The form of a single int, which a def may need to know while compiling."""
STRING = "string", (None,)
"""The form of a string, which is passed as bytes, and which a def may also need to know."""


class DynamicAxes:
    """An array with axes, counted from the end, that are `?` to the def, so that compiled code
    does not depend on them. It is no dataclass, since those become records."""

    def __init__(self, array: Array | CudaArray, axes: tuple[int, ...]) -> None:
        self.array, self.axes = array, axes


def flatten(value: Any, arrays: list[Any], is_lent: bool = False) -> Hashable:
    """Add the tensors in `value` to `arrays`, and give its *form*: structure, dtypes, shapes."""
    if isinstance(value, np.ndarray | CudaArray):
        arrays.append(value)
        kind = _kind(value)
        if type(value) is not np.ndarray and np.ma.is_masked(value):
            raise UsageError("a def cannot see an array's mask", "pass x.filled(value)")
        if kind == "u" and value.dtype.itemsize == 8 and np.max(value, initial=0) >= 2**63:
            raise UsageError(f"{np.max(value)} is too large for a 64-bit int")
        return (kind, value.shape) if value.ndim or kind not in "iu" else SCALAR_INT
    if isinstance(value, Kept):
        form, own = value.flattened(flatten, is_lent)
        arrays += own
        return form
    if isinstance(value, Cell):
        arrays.append(value)
        kind = str(value.narrow or value.dtype.kind)
        return (kind, value.shape) if value.ndim or kind not in "iu" else SCALAR_INT
    if isinstance(value, DynamicAxes):
        flatten(value.array, arrays)
        shape = enumerate(value.array.shape, -value.array.ndim)
        return _kind(value.array), tuple(None if i in value.axes else n for i, n in shape)
    if isinstance(value, tuple | list):
        maker = type(value) if hasattr(value, "_make") else tuple
        return (maker, *[flatten(item, arrays, is_lent) for item in value])
    if isinstance(value, float):
        arrays.append(value)
        return "f", ()
    if isinstance(value, str):
        arrays.append(np.frombuffer(value.encode(errors="surrogatepass"), np.uint8))
        return STRING
    if isinstance(value, bool) or value is None:
        return (None, value)
    if isinstance(value := dataclasses_as_dicts(value), Mapping):
        return (dict, *[(str(name), flatten(x, arrays, is_lent)) for name, x in value.items()])
    if dlpack.is_on_gpu(value):
        return flatten(as_array(value), arrays)
    with suppress(TypeError):
        if (array := np.asarray(as_array(value))).dtype.kind in "biufV":
            return flatten(array, arrays)
    raise UsageError(f"{value!r} cannot be passed to a def")


def keep(value: Any) -> Kept:
    """A copy of these arrays that a def can change in place, as a var argument."""
    arrays: list[Any] = []
    form = flatten(value, arrays)
    remaining = iter(arrays)

    def copy(form: Any) -> Any:
        given = next(remaining)
        if form == STRING:
            return static_value(given)
        if isinstance(given, Cell):
            return given.copy()
        array = np.array(given, order="C")
        if form[0] == BF16.name:
            return Cell(array.view(dtype_of(BF16.name)), None, array.shape, Narrowness(BF16))
        return Cell(array, None, array.shape, None)

    with locked(arrays, set()):
        return Kept(rebuild(form, copy, lambda x: cast(Any, Cell(np.array(x), None, (), None))))


def dataclasses_as_dicts(value: Any) -> Any:
    """`value`, with each dataclass in it as a dict."""
    if is_dataclass(value) and not isinstance(value, type | CudaArray):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    if isinstance(value, Mapping):
        return {name: dataclasses_as_dicts(item) for name, item in value.items()}
    return (
        tuple_like(value, map(dataclasses_as_dicts, value)) if isinstance(value, tuple) else value
    )


def _kind(array: Array | CudaArray) -> str:
    kind = array.dtype.kind
    return BF16.name if kind == "V" and array.dtype.name == "bfloat16" else kind


def as_array(value: Any) -> Any:
    """Another library's array as NumPy's or as a `CudaArray`, in the same memory. Anything else
    stays as it is."""
    if isinstance(value, np.ndarray | CudaArray) or not hasattr(value, "__dlpack__"):
        return value
    lender = _Lender(_plain(value) if hasattr(value, "resolve_neg") else value)
    if dlpack.is_on_gpu(value):
        return CudaArray.borrowed(lender.array)
    try:
        array = np.from_dlpack(lender)
    except (BufferError, RuntimeError, TypeError, ValueError):
        try:
            return np.asarray(value)  # It is on several devices, say, or in 8 bits.
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"a def cannot take this array: {error}") from None
    return array.view(import_module("ml_dtypes").bfloat16) if lender.is_bf16 else array


def _plain(tensor: Any) -> Any:
    """PyTorch's tensors carry two things that DLPack would drop: a gradient, and a pending sign."""
    if tensor.requires_grad and import_module("torch").is_grad_enabled():
        raise UsageError(
            "this tensor requires a gradient, and PyTorch's cannot flow through a plain def",
            "wrap the def in mountain_goat.torch.function, pass x.detach(), or use torch.no_grad()",
        )
    return tensor.detach().resolve_neg()


class _Lender:
    """NumPy knows no bf16 in DLPack, so it is told that such an array holds unsigned ints."""

    def __init__(self, array: Any) -> None:
        self.array, self.is_bf16 = array, False

    def __dlpack__(self, **_: object) -> Any:
        capsule = self.array.__dlpack__()
        if (given := dlpack.description(capsule)).code == dlpack.BFLOAT:
            self.is_bf16, given.code = True, dlpack.UNSIGNED
        return capsule


def static_value(array: Any) -> int | str:
    """The int or the string that `flatten` added this for."""
    return array.tobytes().decode(errors="surrogatepass") if array.ndim else int(array)


def rebuild(
    form: Any, tensor: Callable[[Any], Meaning], truth: Callable[[bool], Meaning]
) -> Meaning:
    """The argument that `flatten` gave this form for."""
    if form == SCALAR_INT or isinstance(form[0], str):
        return tensor(form)
    kind, *parts = form
    if kind is dict:
        return {name: rebuild(part, tensor, truth) for name, part in parts}
    if kind is not None:
        return tuple_like(kind, (rebuild(part, tensor, truth) for part in parts))
    [value] = parts
    return None if value is None else truth(value)


def result_maker(context: Context, model: Meaning) -> Callable[[Iterator[Array]], Any]:
    """A function that arranges a call's outputs as `model` is arranged."""
    if isinstance(model, Number):
        number = model.real if model.whole is None else model.whole
        return lambda _: number
    if isinstance(model, Flexible):
        model = model.real
    if isinstance(model, Tensor):
        return next if shape_of(model) else lambda outputs: _scalar(next(outputs))
    if isinstance(model, tuple):
        items = [result_maker(context, item) for item in model]
        return lambda outputs: tuple_like(model, [item(outputs) for item in items])
    if isinstance(model, dict):
        fields = {name: result_maker(context, item) for name, item in model.items()}
        return lambda outputs: {name: field(outputs) for name, field in fields.items()}
    if model is None or (isinstance(model, Text) and model.constant is not None):
        return lambda _: model and model.constant
    if isinstance(model, Text):
        figures: list[Value] = []
        template = checks.encode(model, figures)
        sources: formatting.Sources = {}, context.interface.tokenizers
        return lambda outputs: formatting.text(
            template, [np.asarray(next(outputs)) for _ in figures], sources
        )
    raise UsageError(f"a def cannot give {describe(model)} to Python")


def _scalar(array: Array | CudaArray | Cell) -> Any:
    return array[()] if isinstance(array, np.ndarray) else array
