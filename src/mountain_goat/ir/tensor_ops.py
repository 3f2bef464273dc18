"""The pure operations on tensors.

A class says all there is to say of its operation: the operands and properties, the type of the
result, its meaning in NumPy, and what makes one malformed. Building, copying, printing, parsing
and interpreting all follow from that.
"""

from __future__ import annotations

import types
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from xdsl.dialects import builtin
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)

from mountain_goat.formats import FORMATS, WRITABLE, narrowed, widened
from mountain_goat.ir import elementwise, sizes
from mountain_goat.ir.elementwise import NUMBERS, PRIMITIVES
from mountain_goat.ir.operation import Integers, Op, SizeAttr, setting_of
from mountain_goat.ir.sizes import Shape, Size, product
from mountain_goat.ir.types import (
    BOOL,
    INT,
    Array,
    Element,
    Type,
    Value,
    element_of,
    shape_of,
    type_of,
)

Ints = tuple[int, ...]
_T = TypeVar("_T", bound="TensorOp")
TENSOR_OPS: list[type[TensorOp]] = []


class TensorOp(Op):
    result = result_def()

    TOLD: ClassVar[tuple[str, ...]] = ()
    """Those of "shape" and "element" that the operands do not imply, and so are settings."""
    GUARDED: ClassVar[bool] = False
    """Whether it relies on checks that come before it, and so must stay where it is."""
    VIEW: ClassVar[bool] = False
    """Whether its result may be its first operand's own memory, seen another way."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """All that it is built from but its operands, as plain values."""
        told = {name: getattr(type_of(self.result), name) for name in self.TOLD}
        return told | {name: setting_of(each) for name, each in self.properties.items()}

    @staticmethod
    def result_type(*operands: Any, **settings: Any) -> Type:
        """From the operands' types."""
        raise NotImplementedError

    @staticmethod
    def meaning(*operands: Any, **settings: Any) -> Any:
        """From the operands as arrays. Sizes in the settings come as numbers."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse operands and settings that `result_type` can make no sense of."""

    def verify_(self) -> None:
        self.check()
        self.require_result(self.result_type(*map(type_of, self.operands), **self.settings))


def operation(declaration: type[_T]) -> type[_T]:
    defined = irdl_op_definition(declaration)
    TENSOR_OPS.append(defined)
    return defined


# Sources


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
    TOLD: ClassVar[tuple[str, ...]] = ("shape",)

    @staticmethod
    def result_type(shape: Shape) -> Type:
        return Type(INT, shape)

    @staticmethod
    def meaning(shape: Ints) -> Any:
        return np.arange(shape[0])

    def check(self) -> None:
        element, shape = type_of(self.result)
        self.require(element is INT and len(shape) == 1, "the result must be a vector of ints")


class Elementwise(TensorOp):
    """One row of `PRIMITIVES`, on operands of the result's shape."""

    inputs = var_operand_def()
    TOLD: ClassVar[tuple[str, ...]] = ("element",)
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
        element, shape = type_of(self.inputs[-1])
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


# Views


class Unary(TensorOp):
    input = operand_def()


class Reshaping(Unary):
    VIEW: ClassVar[bool] = True
    TOLD: ClassVar[tuple[str, ...]] = ("shape",)

    @staticmethod
    def result_type(x: Type, shape: Shape) -> Type:
        return Type(x.element, shape)


@operation
class Broadcast(Reshaping):
    """Add leading axes and stretch sizes of 1."""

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
        element, shape = type_of(self.operands[0])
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
    TOLD: ClassVar[tuple[str, ...]] = ("shape",)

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
    """Evenly spaced stretches of one axis, all in bounds, each laid along a new last axis."""

    name = "mg.windows"
    spacing = prop_def(Integers)
    """The axis, the step from one window to the next, and the step inside one."""
    VIEW: ClassVar[bool] = True
    TOLD: ClassVar[tuple[str, ...]] = ("shape",)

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


# Operations that move or combine elements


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
        result = _wide(x).copy()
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
        (element, shape), [axis] = parts[0], along
        total = sum((part.shape[axis] for part in parts[1:]), shape[axis])
        return Type(element, (*shape[:axis], total, *shape[axis + 1 :]))

    @staticmethod
    def meaning(*parts: Array, along: Ints) -> Any:
        return np.concatenate(parts, along[0])

    def check(self) -> None:
        element, shape = type_of(self.result)
        self.require(len(self.along) == 1 and 0 <= self.axis < len(shape), "no such axis")
        self.require(self.parts, "needs an operand")
        before, after = shape[: self.axis], shape[self.axis + 1 :]
        for part in self.parts:
            length = shape_of(part)[self.axis : self.axis + 1]
            self.require_types([part], [Type(element, before + length + after)], "the other axes")
            self.require(length, "the rank changes")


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
        return function.reduce(_wide(x), over, keepdims=True, initial=start)

    def check(self) -> None:
        element, shape = type_of(self.input)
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
        return _wide(left) @ _wide(right)

    def check(self) -> None:
        (element, left), right = type_of(self.left), shape_of(self.right)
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
        element, shape = type_of(self.input)
        self.require(element in NUMBERS and shape, "needs numbers of rank 1 or more")


@operation
class Cumsum(AlongRows):
    name = "mg.cumsum"

    @staticmethod
    def result_type(x: Type) -> Type:
        return x

    @staticmethod
    def meaning(x: Array) -> Any:
        return np.cumsum(_wide(x), -1)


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


def _wide(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype == np.float32 else array
