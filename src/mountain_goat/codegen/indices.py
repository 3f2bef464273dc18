"""Index arithmetic that folds constants, so one generator serves static and run-time sizes."""

from __future__ import annotations

from typing import TypeVar

from mountain_goat.codegen.builder import Index


def known(index: Index) -> int | None:
    return index if isinstance(index, int) else None


def least(a: Index, b: Index) -> Index:
    if isinstance(a, int):
        return min(a, b) if isinstance(b, int) else b.intrinsic("smin", a)
    return a.intrinsic("smin", b)


def most(a: Index, b: Index) -> Index:
    if isinstance(a, int):
        return max(a, b) if isinstance(b, int) else b.intrinsic("smax", a)
    return a.intrinsic("smax", b)


def dot(indices: list[Index], strides: list[Index]) -> Index:
    total: Index = 0
    for index, stride in zip(indices, strides):
        if known(index) != 0 and known(stride) != 0:
            total = total + index * stride
    return total


def unravel(flat: Index, extents: list[Index]) -> list[Index]:
    """The position along each axis of the `flat`-th element in row-major order."""
    indices: list[Index] = []
    for extent in reversed(extents[1:]):
        extent = most(extent, 1)
        quotient = flat // extent
        indices.insert(0, 0 if known(extent) == 1 else flat - quotient * extent)
        flat = quotient
    return [flat, *indices] if extents else []


_Count = TypeVar("_Count", int, Index)


def round_up(count: _Count, multiple: int) -> _Count:
    return (count + (multiple - 1)) // multiple * multiple
