"""Checking a gradient that was written by hand."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass, replace
from typing import Any, cast

import numpy as np

from mountain_goat.api.arguments import as_array, dataclasses_as_dicts
from mountain_goat.checking.finite_differences import GradientCheck, Point, check_gradient
from mountain_goat.diagnostics import UsageError
from mountain_goat.ir.types import Array


def gradcheck(
    loss: Callable[..., Any], gradient: Callable[..., Any], at: Any, /, *rest: Any
) -> GradientCheck:
    """Hold `gradient(at, *rest)` to central differences of `loss(at, *rest)`, in f64.

    `at` is an array, or dicts, lists and tuples of them. The two functions may be defs or plain
    Python. The result is true if every leaf agrees, and names the worst leaf either way.
    """
    point = {name: x.astype(np.float64) for name, x in _leaves(at, "")}

    def call(function: Callable[..., Any], values: Point) -> Any:
        return function(_refilled(at, iter(values)), *rest)

    def number(values: Point) -> float:
        result = np.asarray(call(loss, values))
        if result.size != 1 or result.dtype != np.float64:
            raise UsageError(
                f"the loss must be one f64 number, not {result.dtype}{list(result.shape)}"
            )
        return float(result.item())

    def gradients(values: Point) -> Point:
        given = dict(_leaves(call(gradient, values), ""))
        for name, x in point.items():
            if name not in given or given[name].shape != x.shape:
                raise UsageError(
                    f"the gradient lacks {name or 'an array'} of shape {list(x.shape)}"
                )
        return [given[name] for name in point]

    return check_gradient(number, gradients, list(point.values()), [name or "x" for name in point])


def _leaves(tree: Any, path: str) -> Iterator[tuple[str, Array]]:
    if isinstance(tree := dataclasses_as_dicts(tree), Mapping | list | tuple):
        for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from _leaves(item, f"{path}.{key}" if path else str(key))
    else:
        yield path, np.asarray(as_array(tree))


def _refilled(tree: Any, values: Iterator[Array]) -> Any:
    if is_dataclass(tree):
        return replace(cast(Any, tree), **_refilled(vars(tree), values))
    if isinstance(tree, Mapping):
        return {key: _refilled(item, values) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        items = [_refilled(item, values) for item in tree]
        return getattr(tree, "_make", type(tree))(items)  # A named tuple is made by `_make`.
    return next(values)
