"""What expressions and names stand for while a program is being elaborated."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from xdsl.ir import SSAValue

from mountain_goat.abi.requests import Param
from mountain_goat.diagnostics import Source
from mountain_goat.elaborate.patterns import Pattern, tuple_like
from mountain_goat.ir.types import Array, Value
from mountain_goat.syntax import tree


@dataclass(frozen=True)
class Number:
    """A bare number. A whole one keeps its exact value beside its real one, which may be -0."""

    real: float
    whole: int | None = None

    @staticmethod
    def of(value: float) -> Number:
        if isinstance(value, float):
            return Number(value)
        if value.bit_length() > 1023:
            return Number(math.inf if value > 0 else -math.inf)
        return Number(float(value), value)


@dataclass(frozen=True, eq=False)
class Flexible:
    """A bracket literal of whole numbers: ints where ints are wanted, and otherwise reals."""

    real: Value
    whole: Array


@dataclass(frozen=True, eq=False)
class Figure:
    """A tensor interpolated into a string. The spec `bytes` writes ints as raw bytes."""

    value: Value
    spec: str = ""
    tokenizer: str | None = None
    """The tokenizer that decodes it, if it holds token ids."""


class Plain(str):
    """Text from outside that happens to be known while compiling. It holds no special tokens."""


@dataclass(frozen=True)
class Text:
    parts: tuple[str | Param | Figure, ...]

    @property
    def constant(self) -> str | None:
        pieces = [part for part in self.parts if isinstance(part, str)]
        return "".join(pieces) if len(pieces) == len(self.parts) else None


@dataclass(frozen=True, eq=False)
class Closure:
    definition: tree.Def
    scope: Scope
    patterns: list[Pattern | None]
    """The type of each parameter."""
    result: Pattern | None
    variables: frozenset[str]
    """Its size variables."""
    inlined_length: int
    """Its length in tokens with every call inlined."""


@dataclass(frozen=True, eq=False)
class Builtin:
    name: str
    function: Callable[..., Meaning]


@dataclass(frozen=True, eq=False)
class Derived:
    """A function that is made from another, as `grad(f)` is."""

    of: Function
    call: Callable[[Sequence[Meaning], Mapping[str, Meaning]], Meaning]
    holds: Meaning = None
    """Any other values that it closes over."""
    keeps_types: bool = True


@dataclass(frozen=True)
class Range:
    start: Value
    stop: Value
    step: Value


@dataclass(frozen=True)
class Lines:
    path: Text | None
    """None for standard input."""
    numbered: bool = False


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer, by its name in the program's interface."""

    name: str


@dataclass(frozen=True, eq=False)
class Namespace:
    name: str
    scope: Scope
    source: Source

    @property
    def folder(self) -> str:
        """Where its own imports are looked for."""
        return os.path.dirname(self.source.location)

    @property
    def public(self) -> dict[str, Meaning]:
        """What an importer can name."""
        members = {**self.scope.functions, **self.scope.values}
        return {n: x for n, x in members.items() if n[0] != "_" and not isinstance(x, Variable)}


FAILED = Builtin("failed", print)
"""What a name stands for if its statement had an error."""

Function: TypeAlias = Closure | Builtin | Derived
Tensor = SSAValue
Meaning: TypeAlias = (
    "Value | Number | Flexible | Text | Function | Range | Lines | Vocabulary | Namespace"
    " | Reference | tuple[Meaning, ...] | dict[str, Meaning] | None"
)
"""A tuple is a tuple, a record is a dict, and `none` is None."""


@dataclass(eq=False)
class Variable:
    """Anything that changes as statements run: a `var`, the random state, or a pending return."""

    value: Meaning
    formats: Any = None
    """A tree like its value, of the name of the format that each leaf is rounded to, if any is."""
    window: Sequence[Any] = ()
    """A var parameter that was given a part of a tensor holds the whole, so that it is changed in
    place. These are the subscripts that lead to the part."""
    is_parameter: bool = False


@dataclass(frozen=True, eq=False)
class Reference:
    """A `var` argument. The callee changes `variable`, and the caller takes that back."""

    value: Meaning
    variable: Variable


@dataclass(frozen=True)
class NamedType:
    definition: tree.Alias
    scope: Scope


