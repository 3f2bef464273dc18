"""LLVM modules, functions with structured control flow, and values with operators, so that
generators read like the code they emit.

This writes LLVM's text directly: it is several times quicker than building llvmlite's objects,
and generating code is a large part of a cold start.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from mountain_goat.codegen.llvm_types import I1, I64, PTR, LlvmType
from mountain_goat.codegen.target import Target


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}
        self.subroutines: set[str] = set()

    def function(
        self, name: str, result: LlvmType | None, parameters: Sequence[LlvmType]
    ) -> Function:
        self.functions.append(Function(self, name, result, parameters))
        return self.functions[-1]

    def __str__(self) -> str:
        return self.text(self.functions)

    def text(self, functions: Sequence[Function]) -> str:
        """The text of a module that defines these functions, and only declares the rest. Those may
        be loaded at any distance, so all external calls go through the global offset table."""
        ours = {function.name for function in self.functions}
        declared = [text for name, text in self.declarations.items() if name not in ours]
        declared += [f"declare {f.signature}" for f in self.functions if f not in functions]
        tables = [line for function in functions for line in function.globals]
        width = self.target.vector_bytes * 8
        attributes = (
            f'attributes #0 = {{ nounwind noinline "min-legal-vector-width"="{width}" '
            f'"prefer-vector-width"="{width}" }}'
        )
        declared = [f"{text} nonlazybind" for text in declared]
        flags = '!llvm.module.flags = !{!0}\n!0 = !{i32 7, !"RtLibUseGOT", i32 1}'
        return "\n".join([*tables, *declared, *map(str, functions), attributes, flags, ""])


class Variable:
    """A mutable local: an `alloca` that SROA turns into a register."""

    def __init__(self, address: Value, type: LlvmType) -> None:
        self._address = address
        self.type = type

    @property
    def value(self) -> Value:
        return self._address.code.emit(self.type, f"load {self.type}, {self._address}")

    @value.setter
    def value(self, value: Value) -> None:
        self._address.code.perform(f"store {value}, {self._address}")


class Function:
    def __init__(
        self, module: Module, name: str, result: LlvmType | None, parameters: Sequence[LlvmType]
    ) -> None:
        self.module = module
        self.name = name
        self.arguments = [Value(self, type, f"%a{i}") for i, type in enumerate(parameters)]
        self.signature = f"{result or 'void'} @{name}({', '.join(map(str, self.arguments))})"
        self.globals: list[str] = []
        self._head = [f"define dso_local {self.signature} #0 {{", "entry:"]
        self._lines: list[str] = []
        self._count = 0

    def __str__(self) -> str:
        return "\n".join([*self._head, *self._lines, "unreachable", "}"])

    def __len__(self) -> int:
        return len(self._lines)

    # Instructions

    def emit(self, type: LlvmType, instruction: str) -> Value:
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"  {name} = {instruction}")
        return Value(self, type, name)

    def perform(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def constant(self, type: LlvmType, number: float) -> Value:
        return Value(self, type, type.literal(number), number)

    def vector(self, scalar: str, numbers: Sequence[int]) -> Value:
        entries = ", ".join(f"{scalar} {LlvmType(scalar).literal(number)}" for number in numbers)
        return Value(self, LlvmType(scalar, len(numbers)), f"<{entries}>")

    def index(self, index: Index) -> Value:
        return self.constant(I64, index) if isinstance(index, int) else index

    def address_of(self, name: str) -> Value:
        return Value(self, PTR, f"@{name}")

    def address_table(self, functions: Sequence[Function]) -> Value:
        name = f"{self.name}.table{len(self.globals)}"
        entries = ", ".join(f"ptr @{function.name}" for function in functions)
        self.globals.append(f"@{name} = private constant [{len(functions)} x ptr] [{entries}]")
        return self.address_of(name)

    def call(
        self, callee: str | Value, result: LlvmType, *arguments: Index, flags: str = ""
    ) -> Value:
        return self.emit(result, self._call(callee, str(result), arguments, flags))

    def invoke(self, callee: str | Value, *arguments: Index) -> None:
        """Call a function that returns void."""
        self.perform(self._call(callee, "void", arguments))

    def call_outlined(self, name: str, define: Callable[[Function], None], *args: Index) -> None:
        """Call a subroutine that the whole module shares. `define` writes it on first use."""
        if name not in self.module.subroutines:
            self.module.subroutines.add(name)
            subroutine = self.module.function(name, None, [self.index(x).type for x in args])
            define(subroutine)
            subroutine.leave()
        self.invoke(name, *args)

    def _call(
        self, callee: str | Value, result: str, given: Sequence[Index], flags: str = ""
    ) -> str:
        arguments = [self.index(argument) for argument in given]
        if isinstance(callee, str) and callee not in self.module.declarations:
            types = ", ".join(str(argument.type) for argument in arguments)
            self.module.declarations[callee] = f"declare {result} @{callee}({types})"
        name = f"@{callee}" if isinstance(callee, str) else callee.name
        return f"call {flags} {result} {name}({', '.join(map(str, arguments))})"

    def stack(self, type: LlvmType, count: int = 1) -> Value:
        self._count += 1
        self._head.append(f"  %v{self._count} = alloca {type}, i64 {count}")
        return Value(self, PTR, f"%v{self._count}")

    def variable(self, initial: Index) -> Variable:
        initial = self.index(initial)
        self._count += 1
        self._head.append(f"  %v{self._count} = alloca {initial.type}")
        variable = Variable(Value(self, PTR, f"%v{self._count}"), initial.type)
        variable.value = initial
        return variable

    # Control flow

    @contextmanager
    def inserting(self, position: int) -> Iterator[None]:
        """Emit at an earlier point, which `position` gives as the function's length then."""
        later, self._lines = self._lines[position:], self._lines[:position]
        yield
        self._lines += later

    def leave(self, value: Index | None = None) -> None:
        self.perform("ret void" if value is None else f"ret {self.index(value)}")
        self._start(self._label())

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        if isinstance(condition, bool):
            condition = self.constant(I1, condition)
        inside, after = self._label(), self._label()
        self._branch(condition, inside, after)
        yield
        self._jump(after)
        self._start(after)

    def either(self, condition: Value) -> Iterator[bool]:
        """Iterate over this to write both sides of a branch: True, and then False."""
        inside, otherwise, after = self._label(), self._label(), self._label()
        self._branch(condition, inside, otherwise)
        yield True
        self._jump(after)
        self._start(otherwise)
        yield False
        self._jump(after)
        self._start(after)

    @contextmanager
    def forever(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. It yields a function that emits a `break` on a condition."""
        top, after = self._label(), self._label()
        self._jump(top)
        self._start(top)
        yield lambda condition: self._branch(~condition, self._label(), after)
        self._jump(top)
        self._start(after)

    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        """Iterate over this to write a loop's body. It is written once, or never if known empty."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield from range(start, stop, step)
            return
        counter, body, after = self.variable(start), self._label(), self._label()
        self._branch(self.index(start) < stop, body, after)
        index = counter.value
        yield index
        counter.value = following = self.emit(I64, f"add nsw {index}, {step}")
        self.perform(f"br {following < stop}, label %{body}, label %{after}")
        self._start(after)

    def _label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def _jump(self, label: str) -> None:
        self.perform(f"br label %{label}")

    def _branch(self, condition: Value, then: str, otherwise: str) -> None:
        self.perform(f"br {condition}, label %{then}, label %{otherwise}")
        self._start(then)


class Value:
    """Python numbers and scalars are lifted to the type of the other operand."""

    __slots__ = ("code", "name", "number", "type")

    def __init__(
        self, code: Function, type: LlvmType, name: str, number: float | None = None
    ) -> None:
        self.code = code
        self.type = type
        self.name = name
        self.number = number
        """The number in every lane, if it is a constant."""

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
        position = self.code.index(index)
        return self.code.emit(self.type.times(1), f"extractelement {self}, {position}")

    def with_lane(self, index: Index, value: Value) -> Value:
        return self.code.emit(self.type, f"insertelement {self}, {value}, {self.code.index(index)}")

    def cast(self, operation: str, scalar: str) -> Value:
        type = self.type.of(scalar)
        return self if type == self.type else self.code.emit(type, f"{operation} {self} to {type}")

    def bitcast(self, scalar: str) -> Value:
        """The same bits, in as many lanes as they fill."""
        type = LlvmType(scalar, self.type.bits * self.type.lanes // LlvmType(scalar).bits)
        return self if type == self.type else self.code.emit(type, f"bitcast {self} to {type}")

    def subvector(self, first: int, count: int, step: int = 1) -> Value:
        return self.shuffle(self, [*range(first, first + count * step, step)])

    def reduce(self, operation: str) -> Value:
        name = f"llvm.vector.reduce.{operation}.{self.type.suffix}"
        return self.code.call(name, self.type.times(1), self)

    def select(self, chosen: Value | float, otherwise: Value | float) -> Value:
        a, b = (x.splat(max(x.type.lanes, self.type.lanes)) for x in self._unify(chosen, otherwise))
        return self.code.emit(a.type, f"select {self}, {a}, {b}")

    def _unify(self, *operands: Value | float) -> list[Value]:
        types = [x.type for x in operands if isinstance(x, Value)] or [I64]
        type = types[0].times(max(type.lanes for type in types))
        return [
            x.splat(type.lanes) if isinstance(x, Value) else self.code.constant(type, x)
            for x in operands
        ]

    def binary(
        self, on_ints: str, on_reals: str, left: Value | float, right: Value | float
    ) -> Value:
        a, b = self._unify(left, right)
        return self.code.emit(a.type, f"{on_reals if a.type.is_real else on_ints} {a}, {b.name}")

    def compare(self, on_ints: str, on_reals: str, other: Value | float) -> Value:
        a, b = self._unify(self, other)
        test = f"fcmp {on_reals}" if a.type.is_real else f"icmp {on_ints}"
        return self.code.emit(a.type.of("i1"), f"{test} {a}, {b.name}")

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        operands = self._unify(self, *others)
        type = operands[0].type
        return self.code.call(f"llvm.{name}.{type.suffix}", type, *operands)

    def fma(self, factor: Value | float, addend: Value | float) -> Value:
        """Multiply and add, fused if the target can. Were that left to LLVM, two kernels might
        round one value differently."""
        if not self.code.module.target.has_fma:
            return self * factor + addend
        return self.intrinsic("fma", factor, addend)

    def _is_identity(self, other: Value | float, identity: int) -> bool:
        return not self.type.is_real and isinstance(other, int) and other == identity

    def __add__(self, other: Value | float) -> Value:
        return self if self._is_identity(other, 0) else self.binary("add", "fadd", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return self if self._is_identity(other, 0) else self.binary("sub", "fsub", self, other)

    def __rsub__(self, other: float) -> Value:
        return self.binary("sub", "fsub", other, self)

    def __mul__(self, other: Value | float) -> Value:
        return self if self._is_identity(other, 1) else self.binary("mul", "fmul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Value | float) -> Value:
        return self.binary("sdiv", "fdiv", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return self.binary("sdiv", "fdiv", other, self)

    # `//`, `%` and `>>` are unsigned: they are for indices and bits.
    def __floordiv__(self, other: Index) -> Value:
        return self if self._is_identity(other, 1) else self.binary("udiv", "", self, other)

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

    def bit_length(self) -> Value:
        return 64 - self.code.call("llvm.ctlz.i64", I64, self, self.code.constant(I1, 0))

    def any(self) -> Value:
        return self if self.type.lanes == 1 else self.reduce("or")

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
"""An integer: an `int` if it is known at compile time, and otherwise an LLVM value."""


def _alignment(type: LlvmType) -> int:
    return max(1, type.bits // 8)
