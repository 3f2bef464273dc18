"""What a tensor operation declares.

A class says all there is to say of its operation: the operands and properties, the type of the
result, its meaning in NumPy, and what makes one malformed. Building, copying, printing, parsing
and interpreting all follow from that.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, result_def

from mountain_goat.ir.operation import Op, setting_of
from mountain_goat.ir.types import Array, Type, type_of

Ints = tuple[int, ...]
_T = TypeVar("_T", bound="TensorOp")
TENSOR_OPS: list[type[TensorOp]] = []


class TensorOp(Op):
    result = result_def()

    FROM_RESULT: ClassVar[tuple[str, ...]] = ()
    """Which of "shape" and "element" the operands do not imply. These are read off the result."""
    GUARDED: ClassVar[bool] = False
    """Whether it relies on checks that come before it, and so must stay where it is."""
    VIEW: ClassVar[bool] = False
    """Whether its result may be its first operand's own memory, seen another way."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """All that it is built from but its operands, as plain values."""
        told = {name: getattr(type_of(self.result), name) for name in self.FROM_RESULT}
        return told | {name: setting_of(each) for name, each in self.properties.items()}

    @staticmethod
    def result_type(*operands: Any, **settings: Any) -> Type:
        """Infer the result's type from the operands' types."""
        raise NotImplementedError

    @staticmethod
    def meaning(*operands: Any, **settings: Any) -> Any:
        """Evaluate on NumPy arrays. Sizes in the settings come as numbers."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse operands and settings that `result_type` can make no sense of."""

    def verify_(self) -> None:
        self.check()
        self.require_result(self.result_type(*map(type_of, self.operands), **self.settings))


class Unary(TensorOp):
    input = operand_def()


def operation(declaration: type[_T]) -> type[_T]:
    defined = irdl_op_definition(declaration)
    TENSOR_OPS.append(defined)
    return defined


def wide(array: Array) -> Array:
    """Widen f32 to f64, so that a reference sum is a fair judge of any order of summing."""
    return array.astype(np.float64) if array.dtype == np.float32 else array