@dataclass(eq=False)
class Scope:
    """Values, functions and types each have names of their own."""

    parent: Scope | None = None
    is_block: bool = False
    """Whether this is a pair of braces inside its parent's body, rather than a new body."""
    values: dict[str, Meaning | Variable] = field(default_factory=dict)
    functions: dict[str, Meaning] = field(default_factory=dict)
    types: dict[str, NamedType] = field(default_factory=dict)
    current_items: dict[tree.Expression, Meaning | Variable] = field(default_factory=dict)
    """What each `t[i]` stands for, in a loop over layers whose body is elaborated once."""

    def with_item(self, node: tree.Expression) -> Scope | None:
        scope: Scope | None = self
        while scope and node not in scope.current_items:
            scope = scope.parent
        return scope

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def body(self) -> Iterator[Scope]:
        """This scope and those around it, as far as the def or file that holds it."""
        for scope in self.outward():
            yield scope
            if not scope.is_block:
                return

    def with_value(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope and name not in scope.values:
            scope = scope.parent
        return scope

    def with_function(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope and name not in scope.functions:
            scope = scope.parent
        return scope

    def type_named(self, name: str) -> NamedType | None:
        return next((scope.types[name] for scope in self.outward() if name in scope.types), None)

    def variables(self) -> dict[str, Variable]:
        """The vars that a statement here can assign to."""
        visible = {}
        for scope in reversed(list(self.body())):
            visible.update({n: v for n, v in scope.values.items() if isinstance(v, Variable)})
        return visible

    def variables_named(self, names: Container[str]) -> list[Variable]:
        """In a loop over layers, these include `t[i]`, which is the current item of the var `t`."""
        return [x for name, x in self.variables().items() if name.split("[")[0] in names]

    def bind(self, name: str, meaning: Meaning | Variable) -> None:
        self.values[name] = meaning
        if isinstance(meaning, Function):
            self.functions[name] = meaning

    def capture(self, names: Iterable[str]) -> Scope:
        """These names as they stand now, safe from any later `let`."""
        captured = Scope()
        for outer in self.outward():
            captured.current_items |= outer.current_items
        for name in names:
            if scope := self.with_value(name):
                captured.values[name] = scope.values[name]
            if scope := self.with_function(name):
                captured.functions[name] = scope.functions[name]
            if alias := self.type_named(name):
                captured.types[name] = alias
        return captured

    def inlined_length_of(self, node: tree.Def) -> int:
        callees = ((self.functions.get(name), n) for name, n in node.mentions.calls.items())
        return node.length + sum(n * f.inlined_length for f, n in callees if isinstance(f, Closure))

    def names(self) -> set[str]:
        return {name for scope in self.outward() for name in (*scope.values, *scope.functions)}


def is_tree(meaning: Meaning) -> bool:
    return isinstance(meaning, tuple | dict)


def children(meaning: Meaning) -> list[tuple[str, Meaning]]:
    if isinstance(meaning, dict):
        return list(meaning.items())
    assert isinstance(meaning, tuple)
    return [(str(index), item) for index, item in enumerate(meaning)]


def named_leaves(meaning: Meaning, path: str = "") -> Iterator[tuple[str, Meaning]]:
    if is_tree(meaning):
        for name, child in children(meaning):
            yield from named_leaves(child, f"{path}.{name}" if path else name)
    else:
        yield path, meaning


def leaves(meaning: Meaning) -> list[Meaning]:
    if isinstance(meaning, dict):
        meaning = tuple(meaning.values())
    if isinstance(meaning, tuple):
        return [leaf for part in meaning for leaf in leaves(part)]
    return [meaning]


def map_leaves(function: Callable[[Any], Any], meaning: Meaning | Pattern) -> Any:
    if isinstance(meaning, tuple):
        return tuple_like(meaning, (map_leaves(function, item) for item in meaning))
    if isinstance(meaning, dict):
        return {name: map_leaves(function, item) for name, item in meaning.items()}
    return function(meaning)


def tensors_in(meaning: Meaning) -> list[Value]:
    return [leaf for leaf in leaves(meaning) if isinstance(leaf, Tensor)]


def replace_tensors(model: Meaning, tensors: Iterator[Value]) -> Meaning:
    """`model` with each of its tensors replaced by the next one given."""
    filled: Meaning = map_leaves(lambda x: next(tensors) if isinstance(x, Tensor) else x, model)
    return filled


def parameters_of(function: Meaning) -> dict[str, Pattern | None]:
    """The types of a def's parameters, which are those of its gradient too."""
    if isinstance(function, Derived):
        inner = parameters_of(function.of)
        return inner if function.keeps_types else dict.fromkeys(inner)
    if not isinstance(function, Closure):
        return {}
    return {p.name: each for p, each in zip(function.definition.parameters, function.patterns)}
