"""What several rows of the table share, and the rows that are too long for a line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy
import torch

from mountain_goat.torch.code import (
    Code,
    Lacking,
    Size,
    Term,
    Type,
    call,
    compare,
    function,
    kind_of,
    literal,
    typed,
)

ALL = slice(None)


def cast(x: Any, dtype: torch.dtype) -> Code:
    """A tensor or a number, as the kind that holds `dtype`."""
    kind = kind_of(dtype)
    if isinstance(x, bool | int | float):
        return literal({"tensor": float, "int": int, "bool": bool}[kind](x))
    if isinstance(x, Term) and x.kind == kind:
        return x
    code = compare(x, "!=", 0) if kind == "bool" else call(kind, x)
    return typed(code, x.shape, dtype) if isinstance(x, Term) else code


def converted(self: Term, out: Type) -> Code:
    rounding = {torch.bfloat16: "bf16", torch.float16: "f16"}.get(out.dtype)
    x = cast(self, out.dtype)
    return call("narrow", x, rounding) if rounding and self.dtype != out.dtype else x


def filled(value: Any, out: Type) -> Code:
    x = cast(value, out.dtype)
    if x.text in ("0.0", "1.0") and out.shape:
        return call("zeros" if x.text == "0.0" else "ones", *out.shape)
    x = call(out.kind, x) if out.kind != "bool" and not isinstance(value, Code) else x
    return call("broadcast_to", x, *out.shape) if out.shape else x


def scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else literal(factor) * x


def at_rank(x: Term, rank: int) -> Term:
    return typed(x[(None,) * (rank - x.rank)], (1,) * (rank - x.rank) + x.shape, x.dtype)


def shaped(x: Term, shape: Sequence[Size], how: str = "reshape") -> Code:
    return x if x.shape == tuple(shape) else call(how, x, *(shape or [()]))


def permuted(x: Term, order: Sequence[int]) -> Code:
    order, same = [axis % x.rank for axis in order] if x.rank else [], list(range(x.rank))
    if order == same:
        return x
    return call("transpose", x) if order == same[:-2] + same[:-3:-1] else call("permute", x, *order)


def swapped(x: Term, a: int, b: int) -> Code:
    order = list(range(x.rank))
    if order:
        order[a], order[b] = order[b], order[a]
    return permuted(x, order)


def along(x: Code, rank: int, axis: int, index: Any) -> Code:
    axis %= rank
    if axis == rank - 1 > 1 and index != ALL:
        return x[..., index]
    return x[(*[ALL] * axis, index)]


def position(index: Size, size: Size, clamps: bool = False) -> Size:
    """An index that may count from the end. A slice's bounds also stop at the ends."""
    place = sympy.sympify(index)
    if place.is_nonnegative:
        return sympy.Min(place, size) if clamps and place != 0 else index
    if not place.is_negative:
        return call("aten.bound" if clamps else "aten.position", index, size)
    return sympy.Max(place + size, 0) if clamps else place + size


def sliced(self: Term, out: Type, dim: int, start: Size, end: Size, step: Size) -> Code:
    """The end follows from the length that PyTorch has worked out."""
    length, size = out.shape[dim], self.shape[dim]
    if not isinstance(step, int):
        raise Lacking("a step that varies")
    if length == size:
        return self
    first = position(start or 0, size, clamps=True) if length != 0 else 0
    last = first + (length - 1) * step + 1 if length != 0 else 0
    bounds = slice(None if first == 0 else first, None if last == size else last, step)
    return along(self, self.rank, dim, bounds)


def reduced(name: str, x: Term, dim: Any = None, keepdim: bool = False) -> Code:
    axes = [dim] if isinstance(dim, int) else list(dim or range(x.rank))
    if not x.rank or (len(axes) == x.rank and not keepdim):
        return call(name, x)
    return call(name, x, axis=axes[0] if len(axes) == 1 else axes, keep=keepdim or None)


