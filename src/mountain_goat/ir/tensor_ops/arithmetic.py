"""Operations that compute: element by element, along axes, and products."""

from __future__ import annotations

import types
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects import builtin
from xdsl.irdl import operand_def, opt_prop_def, prop_def, var_operand_def

from mountain_goat.formats import FORMATS, WRITABLE, narrowed, widened
from mountain_goat.ir import elementwise
from mountain_goat.ir.elementwise import NUMBERS, PRIMITIVES
from mountain_goat.ir.operation import Integers
from mountain_goat.ir.tensor_ops.base import Ints, TensorOp, Unary, operation, wide
from mountain_goat.ir.types import BOOL, INT, Array, Element, Type, element_of, shape_of, type_of


class Elementwise(TensorOp):
    """One row of `PRIMITIVES`, on operands of the result's shape."""

    inputs = var_operand_def()
    FROM_RESULT: ClassVar[tuple[str, ...]] = ("element",)
    PRIMITIVE: ClassVar[str]

    @property
    def primitive(self) -> str:
        return self.PRIMITIVE

    @staticmethod
    def result_type(*inputs: Type, element: Element) -> Type:
        return Type(element, inputs[-1].shape)

    @classmethod
    def meaning(cls, *inputs: Array, element: Element) -> Any:
        return elementwise.apply(cls.PRIMITIVE, element, *inputs)

    def check(self) -> None:
        row = PRIMITIVES[self.primitive]
        self.require(len(self.inputs) == row.arity, f"takes {row.arity} operands")
        element, shape, _ = type_of(self.inputs[-1])
        self.require(element in row.accepts, f"does not apply to {element}")
        expected = [Type(element, shape)] * row.arity
        if self.primitive == "select":
            expected[0] = Type(BOOL, shape)
        self.require_types(self.inputs, expected, "the operands' types")
        if self.primitive != "convert":
            self.require_result(Type(row.gives or element, shape))


def _define(primitive: str) -> type[Elementwise]:
    members = {"name": f"mg.{primitive}", "__module__": __name__}
    bare = types.new_class(primitive.title(), (Elementwise,), {}, lambda body: body.update(members))
    defined: type[Elementwise] = operation(bare)
    defined.PRIMITIVE = primitive
    return defined


ELEMENTWISE = {primitive: _define(primitive) for primitive in PRIMITIVES}


@operation
class Reduce(Unary):
    """The sum, max or min over some axes, which stay with size 1."""

    name = "mg.reduce"
    kind = prop_def(builtin.StringAttr)
    over = prop_def(Integers)

    @property
    def axes(self) -> Ints:
        return self.over.get_values()

    @staticmethod
    def result_type(x: Type, kind: str, over: Ints) -> Type:
        return Type(x.element, tuple(1 if axis in over else n for axis, n in enumerate(x.shape)))

    @staticmethod
    def meaning(x: Array, kind: str, over: Ints) -> Any:
        function = {"sum": np.add, "max": np.maximum, "min": np.minimum}[kind]
        start = identity(kind, Element(x.dtype.name))
        return function.reduce(wide(x), over, keepdims=True, initial=start)

    def check(self) -> None:
        element, shape, _ = type_of(self.input)
        kinds = ("max", "min") if element is BOOL else ("sum", "max", "min")
        self.require(self.kind.data in kinds, f"the kind must be one of {', '.join(kinds)}")
        present = [axis for axis in range(len(shape)) if axis in self.axes]
        self.require(list(self.axes) == present, "the axes must exist, and ascend")


@operation
class Matmul(TensorOp):
    """[..., m, k] by [..., k, n], with equal leading axes, or by one [k, n] for them all."""

    name = "mg.matmul"
    left = operand_def()
    right = operand_def()
    rounding = opt_prop_def(builtin.StringAttr)
    """The format to which optimised code may round the operands."""

    @staticmethod
    def result_type(left: Type, right: Type, rounding: str = "") -> Type:
        return Type(left.element, (*left.shape[:-1], right.shape[-1]))

    @staticmethod
    def meaning(left: Array, right: Array, rounding: str = "") -> Any:
        return wide(left) @ wide(right)

    def check(self) -> None:
        (element, left, _), right = type_of(self.left), shape_of(self.right)
        self.require(element in NUMBERS and element_of(self.right) is element, "bad element types")
        self.require(min(len(left), len(right)) >= 2, "the operands must have rank 2 or more")
        self.require(left[-1] == right[-2], "inner dimensions differ")
        self.require(right[:-2] in ((), left[:-2]), "the leading axes differ")


@operation
class Narrow(Unary):
    """The input, rounded to a narrow format and stored in it. "f32" only ends such storage."""

    name = "mg.narrow"
    format = prop_def(builtin.StringAttr)

    @staticmethod
    def result_type(x: Type, format: str) -> Type:
        return x

    @staticmethod
    def meaning(x: Array, format: str) -> Any:
        return x if format == "f32" else widened(narrowed(x, FORMATS[format]))

    def check(self) -> None:
        self.require(element_of(self.input).is_real, "needs reals")
        self.require(self.format.data in ("f32", *(x.name for x in WRITABLE)), "unknown format")


class AlongRows(Unary):
    def check(self) -> None:
        element, shape, _ = type_of(self.input)
        self.require(element in NUMBERS and shape, "needs numbers of rank 1 or more")


@operation
class Cumsum(AlongRows):
    name = "mg.cumsum"

    @staticmethod
    def result_type(x: Type) -> Type:
        return x

    @staticmethod
    def meaning(x: Array) -> Any:
        return np.cumsum(wide(x), -1)


@operation
class Argsort(AlongRows):
    """The stable ascending order of each row, with NaNs last."""

    name = "mg.argsort"

    @staticmethod
    def result_type(x: Type) -> Type:
        return Type(INT, x.shape)

    @staticmethod
    def meaning(x: Array) -> Any:
        return np.argsort(x, -1, stable=True)


def identity(kind: str, element: Element) -> float:
    """What a reduction gives for no elements."""
    if kind not in ("max", "min"):
        return 0
    low, high = {BOOL: (False, True), INT: (-(2**63), 2**63 - 1)}.get(element, (-np.inf, np.inf))
    return low if kind == "max" else high
