"""The pure operations on tensors. Each verifier is the operation's shape rule."""

from __future__ import annotations

import types

import numpy as np
from xdsl.dialects import builtin
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, var_operand_def

from mountain_goat.ir.elementwise import NUMBERS, PRIMITIVES
from mountain_goat.ir.operation import Integers, Op, SizeAttr
from mountain_goat.ir.sizes import Size, product
from mountain_goat.ir.types import BOOL, INT, Array, Type, Value, element_of, shape_of, type_of


class TensorOp(Op):
    result = result_def()


@irdl_op_definition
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

    def verify_(self) -> None:
        self.require(type_of(self.result).is_static, "the shape must be static")
        self.require(self.value.type == self.result.type, "the value is not of the result's type")


@irdl_op_definition
class SizeOf(TensorOp):
    """A size, as a rank-0 int."""

    name = "mg.size"
    value = prop_def(SizeAttr)

    def verify_(self) -> None:
        self.require_result(Type(INT))


@irdl_op_definition
class Iota(TensorOp):
    name = "mg.iota"

    def verify_(self) -> None:
        element, shape = type_of(self.result)
        self.require(element is INT and len(shape) == 1, "the result must be a vector of ints")


class Elementwise(TensorOp):
    """One row of `PRIMITIVES`, on operands of the result's shape."""

    inputs = var_operand_def()

    @property
    def primitive(self) -> str:
        return self.name.removeprefix("mg.")

    def verify_(self) -> None:
        row = PRIMITIVES[self.primitive]
        self.require(len(self.inputs) == row.arity, f"takes {row.arity} operands")
        element, shape = type_of(self.inputs[-1])
        self.require(element in row.accepts, f"does not apply to {element}")
        expected = [Type(element, shape)] * row.arity
        if self.primitive == "select":
            expected[0] = Type(BOOL, shape)
        self.require_types(self.inputs, expected, "the operands' types")
        gives = element_of(self.result) if self.primitive == "convert" else row.gives or element
        self.require_result(Type(gives, shape))


def _define(primitive: str) -> type[Elementwise]:
    members = {"name": f"mg.{primitive}", "__module__": __name__}
    bare = types.new_class(primitive.title(), (Elementwise,), {}, lambda body: body.update(members))
    return irdl_op_definition(bare)


ELEMENTWISE = {primitive: _define(primitive) for primitive in PRIMITIVES}


class Unary(TensorOp):
    input = operand_def()


@irdl_op_definition
class Broadcast(Unary):
    """Add leading axes and stretch sizes of 1."""

    name = "mg.broadcast"

    def verify_(self) -> None:
        (element, small), large = type_of(self.input), shape_of(self.result)
        fits = all(a in (1, b) for a, b in zip(reversed(small), reversed(large)))
        self.require(fits and len(small) <= len(large), "only a size of 1 can be stretched")
        self.require_result(Type(element, large))


@irdl_op_definition
class Reshape(Unary):
    """The same elements in row-major order. Where symbolic counts differ, a check comes first."""

    name = "mg.reshape"

    def verify_(self) -> None:
        (element, before), after = type_of(self.input), shape_of(self.result)
        gap = product(before) - product(after)
        self.require(gap == 0 or not isinstance(gap, int), "the number of elements changes")
        self.require_result(Type(element, after))


@irdl_op_definition
class Transpose(Unary):
    """Axis i of the result is axis `permutation[i]` of the input."""

    name = "mg.transpose"
    permutation = prop_def(Integers)

    @property
    def order(self) -> tuple[int, ...]:
        return self.permutation.get_values()

    def verify_(self) -> None:
        element, shape = type_of(self.input)
        self.require(sorted(self.order) == list(range(len(shape))), "not a permutation of the axes")
        self.require_result(Type(element, tuple(shape[axis] for axis in self.order)))


class Window(TensorOp):
    """An operation on an evenly spaced box of its input. The box is in bounds."""

    steps = prop_def(Integers)

    def verify_window(self, starts: tuple[Value, ...], box: Value) -> None:
        element, shape = type_of(self.operands[0])
        self.require_types(starts, [Type(INT)] * len(shape), "the starts and the axes")
        steps = self.steps.get_values()
        self.require(len(steps) == len(shape) and all(steps), "needs a non-zero step per axis")
        self.require(element_of(box) is element, "the element type changes")
        self.require(len(shape_of(box)) == len(shape), "the rank changes")


@irdl_op_definition
class Slice(Window):
    name = "mg.slice"
    input = operand_def()
    starts = var_operand_def()

    def verify_(self) -> None:
        self.verify_window(self.starts, self.result)


