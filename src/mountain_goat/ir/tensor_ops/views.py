"""Operations that see their operand another way, and move nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from xdsl.irdl import operand_def, prop_def, var_operand_def

from mountain_goat.ir.operation import Integers
from mountain_goat.ir.sizes import Shape, product
from mountain_goat.ir.tensor_ops.base import Ints, TensorOp, Unary, operation
from mountain_goat.ir.types import INT, Array, Type, Value, element_of, shape_of, type_of


class Reshaping(Unary):
    VIEW: ClassVar[bool] = True
    FROM_RESULT: ClassVar[tuple[str, ...]] = ("shape",)

    @staticmethod
    def result_type(x: Type, shape: Shape) -> Type:
        return Type(x.element, shape)


@operation
class Broadcast(Reshaping):
    """Add leading axes and expand sizes of 1."""

    name = "mg.broadcast"

    @staticmethod
    def meaning(x: Array, shape: Ints) -> Any:
        return np.broadcast_to(x, shape)

    def check(self) -> None:
        small, large = shape_of(self.input), shape_of(self.result)
        fits = all(a in (1, b) for a, b in zip(reversed(small), reversed(large)))
        self.require(fits and len(small) <= len(large), "only a size of 1 can be stretched")


@operation
class Reshape(Reshaping):
    """The same elements in row-major order. Where symbolic counts differ, a check comes first."""

    name = "mg.reshape"

    @staticmethod
    def meaning(x: Array, shape: Ints) -> Any:
        return x.reshape(shape)

    def check(self) -> None:
        gap = product(shape_of(self.input)) - product(shape_of(self.result))
        self.require(gap == 0 or not isinstance(gap, int), "the number of elements changes")


@operation
class Transpose(Unary):
    """Axis i of the result is axis `permutation[i]` of the input."""

    name = "mg.transpose"
    permutation = prop_def(Integers)
    VIEW: ClassVar[bool] = True

    @property
    def order(self) -> Ints:
        return self.permutation.get_values()

    @staticmethod
    def result_type(x: Type, permutation: Ints) -> Type:
        return Type(x.element, tuple(x.shape[axis] for axis in permutation))

    @staticmethod
    def meaning(x: Array, permutation: Ints) -> Any:
        return x.transpose(permutation)

    def check(self) -> None:
        axes = list(range(len(shape_of(self.input))))
        self.require(sorted(self.order) == axes, "not a permutation of the axes")


class Window(TensorOp):
    """An operation on an evenly spaced box of its input. The box is in bounds."""

    steps = prop_def(Integers)

    @staticmethod
    def box(starts: tuple[Array, ...], steps: Ints, shape: Ints) -> tuple[Array, ...]:
        return np.ix_(*(at + step * np.arange(n) for at, step, n in zip(starts, steps, shape)))

    def check_window(self, starts: tuple[Value, ...], box: Value) -> None:
        element, shape, _ = type_of(self.operands[0])
        self.require_types(starts, [Type(INT)] * len(shape), "the starts and the axes")
        steps = self.steps.get_values()
        self.require(len(steps) == len(shape) and all(steps), "needs a non-zero step per axis")
        self.require(element_of(box) is element, "the element type changes")
        self.require(len(shape_of(box)) == len(shape), "the rank changes")


@operation
class Slice(Window):
    name = "mg.slice"
    input = operand_def()
    starts = var_operand_def()
    VIEW: ClassVar[bool] = True
    FROM_RESULT: ClassVar[tuple[str, ...]] = ("shape",)

    @staticmethod
    def result_type(x: Type, *starts: Type, steps: Ints, shape: Shape) -> Type:
        return Type(x.element, shape)

    @staticmethod
    def meaning(x: Array, *starts: Array, steps: Ints, shape: Ints) -> Any:
        return x[Window.box(starts, steps, shape)]

    def check(self) -> None:
        self.check_window(self.starts, self.result)


@operation
class Windows(Unary):
    """Sliding windows along one axis, all in bounds, each laid along a new last axis."""

    name = "mg.windows"
    spacing = prop_def(Integers)
    """The axis, the step from one window to the next, and the step inside one."""
    VIEW: ClassVar[bool] = True
    FROM_RESULT: ClassVar[tuple[str, ...]] = ("shape",)

    @staticmethod
    def result_type(x: Type, spacing: Ints, shape: Shape) -> Type:
        return Type(x.element, shape)

    @staticmethod
    def meaning(x: Array, spacing: Ints, shape: Ints) -> Any:
        axis, step, dilation = spacing
        places = np.arange(shape[axis])[:, None] * step + np.arange(shape[-1]) * dilation
        return np.moveaxis(np.take(x, places, axis), axis + 1, -1)

    def check(self) -> None:
        rank, spacing = len(shape_of(self.input)), self.spacing.get_values()
        self.require(len(shape_of(self.result)) == rank + 1, "the result needs one more axis")
        self.require(len(spacing) == 3 and spacing[0] in range(rank), "no such axis")


def inverse_permutation(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
