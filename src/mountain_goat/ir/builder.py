"""The builder: one method per tensor operation, each of which simplifies as it goes.

No rule here changes a result's bits: `x * 1` is `x`, but `x * 0` and `x + 0` stay.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from xdsl.dialects import builtin

from mountain_goat.ir import elementwise, sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.blocks import Blocks
from mountain_goat.ir.elementwise import PRIMITIVES
from mountain_goat.ir.known import constant_of, size_of, uniform_of
from mountain_goat.ir.operation import SizeAttr, integers, word
from mountain_goat.ir.sizes import Shape, Size
from mountain_goat.ir.types import (
    BOOL,
    INT,
    Array,
    Element,
    Type,
    Value,
    attribute_of,
    element_of,
    shape_of,
    type_of,
)

_LARGEST_FOLDED = 16
"""Elements. Anything bigger is the native code's work."""
_LONGEST_SIZE = 400
"""Characters. Int arithmetic that grows past this stops being tracked as a size."""
_ELEMENTS = {np.dtype(element): element for element in Element}
_FOLDABLE = (ops.Constant, ops.Broadcast, ops.SizeOf)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class Builder(Blocks):
    # Sources

    def constant(self, array: Array) -> Value:
        return self._constant(Type(_ELEMENTS[array.dtype], array.shape), array.tobytes())

    def _constant(self, type: Type, data: bytes) -> Value:
        """Keyed on bits: 0.0 and -0.0 are different constants."""

        def properties() -> dict[str, builtin.DenseIntOrFPElementsAttr]:
            value = builtin.DenseIntOrFPElementsAttr(attribute_of(type), builtin.BytesAttr(data))
            return {"value": value}

        return self.pure(ops.Constant, (), type, data, properties)

    def full(self, number: float, element: Element, shape: Shape = ()) -> Value:
        value = self._constant(Type(element), _bits(number, math.copysign(1, number), element))
        return self.broadcast(value, shape) if shape else value

    def like(self, number: float, model: Value) -> Value:
        return self.full(number, *type_of(model))

    def size(self, size: Size) -> Value:
        if isinstance(size, int):
            return self.full((size + 2**63) % 2**64 - 2**63, INT)
        return self.pure(ops.SizeOf, (), Type(INT), size, lambda: {"value": SizeAttr(size)})

    def iota(self, length: Size) -> Value:
        return self.pure(ops.Iota, (), Type(INT, (length,)), guarded=not isinstance(length, int))

    # Elementwise operations

    def apply(self, primitive: str, *operands: Value, to: Element | None = None) -> Value:
        """A primitive on operands of one shape. `to` is the element type for `convert`."""
        element, shape = type_of(operands[-1])
        element = to or PRIMITIVES[primitive].gives or element
        if any(type(operand.owner) in _FOLDABLE for operand in operands):
            simpler = self._fold(primitive, operands, element, shape)
            if simpler is not None:
                return simpler
        return self.pure(ops.ELEMENTWISE[primitive], operands, Type(element, shape))

    def convert(self, value: Value, element: Element) -> Value:
        return value if element_of(value) is element else self.apply("convert", value, to=element)

    def _fold(
        self, primitive: str, operands: Sequence[Value], element: Element, shape: Shape
    ) -> Value | None:
        if (operand := _identity(primitive, operands, element)) is not None:
            return operand
        owners = [operand.owner for operand in operands]
        if len(small := [op.input for op in owners if isinstance(op, ops.Broadcast)]) == len(
            owners
        ):
            common = stretched([shape_of(value) for value in small])
            if common != shape:
                inner = (self.broadcast(value, common) for value in small)
                return self.broadcast(self.apply(primitive, *inner, to=element), shape)
        if len(arrays := [op.array for op in owners if isinstance(op, ops.Constant)]) == len(
            owners
        ):
            if not shape or (PRIMITIVES[primitive].exact and arrays[0].size <= _LARGEST_FOLDED):
                return self.constant(elementwise.apply(primitive, element, *arrays))
        elif not shape:
            return self._fold_sizes(primitive, operands)
        return None

    def _fold_sizes(self, primitive: str, operands: Sequence[Value]) -> Value | None:
        known = [size for value in operands if (size := size_of(value)) is not None]
        if len(known) < len(operands):
            return None
        if primitive in sizes.OPERATIONS:
            size = sizes.OPERATIONS[primitive](*known)
            small = all(abs(coefficient) < 2**63 for _, coefficient in sizes.terms(size))
            return self.size(size) if small and len(str(size)) <= _LONGEST_SIZE else None
        if primitive in _COMPARISONS and isinstance(gap := known[0] - known[1], int):
            return self.full(getattr(operator, primitive)(gap, 0), BOOL)
        return None

    # Views

    def broadcast(self, value: Value, shape: Shape) -> Value:
        element, before = type_of(value)
        if before == shape:
            return value
        if isinstance(op := value.owner, ops.Broadcast):
            value = op.input
        return self._view(ops.Broadcast, value, Type(element, shape))

    def reshape(self, value: Value, shape: Shape) -> Value:
        element, before = type_of(value)
        if before == shape:
            return value
        if (scalar := _filling(value)) is not None and shape:
            return self.broadcast(scalar, shape)
        if isinstance(op := value.owner, ops.Reshape):
            source = shape_of(op.input)
            if sizes.product(source) == sizes.product(before):
                return self.reshape(op.input, shape)
        if isinstance(op, ops.Broadcast) and not shape and not shape_of(op.input):
            return op.input
        array = constant_of(value)
        if array is not None and Type(element, shape).is_static:
            return self.constant(array.reshape([size for size in shape if isinstance(size, int)]))
        return self._view(ops.Reshape, value, Type(element, shape))

    def _view(self, kind: type[ops.Unary], value: Value, result: Type) -> Value:
        checked = not (result.is_static and type_of(value).is_static)
        return self.pure(kind, (value,), result, guarded=checked)

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        element, before = type_of(value)
        order, shape = tuple(order), tuple(before[axis] for axis in order)
        if order == tuple(range(len(order))):
            return value
        if isinstance(op := value.owner, ops.Transpose):
            return self.transpose(op.input, [op.order[axis] for axis in order])
        if (scalar := _filling(value)) is not None:
            return self.broadcast(scalar, shape)
        result = Type(element, shape)
        return self.pure(
            ops.Transpose, (value,), result, order, lambda: {"permutation": integers(order)}
        )

    def swap_last(self, value: Value) -> Value:
        rank = len(shape_of(value))
        return self.transpose(value, (*range(rank - 2), rank - 1, rank - 2))

    def slice(
        self, value: Value, starts: Sequence[Value], steps: Sequence[int], shape: Shape
    ) -> Value:
        if _is_whole(value, starts, steps, shape):
            return value
        if (scalar := _filling(value)) is not None:
            return self.broadcast(scalar, shape)
        result, key = Type(element_of(value), shape), tuple(steps)
        static = result.is_static and type_of(value).is_static
        checked = not (static and all(constant_of(start) is not None for start in starts))
        return self.pure(
            ops.Slice, (value, *starts), result, key, lambda: {"steps": integers(key)}, checked
        )

    def slice_along(
        self, value: Value, axis: int, start: Value, length: Size, step: int = 1
    ) -> Value:
        shape = shape_of(value)
        starts = [start if i == axis else self.size(0) for i in range(len(shape))]
        steps = [step if i == axis else 1 for i in range(len(shape))]
        return self.slice(value, starts, steps, (*shape[:axis], length, *shape[axis + 1 :]))

    # Operations that move or combine elements

    def update(
        self, value: Value, part: Value, starts: Sequence[Value], steps: Sequence[int]
    ) -> Value:
        if _is_whole(value, starts, steps, shape_of(part)):
            return part
        operands, key = (value, part, *starts), tuple(steps)
        return self.pure(
            ops.Update, operands, type_of(value), key, lambda: {"steps": integers(key)}, True
        )

    def gather(self, value: Value, indices: Sequence[Value]) -> Value:
        element, shape = type_of(value)
        result = Type(element, shape_of(indices[0]) + shape[len(indices) :])
        return self.pure(ops.Gather, (value, *indices), result, guarded=True)

    def scatter(self, kind: str, value: Value, updates: Value, indices: Sequence[Value]) -> Value:
        operands = (value, updates, *indices)
        return self.pure(
            ops.Scatter, operands, type_of(value), kind, lambda: {"kind": word(kind)}, True
        )

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        element, shape = type_of(parts[0])
        total = sum((shape_of(part)[axis] for part in parts[1:]), shape[axis])
        result = Type(element, (*shape[:axis], total, *shape[axis + 1 :]))
        return self.pure(ops.Concat, parts, result, axis, lambda: {"along": integers((axis,))})

    def reduce(self, kind: str, value: Value, axes: Sequence[int]) -> Value:
        element, shape = type_of(value)
        over = tuple(axis for axis in sorted(axes) if shape[axis] != 1)
        if not over:
            return value
        result = Type(element, tuple(1 if i in over else size for i, size in enumerate(shape)))
        return self.pure(
            ops.Reduce,
            (value,),
            result,
            (kind, over),
            lambda: {"kind": word(kind), "over": integers(over)},
        )

    def reduce_all(self, kind: str, value: Value) -> Value:
        return self.reshape(self.reduce(kind, value, range(len(shape_of(value)))), ())

    def matmul(self, left: Value, right: Value) -> Value:
        element, shape = type_of(left)
        result = Type(element, (*shape[:-1], shape_of(right)[-1]))
        return self.pure(ops.Matmul, (left, right), result)

    def cumsum(self, value: Value) -> Value:
        return self.pure(ops.Cumsum, (value,), type_of(value))

    def argsort(self, value: Value) -> Value:
        return self.pure(ops.Argsort, (value,), Type(INT, shape_of(value)))


