"""The translation of each of ATen's operations, as a row.

A row's parameters have the names of the operation's own, and `out` is the type of its result. An
argument that the row does not name must be at its default, or the operation is refused. A row for
several results gives a tuple, or code for one. What needs more than an expression is in aten.mg.
An operator from outside PyTorch has its namespace in its row's name.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from mountain_goat.torch import indexing, layers, rows
from mountain_goat.torch.code import call, compare
from mountain_goat.torch.rows import cast, converted, filled, on_axis, scaled, shaped, truth

Row = Callable[..., Any]


def _all(names: str, row: Row) -> dict[str, Row]:
    return dict.fromkeys(names.split(), row)


def _each(names: str, row: Row, module: str = "") -> dict[str, Row]:
    """The row's first argument is the name, which is also that of a function of ours."""
    return {name: partial(row, module + name) for name in names.split()}


def _pools(name: str, row: Row) -> dict[str, Row]:
    """The row's first argument is the number of axes."""
    return {name.format(n): partial(row, n) for n in (2, 3)}


def _pads(name: str) -> dict[str, Row]:
    ends: dict[str, Row] = {"d": layers.extended, "d_backward": layers.extended_backward}
    return {f"{name}{n}{end}": partial(ends[end], f"aten.{name}") for n in "123" for end in ends}


def _unary(name: str, self: Any) -> Any:
    return call(name, self)


def _binary(name: str, self: Any, other: Any) -> Any:
    return call(name, self, other)


