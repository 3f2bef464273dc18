"""The longer rows for reading and writing parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy
import torch

from mountain_goat.torch.code import Code, Lacking, Size, Term, Type, call
from mountain_goat.torch.rows import ALL, at_rank, cast, shaped, single, unsqueezed

Indices = Sequence[Term | None]


def _along(x: Term, axis: int, index: Any) -> Code:
    axis %= x.rank
    return x[..., index] if axis == x.rank - 1 > 1 else x[(*[ALL] * axis, index)]


def _position(index: Size, size: Size) -> Size:
    """Of an index that may count from the end."""
    if isinstance(index, Term):
        return index if index.is_natural else call("aten.position", index, size)
    place = sympy.sympify(index)
    if place.is_nonnegative:
        return index
    return index + size if place.is_negative else call("aten.position", index, size)


def _bound(index: Size, size: Size) -> Size:
    """A slice's bound also stops at the ends."""
    place = sympy.sympify(index or 0)
    if place.is_nonnegative:
        return sympy.Min(place, size) if place != 0 else 0
    return sympy.Max(place + size, 0) if place.is_negative else call("aten.bound", index, size)


def selected(self: Term, dim: int, index: Size) -> Code:
    return _along(self, dim, index if isinstance(index, int) else _position(index, self.shape[dim]))


def sliced(self: Term, out: Type, dim: int, start: Size, end: Size, step: Size) -> Code:
    """The end follows from the length that PyTorch has worked out."""
    length, size = out.shape[dim], self.shape[dim]
    if not isinstance(step, int):
        raise Lacking("a step that varies")
    if length == size:
        return self
    first = _bound(start, size) if length != 0 else 0
    last = first + ((length - 1) * step + 1) if length != 0 else 0
    bounds = slice(None if first == 0 else first, None if last == size else last, step)
    return _along(self, dim, bounds)


def with_slice(self: Term, src: Term, dim: int, start: Size, end: Size, step: Size) -> Code:
    first = _bound(start, self.shape[dim])
    return call("aten.with_slice", self, cast(src, self.dtype), dim, first, step)


def with_selection(self: Term, src: Term, dim: int, index: Size) -> Code:
    part = unsqueezed(cast(src, self.dtype), dim)
    return call("aten.with_slice", self, part, dim, _position(index, self.shape[dim]), 1)


def index_select(self: Term, dim: int, index: Term, out: Type) -> Code:
    picked = _along(at_rank(self, 1), dim, at_rank(index, 1))
    return picked if self.rank else call("reshape", picked, out.shape)


def embedding(weight: Term, indices: Term, padding_idx: int, sparse: bool) -> Code:
    """`sparse` is only how PyTorch stores the gradient."""
    if padding_idx == -1:
        return weight[indices]
    return call("aten.embedding", weight, indices, padding_idx)


def embedding_backward(
    grad_output: Term, indices: Term, num_weights: Size, padding_idx: int, scale_grad_by_freq: bool
) -> Code:
    if scale_grad_by_freq:
        raise Lacking("its argument scale_grad_by_freq")
    return call("aten.embedding_backward", grad_output, indices, num_weights, padding_idx)


def _is_mask(index: Term | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def indexed(x: Code, shape: Sequence[Size], indices: Indices) -> Code:
    if any(map(_is_mask, indices)):
        raise Lacking("a mask for an index, as the size would depend on the data")
    rank = max(i.rank for i in indices if i)

    def item(index: Term, size: Size) -> Any:
        lifted = at_rank(index, rank)
        return lifted if index.is_natural else _position(lifted, size)

    return x[tuple(item(i, n) if i else ALL for i, n in zip(indices, shape))]


def index_put(self: Term, indices: Indices, values: Term, accumulate: bool) -> Code:
    only, values = indices[0] if len(indices) == 1 else None, cast(values, self.dtype)
    if only and only.kind == "bool" and set(values.shape) <= {1}:
        mask = call("broadcast_to", only[(..., *[None] * (self.rank - only.rank))], self.shape)
        value = shaped(values, ())
        return call("where", mask, call("aten.added", self, value) if accumulate else value, self)
    if only and accumulate and not _is_mask(only):
        return call("aten.add_at_rows", self, _position(only, self.shape[0]), values)
    places = indexed(call("aten.places", self), self.shape, indices)
    return call("aten.add_at_places" if accumulate else "aten.put", self, places, values)


def scatter(
    how: str, self: Term, dim: int, index: Term, src: Term | None = None, value: Any = None
) -> Code:
    return _scattered(how, self, dim, index, src or value)


def scatter_reduce(
    self: Term, dim: int, index: Term, src: Term, reduce: str, include_self: bool
) -> Code:
    if reduce == "prod" or self.kind == "bool":
        raise Lacking("products and bools")
    return _scattered("aten.reduce_at_places", self, dim, index, src, reduce, include_self)


def _scattered(how: str, x: Term, dim: int, index: Term, src: Any, *more: Any) -> Code:
    if 0 in index.shape:
        return x
    if not isinstance(src, Term):
        src = single(src, x.dtype)
    elif src.shape != index.shape:
        src = call("aten.cut", at_rank(src, 1), at_rank(index, 1).shape)
    return call(how, x, call("aten.gather", call("aten.places", x), dim, index), src, *more)
