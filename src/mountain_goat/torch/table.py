"""The translation of each of ATen's operations, as a row.

A row's parameters have the names of the operation's own, and `out` is the type of its result. An
argument that the row does not name must be at its default, or the operation is refused. A row for
several results gives a tuple, or code for one. What needs more than an expression is in aten.mg.

The operands of a pointwise operation arrive broadcastable, and in the kind of its result.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from mountain_goat.torch import rows
from mountain_goat.torch.code import call, compare, typed
from mountain_goat.torch.rows import (
    along,
    cast,
    filled,
    on_axis,
    pool,
    pulled_back,
    reduced,
    scaled,
    shaped,
)

Row = Callable[..., Any]


def _of(name: str) -> Row:
    return lambda self: call(name, self)


def _of_two(name: str) -> Row:
    return lambda self, other: call(name, self, other)


def _rounding(name: str) -> Row:
    return lambda self: call(name, self) if self.kind == "tensor" else self


def _comparing(symbol: str) -> Row:
    return lambda self, other: compare(self, symbol, other)


def _reducing(name: str) -> Row:
    return lambda self, out, dim=None, keepdim=False: reduced(
        name, cast(self, out.dtype), dim, keepdim
    )


def _extreme(name: str) -> Row:
    return lambda self, dim=None, keepdim=False: (
        reduced(name, self)
        if dim is None
        else call("aten.extreme", self, dim, keepdim, name == "max")
    )


def _max_pool(axes: int) -> Row:
    return lambda self, out, ceil_mode, **how: tuple(
        call(name, self, pool(axes, out[0], **how))
        for name in ("aten.max_pool", "aten.max_pool_places")
    )


def _average_pool(axes: int) -> Row:
    return lambda self, out, ceil_mode, count_include_pad, divisor_override=None, **how: call(
        "aten.avg_pool", self, pool(axes, out, **how), count_include_pad, divisor_override
    )


_POINTWISE: dict[str, Row] = {
    "add": lambda self, other, alpha=1: self + scaled(other, alpha),
    "sub": lambda self, other, alpha=1: self - scaled(other, alpha),
    "rsub": lambda self, other, alpha=1: other - scaled(self, alpha),
    "mul": lambda self, other: self * other,
    "div": rows.divided,
    "floor_divide": lambda self, other: self // other,
    "remainder": lambda self, other: self % other,
    "pow": lambda self, exponent: self**exponent,
    "neg": lambda self: -self,
    "reciprocal": lambda self: 1 / self,
    "rsqrt": lambda self: 1 / call("sqrt", self),
    "exp2": lambda self: 2.0**self,
    "log10": lambda self: call("log", self) / call("log", call("tensor", 10)),
    **{x: _of(x) for x in ["exp", "expm1", "log", "log1p", "log2", "sqrt", "sin", "cos", "tan", "tanh", "sigmoid", "erf", "sign"]},
    **{x: _of(f"aten.{x}") for x in ["abs", "relu", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]},
    **{x: _of_two(x) for x in ("maximum", "minimum", "atan2")},
    "fmod": _of_two("aten.fmod"),
    "floor": _rounding("floor"),
    "ceil": _rounding("aten.ceil"),
    "trunc": _rounding("aten.trunc"),
    "round": lambda self, decimals=0: (
        call("aten.round", self, decimals) if decimals else _rounding("round")(self)
    ),
    "clamp": lambda self, min, max: call("aten.clamp", self, min, max),
    "silu": _of("nn.silu"),
    "gelu": lambda self, approximate: call("nn.gelu" if approximate == "tanh" else "nn.gelu_exact", self),
    "where": lambda condition, self, other: call("where", condition, self, other),
    "masked_fill": lambda self, mask, value: call("where", mask, value, self),
}  # fmt: skip
_TESTS: dict[str, Row] = {
    **dict(zip(["eq", "ne", "lt", "le", "gt", "ge"], map(_comparing, ["==", "!=", "<", "<=", ">", ">="]))),
    **{f"logical_{x}": partial(rows.logical, x) for x in ("and", "or", "xor")},
    **{name: rows.bitwise(x) for x in ("and", "or", "xor") for name in (f"bitwise_{x}", f"__{x}__")},
    "logical_not": lambda self: ~cast(self, torch.bool),
    "bitwise_not": lambda self: ~self if self.kind == "bool" else -1 - self,
    "isnan": _of("isnan"),
    "isinf": lambda self: compare(call("abs", cast(self, torch.float32)), "==", float("inf")),
}  # fmt: skip
_SHAPES: dict[str, Row] = {
    **dict.fromkeys(["alias", "clone", "contiguous", "lift_fresh", "lift_fresh_copy"], lambda self: self),
    "detach": lambda self: call("stop_grad", self) if self.kind == "tensor" else self,
    "_to_copy": rows.converted,
    "convert_element_type": lambda a, out: rows.converted(a, out),
    "copy": lambda self, src, out: shaped(typed(rows.converted(src, out), src.shape, out.dtype), out.shape, "broadcast_to"),
    **dict.fromkeys(("view", "_unsafe_view"), lambda self, size, out: shaped(self, out.shape)),
    "squeeze": lambda self, out, dim=None: shaped(self, out.shape),
    "unsqueeze": lambda self, dim: along(self, self.rank + 1, dim, None),
    "expand": lambda self, size, implicit, out: shaped(self, out.shape, "broadcast_to"),
    "permute": lambda self, dims: rows.permuted(self, dims),
    "transpose": lambda self, dim0, dim1: rows.swapped(self, dim0, dim1),
    "select": lambda self, dim, index: along(self, self.rank, dim, rows.position(index, self.shape[dim])),
    "slice": rows.sliced,
    "split_with_sizes": lambda self, split_sizes, dim: call("split", self, split_sizes, dim),
    "cat": rows.concatenated,
    "flip": lambda self, dims: self[tuple(
        slice(None, None, -1 if {axis, axis - self.rank} & set(dims) else None) for axis in range(self.rank))],
    "repeat": lambda self, repeats: call("aten.tiled", self, repeats),
    "constant_pad_nd": rows.constant_pad,
    "unfold": lambda self, dimension, size, step: on_axis("aten.unfold", self, dimension, size, step),
    "diagonal": lambda self, offset, dim1, dim2: call("aten.diagonal", self, offset, dim1, dim2),
}  # fmt: skip
_INDEXING: dict[str, Row] = {
    "embedding": lambda weight, indices, padding_idx, sparse: rows.embedding(weight, indices, padding_idx),
    "embedding_dense_backward": lambda grad_output, indices, num_weights, padding_idx: call(
        "aten.embedding_backward", grad_output, indices, num_weights, padding_idx),
    "index": lambda self, indices: rows.indexed(self, self.shape, indices),
    "index_select": lambda self, dim, index, out: shaped(typed(
        along(rows.at_rank(self, 1) if not self.rank else self, max(self.rank, 1), dim, index),
        out.shape if self.rank and index.rank else (-1,), out.dtype), out.shape),
    "gather": lambda self, dim, index, sparse_grad: call("aten.gather", self, dim, index),
    "index_put": rows.index_put,
    "scatter": lambda self, dim, index, src=None, value=None: rows.scatter("aten.put", self, dim, index, src or value),
    "scatter_add": partial(rows.scatter, "aten.add_at_places"),
    "slice_scatter": lambda self, src, dim, start, end, step: call(
        "aten.with_slice", self, src, dim, rows.position(start or 0, self.shape[dim], True), step),
    "select_scatter": lambda self, src, dim, index: call(
        "aten.with_slice", self, along(cast(src, self.dtype), self.rank, dim, None), dim,
        rows.position(index, self.shape[dim]), 1),
}  # fmt: skip
_MAKING: dict[str, Row] = {
    "full": lambda size, fill_value, out: filled(fill_value, out),
    "full_like": lambda self, fill_value, out: filled(fill_value, out),
    "fill": lambda self, value, out: filled(value, out),
    "scalar_tensor": lambda s, out: filled(s, out),
    **dict.fromkeys(("empty", "empty_strided", "empty_permuted"), lambda out, **_: filled(0, out)),
    "arange": lambda end, out, start=0, step=1: (lambda steps: steps if start == 0 else steps + cast(start, out.dtype))(
        scaled(cast(typed(call("arange", out.shape[0]), out.shape, torch.int64), out.dtype),
               1 if step == 1 else cast(step, out.dtype))),
    "iota": lambda length, start, step, requires_grad: scaled(call("arange", length), step) + start,
    "rand": lambda size, out: call("uniform", *out.shape),
    "rand_like": lambda self, out: call("uniform", *out.shape),
    "randn": lambda size, out: call("normal", *out.shape),
    "randn_like": lambda self, out: call("normal", *out.shape),
    "bernoulli": lambda self, out, p=None: cast(typed(
        compare(call("uniform", *out.shape), "<", self if p is None else p), out.shape, torch.bool), out.dtype),
    "dropout": lambda input, p, train: call("nn.dropout", input, p) if train and p else input,
}  # fmt: skip
_REDUCING: dict[str, Row] = {
    **{x: _reducing(x) for x in ("sum", "mean", "prod", "logsumexp")},
    "amax": _reducing("max"),
    "amin": _reducing("min"),
    "any": lambda self, out, dim=None, keepdim=False: cast(typed(
        cast(self, torch.bool) if dim == [] else reduced("any", cast(self, torch.bool), dim, keepdim),
        out.shape, torch.bool), out.dtype),
    **{x: partial(lambda name, self, dim, keepdim: reduced(name, self, dim, keepdim), x) for x in ("argmax", "argmin")},
    **{x: _extreme(x) for x in ("max", "min")},
    "var": rows.variance,
    "var_mean": lambda self, correction, dim=None, keepdim=False: (
        rows.variance(self, dim, correction, keepdim), reduced("mean", self, dim, keepdim)),
    **{x: partial(lambda name, self, dim, out: on_axis(name, cast(self, out.dtype), dim), x) for x in ("cumsum", "cumprod")},
    "sort": lambda self, dim, descending, stable=None: call("aten.sorted", self, dim, descending),
    "topk": lambda self, k, dim, largest, sorted: call("aten.sorted", self, dim, largest, k),
    "_softmax": lambda self, dim, half_to_float: on_axis("nn.softmax", self, dim),
    "_log_softmax": lambda self, dim, half_to_float: on_axis("nn.log_softmax", self, dim),
}  # fmt: skip
_LAYERS: dict[str, Row] = {
    **dict.fromkeys(("mm", "bmm"), lambda self, mat2: self @ mat2),
    "matmul": lambda self, other: call("aten.matmul", self, other) if 2 < self.rank != other.rank > 2 else self @ other,
    "addmm": lambda self, mat1, mat2, beta, alpha: (
        scaled(mat1 @ mat2, alpha) + scaled(self, beta) if beta else scaled(mat1 @ mat2, alpha)),
    "linear": rows.linear,
    **dict.fromkeys(("convolution", "conv1d", "conv2d"), rows.convolution),
    "convolution_backward": rows.convolution_backward,
    "layer_norm": lambda input, normalized_shape, weight, bias, eps, cudnn_enable: rows.normalised(
        "nn.layer_norm", input, normalized_shape, eps, weight, bias),
    "rms_norm": lambda input, normalized_shape, weight, eps: rows.normalised(
        "nn.rms_norm", input, normalized_shape, torch.finfo(input.dtype).eps if eps is None else eps, weight),
    "group_norm": lambda input, num_groups, weight, bias, eps, cudnn_enabled: call(
        "nn.group_norm", input, num_groups, weight or 1, bias or 0, eps),
    "_native_batch_norm_legit_no_training": rows.batch_norm,
    "scaled_dot_product_attention": rows.attention,
    "_scaled_dot_product_flash_attention_for_cpu": lambda out, **given: (
        rows.attention(**given), filled(0, out[1])),
    "_scaled_dot_product_flash_attention_for_cpu_backward": rows.attention_backward,
    **{f"max_pool{n}d_with_indices": _max_pool(n) for n in (2, 3)},
    **{f"max_pool{n}d_with_indices_backward": partial(lambda axes, grad_output, self, indices, **_: call(
        "aten.unpooled", grad_output, indices, self.shape, axes), n) for n in (2, 3)},
    **{f"avg_pool{n}d": _average_pool(n) for n in (2, 3)},
    **{f"avg_pool{n}d_backward": partial(lambda row, grad_output, self, out, **how: pulled_back(
        grad_output, filled(0, out), lambda x: row(x, grad_output, **how)), _average_pool(n)) for n in (2, 3)},
    **{f"_adaptive_avg_pool{n}d": lambda self, output_size: call("aten.adaptive_avg_pool", self, output_size) for n in (2, 3)},
    **{f"_adaptive_avg_pool{n}d_backward": partial(lambda axes, grad_output, self, out: pulled_back(
        grad_output, filled(0, out), lambda x: call("aten.adaptive_avg_pool", x, grad_output.shape[-axes:])), n) for n in (2, 3)},
}  # fmt: skip

ROWS = _POINTWISE | _TESTS | _SHAPES | _INDEXING | _MAKING | _REDUCING | _LAYERS
PROMOTED, BROADCAST = _POINTWISE.keys(), _POINTWISE.keys() | _TESTS.keys()
DECOMPOSED = [
    "_batch_norm_no_update",
    "_batch_norm_with_update",
    "_batch_norm_with_update_functional",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
    "native_batch_norm",
    "batch_norm_backward",
    "native_layer_norm",
    "native_group_norm",
    "native_dropout",
    "addmv",
    "elu",
    "hardtanh",
    "leaky_relu",
    "grid_sampler_2d",
    "linalg_vector_norm",
    "upsample_bicubic2d",
    "upsample_bilinear2d",
    "upsample_nearest2d",
    "upsample_trilinear3d",
]
"""Those of core ATen that have no row, but which PyTorch can put in terms of some that do."""