# The operands of these arrive broadcastable, and in the kind of the result.
_ARITHMETIC: dict[str, Row] = {
    "add": lambda self, other, alpha=1: self if other.text == "0" else self + scaled(other, alpha),
    "sub": lambda self, other, alpha=1: self - scaled(other, alpha),
    "rsub": lambda self, other, alpha=1: other - scaled(self, alpha),
    "mul": lambda self, other: self if other.text in ("1", "1.0") else self * other,
    "div": rows.divided,
    "floor_divide": lambda self, other: self // other,
    "remainder": lambda self, other: self % other,
    "pow": rows.power,
    "neg": lambda self: -self,
    "reciprocal": lambda self: 1 / self,
    "rsqrt": lambda self: 1 / call("sqrt", self),
    "exp2": lambda self: 2.0**self,
    **_each("exp expm1 log log1p log2 sqrt sin cos tan tanh sigmoid erf", _unary),
    **_each("abs sign relu log10 erfc asin acos atan sinh cosh asinh acosh atanh", _unary, "aten."),
    **_each("maximum minimum", _binary),
    "atan2": partial(_binary, "aten.angle"),
    **_each("fmod xlogy", _binary, "aten."),
    **_each("floor", rows.rounded),
    **_each("ceil trunc", rows.rounded, "aten."),
    "round": lambda self, decimals=0: (
        call("aten.round", self, decimals) if decimals else rows.rounded("round", self)
    ),
    "clamp": lambda self, min, max: call("aten.clamp", self, min, max),
    "hardtanh": lambda self, min_val, max_val, out: call(
        "aten.hardtanh", self, cast(min_val, out.dtype), cast(max_val, out.dtype)
    ),
    **_each("hardsigmoid hardswish", _unary, "aten."),
    "silu": lambda self: call("nn.silu", self),
    "gelu": lambda self, approximate: call(
        "nn.gelu" if approximate == "tanh" else "nn.gelu_exact", self
    ),
}
_CHOOSING: dict[str, Row] = {
    "where": lambda condition, self, other: call("where", condition, self, other),
    "masked_fill": lambda self, mask, value: call("where", mask, value, self),
}
# The operands of these only arrive broadcastable.
_TESTS: dict[str, Row] = {
    "eq": lambda self, other: compare(self, "==", other),
    "ne": lambda self, other: compare(self, "!=", other),
    "lt": lambda self, other: compare(self, "<", other),
    "le": lambda self, other: compare(self, "<=", other),
    "gt": lambda self, other: compare(self, ">", other),
    "ge": lambda self, other: compare(self, ">=", other),
    "logical_and": partial(rows.logical, "and"),
    "logical_or": partial(rows.logical, "or"),
    "logical_xor": partial(rows.logical, "xor"),
    "logical_not": lambda self: ~truth(self),
    **_all("bitwise_and __and__", partial(rows.bitwise, "and")),
    **_all("bitwise_or __or__", partial(rows.bitwise, "or")),
    **_all("bitwise_xor __xor__", partial(rows.bitwise, "xor")),
    "bitwise_not": lambda self: ~self if self.kind == "bool" else -1 - self,
    "isnan": lambda self: call("isnan", self),
    "isinf": lambda self: compare(call("abs", call("tensor", self)), "==", math.inf),
}
_CONVERTING: dict[str, Row] = {
    "_to_copy": converted,
    "convert_element_type": lambda a, out: converted(a, out),
    "copy": lambda self, src, out: shaped(converted(src, out), out.shape, "broadcast_to"),
}
# The elements of these results are those of the first operand.
_VIEWING: dict[str, Row] = {
    **_all("alias clone lift_fresh_copy", lambda self: self),
    "detach": lambda self: call("stop_grad", self) if self.kind == "tensor" else self,
    "mountain_goat.gradient_unknown": lambda x, sources: call("aten.gradient_unknown", x, sources),
    "mountain_goat.straight_through": lambda x, source: call("aten.straight_through", x, source),
    **_all("view _unsafe_view", lambda self, size, out: shaped(self, out.shape)),
    "squeeze": lambda self, out, dim=None: shaped(self, out.shape),
    "unsqueeze": rows.unsqueezed,
    "expand": lambda self, size, implicit, out: shaped(self, out.shape, "broadcast_to"),
    "permute": lambda self, dims: rows.permuted(self, dims),
    "transpose": lambda self, dim0, dim1: rows.swapped(self, dim0, dim1),
    "flip": rows.flipped,
    "repeat": lambda self, repeats: call("aten.tiled", self, repeats),
    "unfold": lambda self, dimension, size, step: call("aten.unfold", self, dimension, size, step),
    "diagonal": lambda self, offset, dim1, dim2: call("aten.diagonal", self, offset, dim1, dim2),
    "split_with_sizes": lambda self, split_sizes, dim: call("split", self, split_sizes, dim),
    "select": indexing.selected,
    "slice": indexing.sliced,
    "index": lambda self, indices: indexing.indexed(self, self.shape, indices),
    "index_select": indexing.index_select,
    "gather": lambda self, dim, index, sparse_grad: call("aten.gather", self, dim, index),
    "embedding": indexing.embedding,
    **_each("tril triu", lambda name, self, diagonal: call(name, self, k=diagonal or None)),
}
_ASSEMBLING: dict[str, Row] = {
    "cat": partial(rows.joined, "concat"),
    "stack": partial(rows.joined, "stack"),
    "constant_pad_nd": rows.padded,
    **_pads("reflection_pad"),
    **_pads("replication_pad"),
    "slice_scatter": indexing.with_slice,
    "select_scatter": indexing.with_selection,
    "diagonal_scatter": lambda self, src, offset, dim1, dim2: call(
        "aten.with_diagonal", self, src, offset, dim1, dim2
    ),
    "index_put": indexing.index_put,
    "scatter": partial(indexing.scatter, "aten.put"),
    "scatter_add": partial(indexing.scatter, "aten.add_at_places"),
    "scatter_reduce": indexing.scatter_reduce,
    "masked_scatter": lambda self, mask, source: call("aten.masked_scatter", self, mask, source),
    "masked_scatter_backward": lambda grad_output, mask, sizes: call(
        "aten.masked_scatter_backward", grad_output, mask, sizes
    ),
    "embedding_dense_backward": indexing.embedding_backward,
}
_MAKING: dict[str, Row] = {
    "full": lambda size, fill_value, out: filled(fill_value, out),
    "full_like": lambda self, fill_value, out: filled(fill_value, out),
    "fill": lambda self, value, out: filled(value, out),
    "scalar_tensor": lambda s, out: filled(s, out),
    **_all("empty empty_strided empty_permuted new_empty_strided", lambda out, **_: filled(0, out)),
    "_efficientzerotensor": lambda size, out: filled(0, out),
    "arange": lambda end, out, start=0, step=1: rows.progression(out, start, step),
    "iota": lambda length, start, step, requires_grad, out: rows.progression(out, start, step),
    "rand": lambda size, out: call("uniform", *out.shape),
    "rand_like": lambda self, out: call("uniform", *out.shape),
    "randn": lambda size, out: call("normal", *out.shape),
    "randn_like": lambda self, out: call("normal", *out.shape),
    "randint": lambda high, size, out, low=0: rows.random_ints(out, high, low),
    "bernoulli": rows.bernoulli,
}
_REDUCING: dict[str, Row] = {
    **_each("sum mean prod logsumexp", rows.total),
    "amax": partial(rows.total, "max"),
    "amin": partial(rows.total, "min"),
    **_each("any all", rows.quantified),
    **_each("argmax argmin", rows.reduced),
    **_each("max min", rows.extreme),
    "var": rows.variance,
    "var_mean": lambda self, dim=None, keepdim=False, **how: (
        rows.variance(self, dim, keepdim, **how),
        rows.reduced("mean", self, dim, keepdim),
    ),
    "cumsum": lambda self, dim, out: on_axis("cumsum", cast(self, out.dtype), dim),
    "cumprod": lambda self, dim, out: on_axis("cumprod", cast(self, out.dtype), dim),
    "sort": lambda self, dim, descending, stable=None: call("aten.sorted", self, dim, descending),
    "topk": lambda self, k, dim, largest, sorted: call("aten.sorted", self, dim, largest, k),
    "histc": rows.histogram,
    "bucketize": lambda self, boundaries, out_int32, right: call(
        "aten.bucketize", self, boundaries, right
    ),
    "_softmax": lambda self, dim, half_to_float: on_axis("nn.softmax", self, dim),
    "_log_softmax": lambda self, dim, half_to_float: on_axis("nn.log_softmax", self, dim),
}
_LAYERS: dict[str, Row] = {
    **_all("mm bmm", lambda self, mat2: self @ mat2),
    "matmul": layers.matmul,
    "addmm": layers.addmm,
    "_grouped_mm": layers.grouped_mm,
    **_all(
        "transformers.grouped_mm_fallback mountain_goat.grouped_mm_fallback",
        lambda input, weight, offs: layers.grouped_mm(input, weight, offs),
    ),
    "transformers.grouped_mm_fallback_backward": layers.grouped_mm_backward,
    "linear": layers.linear,
    **_all("convolution conv1d conv2d conv3d", layers.convolution),
    **_all("conv_transpose1d conv_transpose2d", partial(layers.convolution, transposed=True)),
    "convolution_backward": layers.convolution_backward,
    **_pools("max_pool{}d_with_indices", layers.max_pool),
    **_pools("max_pool{}d_with_indices_backward", layers.max_pool_backward),
    **_pools("avg_pool{}d", layers.avg_pool),
    **_pools("avg_pool{}d_backward", layers.avg_pool_backward),
    **_pools("_adaptive_avg_pool{}d", layers.adaptive_pool),
    **_pools("_adaptive_avg_pool{}d_backward", layers.adaptive_pool_backward),
    **_all("upsample_nearest1d upsample_nearest2d upsample_nearest3d", layers.upsample_nearest),
    "layer_norm": layers.layer_norm,
    "rms_norm": layers.rms_norm,
    "group_norm": layers.group_norm,
    "native_group_norm": lambda input, weight, bias, N, C, HxW, group, eps: call(
        "aten.group_norm", input, group, weight or 1, bias or 0, eps
    ),
    "_weight_norm_interface_backward": lambda grad_w, saved_v, saved_g, saved_norms, dim: call(
        "aten.weight_norm_backward", grad_w, saved_v, saved_g, saved_norms, dim
    ),
    "_native_batch_norm_legit_no_training": layers.batch_norm,
    "scaled_dot_product_attention": layers.attention,
    "_scaled_dot_product_flash_attention_for_cpu": lambda **given: (layers.attention(**given),),
    "mountain_goat.attention_backward": layers.attention_backward,
    "binary_cross_entropy": layers.binary_cross_entropy,
    **_all("nll_loss_forward nll_loss2d_forward", layers.nll_loss),
    **_all("nll_loss_backward nll_loss2d_backward", layers.nll_loss_backward),
}

ROWS = _ARITHMETIC | _CHOOSING | _TESTS | _CONVERTING | _VIEWING | _ASSEMBLING
ROWS |= _MAKING | _REDUCING | _LAYERS
ARITHMETIC, VIEWING = _ARITHMETIC.keys(), _VIEWING.keys()
PROMOTED = ARITHMETIC | _CHOOSING.keys()
BROADCAST = PROMOTED | _TESTS.keys()
SYNONYMS = {"aten.max.other": "maximum", "aten.min.other": "minimum"}
"""Overloads whose row is not that of their name."""
DECOMPOSED = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm
    batch_norm_backward native_layer_norm native_dropout addmv elu
    leaky_relu grid_sampler_2d linalg_vector_norm upsample_bicubic2d upsample_bilinear2d
    upsample_trilinear3d dist narrow_copy permute_copy unbind_copy view_copy
"""
"""Those of core ATen that have no row, but which PyTorch can put in terms of some that do."""
