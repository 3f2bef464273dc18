"""Calls at which translators go wrong, and those that no `OpInfo` sample makes."""

import math

import torch
import torch.nn.functional as F

from mountain_goat.torch import operators

aten, prims = torch.ops.aten, torch.ops.prims
POOLS = F.avg_pool2d, F.max_pool2d
INDEX = {"dtype": torch.int64, "device": torch.device("cpu"), "requires_grad": False}


def real(*shape):
    return torch.randn(shape).requires_grad_()


def _batch_norm_step(x):
    mean, variance = x.new_zeros(3), x.new_ones(3)
    return F.batch_norm(x, mean, variance, training=True), mean, variance


def traps():
    """Each is a function and its arguments."""
    torch.manual_seed(0)
    halves, ints = torch.tensor([-2.5, -0.5, 0.5, 1.5, 2.5, 0.125]), torch.tensor([-7, -1, 0, 7])
    return {
        "round": (lambda x: (x.round(), x.round(decimals=2), (x * 100).round(decimals=-2)), halves),
        "promotion": (
            lambda i: (i / 2, i * 0.5, (i > 0) + i, (i > 0) + (i < 0), i.byte() * 9),
            ints,
        ),
        "division": (lambda i: (i // 2, i % -3, i.fmod(3), i.div(2, rounding_mode="trunc")), ints),
        "int powers": (lambda i: (i[:, None] ** (i // 3), 2**i), ints),
        "alpha": (lambda a, b: (a.add(b, alpha=3), torch.rsub(a, b, alpha=2)), real(3, 1), real(4)),
        "negative indices": (lambda x, i: (x[i], x[:, -1], x[-20:-3:2]), real(8, 2), ints),
        "ceil_mode": (lambda x: F.avg_pool2d(x, 2, 2, 1, ceil_mode=True), real(1, 1, 3, 4)),
        "ties": (
            lambda x: F.max_pool2d(x, 2, ceil_mode=True),
            torch.ones(1, 3, 3).requires_grad_(),
        ),
        "align_corners": (
            lambda x: [F.interpolate(x, 5, mode="linear", align_corners=y) for y in (True, False)],
            real(1, 1, 3),
        ),
        "ignore_index": (F.cross_entropy, real(3, 4), torch.tensor([1, -100, 3])),
    }


def rarities():
    from transformers.integrations import moe  # noqa: F401

    experts = torch.ops.transformers.grouped_mm_fallback
    torch.manual_seed(0)
    ids, zero = torch.tensor([[0, 2, 2], [1, 0, 3]]), torch.zeros(3).requires_grad_()
    hidden = torch.tensor([[0.0, -math.inf, 0.0], [-math.inf] * 3])
    heads = real(2, 4, 70, 8), real(2, 2, 70, 8), real(2, 2, 70, 8)
    rows, matrices = (real(*x).bfloat16() for x in ((8, 16), (3, 16, 24)))
    layer = torch.nn.MultiheadAttention(4, 2)
    own = dict(layer.named_parameters())
    attention = F.scaled_dot_product_attention
    return {
        "corners": (lambda x: (x.relu(), x.abs(), x.clamp(0, 1), x.clamp(-1, 0)), zero),
        "equal operands": (lambda x: (x.maximum(x * 2), x.amax(), x.max(0)[0], x.max()), zero),
        "padding": (lambda w, i: F.embedding(i, w, padding_idx=-2), real(4, 3), ids),
        "new axes": (lambda x: (x[:, None, :, None, None], x[None][..., None]), real(2, 3)),
        "shifted range": (lambda x: (x[torch.arange(3) - 2], x[torch.arange(2) + 1]), real(4)),
        "masked value": (lambda x, i: x.index_put((i > 1,), x.detach().sum()), real(2, 3), ids),
        "added rows": (lambda x, i, y: x.index_put((i - 1,), y, True), real(4, 2), ids, real(2)),
        "copy": (lambda x, i: aten.copy(x, i[0]), torch.zeros(2, 3), ids),
        "constant": (lambda x: x * torch.tensor([1.0, 2.0]), real(2)),
        "alias": (aten.alias, real(2)),
        "weight norm": (torch._weight_norm, real(3, 2, 4), real(3, 1, 1)),
        "pixel losses": (F.cross_entropy, real(1, 4, 2, 3), ids[None]),
        "operators": (lambda i: ((i > 0) & (i < 3) | (i == 0) ^ (i == 2), ~i), ids),
        "least int": (lambda i: i.masked_fill(i > 1, -(2**63)), ids),
        "prims": (lambda i: prims.convert_element_type(i, torch.float32), ids),
        "iota": (lambda x: x + prims.iota(3, start=2, step=-3, **INDEX), real(3)),
        "empty": (lambda x: x.new_empty(2, 3).fill_(2) + torch.empty_like(x).fill_(1), real(3)),
        "strided": (lambda x: torch.empty_strided((2, 3), (1, 2)).fill_(1) * x, real(3)),
        "hidden rows": (attention, real(1, 2, 2, 4), real(1, 2, 3, 4), real(1, 2, 3, 4), hidden),
        "shared heads": (lambda *x: attention(*x, is_causal=True, enable_gqa=True), *heads),
        "upsampling": (lambda x: F.interpolate(x, scale_factor=(2, 3)), real(1, 2, 3, 2)),
        "resizing": (lambda x: (F.interpolate(x, (6, 4)), F.interpolate(x, 7)), real(1, 2, 3, 2)),
        "far erfc": (lambda x: (x + torch.arange(8)).erfc().log(), torch.tensor(0.9)),
        "whole window": (lambda x: [f(x, x.shape[2:]) for f in POOLS], real(2, 3, 4, 5)),
        "experts": (torch._grouped_mm, rows, matrices, torch.tensor([2, 2, 8], dtype=torch.int32)),
        "tiles of experts": (experts, real(100, 3), real(4, 3, 5), torch.tensor([0, 64, 65, 98])),
        "few rows": (experts, real(2, 3), real(4, 3, 5), torch.tensor([0, 1, 1, 2])),
        "stand-ins": (
            lambda *x: operators.gradient_unknown(operators.grouped_mm_fallback(*x), []),
            *(torch.randn(5, 3), torch.randn(2, 3, 4), torch.tensor([1, 4])),
        ),
        "straight through": (operators.straight_through, torch.randn(2), torch.randn(2)),
        "running statistics": (_batch_norm_step, real(4, 3, 2)),
        "heads": (lambda x, y: torch.func.functional_call(layer, y, (x, x, x)), real(3, 2, 4), own),
        "scaling": (lambda x: F.interpolate(x, scale_factor=1.5, mode="linear"), real(1, 2, 5)),
    }