@irdl_op_definition
class Update(Window):
    """The input with one box replaced."""

    name = "mg.update"
    input = operand_def()
    part = operand_def()
    starts = var_operand_def()

    def verify_(self) -> None:
        self.verify_window(self.starts, self.part)
        self.require_result(type_of(self.input))


class Indexed(TensorOp):
    """An operation on the entries that int tensors pick along the leading axes, all in bounds."""

    def picked_type(self, indices: tuple[Value, ...]) -> Type:
        element, shape = type_of(self.operands[0])
        self.require(0 < len(indices) <= len(shape), "needs between one index and one per axis")
        outer = shape_of(indices[0])
        self.require_types(indices, [Type(INT, outer)] * len(indices), "the indices' types")
        return Type(element, outer + shape[len(indices) :])


@irdl_op_definition
class Gather(Indexed):
    name = "mg.gather"
    input = operand_def()
    indices = var_operand_def()

    def verify_(self) -> None:
        self.require_result(self.picked_type(self.indices))


@irdl_op_definition
class Scatter(Indexed):
    """The input with picked entries replaced (the last write wins) or added to."""

    name = "mg.scatter"
    input = operand_def()
    updates = operand_def()
    indices = var_operand_def()
    kind = prop_def(builtin.StringAttr)

    def verify_(self) -> None:
        self.require(self.kind.data in ("set", "add"), "the kind must be set or add")
        self.require_types([self.updates], [self.picked_type(self.indices)], "updates and indices")
        self.require_result(type_of(self.input))


@irdl_op_definition
class Concat(TensorOp):
    name = "mg.concat"
    parts = var_operand_def()
    along = prop_def(Integers)

    @property
    def axis(self) -> int:
        return self.along.get_values()[0]

    def verify_(self) -> None:
        element, shape = type_of(self.result)
        self.require(len(self.along) == 1 and 0 <= self.axis < len(shape), "no such axis")
        self.require(self.parts, "needs an operand")
        before, after = shape[: self.axis], shape[self.axis + 1 :]
        total: Size = 0
        for part in self.parts:
            length = shape_of(part)[self.axis : self.axis + 1]
            self.require_types([part], [Type(element, before + length + after)], "the other axes")
            self.require(length, "the rank changes")
            total = total + length[0]
        self.require_result(Type(element, (*before, total, *after)))


@irdl_op_definition
class Reduce(Unary):
    """The sum, max or min over some axes, which stay with size 1."""

    name = "mg.reduce"
    kind = prop_def(builtin.StringAttr)
    over = prop_def(Integers)

    @property
    def axes(self) -> tuple[int, ...]:
        return self.over.get_values()

    def verify_(self) -> None:
        element, shape = type_of(self.input)
        kinds = ("max", "min") if element is BOOL else ("sum", "max", "min")
        self.require(self.kind.data in kinds, f"the kind must be one of {', '.join(kinds)}")
        present = [axis for axis in range(len(shape)) if axis in self.axes]
        self.require(list(self.axes) == present, "the axes must exist, and ascend")
        kept = (1 if axis in self.axes else size for axis, size in enumerate(shape))
        self.require_result(Type(element, tuple(kept)))


@irdl_op_definition
class Matmul(TensorOp):
    """[..., m, k] by [..., k, n], with equal leading axes, or by one [k, n] for them all."""

    name = "mg.matmul"
    left = operand_def()
    right = operand_def()

    def verify_(self) -> None:
        (element, left), right = type_of(self.left), shape_of(self.right)
        self.require(element in NUMBERS and element_of(self.right) is element, "bad element types")
        self.require(min(len(left), len(right)) >= 2, "the operands must have rank 2 or more")
        self.require(left[-1] == right[-2], "inner dimensions differ")
        self.require(right[:-2] in ((), left[:-2]), "the leading axes differ")
        self.require_result(Type(element, (*left[:-1], right[-1])))


class AlongRows(Unary):
    def verify_(self) -> None:
        element, shape = type_of(self.input)
        self.require(element in NUMBERS and shape, "needs numbers of rank 1 or more")
        self.require_result(Type(INT if isinstance(self, Argsort) else element, shape))


@irdl_op_definition
class Cumsum(AlongRows):
    name = "mg.cumsum"


@irdl_op_definition
class Argsort(AlongRows):
    """The stable ascending order of each row, with NaNs last."""

    name = "mg.argsort"


TENSOR_OPS: list[type[Op]] = [
    Constant, SizeOf, Iota, *ELEMENTWISE.values(), Broadcast, Reshape, Transpose, Slice, Update,
    Gather, Scatter, Concat, Reduce, Matmul, Cumsum, Argsort,
]  # fmt: skip
