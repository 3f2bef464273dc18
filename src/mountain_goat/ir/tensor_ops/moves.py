"""Operations that pick, replace or join elements."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from xdsl.dialects import builtin
from xdsl.irdl import operand_def, prop_def, var_operand_def

from mountain_goat.ir.operation import Integers
from mountain_goat.ir.tensor_ops.base import Ints, TensorOp, operation, wide
from mountain_goat.ir.tensor_ops.views import Window
from mountain_goat.ir.types import INT, Array, Type, Value, shape_of, type_of


@operation
class Update(Window):
    """The input with one box replaced."""

    name = "mg.update"
    input = operand_def()
    part = operand_def()
    starts = var_operand_def()
    GUARDED: ClassVar[bool] = True

    @staticmethod
    def result_type(x: Type, *others: Type, steps: Ints) -> Type:
        return x

    @staticmethod
    def meaning(x: Array, part: Array, *starts: Array, steps: Ints) -> Any:
        result = x.copy()
        result[Window.box(starts, steps, part.shape)] = part
        return result

    def check(self) -> None:
        self.check_window(self.starts, self.part)


class Indexed(TensorOp):
    """An operation on the entries that int tensors pick along the leading axes, all in bounds."""

    GUARDED: ClassVar[bool] = True

    def check_indices(self, indices: tuple[Value, ...]) -> None:
        rank = len(shape_of(self.operands[0]))
        self.require(0 < len(indices) <= rank, "needs between one index and one per axis")
        alike = [Type(INT, shape_of(indices[0]))] * len(indices)
        self.require_types(indices, alike, "the indices' types")


@operation
class Gather(Indexed):
    name = "mg.gather"
    input = operand_def()
    indices = var_operand_def()

    @staticmethod
    def result_type(x: Type, *indices: Type) -> Type:
        return Type(x.element, indices[0].shape + x.shape[len(indices) :])

    @staticmethod
    def meaning(x: Array, *indices: Array) -> Any:
        return x[indices]

    def check(self) -> None:
        self.check_indices(self.indices)


@operation
class Scatter(Indexed):
    """The input with picked entries replaced (the last write wins) or added to."""

    name = "mg.scatter"
    input = operand_def()
    updates = operand_def()
    indices = var_operand_def()
    kind = prop_def(builtin.StringAttr)

    @staticmethod
    def result_type(x: Type, *others: Type, kind: str) -> Type:
        return x

    @staticmethod
    def meaning(x: Array, updates: Array, *indices: Array, kind: str) -> Any:
        result = wide(x).copy()
        if kind == "add":
            np.add.at(result, indices, updates)
        else:
            for at in np.ndindex(indices[0].shape):
                result[tuple(index[at] for index in indices)] = updates[at]
        return result

    def check(self) -> None:
        self.require(self.kind.data in ("set", "add"), "the kind must be set or add")
        self.check_indices(self.indices)
        picked = Gather.result_type(*map(type_of, (self.input, *self.indices)))
        self.require_types([self.updates], [picked], "updates and indices")


@operation
class Concat(TensorOp):
    name = "mg.concat"
    parts = var_operand_def()
    along = prop_def(Integers)

    @property
    def axis(self) -> int:
        return self.along.get_values()[0]

    @staticmethod
    def result_type(*parts: Type, along: Ints) -> Type:
        (element, shape, _), [axis] = parts[0], along
        total = sum((part.shape[axis] for part in parts[1:]), shape[axis])
        return Type(element, (*shape[:axis], total, *shape[axis + 1 :]))

    @staticmethod
    def meaning(*parts: Array, along: Ints) -> Any:
        return np.concatenate(parts, along[0])

    def check(self) -> None:
        element, shape, _ = type_of(self.result)
        self.require(len(self.along) == 1 and 0 <= self.axis < len(shape), "no such axis")
        self.require(self.parts, "needs an operand")
        before, after = shape[: self.axis], shape[self.axis + 1 :]
        for part in self.parts:
            length = shape_of(part)[self.axis : self.axis + 1]
            self.require_types([part], [Type(element, before + length + after)], "the other axes")
            self.require(length, "the rank changes")
