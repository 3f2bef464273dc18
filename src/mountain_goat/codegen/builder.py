"""LLVM modules and functions, with structured control flow.

This writes LLVM's text directly: it is several times quicker than building llvmlite's objects,
and generating code is a large part of a cold start.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mountain_goat.codegen.target import Target
from mountain_goat.codegen.values import I1, I64, PTR, Index, LlvmType, Value, known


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
        """A module that defines these functions, and only declares the others."""
        ours = {function.name for function in self.functions}
        declared = [text for name, text in self.declarations.items() if name not in ours]
        declared += [f"declare {f.signature}" for f in self.functions if f not in functions]
        tables = [line for function in functions for line in function.globals]
        width = self.target.vector_bytes * 8
        attributes = (
            f'attributes #0 = {{ nounwind noinline "min-legal-vector-width"="{width}" '
            f'"prefer-vector-width"="{width}" }}'
        )
        return "\n".join([*tables, *declared, *map(str, functions), attributes, ""])


class Variable:
    """A value that changes. LLVM keeps it in a register."""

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
        convention = "ptx_kernel " if module.target.is_gpu else ""
        self._head = [f"define dso_local {convention}{self.signature} #0 {{", "entry:"]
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
        return Value(self, type, type.spell(number), number)

    def vector(self, scalar: str, numbers: Sequence[int]) -> Value:
        entries = ", ".join(f"{scalar} {LlvmType(scalar).spell(number)}" for number in numbers)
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
        """Call a function that gives nothing."""
        self.perform(self._call(callee, "void", arguments))

    def share(self, name: str, define: Callable[[Function], None], *arguments: Index) -> None:
        """Invoke a subroutine, which `define` writes the first time that any function does so."""
        if name not in self.module.subroutines:
            self.module.subroutines.add(name)
            subroutine = self.module.function(name, None, [self.index(x).type for x in arguments])
            define(subroutine)
            subroutine.leave()
        self.invoke(name, *arguments)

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
        """An endless loop. What it gives leaves the loop if its argument is true."""
        top, after = self._label(), self._label()
        self._jump(top)
        self._start(top)
        yield lambda condition: self._branch(~condition, self._label(), after)
        self._jump(top)
        self._start(after)

    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        """Iterate over this to write a loop's body. It is written once, or never if known empty."""
        first, last = known(start), known(stop)
        if first is not None and last is not None and last - first <= step:
            yield from range(first, last, step)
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
