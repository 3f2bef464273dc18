"""Peephole rewrites and constant folding, which the builder tries first. None is required.

No rule here changes a result's bits: `x * 1` is `x`, but `x * 0` and `x + 0` stay.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from mountain_goat.ir import intervals, sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.elementwise import PRIMITIVES
from mountain_goat.ir.known import size_of, splat_of
from mountain_goat.ir.sizes import Shape, Size, broadcast_shapes
from mountain_goat.ir.types import INT, Element, Type, Value, shape_of, type_of

Build = Callable[..., Value]

_LARGEST_FOLDED = 16
"""In elements. Larger constants are computed at run time."""
_LONGEST_SIZE = 400
"""Characters. Int arithmetic that grows past this stops being tracked as a size."""
_FOLDABLE = (ops.Constant, ops.Broadcast, ops.SizeOf)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_EXTREMES: dict[object, str] = {ops.ELEMENTWISE["minimum"]: "le", ops.ELEMENTWISE["maximum"]: "ge"}


def simplified(
    build: Build, kind: type[ops.TensorOp], operands: Sequence[Value], settings: Mapping[str, Any]
) -> Value | None:
    if rule := _RULES.get(kind):
        return rule(build, *operands, **settings)
    if kind in _EXTREMES and type_of(operands[0]) == Type(INT):
        for kept, other in (operands, operands[::-1]):
            if intervals.always(_EXTREMES[kind], *map(intervals.of_value, (kept, other))):
                return kept
    if any(type(x.owner) in _FOLDABLE for x in operands) and issubclass(kind, ops.Elementwise):
        return _fold(build, kind, operands, **settings)
    return None


def _size(build: Build, value: Size) -> Value | None:
    if isinstance(value, int):
        return build(ops.Constant, value=np.array(ops.SizeOf.meaning(value), INT))
    return None


def _broadcast(build: Build, x: Value, shape: Shape) -> Value | None:
    if shape_of(x) == shape:
        return x
    op = x.owner
    return build(ops.Broadcast, op.input, shape=shape) if isinstance(op, ops.Broadcast) else None


def _reshape(build: Build, x: Value, shape: Shape) -> Value | None:
    before, op = shape_of(x), x.owner
    if before == shape:
        return x
    if isinstance(op, ops.Reshape) and sizes.product(shape_of(op.input)) == sizes.product(before):
        return build(ops.Reshape, op.input, shape=shape)
    if isinstance(op, ops.Constant) and Type(INT, shape).is_static:
        return build(ops.Constant, value=op.array.reshape(cast(ops.Ints, shape)))
    return _view_of_splat(build, x, shape)


def _transpose(build: Build, x: Value, permutation: ops.Ints) -> Value | None:
    if permutation == tuple(range(len(permutation))):
        return x
    if isinstance(op := x.owner, ops.Transpose):
        return build(ops.Transpose, op.input, permutation=tuple(op.order[i] for i in permutation))
    return _view_of_splat(build, x, tuple(shape_of(x)[axis] for axis in permutation))


def _slice(build: Build, x: Value, *starts: Value, steps: ops.Ints, shape: Shape) -> Value | None:
    return x if _is_whole(x, starts, steps, shape) else _view_of_splat(build, x, shape)


def _update(build: Build, x: Value, part: Value, *starts: Value, steps: ops.Ints) -> Value | None:
    """Writing back a box of `x` of which only a part was changed is writing just that part."""
    if _is_whole(x, starts, steps, shape_of(part)):
        return part
    if not isinstance(inner := _without_units(part).owner, ops.Update):
        return None
    box, shape = _without_units(inner.input).owner, shape_of(part)
    if not isinstance(box, ops.Slice) or list(box.operands) != [x, *starts]:
        return None
    if box.settings != {"shape": shape, "steps": steps} or any(step != 1 for step in steps):
        return None
    inner_axes = list(
        zip(shape_of(inner.input), inner.starts, inner.steps.get_values(), shape_of(inner.part))
    )
    if any(length != 1 for size, _, _, length in inner_axes if size == 1):
        return None
    add, windows = ops.ELEMENTWISE["add"], (axis[1:] for axis in inner_axes if axis[0] != 1)
    axes: list[tuple[Value, int, Size]] = []
    for start, size in zip(starts, shape):
        if size == 1:
            axes.append((start, 1, 1))
        else:
            offset, step, length = next(windows)
            axes.append((build(add, start, offset, element=INT), step, length))
    corner, strides, lengths = zip(*axes)
    return build(
        ops.Update, x, build(ops.Reshape, inner.part, shape=lengths), *corner, steps=strides
    )


def _without_units(x: Value) -> Value:
    """Look through a reshape that only adds or drops axes of size 1."""
    op = x.owner
    if isinstance(op, ops.Reshape):
        before, after = ([n for n in shape_of(each) if n != 1] for each in (op.input, x))
        return op.input if before == after else x
    return x


_RULES: dict[type[ops.TensorOp], Callable[..., Value | None]] = {
    ops.SizeOf: _size,
    ops.Broadcast: _broadcast,
    ops.Reshape: _reshape,
    ops.Transpose: _transpose,
    ops.Slice: _slice,
    ops.Update: _update,
    ops.Concat: lambda build, first, *others, along: None if others else first,
}


def _view_of_splat(build: Build, x: Value, shape: Shape) -> Value | None:
    """Any view of a broadcast scalar is that scalar broadcast to the view's shape."""
    op = x.owner
    is_filled = isinstance(op, ops.Broadcast) and not shape_of(op.input)
    return build(ops.Broadcast, cast(ops.Broadcast, op).input, shape=shape) if is_filled else None


