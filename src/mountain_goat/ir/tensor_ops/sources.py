"""Operations that give constants, sizes and positions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects import builtin
from xdsl.irdl import operand_def, prop_def

from mountain_goat.ir import sizes
from mountain_goat.ir.operation import SizeAttr
from mountain_goat.ir.sizes import Shape, Size
from mountain_goat.ir.tensor_ops.base import Ints, TensorOp, operation
from mountain_goat.ir.types import BOOL, INT, Array, Element, Type, element_of, type_of


@operation
class Constant(TensorOp):
    name = "mg.constant"
    value = prop_def(builtin.DenseIntOrFPElementsAttr)

    @property
    def array(self) -> Array:
        array: Array | None = self.__dict__.get("decoded")
        if array is None:
            element = element_of(self.result)
            stored = np.frombuffer(self.value.data.data, "uint8" if element is BOOL else element)
            array = stored.astype(element, copy=False).reshape(self.value.get_shape())
            self.__dict__["decoded"] = array
        return array

    @property
    def settings(self) -> Mapping[str, Any]:
        return {"value": self.array}

    @staticmethod
    def result_type(value: Array) -> Type:
        return Type(Element(value.dtype.name), value.shape)

    @staticmethod
    def meaning(value: Array) -> Any:
        return value

    def check(self) -> None:
        self.require(type_of(self.result).is_static, "the shape must be static")
        self.require(self.value.type == self.result.type, "the value is not of the result's type")


@operation
class SizeOf(TensorOp):
    """A size, as a rank-0 int."""

    name = "mg.size"
    value = prop_def(SizeAttr)

    @staticmethod
    def result_type(value: Size) -> Type:
        return Type(INT)

    @staticmethod
    def meaning(value: int) -> Any:
        return (value + 2**63) % 2**64 - 2**63


@operation
class BindSize(TensorOp):
    """Its operand is, from here to the end of the block, the value of a size that varies."""

    name = "mg.bind_size"
    input = operand_def()
    value = prop_def(SizeAttr)
    GUARDED: ClassVar[bool] = True

    @staticmethod
    def result_type(x: Type, value: Size) -> Type:
        return Type(INT)

    @staticmethod
    def meaning(x: Array, value: int) -> Any:
        return x

    def check(self) -> None:
        self.require_types([self.input], [Type(INT)], "the operand and a rank-0 int")
        atom = sizes.as_atom(self.value.data)
        self.require(atom and atom.function == "varying", "must bind a size that varies")


@operation
class Iota(TensorOp):
    name = "mg.iota"
    FROM_RESULT: ClassVar[tuple[str, ...]] = ("shape",)

    @staticmethod
    def result_type(shape: Shape) -> Type:
        return Type(INT, shape)

    @staticmethod
    def meaning(shape: Ints) -> Any:
        return np.arange(shape[0])

    def check(self) -> None:
        element, shape, _ = type_of(self.result)
        self.require(element is INT and len(shape) == 1, "the result must be a vector of ints")
