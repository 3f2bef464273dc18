"""Cutting one kernel into equal blocks along its leading axes, or along the axis that it sums."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from mountain_goat.ir import sizes
from mountain_goat.ir.sizes import Size
from mountain_goat.schedule.kernels import BLOCK, Fold, Form, Kernel, Reduction

_Digits = list[tuple[int, Size]]
"""How a block's number moves an access: for each of its digits, the radix and the stride."""


class Split(NamedTuple):
    kernel: Kernel
    """The kernel for the first block."""
    offsets: tuple[Size, ...]
    """How much further each access starts in the block whose number is `BLOCK`."""
    summed: int | None
    """The access through which each block gives a partial sum, if the cut is across a sum."""


@lru_cache(maxsize=4096)
def splits(kernel: Kernel, blocks: int) -> list[Split]:
    """The ways to cut it. Which of them suits its neighbours depends on their memory."""
    shape, result = kernel.shape, kernel.written[-1]
    ways = []
    if kernel.has_blocks:
        return []
    if kernel.form is Form.COLUMNS:
        kept, last = len(shape) - kernel.reduced - 1, kernel.body[-1]
        adds = isinstance(last, Reduction) and last.kind in (Fold.SUM, Fold.DOT)
        if kept or (adds and last.element.is_real):
            ways.append(_along(kernel, blocks, kept or kernel.reduced, None if kept else result))
    elif kernel.form is not Form.SCATTER:
        # Every block would store a value of the whole row, and so repeat an update in place.
        by_row = kernel.reduces or any(kernel.strides[each][-1] == 0 for each in kernel.written)
        is_flat = kernel.form is Form.ROWS and len(shape) == 1 and not by_row
        ways.append(_along(kernel, blocks, len(shape) - 1 + is_flat, None))
    if kernel.factors and len(shape) == 2 and not kernel.stores:
        ways.append(_across_depth(kernel, blocks, result))
    return [way for way in ways if way]


def _along(kernel: Kernel, blocks: int, axes: int, summed: int | None) -> Split | None:
    shape, left = list(kernel.shape), blocks
    digits: list[_Digits] = [[] for _ in kernel.strides]
    for axis, size in enumerate(shape[:axes]):
        radix = size if isinstance(size, int) and size and left % size == 0 else left
        part = _share(size, radix)
        if part is None:
            return None
        shape[axis], left = part, left // radix
        for each, strides in zip(digits, kernel.strides):
            each.append((radix, strides[axis] * part))
    if left > 1 or (summed is not None and sizes.product(shape[:axes]) == 1):
        return None
    return Split(kernel._replace(shape=tuple(shape)), tuple(map(_offset, digits)), summed)


def _across_depth(kernel: Kernel, blocks: int, result: int) -> Split | None:
    factors = kernel.factors
    assert factors
    if (depth := _share(factors.depth, blocks)) is None:
        return None
    steps = {factors.left: factors.left_step, factors.right: factors.right_step}
    offsets = tuple(BLOCK * depth * steps.get(index, 0) for index in range(len(kernel.accesses)))
    return Split(kernel._replace(factors=factors._replace(depth=depth)), offsets, result)


def _share(size: Size, blocks: int) -> Size | None:
    divides = all(coefficient % blocks == 0 for _, coefficient in sizes.terms(size))
    return sizes.floordiv(size, blocks) if divides else None


def _offset(digits: _Digits) -> Size:
    """Where the strides are those of one dense axis, the terms cancel to a multiple of `BLOCK`."""
    total: Size = 0
    below, count = 1, math.prod(radix for radix, _ in digits)
    for radix, stride in reversed(digits):
        above = sizes.floordiv(BLOCK, below * radix) if below * radix < count else 0
        if radix > 1:
            total = total + (sizes.floordiv(BLOCK, below) - above * radix) * stride
        below *= radix
    return total