def variance(self: Term, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Code:
    axes = ([dim] if isinstance(dim, int) else dim or range(self.rank)) if self.rank else ()
    count, less = (
        sympy.prod(self.shape[axis] for axis in axes),
        1 if correction is None else correction,
    )
    plain = reduced("variance", self, dim, keepdim)
    return plain * (call("tensor", count) / sympy.Max(count - less, 0)) if less else plain


def on_axis(name: str, x: Term, dim: int, *more: Any) -> Code:
    """A function of one axis. PyTorch lets a single number stand for a vector."""
    if not x.rank:
        return call(name, x[None], *more)[0]
    return call(name, x, *more, axis=None if dim % x.rank == x.rank - 1 else dim)


def module_of(**parts: Term | None) -> Code | None:
    """The record that has all these weights under these names, if there is one."""
    owners = {x.owner[0] if x and x.owner and x.owner[1] == n else None for n, x in parts.items()}
    return owners.pop() if len(owners) == 1 else None


def linear(input: Term, weight: Term, bias: Term | None) -> Code:
    if weight.rank == 2 and (layer := module_of(weight=weight, bias=bias)):
        return call("nn.linear", input, layer)
    product = input @ swapped(weight, 0, -1)
    return product + bias if bias else product


def by_channel(x: Term, rank: int) -> Code:
    """A vector, to go along the first of so many last axes."""
    return x[(ALL, *[None] * (rank - 1))]


def _for_axes(numbers: Any, usual: int) -> Any:
    given = [numbers] if isinstance(numbers, int) else numbers
    return given if len(set(given)) > 1 else None if given[0] == usual else given[0]


def convolution(
    input: Code,
    weight: Code,
    bias: Term | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    transposed: bool = False,
    output_padding: Any = 0,
    axes: int = 0,
) -> Code:
    axes = axes or (weight.rank - 2 if isinstance(weight, Term) else 0)
    if axes not in (1, 2):
        raise Lacking("three dimensions")
    if padding == "same":
        input, padding = call("aten.padded_to_keep_size", input, weight, dilation), 0
    sums = call(
        f"nn.conv{'_transpose' * transposed}{axes}d",
        input,
        weight,
        stride=_for_axes(stride, 1),
        padding=None if padding == "valid" else _for_axes(padding, 0),
        output_padding=_for_axes(output_padding, 0) if transposed else None,
        dilation=_for_axes(dilation, 1),
        groups=_for_axes(groups, 1),
    )
    return sums + by_channel(bias, axes + 1) if bias else sums


def pulled_back(upstream: Code, at: Code, f: Any) -> Code:
    return call("aten.pulled_back", function(f), at, upstream)


def convolution_backward(
    grad_output: Term,
    input: Term,
    weight: Term,
    bias_sizes: Any,
    output_mask: Any,
    **settings: Any,
) -> tuple[Code, ...]:
    def forward(x: Code, w: Code) -> Code:
        return convolution(x, w, None, axes=weight.rank - 2, **settings)

    return (
        pulled_back(grad_output, input, lambda x: forward(x, weight)),
        pulled_back(grad_output, weight, lambda w: forward(input, w)),
        reduced("sum", grad_output, [0, *range(2, grad_output.rank)]),
    )


def pool(
    axes: int, out: Type, kernel_size: Any, stride: Any, padding: Any, dilation: Any = 1
) -> Any:
    """For each axis that is pooled, what `aten.mg` needs to know. The count stands for `ceil_mode`."""
    settings = [
        [x] if isinstance(x, int) else x
        for x in (kernel_size, stride or kernel_size, padding, dilation)
    ]
    return [(*(x[i % len(x)] for x in settings), out.shape[i - axes]) for i in range(axes)]


def attention(
    query: Term,
    key: Term,
    value: Term,
    attn_mask: Term | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = False,
    inputs: Sequence[Code] = (),
) -> Code:
    """`inputs` stand for the first three, if they are given."""
    q, k, v = inputs or (query, key, value)
    if (
        query.rank > 2
        and key.rank > 2
        and key.shape[-3] not in (1, query.shape[-3], 0)
        and query.shape[-3] != 1
    ):
        k, v = (
            call("repeat", x, query.shape[-3] // y.shape[-3], -3) for x, y in ((k, key), (v, value))
        )
    hiding = {"mask" if attn_mask.kind == "bool" else "bias": attn_mask} if attn_mask else {}
    name, more = ("aten.attention_with_dropout", [dropout_p]) if dropout_p else ("nn.attention", [])
    return call(name, q, k, v, *more, causal=is_causal, **hiding, scale=scale)


def attention_backward(grad_out: Term, out: Any, logsumexp: Term, **given: Any) -> Code:
    inputs = literal([given[name] for name in ("query", "key", "value")])
    return pulled_back(grad_out, inputs, lambda x: attention(**given, inputs=(x[0], x[1], x[2])))


def normalised(
    name: str, x: Term, normalized_shape: Sequence[Size], eps: float, *affine: Any
) -> Code:
    """A norm over the last axes, with its gain and perhaps its shift."""
    given = [usual if y is None else y for y, usual in zip(affine, (1, 0))]
    if len(normalized_shape) == 1:
        return call(name, x, *given, eps)
    width = sympy.prod(normalized_shape)
    rows = call("reshape", x, *x.shape[: x.rank - len(normalized_shape)], width)
    flat = (call("reshape", y, width) if isinstance(y, Code) else y for y in given)
    return call("reshape", call(name, rows, *flat, eps), *x.shape)


def batch_norm(input: Term, eps: float, momentum: float, **parts: Term | None) -> tuple[Code, ...]:
    """With the running statistics."""
    whole = {name: x for name, x in parts.items() if x}
    return (call("aten.batch_norm", input, module_of(**parts) or whole, eps),)


def indexed(x: Code, shape: Sequence[Size], indices: Sequence[Term | None]) -> Code:
    if any(i and (i.kind == "bool" or i.dtype == torch.uint8) for i in indices):
        raise Lacking("a mask for an index, as the size would depend on the data")
    rank = max(i.rank for i in indices if i)
    lifted = (i and at_rank(i, rank) for i in indices)
    return x[tuple(call("aten.position", i, n) if i else ALL for i, n in zip(lifted, shape))]


def index_put(self: Term, indices: Sequence[Term | None], values: Term, accumulate: bool) -> Code:
    if (
        len(indices) == 1
        and (mask := indices[0])
        and mask.kind == "bool"
        and set(values.shape) <= {1}
    ):
        value = shaped(values, ())
        chosen = call("broadcast_to", mask[(..., *[None] * (self.rank - mask.rank))], self.shape)
        return call("where", chosen, call("aten.added", self, value) if accumulate else value, self)
    places = indexed(call("aten.places", self), self.shape, indices)
    return call("aten.add_at_places" if accumulate else "aten.put", self, places, values)


def scatter(how: str, self: Term, dim: int, index: Term, src: Any) -> Code:
    if 0 in index.shape:
        return self
    places = call("aten.gather", call("aten.places", self), dim, index)
    values = (
        call("aten.cut", src, index.shape)
        if isinstance(src, Term)
        else filled(src, Type((), self.dtype))
    )
    return call(how, self, places, values)


def concatenated(tensors: Sequence[Term], dim: int, out: Type) -> Code:
    parts = [cast(x, out.dtype) for x in tensors if x.shape != (0,)]
    if len(parts) < 2:
        return parts[0] if parts else filled(0, out)
    return call("concat", parts, axis=dim or None)


def constant_pad(self: Term, pad: Sequence[Size], value: Any) -> Code:
    x: Code = self
    for axis, (before, after) in enumerate(zip(pad[::2], pad[1::2])):
        if before != 0 or after != 0:
            is_plain = all(sympy.sympify(n).is_nonnegative for n in (before, after))
            x = call(
                "pad" if is_plain else "aten.pad_or_cut",
                *(x, before, after),
                axis=-1 - axis if axis else None,
                value=filled(value, Type((), self.dtype)) if value or self.kind == "bool" else None,
            )
    return x


def divided(self: Any, other: Any, out: Type, rounding_mode: str | None = None) -> Code:
    if rounding_mode == "trunc":
        return call("aten.truncating_divide", self, other)
    return literal(self) // other if rounding_mode else literal(self) / other


def bitwise(symbol: str) -> Any:
    def row(self: Any, other: Any, out: Type) -> Code:
        if out.kind != "bool":
            raise Lacking("ints")
        return logical(symbol, self, other)

    return row


def logical(symbol: str, self: Any, other: Any) -> Code:
    a, b = cast(self, torch.bool), cast(other, torch.bool)
    return a & b if symbol == "and" else a | b if symbol == "or" else compare(a, "!=", b)


def embedding(weight: Term, indices: Term, padding_idx: int) -> Code:
    if padding_idx < 0:
        return weight[indices]
    return call("aten.embedding", weight, indices, padding_idx)
