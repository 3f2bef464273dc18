"""LLVM values with operators, so that generators read like the code they emit.

Python numbers and scalars are lifted to the type of the other operand. Index arithmetic folds as it
goes, so one generator serves static and run-time sizes: an `Index` is an `int` when it is known.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

if TYPE_CHECKING:
    from mountain_goat.codegen.builder import Function

_BITS = {"float": 32, "double": 64, "i64": 64, "i32": 32, "i8": 8, "i1": 1, "ptr": 64}


class LlvmType(NamedTuple):
    """An LLVM type."""

    scalar: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    @property
    def is_real(self) -> bool:
        return self.scalar in ("float", "double")

    @property
    def bits(self) -> int:
        return _BITS.get(self.scalar) or int(self.scalar[1:])

    @property
    def suffix(self) -> str:
        """As an intrinsic's name spells it."""
        name = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.scalar, self.scalar)
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    def of(self, scalar: str) -> LlvmType:
        return LlvmType(scalar, self.lanes)

    def times(self, lanes: int) -> LlvmType:
        return LlvmType(self.scalar, lanes)

    def spell(self, number: float) -> str:
        if self.is_real:
            if self.scalar == "float":
                [number] = struct.unpack("f", struct.pack("f", number))
            text = "0x" + struct.pack(">d", number).hex()
        elif self.scalar == "ptr":
            text = "null"
        else:
            half = 1 << self.bits - 1
            text = str((int(number) + half) % (2 * half) - half)
        return text if self.lanes == 1 else f"splat ({self.scalar} {text})"


I1, I8, I32, I64, PTR = map(LlvmType, ("i1", "i8", "i32", "i64", "ptr"))
FLOAT, DOUBLE = LlvmType("float"), LlvmType("double")


