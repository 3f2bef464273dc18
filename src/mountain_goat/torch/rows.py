"""What the rows of the table share, and the longer rows for numbers, shapes and reductions."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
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
_NEW_AXES = re.compile(r"(.+)\[((?:(?::|none|\.\.\.)(?:, )?)+)\]")


# Numbers


def cast(x: Any, dtype: torch.dtype) -> Any:
    """A tensor or a number, as the kind that holds `dtype`."""
    kind = kind_of(dtype)
    if isinstance(x, bool | int | float):
        return literal(float(x) if kind == "tensor" else int(x) if kind == "int" else bool(x))
    if isinstance(x, Term) and x.kind == kind:
        return x
    code = compare(x, "!=", 0) if kind == "bool" else call(kind, x)
    return typed(code, x.shape, dtype) if isinstance(x, Term) else code


def truth(x: Any) -> Any:
    return cast(x, torch.bool)


def converted(self: Term, out: Type) -> Term:
    rounding = {torch.bfloat16: "bf16", torch.float16: "f16"}.get(out.dtype)
    x = cast(self, out.dtype)
    if rounding and self.dtype != out.dtype:
        x = call("narrow", x, rounding)
    return typed(x, self.shape, out.dtype)


def scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else literal(factor) * x


def divided(self: Code, other: Code, rounding_mode: str | None = None) -> Code:
    if rounding_mode == "trunc":
        return call("aten.truncating_divide", self, other)
    return self // other if rounding_mode else self / other


def power(self: Code, exponent: Any, out: Type) -> Code:
    if isinstance(exponent, Term) and out.kind != "tensor":
        return call("aten.int_power", self, exponent)
    may_be_zero = isinstance(self, Term) or self.text in ("0", "0.0")
    is_real = isinstance(exponent, Term) and exponent.kind == "tensor"
    return call("aten.power", self, exponent) if may_be_zero and is_real else self**exponent


def rounded(name: str, self: Term) -> Code:
    return call(name, self) if self.kind == "tensor" else self


def logical(symbol: str, self: Any, other: Any) -> Any:
    a, b = truth(self), truth(other)
    if (symbol, a.text) in (("and", "true"), ("or", "false")):
        return b
    return a & b if symbol == "and" else a | b if symbol == "or" else compare(a, "!=", b)


def bitwise(symbol: str, self: Any, other: Any, out: Type) -> Any:
    if out.kind != "bool":
        raise Lacking("ints")
    return logical(symbol, self, other)


def pulled_back(upstream: Code, at: Code, f: Callable[[Code], Code]) -> Code:
    return call("aten.pulled_back", function(f), at, upstream)


# Making tensors


def single(value: Any, dtype: torch.dtype) -> Any:
    """A tensor of rank 0, where a bare number would leave its kind open."""
    kind, x = kind_of(dtype), cast(value, dtype)
    return call(kind, x) if kind != "bool" and isinstance(value, int | float) else x


def filled(value: Any, out: Type) -> Any:
    if not out.shape:
        return single(value, out.dtype)
    if name := {"0.0": "zeros", "1.0": "ones"}.get(cast(value, out.dtype).text):
        return call(name, *out.shape)
    return call("full", single(value, out.dtype), *out.shape)


def progression(out: Type, start: Any = 0, step: Any = 1) -> Any:
    x = cast(typed(call("arange", *out.shape), out.shape, torch.int64), out.dtype)
    x = x if step == 1 else cast(step, out.dtype) * x
    return x if start == 0 else x + cast(start, out.dtype)


def random_ints(out: Type, high: Size, low: Size = 0) -> Any:
    draws = call("random_int", high - low, *out.shape)
    return cast(typed(draws + low if low else draws, out.shape, torch.int64), out.dtype)


def bernoulli(self: Term, out: Type, p: Any = None) -> Any:
    draws = compare(call("uniform", *out.shape), "<", self if p is None else p)
    return cast(typed(draws, out.shape, torch.bool), out.dtype)


# Shapes


def shaped(x: Term, shape: Sequence[Size], how: str = "reshape") -> Code:
    return x if x.shape == tuple(shape) else call(how, x, *(shape or [()]))


def unsqueezed(self: Term, dim: int) -> Term:
    """A subscript that only adds axes takes this one too."""
    base: Code = self
    items: list[Any] = [ALL] * self.rank
    if self.is_atom and (match := _NEW_AXES.fullmatch(self.text)):
        base, written = Code(match[1]), match[2].split(", ")
        own = [None if x == "none" else ALL for x in written if x != "..."]
        items = items[len(own) :] + own if written[0] == "..." else own + items[len(own) :]
    axis = dim % (self.rank + 1)
    items.insert(axis, None)
    if (first := items.index(None)) > 1 and items[-1] is None:
        items[:first] = [...]
    return typed(base[tuple(items)], (*self.shape[:axis], 1, *self.shape[axis:]), self.dtype)


def at_rank(x: Term, rank: int) -> Term:
    return at_rank(unsqueezed(x, 0), rank) if x.rank < rank else x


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


def flipped(self: Term, dims: Sequence[int]) -> Code:
    steps = (-1 if {axis, axis - self.rank} & set(dims) else None for axis in range(self.rank))
    return self[tuple(slice(None, None, step) for step in steps)]


def joined(name: str, tensors: Sequence[Term], dim: int, out: Type) -> Any:
    parts = [cast(x, out.dtype) for x in tensors if x.shape != (0,)]
    if len(parts) == 1 and name == "concat":
        return parts[0]
    return call(name, parts, axis=dim or None) if parts else filled(0, out)


def padded(self: Term, pad: Sequence[Size], value: Any) -> Code:
    x: Code = self
    blank = single(value, self.dtype) if value else None
    for axis, ends in enumerate(zip(pad[::2], pad[1::2])):
        if ends != (0, 0):
            only_grows = all(sympy.sympify(n).is_nonnegative for n in ends)
            name = "pad" if only_grows else "aten.pad_or_cut"
            x = call(name, x, *ends, axis=-1 - axis if axis else None, value=blank)
    return x


# Reductions


def _axes(x: Term, dim: Any) -> list[int]:
    return [] if not x.rank else [dim] if isinstance(dim, int) else list(dim or range(x.rank))


def reduced(name: str, self: Term, dim: Any = None, keepdim: bool = False) -> Code:
    axes = _axes(self, dim)
    if not axes or (len(axes) == self.rank and not keepdim):
        return call(name, self)
    return call(name, self, axis=axes[0] if len(axes) == 1 else axes, keep=keepdim or None)


def total(name: str, self: Term, out: Type, dim: Any = None, keepdim: bool = False) -> Any:
    """A reduction in the kind of its result, where bools count as ints."""
    dtype = torch.int64 if out.kind == "bool" else out.dtype
    result = reduced(name, cast(cast(self, out.dtype), dtype), dim, keepdim)
    return cast(typed(result, out.shape, dtype), out.dtype)


def quantified(name: str, self: Term, out: Type, dim: Any = None, keepdim: bool = False) -> Any:
    """For `any` and `all` alone, an empty list of axes means none."""
    result = truth(self) if dim == [] else reduced(name, truth(self), dim, keepdim)
    return cast(typed(result, out.shape, torch.bool), out.dtype)


def extreme(name: str, self: Term, out: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return total(name, self, out)
    return call("aten.extreme", self, dim, keepdim, is_largest=name == "max")


def variance(
    self: Term, dim: Any = None, keepdim: bool = False, correction: Any = None, unbiased: int = 1
) -> Code:
    count = sympy.prod(self.shape[axis] for axis in _axes(self, dim))
    less = int(unbiased) if correction is None else correction
    plain = reduced("variance", self, dim, keepdim)
    return plain * (call("tensor", count) / sympy.Max(count - less, 0)) if less else plain


def histogram(self: Term, bins: Size, min: Any, max: Any, out: Type) -> Any:
    if min == max:
        raise Lacking("a range that is taken from the data")
    counts = call("aten.histogram", self, bins, min, max)
    return cast(typed(counts, out.shape, torch.int64), out.dtype)


def on_axis(name: str, x: Term, dim: int, *more: Any) -> Code:
    """A function of one axis. PyTorch lets a single number stand for a vector."""
    if not x.rank:
        return call(name, x[None], *more)[0]
    return call(name, x, *more, axis=None if dim % x.rank == x.rank - 1 else dim)
