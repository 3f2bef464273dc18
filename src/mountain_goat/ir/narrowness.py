"""Which results are narrow. This is the one place that decides, as each operation is built.

A tensor starts narrow at `mg.narrow`, at a load, or as a function's argument. It stays so through
whatever only moves its elements, provided that no block of a quantised format is cut.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mountain_goat.formats import FORMATS
from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.known import polynomial_of
from mountain_goat.ir.types import Narrowness, Origin, Value, shape_of, type_of


def of_result(
    kind: type[ops.TensorOp], operands: Sequence[Value], settings: Mapping[str, Any]
) -> Narrowness | None:
    if kind is ops.Narrow:
        format = FORMATS.get(settings["format"])
        return format and Narrowness(format, Origin.NARROW)
    if not operands or not (narrow := type_of(operands[0]).narrow):
        return None
    if narrow.format.block > 1:
        return narrow if _keeps_blocks(kind, operands, settings, narrow.format.block) else None
    if kind is ops.Update or (kind is ops.Scatter and settings["kind"] == "set"):
        return common(operands[:2])
    return stacked(operands) if kind is ops.Concat else narrow if kind.VIEW else None


def common(values: Iterable[Value]) -> Narrowness | None:
    """The narrow format that all these values share, if any."""
    first, *others = (type_of(value).narrow for value in values)
    for other in others:
        first = min(first, other) if first and other and first.format == other.format else None
    return first


def stacked(values: Iterable[Value]) -> Narrowness | None:
    """The format of a tensor copied together from these. A quantised one does not survive that."""
    narrow = common(values)
    return Narrowness(narrow.format) if narrow and narrow.format.block == 1 else None


def _keeps_blocks(
    kind: type[ops.TensorOp], operands: Sequence[Value], settings: Mapping[str, Any], block: int
) -> bool:
    def is_whole(size: sizes.Size) -> bool:
        return all(coefficient % block == 0 for _, coefficient in sizes.terms(size))

    last = len(shape_of(operands[0])) - 1
    match kind:
        case ops.Gather:
            return len(operands) - 1 <= last
        case ops.Transpose:
            return bool(settings["permutation"][-1] == last)
        case ops.Reshape:
            return bool(settings["shape"]) and is_whole(settings["shape"][-1])
        case ops.Slice if settings["steps"][-1] == 1:
            return is_whole(polynomial_of(operands[-1])) and is_whole(settings["shape"][-1])
    return False