def _is_whole(value: Value, starts: Sequence[Value], steps: Sequence[int], shape: Shape) -> bool:
    return (
        shape == shape_of(value)
        and all(step == 1 for step in steps)
        and all(size_of(start) == 0 for start in starts)
    )


def _fold(
    build: Build, kind: type[ops.Elementwise], operands: Sequence[Value], element: Element
) -> Value | None:
    primitive, shape = kind.PRIMITIVE, shape_of(operands[-1])
    if (operand := _identity(primitive, operands, element)) is not None:
        return operand
    small = [op.input for x in operands if isinstance(op := x.owner, ops.Broadcast)]
    if (
        len(small) == len(operands)
        and (common := broadcast_shapes(list(map(shape_of, small)))) != shape
    ):
        inner = (build(ops.Broadcast, value, shape=common) for value in small)
        return build(ops.Broadcast, build(kind, *inner, element=element), shape=shape)
    arrays = [op.array for x in operands if isinstance(op := x.owner, ops.Constant)]
    if len(arrays) < len(operands):
        return None if shape else _fold_sizes(build, primitive, operands)
    if not shape or (PRIMITIVES[primitive].exact and arrays[0].size <= _LARGEST_FOLDED):
        return build(ops.Constant, value=kind.meaning(*arrays, element=element))
    return None


def _fold_sizes(build: Build, primitive: str, operands: Sequence[Value]) -> Value | None:
    known = [size for value in operands if (size := size_of(value)) is not None]
    if len(known) < len(operands):
        return None
    if primitive in sizes.OPERATIONS:
        size = sizes.OPERATIONS[primitive](*known)
        small = all(abs(coefficient) < 2**63 for _, coefficient in sizes.terms(size))
        return build(ops.SizeOf, value=size) if small and len(str(size)) <= _LONGEST_SIZE else None
    if primitive in _COMPARISONS and isinstance(gap := known[0] - known[1], int):
        return build(ops.Constant, value=np.array(getattr(operator, primitive)(gap, 0)))
    return None


def _identity(primitive: str, operands: Sequence[Value], element: Element) -> Value | None:
    """The operand that the operation returns unchanged, if any."""
    if primitive == "chain":
        return operands[1] if splat_of(operands[0]) == 1 else None
    if primitive not in ("select", "and", "or", "add", "sub", "mul", "div"):
        return None
    if primitive == "select":
        choice = splat_of(operands[0])
        return None if choice is None else operands[1 if choice else 2]
    left, right = operands
    for kept, other in ((left, right), (right, left))[: 1 if primitive in ("sub", "div") else 2]:
        number = splat_of(other)
        if number is None:
            continue
        if primitive in ("and", "or"):
            return kept if number == (primitive == "and") else other
        if primitive in ("mul", "div") and number == 1:
            return kept
        # Adding -0.0 and subtracting 0.0 are the forms that keep the sign of a zero.
        keeps_sign = element is INT or (math.copysign(1, number) < 0) == (primitive == "add")
        if primitive in ("add", "sub") and number == 0 and keeps_sign:
            return kept
    return None