@lru_cache(maxsize=1024)
def _bits(number: float, sign: float, element: Element) -> bytes:
    """The sign is an argument only so that the cache tells the zeros apart."""
    with np.errstate(over="ignore"):
        return np.array(number, element).tobytes()


def stretched(shapes: Sequence[Shape]) -> Shape:
    """The shape to which these compatible shapes broadcast."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((size for size in axis if size != 1), 1) for axis in zip(*padded))


def _filling(value: Value) -> Value | None:
    op = value.owner
    return op.input if isinstance(op, ops.Broadcast) and not shape_of(op.input) else None


def _is_whole(value: Value, starts: Sequence[Value], steps: Sequence[int], shape: Shape) -> bool:
    return (
        shape == shape_of(value)
        and all(step == 1 for step in steps)
        and all(size_of(start) == 0 for start in starts)
    )


def _identity(primitive: str, operands: Sequence[Value], element: Element) -> Value | None:
    """The operand that the operation returns unchanged, if any."""
    if primitive not in ("select", "and", "or", "add", "sub", "mul", "div"):
        return None
    if primitive == "select":
        choice = uniform_of(operands[0])
        return None if choice is None else operands[1 if choice else 2]
    left, right = operands
    for kept, other in ((left, right), (right, left))[: 1 if primitive in ("sub", "div") else 2]:
        number = uniform_of(other)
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
