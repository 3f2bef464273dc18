"""The builder. `build` makes any tensor operation, and the other methods are shorthands for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.blocks import BlockBuilder
from mountain_goat.ir.elementwise import PRIMITIVES
from mountain_goat.ir.simplifying import simplified
from mountain_goat.ir.sizes import Shape, Size
from mountain_goat.ir.types import INT, Array, Element, Type, Value, element_of, shape_of, type_of


class Builder(BlockBuilder):
    def build(self, kind: type[ops.TensorOp], /, *operands: Value, **settings: Any) -> Value:
        simpler = simplified(self.build, kind, operands, settings)
        return self.pure(kind, operands, settings) if simpler is None else simpler

    # Sources

    def constant(self, array: Array) -> Value:
        return self.pure(ops.Constant, (), {"value": array})

    def full(self, number: float, element: Element, shape: Shape = ()) -> Value:
        key = (number, math.copysign(1, number), element)  # The two zeros are different constants.
        value = self._available.get(key) or self._remember(
            key, self.constant(_scalar(number, element))
        )
        return self.broadcast(value, shape) if shape else value

    def like(self, number: float, model: Value) -> Value:
        return self.full(number, element_of(model), shape_of(model))

    def zeros(self, type: Type) -> Value:
        return self.full(0, type.element, type.shape)

    def size(self, size: Size) -> Value:
        if isinstance(size, int):
            return self.full(ops.SizeOf.meaning(size), INT)
        return self.pure(ops.SizeOf, (), {"value": size})

    def iota(self, length: Size) -> Value:
        return self.build(ops.Iota, shape=(length,))

    # Elementwise operations

    def apply(self, primitive: str, *operands: Value, to: Element | None = None) -> Value:
        """A primitive on operands of one shape. `to` is the element type for `convert`."""
        element = to or PRIMITIVES[primitive].gives or element_of(operands[-1])
        return self.build(ops.ELEMENTWISE[primitive], *operands, element=element)

    def convert(self, value: Value, element: Element) -> Value:
        return value if element_of(value) is element else self.apply("convert", value, to=element)

    # Views

    def broadcast(self, value: Value, shape: Shape) -> Value:
        return self.build(ops.Broadcast, value, shape=shape)

    def reshape(self, value: Value, shape: Shape) -> Value:
        return self.build(ops.Reshape, value, shape=shape)

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        return self.build(ops.Transpose, value, permutation=tuple(order))

    def swap_last(self, value: Value) -> Value:
        rank = len(shape_of(value))
        return self.transpose(value, (*range(rank - 2), rank - 1, rank - 2))

    def slice(
        self, value: Value, starts: Sequence[Value], steps: Sequence[int], shape: Shape
    ) -> Value:
        return self.build(ops.Slice, value, *starts, shape=shape, steps=tuple(steps))

    def slice_along(
        self, value: Value, axis: int, start: Value, length: Size, step: int = 1
    ) -> Value:
        shape = shape_of(value)
        starts = [start if i == axis else self.size(0) for i in range(len(shape))]
        steps = [step if i == axis else 1 for i in range(len(shape))]
        return self.slice(value, starts, steps, (*shape[:axis], length, *shape[axis + 1 :]))

    def item(self, stack: Value, index: Value) -> Value:
        return self.reshape(self.slice_along(stack, 0, index, 1), shape_of(stack)[1:])

    # Operations that move or combine elements

    def put(self, room: Value, part: Value, *index: Value) -> Value:
        """Write `part` at the start of `room`, or of one of its items."""
        rank = len(shape_of(part))
        entry = self.reshape(part, (1,) * len(index) + shape_of(part))
        return self.update(room, entry, [*index, *[self.size(0)] * rank], [1] * (rank + len(index)))

    def update(
        self, value: Value, part: Value, starts: Sequence[Value], steps: Sequence[int]
    ) -> Value:
        return self.build(ops.Update, value, part, *starts, steps=tuple(steps))

    def gather(self, value: Value, indices: Sequence[Value]) -> Value:
        return self.build(ops.Gather, value, *indices)

    def scatter(self, kind: str, value: Value, updates: Value, indices: Sequence[Value]) -> Value:
        return self.build(ops.Scatter, value, updates, *indices, kind=kind)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.build(ops.Concat, *parts, along=(axis,))

    def reduce(self, kind: str, value: Value, axes: Sequence[int]) -> Value:
        over = tuple(axis for axis in sorted(axes) if shape_of(value)[axis] != 1)
        return self.build(ops.Reduce, value, kind=kind, over=over) if over else value

    def reduce_all(self, kind: str, value: Value) -> Value:
        return self.reshape(self.reduce(kind, value, range(len(shape_of(value)))), ())

    def matmul(self, left: Value, right: Value, may_round: bool = False) -> Value:
        return self.build(ops.Matmul, left, right, **{"rounding": "bf16"} if may_round else {})

    def widened(self, value: Value) -> Value:
        return self.build(ops.Narrow, value, format="f32") if type_of(value).narrow else value

    def cumsum(self, value: Value) -> Value:
        return self.build(ops.Cumsum, value)

    def argsort(self, value: Value) -> Value:
        return self.build(ops.Argsort, value)


def _scalar(number: float, element: Element) -> Array:
    with np.errstate(over="ignore"):
        return np.array(number, element)