class Value:
    __slots__ = ("code", "name", "number", "type")

    def __init__(
        self, code: Function, type: LlvmType, name: str, number: float | None = None
    ) -> None:
        self.code = code
        self.type = type
        self.name = name
        self.number = number
        """What fills it, if it is a constant."""

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("an LLVM value is not known while generating code")

    def like(self, number: float) -> Value:
        return self.code.constant(self.type, number)

    def splat(self, lanes: int) -> Value:
        if self.type.lanes == lanes:
            return self
        type = self.type.times(lanes)
        if self.number is not None:
            return self.code.constant(type, self.number)
        one = self.code.emit(type, f"insertelement {type} poison, {self}, i64 0")
        return one.shuffle(one, [0] * lanes)

    def shuffle(self, other: Value, picks: list[int]) -> Value:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.code.emit(self.type.times(len(picks)), f"shufflevector {self}, {other}, {mask}")

    def lane(self, index: Index) -> Value:
        return self.code.emit(
            self.type.times(1), f"extractelement {self}, {self.code.index(index)}"
        )

    def with_lane(self, index: Index, value: Value) -> Value:
        return self.code.emit(self.type, f"insertelement {self}, {value}, {self.code.index(index)}")

    def cast(self, operation: str, scalar: str) -> Value:
        type = self.type.of(scalar)
        return self if type == self.type else self.code.emit(type, f"{operation} {self} to {type}")

    def select(self, chosen: Value | float, otherwise: Value | float) -> Value:
        a, b = (
            value.splat(max(value.type.lanes, self.type.lanes))
            for value in self._alike(chosen, otherwise)
        )
        return self.code.emit(a.type, f"select {self}, {a}, {b}")

    def _alike(self, *operands: Value | float) -> list[Value]:
        types = [x.type for x in operands if isinstance(x, Value)] or [I64]
        type = types[0].times(max(type.lanes for type in types))
        return [
            x.splat(type.lanes) if isinstance(x, Value) else self.code.constant(type, x)
            for x in operands
        ]

    def binary(self, whole: str, real: str, left: Value | float, right: Value | float) -> Value:
        a, b = self._alike(left, right)
        return self.code.emit(a.type, f"{real if a.type.is_real else whole} {a}, {b.name}")

    def compare(self, whole: str, real: str, other: Value | float) -> Value:
        a, b = self._alike(self, other)
        test = f"fcmp {real}" if a.type.is_real else f"icmp {whole}"
        return self.code.emit(a.type.of("i1"), f"{test} {a}, {b.name}")

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        operands = self._alike(self, *others)
        type = operands[0].type
        return self.code.call(f"llvm.{name}.{type.suffix}", type, *operands)

    def fma(self, factor: Value | float, addend: Value | float) -> Value:
        """Fused wherever the machine can: leaving that to LLVM could give one value two ways."""
        if not self.code.module.target.has_fma:
            return self * factor + addend
        return self.intrinsic("fma", factor, addend)

    def _is_neutral(self, other: Value | float, neutral: int) -> bool:
        return not self.type.is_real and isinstance(other, int) and other == neutral

    def __add__(self, other: Value | float) -> Value:
        return self if self._is_neutral(other, 0) else self.binary("add", "fadd", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return self if self._is_neutral(other, 0) else self.binary("sub", "fsub", self, other)

    def __rsub__(self, other: float) -> Value:
        return self.binary("sub", "fsub", other, self)

    def __mul__(self, other: Value | float) -> Value:
        return self if self._is_neutral(other, 1) else self.binary("mul", "fmul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Value | float) -> Value:
        return self.binary("sdiv", "fdiv", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return self.binary("sdiv", "fdiv", other, self)

    # `//`, `%` and `>>` are unsigned: they are for indices and bits.
    def __floordiv__(self, other: Index) -> Value:
        return self if self._is_neutral(other, 1) else self.binary("udiv", "", self, other)

    def __rfloordiv__(self, other: int) -> Value:
        return self.binary("udiv", "", other, self)

    def __mod__(self, other: Index) -> Value:
        return self.binary("urem", "", self, other)

    def __rshift__(self, other: Index) -> Value:
        return self.binary("lshr", "", self, other)

    def __lshift__(self, other: Index) -> Value:
        return self.binary("shl", "", self, other)

    def __and__(self, other: Index) -> Value:
        return self.binary("and", "", self, other)

    def __or__(self, other: Index) -> Value:
        return self.binary("or", "", self, other)

    def __xor__(self, other: Index) -> Value:
        return self.binary("xor", "", self, other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}") if self.type.is_real else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.type.is_real else (self < 0).select(-self, self)

    def __lt__(self, other: Value | float) -> Value:
        return self.compare("slt", "olt", other)

    def __le__(self, other: Value | float) -> Value:
        return self.compare("sle", "ole", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.compare("sgt", "ogt", other)

    def __ge__(self, other: Value | float) -> Value:
        return self.compare("sge", "oge", other)

    def equals(self, other: Value | float) -> Value:
        return self.compare("eq", "oeq", other)

    def differs(self, other: Value | float) -> Value:
        return self.compare("ne", "une", other)

    def is_nan(self) -> Value:
        return self.compare("", "uno", self)

    def any(self) -> Value:
        if self.type.lanes == 1:
            return self
        return self.code.call(f"llvm.vector.reduce.or.{self.type.suffix}", I1, self)

    # Pointers

    def at(self, index: Index, type: LlvmType = I64) -> Value:
        """The address of element `index`. A vector of indices gives a vector of addresses."""
        if isinstance(index, int) and index == 0:
            return self
        index = self.code.index(index)
        return self.code.emit(index.type.of("ptr"), f"getelementptr {type.scalar}, {self}, {index}")

    def load(self, type: LlvmType = I64, volatile: bool = False) -> Value:
        """A `volatile` load keeps stack memory from being turned into registers."""
        load = "load volatile" if volatile else "load"
        return self.code.emit(type, f"{load} {type}, {self}, align {_alignment(type)}")

    def store(self, value: Value | int) -> None:
        value = self.code.index(value)
        self.code.perform(f"store {value}, {self}, align {_alignment(value.type)}")


Index: TypeAlias = Value | int


def _alignment(type: LlvmType) -> int:
    return max(1, type.bits // 8)


def known(index: Index) -> int | None:
    return index if isinstance(index, int) else None


def least(a: Index, b: Index) -> Index:
    if isinstance(a, int):
        return min(a, b) if isinstance(b, int) else b.intrinsic("smin", a)
    return a.intrinsic("smin", b)


def most(a: Index, b: Index) -> Index:
    if isinstance(a, int):
        return max(a, b) if isinstance(b, int) else b.intrinsic("smax", a)
    return a.intrinsic("smax", b)


def dot(indices: list[Index], strides: list[Index]) -> Index:
    total: Index = 0
    for index, stride in zip(indices, strides):
        if known(index) != 0 and known(stride) != 0:
            total = total + index * stride
    return total


def unravel(flat: Index, extents: list[Index]) -> list[Index]:
    """The position along each axis of the `flat`-th element in row-major order."""
    indices: list[Index] = []
    for extent in reversed(extents[1:]):
        extent = most(extent, 1)
        quotient = flat // extent
        indices.insert(0, 0 if known(extent) == 1 else flat - quotient * extent)
        flat = quotient
    return [flat, *indices] if extents else []


_Count = TypeVar("_Count", int, Index)


def rounded(count: _Count, multiple: int) -> _Count:
    return (count + (multiple - 1)) // multiple * multiple
