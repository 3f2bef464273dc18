"""Names. Values, functions and types each have their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from mountain_goat.elaborate.values import Function, Meaning
from mountain_goat.syntax import tree


@dataclass(eq=False)
class Variable:
    """Anything that changes as statements run: a `var`, the random state, or a pending return."""

    value: Meaning


@dataclass(frozen=True)
class TypeAlias:
    definition: tree.Alias
    scope: Scope


@dataclass(eq=False)
class Scope:
    parent: Scope | None = None
    is_block: bool = False
    """Whether this is a pair of braces inside its parent's body, rather than a new body."""
    values: dict[str, Meaning | Variable] = field(default_factory=dict)
    functions: dict[str, Meaning] = field(default_factory=dict)
    types: dict[str, TypeAlias] = field(default_factory=dict)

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

    def type_named(self, name: str) -> TypeAlias | None:
        return next((scope.types[name] for scope in self.outward() if name in scope.types), None)

    def variables(self) -> dict[str, Variable]:
        """The vars that a statement here can assign to."""
        visible = {}
        for scope in reversed(list(self.body())):
            visible.update({n: v for n, v in scope.values.items() if isinstance(v, Variable)})
        return visible

    def bind(self, name: str, meaning: Meaning | Variable) -> None:
        self.values[name] = meaning
        if isinstance(meaning, Function):
            self.functions[name] = meaning

    def capture(self, names: Iterable[str]) -> Scope:
        """These names as they stand now, safe from any later `let`."""
        captured = Scope()
        for name in names:
            if scope := self.with_value(name):
                captured.values[name] = scope.values[name]
            if scope := self.with_function(name):
                captured.functions[name] = scope.functions[name]
            if alias := self.type_named(name):
                captured.types[name] = alias
        return captured

    def names(self) -> set[str]:
        return {name for scope in self.outward() for name in (*scope.values, *scope.functions)}
