"""A def as a function of tensors, whose gradient PyTorch's autograd gets from ours."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
import torch

from mountain_goat.api.arguments import as_array, dataclasses_as_dicts
from mountain_goat.api.defs import Def
from mountain_goat.api.pullbacks import Recorded, require_differentiable
from mountain_goat.elaborate.patterns import tuple_like
from mountain_goat.elaborate.values import leaves, map_leaves
from mountain_goat.torch.tensors import as_tensor, lent


def function(f: Def) -> Callable[..., Any]:
    """The def `f` as a function of tensors and trees of them, with its gradient in autograd."""
    require_differentiable(f)

    @wraps(f, updated=())
    def call(*positional: Any, **named: Any) -> Any:
        return _call(f, (positional, named), ())

    untraced: Callable[..., Any] = torch.compiler.disable(call)
    return untraced


class _Slot(int):
    """Stands for a tensor among the arguments, which only autograd may hold on to."""


class _Call(NamedTuple):
    recorded: Recorded
    arguments: Any


def _mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree := dataclasses_as_dicts(tree), Mapping):
        return {name: _mapped(change, x) for name, x in tree.items()}
    if isinstance(tree, tuple | list):
        items = [_mapped(change, x) for x in tree]
        return items if isinstance(tree, list) else tuple_like(tree, items)
    return change(tree)


def _filled(arguments: Any, values: Sequence[Any]) -> Any:
    return _mapped(lambda x: values[x] if isinstance(x, _Slot) else x, arguments)


def _call(f: Def, arguments: Any, stream: Sequence[Any]) -> Any:
    tensors: list[torch.Tensor] = []
    is_recording = torch.is_grad_enabled()

    def slot(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            tensors.append(x)
            return _Slot(len(tensors) - 1)
        # Nothing would tell us if it changed before the backward pass.
        return x.copy() if is_recording and isinstance(x, np.ndarray) else x

    arguments = _mapped(slot, arguments)
    arrays = [as_array(lent(x)) for x in tensors]
    varied = [array for array, x in zip(arrays, tensors) if is_recording and x.requires_grad]
    recorded = Recorded(f, stream)
    positional, named = _filled(arguments, arrays)
    result = recorded.call(positional, named, varied)
    cpu = torch.device("cpu")
    flat = [x if x is None or isinstance(x, str) else as_tensor(x, cpu) for x in leaves(result)]
    attached = iter(_Attached.apply(_Call(recorded, arguments), flat, *tensors))
    return map_leaves(lambda _: next(attached), result)


class _Attached(torch.autograd.Function):  # type: ignore[misc]
    """Joins results that are already computed to the tensors that they came from."""

    @staticmethod
    def forward(ctx: Any, call: _Call, results: list[Any], *tensors: torch.Tensor) -> Any:
        ctx.call = call
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor | None) -> Any:
        (recorded, arguments), tensors = ctx.call, ctx.saved_tensors
        if all(x is None for x in upstream):
            return (None,) * len(ctx.needs_input_grad)
        positional, named = _filled(arguments, tensors)
        pullback = recorded.pullback()
        # It is a def like any other, so it has a gradient too.
        given = positional, {**named, pullback.key: upstream}
        gradients = iter(_call(pullback, given, recorded.stream))
        pairs = zip(tensors, ctx.needs_input_grad[2:])
        return None, None, *(next(gradients).to(x) if is_needed else None for x, is_needed in pairs)
