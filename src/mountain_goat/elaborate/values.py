"""What an expression can stand for while a program is being elaborated."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from xdsl.ir import SSAValue

from mountain_goat.diagnostics import counted
from mountain_goat.ir import sizes
from mountain_goat.ir.sizes import Shape, Size
from mountain_goat.ir.types import BOOL, INT, Array, Type, Value, type_of
from mountain_goat.syntax import tree

if TYPE_CHECKING:
    from mountain_goat.elaborate.patterns import Pattern
    from mountain_goat.elaborate.scopes import Scope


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


@dataclass(frozen=True)
class Setting:
    """The text of a string param, which is known only at run time."""

    name: str


@dataclass(frozen=True, eq=False)
class Figure:
    """A tensor inside a string. The spec `bytes` writes ints as raw bytes."""

    value: Value
    spec: str = ""


@dataclass(frozen=True)
class Text:
    parts: tuple[str | Setting | Figure, ...]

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
    weight: int
    """Its length in tokens with every call written out."""


@dataclass(frozen=True, eq=False)
class Builtin:
    name: str
    function: Callable[..., Thing]


@dataclass(frozen=True)
class Gradient:
    of: Function
    with_value: bool


@dataclass(frozen=True)
class Range:
    start: Value
    stop: Value
    step: Value


@dataclass(frozen=True, eq=False)
class Namespace:
    name: str
    scope: Scope


Function: TypeAlias = Closure | Builtin | Gradient
Tensor = SSAValue
Thing: TypeAlias = (
    "Value | Number | Flexible | Text | Function | Range | Namespace"
    " | tuple[Thing, ...] | dict[str, Thing] | None"
)
"""A tuple is a tuple, a record is a dict, and `none` is None."""


def is_tree(thing: Thing) -> bool:
    return isinstance(thing, tuple | dict)


def children(thing: Thing) -> list[tuple[str, Thing]]:
    if isinstance(thing, dict):
        return list(thing.items())
    assert isinstance(thing, tuple)
    return [(str(index), item) for index, item in enumerate(thing)]


def named_leaves(thing: Thing, path: str = "") -> Iterator[tuple[str, Thing]]:
    if is_tree(thing):
        for name, child in children(thing):
            yield from named_leaves(child, f"{path}.{name}" if path else name)
    else:
        yield path, thing


def leaves(thing: Thing) -> list[Thing]:
    return [leaf for _, leaf in named_leaves(thing)]


def map_leaves(function: Callable[[Any], Any], thing: Thing) -> Any:
    if isinstance(thing, tuple):
        return tuple(map_leaves(function, item) for item in thing)
    if isinstance(thing, dict):
        return {name: map_leaves(function, item) for name, item in thing.items()}
    return function(thing)


def tensors_in(thing: Thing) -> list[Value]:
    return [leaf for leaf in leaves(thing) if isinstance(leaf, Tensor)]


def refilled(model: Thing, tensors: Iterator[Value]) -> Thing:
    """`model` with each of its tensors replaced by the next one given."""
    filled: Thing = map_leaves(lambda x: next(tensors) if isinstance(x, Tensor) else x, model)
    return filled


def show_size(size: Size) -> str:
    atom = sizes.as_atom(size)
    return "?" if atom and atom.function == "dynamic" else str(size)


def show_shape(shape: Shape) -> str:
    """4x8, as the book writes it, where that is clear; otherwise [n, 8]."""
    shown = [show_size(size) for size in shape]
    plain = len(shown) > 1 and all(text.isdigit() or text == "?" for text in shown)
    return "x".join(shown) if plain else f"[{', '.join(shown)}]"


def show_type(type: Type) -> str:
    name = {INT: "int", BOOL: "bool"}.get(type.element, "tensor")
    return f"{name}[{', '.join(map(show_size, type.shape))}]" if type.shape else name


def show_tree(thing: Thing) -> str:
    """The type of `thing`, as a signature writes it."""
    if isinstance(thing, dict):
        return f"({', '.join(f'{name}: {show_tree(item)}' for name, item in thing.items())})"
    if isinstance(thing, tuple):
        return f"({', '.join(map(show_tree, thing))})"
    if isinstance(thing, Flexible):
        thing = thing.real
    return show_type(type_of(thing)) if isinstance(thing, Tensor) else describe(thing)


def describe(thing: Thing) -> str:
    match thing:
        case Number():
            return "a number"
        case Text():
            return "a string"
        case tuple():
            return f"a tuple of {counted(len(thing), 'item')}"
        case dict():
            return f"a record of ({', '.join(thing)})"
        case Range():
            return "a range"
        case Namespace():
            return f"the module {thing.name}"
        case Closure() | Builtin() | Gradient():
            return "a function"
        case None:
            return "none"
    shown = show_tree(thing)
    shown = "real" if shown == "tensor" else shown
    return f"{'an' if shown[0] == 'i' else 'a'} {shown}"
