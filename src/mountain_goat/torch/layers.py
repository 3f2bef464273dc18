"""The longer rows for the layers of networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy
import torch

from mountain_goat.torch.code import Code, Lacking, Size, Term, Type, call, literal
from mountain_goat.torch.rows import ALL, filled, pulled_back, reduced, scaled, swapped

_REDUCTIONS = "none", "mean", "sum"


def _module_of(**parts: Term | None) -> Code | None:
    """The record that has all these weights under these names, if there is one."""
    owners = {x.owner[0] if x and x.owner and x.owner[1] == n else None for n, x in parts.items()}
    return owners.pop() if len(owners) == 1 else None


def _setting(numbers: Any, usual: int | None) -> Any:
    """One number if that does for every axis, and None if it goes without saying."""
    given = [numbers] if isinstance(numbers, int) else numbers
    return given if len(set(given)) > 1 else None if given[0] == usual else given[0]


# Products


def matmul(self: Term, other: Term) -> Code:
    return call("aten.matmul", self, other) if 2 < self.rank != other.rank > 2 else self @ other


def addmm(self: Term, mat1: Term, mat2: Term, beta: Any, alpha: Any) -> Any:
    product = scaled(mat1 @ mat2, alpha)
    return product + scaled(self, beta) if beta else product


def grouped_mm(self: Term, mat2: Term, offs: Term | None) -> Code:
    if self.rank == 3 and offs:
        raise Lacking("groups of columns")
    return call("aten.grouped_mm", self, mat2, offs) if offs else self @ mat2


def grouped_mm_backward(input: Term, weight: Term, offs: Term, grad_output: Term) -> Any:
    return (
        call("aten.grouped_mm", grad_output, call("transpose", weight), offs),
        call("aten.grouped_mm", call("transpose", input), grad_output, offs),
    )


def linear(input: Term, weight: Term, bias: Term | None) -> Code:
    if weight.rank == 2 and (layer := _module_of(weight=weight, bias=bias)):
        return call("nn.linear", input, layer)
    product = input @ swapped(weight, 0, -1)
    return product + bias if bias else product


# Convolutions and pools


def _convolved(
    x: Code,
    weight: Code,
    axes: int,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    transposed: bool = False,
    output_padding: Sequence[int] = (0,),
) -> Code:
    if transposed and (axes > 2 or any(a >= b for a, b in zip(output_padding, stride * axes))):
        raise Lacking("three dimensions, or an output padding as long as the stride")
    if padding == "same":
        x = call("aten.padded_to_keep_size", x, weight, dilation)
    return call(
        "aten.conv3d" if axes == 3 else f"nn.conv{'_transpose' * transposed}{axes}d",
        x,
        weight,
        stride=_setting(stride, 1),
        padding=None if isinstance(padding, str) else _setting(padding, 0),
        output_padding=_setting(output_padding, 0) if transposed else None,
        dilation=_setting(dilation, 1),
        groups=_setting(groups, 1),
    )


def convolution(input: Term, weight: Term, bias: Term | None, **how: Any) -> Code:
    if input.kind != "tensor":
        raise Lacking("ints")
    axes = weight.rank - 2
    sums = _convolved(input, weight, axes, **how)
    return sums + bias[(ALL, *[None] * axes)] if bias else sums


def convolution_backward(
    grad_output: Term, input: Term, weight: Term, bias_sizes: Any, output_mask: Any, **how: Any
) -> tuple[Code, ...]:
    axes = weight.rank - 2
    return (
        pulled_back(grad_output, input, lambda x: _convolved(x, weight, axes, **how)),
        pulled_back(grad_output, weight, lambda w: _convolved(input, w, axes, **how)),
        reduced("sum", grad_output, [0, *range(2, grad_output.rank)]),
    )


def _pool(
    name: str,
    axes: int,
    self: Code,
    kernel_size: Sequence[Size],
    stride: Sequence[Size],
    padding: Any,
    ceil_mode: bool,
    dilation: Any = 1,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Code:
    window = (list(kernel_size) * axes)[:axes]
    return call(
        name,
        self,
        window,
        stride=_setting(stride, None) if stride and list(stride) != window else None,
        padding=_setting(padding, 0),
        dilation=_setting(dilation, 1),
        rounds_up=ceil_mode or None,
        counts_padding=None if count_include_pad else False,
        divisor=divisor_override,
    )


def max_pool(axes: int, **given: Any) -> tuple[Code, Code]:
    return _pool("aten.max_pool", axes, **given), _pool("aten.max_pool_places", axes, **given)


def max_pool_backward(axes: int, grad_output: Term, self: Term, indices: Term, **_: Any) -> Code:
    return call("aten.unpooled", grad_output, indices, self.shape, axes)


def avg_pool(axes: int, self: Code, **how: Any) -> Code:
    return _pool("aten.avg_pool", axes, self, **how)


def avg_pool_backward(axes: int, grad_output: Term, self: Term, out: Type, **how: Any) -> Code:
    return pulled_back(grad_output, filled(0, out), lambda x: avg_pool(axes, x, **how))


def adaptive_pool(axes: int, self: Code, output_size: Sequence[Size]) -> Code:
    return call("aten.adaptive_avg_pool", self, output_size)


def adaptive_pool_backward(axes: int, grad_output: Term, self: Term, out: Type) -> Code:
    sizes = grad_output.shape[-axes:]
    return pulled_back(grad_output, filled(0, out), lambda x: adaptive_pool(axes, x, sizes))


def extended(name: str, self: Code, padding: Sequence[Size]) -> Code:
    return call(name, self, padding)


def extended_backward(name: str, grad_output: Term, self: Term, padding: Any, out: Type) -> Code:
    return pulled_back(grad_output, filled(0, out), lambda x: extended(name, x, padding))


def upsample_nearest(input: Term, output_size: Any, scale_factors: Any, out: Type) -> Code:
    sizes = out.shape[2:]
    factors = scale_factors or [sympy.S(new) / old for new, old in zip(sizes, input.shape[2:])]
    if all(sympy.S(x).is_number and x % 1 == 0 for x in factors):
        return call("nn.upsample", input, _setting([int(x) for x in factors], None))
    return call("aten.upsample_nearest", input, sizes, scale_factors)


# Norms


def _normalised(name: str, x: Term, sizes: Sequence[Size], eps: float, *affine: Any) -> Code:
    """Over the last axes, with a gain and perhaps a shift."""
    if len(sizes) == 1:
        return call(name, x, *affine, eps)
    width = sympy.prod(sizes)
    rows = call("reshape", x, *x.shape[: x.rank - len(sizes)], width)
    flat = (call("reshape", y, width) if isinstance(y, Code) else y for y in affine)
    return call("reshape", call(name, rows, *flat, eps), *x.shape)


def layer_norm(
    input: Term, normalized_shape: Any, weight: Any, bias: Any, eps: float, cudnn_enable: bool
) -> Code:
    return _normalised("nn.layer_norm", input, normalized_shape, eps, weight or 1, bias or 0)


def rms_norm(input: Term, normalized_shape: Any, weight: Any, eps: float | None) -> Code:
    if eps is None:
        eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    return _normalised("nn.rms_norm", input, normalized_shape, eps, weight or 1)


def group_norm(
    input: Term, num_groups: int, weight: Any, bias: Any, eps: float, cudnn_enabled: bool
) -> Code:
    return call("nn.group_norm", input, num_groups, weight or 1, bias or 0, eps)


def batch_norm(input: Term, eps: float, momentum: float, **parts: Term | None) -> tuple[Code]:
    """With the running statistics."""
    layer = _module_of(**parts) or {name: x for name, x in parts.items() if x}
    return (call("aten.batch_norm", input, layer, eps),)


# Attention


def _attended(
    inputs: Any,
    query: Term,
    key: Term,
    value: Term,
    attn_mask: Term | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = False,
) -> Code:
    """`inputs` are the code for the next three, which give the types."""

    def for_each_head(x: Code, like: Term) -> Code:
        heads, own = (y.shape[-3] if y.rank > 2 else 1 for y in (query, like))
        if heads == 1 or own in (0, 1, heads):
            return x
        return call("repeat", x, literal(heads) // own, axis=-3)

    q, k, v = inputs[0], for_each_head(inputs[1], key), for_each_head(inputs[2], value)
    hiding = {"mask" if attn_mask.kind == "bool" else "bias": attn_mask} if attn_mask else {}
    name, more = ("aten.attention_with_dropout", [dropout_p]) if dropout_p else ("nn.attention", [])
    return call(name, q, k, v, *more, causal=is_causal, **hiding, scale=scale)


def attention(query: Term, key: Term, value: Term, **how: Any) -> Code:
    return _attended((query, key, value), query, key, value, **how)


def attention_backward(grad_out: Term, **given: Any) -> Code:
    inputs = literal([given[name] for name in ("query", "key", "value")])
    return pulled_back(grad_out, inputs, lambda x: _attended(x, dropout_p=0, **given))


# Losses


def nll_loss(self: Code, target: Term, weight: Any, reduction: int, ignore_index: int) -> Code:
    return call("aten.nll_loss", self, target, weight, _REDUCTIONS[reduction], ignore_index)


def binary_cross_entropy(self: Code, target: Code, weight: Any, reduction: int) -> Code:
    return call("aten.binary_cross_entropy", self, target, weight, _REDUCTIONS[reduction])


def nll_loss_backward(
    grad_output: Term, self: Term, total_weight: Term, out: Type, **given: Any
) -> Code:
    return pulled_back(grad_output, filled(0, out), lambda x: nll_loss(x, **given)[0])
