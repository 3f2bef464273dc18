"""Python's values as a def's arguments, and a def's results as Python's values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mountain_goat.diagnostics import UsageError
from mountain_goat.elaborate import checks
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.values import Meaning, Tensor, Text
from mountain_goat.elaborate.wording import describe
from mountain_goat.ir.types import Array, Value, shape_of
from mountain_goat.runtime import formatting

WHOLE = "whole"
"""Marks a single int, which a def may need to know while compiling."""
STRING = "string", (None,)
"""Marks the bytes of a string, of which the same is true."""


@dataclass(frozen=True)
class Loose:
    """An array with axes that are `?` to the def, so that compiled code does not depend on them."""

    array: Array
    axes: tuple[int, ...]
    """Counted from the end."""


def flatten(value: Any, arrays: list[Any]) -> Hashable:
    """Add the tensors in `value` to `arrays`, and give all that compiled code depends on."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        kind = value.dtype.kind
        if type(value) is not np.ndarray and np.ma.is_masked(value):
            raise UsageError("a def cannot see an array's mask", "pass x.filled(value)")
        if kind == "u" and value.itemsize == 8 and value.max(initial=0) >= 2**63:
            raise UsageError(f"{value.max()} is too large for a 64-bit int")
        return (kind, value.shape) if value.ndim or kind not in "iu" else WHOLE
    if isinstance(value, Loose):
        flatten(value.array, arrays)
        shape = enumerate(value.array.shape, -value.array.ndim)
        return value.array.dtype.kind, tuple(None if i in value.axes else n for i, n in shape)
    if isinstance(value, tuple | list):
        return (tuple, *[flatten(item, arrays) for item in value])
    if isinstance(value, float):
        arrays.append(value)
        return "f", ()
    if isinstance(value, str):
        arrays.append(np.frombuffer(value.encode(errors="surrogatepass"), np.uint8))
        return STRING
    if isinstance(value, bool) or value is None:
        return (None, value)
    if isinstance(value, Mapping):
        return (dict, *[(str(name), flatten(item, arrays)) for name, item in value.items()])
    array = np.asarray(value)
    if array.dtype.kind not in "biufV":
        raise UsageError(f"{value!r} cannot be passed to a def")
    return flatten(array, arrays)


def known(array: Any) -> int | str:
    """The int or the string that `flatten` added this for."""
    return array.tobytes().decode(errors="surrogatepass") if array.ndim else int(array)


def rebuild(
    form: Any, tensor: Callable[[Any], Meaning], truth: Callable[[bool], Meaning]
) -> Meaning:
    """The argument that `flatten` gave this form for."""
    if form == WHOLE or isinstance(form[0], str):
        return tensor(form)
    kind, *parts = form
    if kind is tuple:
        return tuple(rebuild(part, tensor, truth) for part in parts)
    if kind is dict:
        return {name: rebuild(part, tensor, truth) for name, part in parts}
    [value] = parts
    return None if value is None else truth(value)


def result_maker(context: Context, model: Meaning) -> Callable[[Iterator[Array]], Any]:
    """A function that arranges a call's outputs as `model` is arranged."""
    if isinstance(model, Tensor):
        return next if shape_of(model) else lambda outputs: next(outputs)[()]
    if isinstance(model, tuple):
        items = [result_maker(context, item) for item in model]
        return lambda outputs: tuple([item(outputs) for item in items])
    if isinstance(model, dict):
        fields = {name: result_maker(context, item) for name, item in model.items()}
        return lambda outputs: {name: field(outputs) for name, field in fields.items()}
    if model is None or (isinstance(model, Text) and model.constant is not None):
        return lambda _: model and model.constant
    if isinstance(model, Text):
        figures: list[Value] = []
        template = checks.encode(context, model, figures)
        sources: formatting.Sources = {}, context.interface.tokenizers
        return lambda outputs: formatting.text(template, [next(outputs) for _ in figures], sources)
    raise UsageError(f"a def cannot give {describe(model)} to Python")
