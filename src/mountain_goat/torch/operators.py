"""Operators of our own, which stand in graphs for what ATen cannot say."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten


def _defined(f: Any) -> Any:
    """`f` gives the types when tracing, and the values where a graph is left to PyTorch."""
    torch.library.custom_op(f"mountain_goat::{f.__name__}", f, mutates_args=()).register_fake(f)
    return getattr(torch.ops.mountain_goat, f.__name__).default


@_defined
def attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """ATen's own reads totals that its forward pass saves, and ours does not."""
    how = {"dropout_p": 0.0, "is_causal": is_causal, "attn_mask": attn_mask, "scale": scale}
    saved = _aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, **how)
    backward = _aten._scaled_dot_product_flash_attention_for_cpu_backward
    dq, dk, dv = backward(grad_out, query, key, value, *saved, **how)
    return dq, dk, dv


@_defined
def grouped_mm_fallback(input: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
    """Stands for transformers' operator in an archive, which then opens without that package."""
    groups = torch.bucketize(torch.arange(input.shape[0]), offs, right=True)
    return (input[:, None] @ torch.cat([weight, torch.zeros_like(weight[:1])])[groups])[:, 0]


@_defined
def gradient_unknown(x: Tensor, sources: list[Tensor]) -> Tensor:
    """Marks a value whose gradient in PyTorch is not that of the operations that made it."""
    return x.clone()


@_defined
def straight_through(x: Tensor, source: Tensor) -> Tensor:
    """Marks a value whose gradient goes to `source` unchanged."""
    return x.clone()
