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
    function: Callable[..., Meaning]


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
Meaning: TypeAlias = (
    "Value | Number | Flexible | Text | Function | Range | Namespace"
    " | tuple[Meaning, ...] | dict[str, Meaning] | None"
)
"""A tuple is a tuple, a record is a dict, and `none` is None."""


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
    return [leaf for _, leaf in named_leaves(meaning)]


def map_leaves(function: Callable[[Any], Any], meaning: Meaning) -> Any:
    if isinstance(meaning, tuple):
        return tuple(map_leaves(function, item) for item in meaning)
    if isinstance(meaning, dict):
        return {name: map_leaves(function, item) for name, item in meaning.items()}
    return function(meaning)


def tensors_in(meaning: Meaning) -> list[Value]:
    return [leaf for leaf in leaves(meaning) if isinstance(leaf, Tensor)]


def refilled(model: Meaning, tensors: Iterator[Value]) -> Meaning:
    """`model` with each of its tensors replaced by the next one given."""
    filled: Meaning = map_leaves(lambda x: next(tensors) if isinstance(x, Tensor) else x, model)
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


def show_tree(meaning: Meaning) -> str:
    """The type of `meaning`, as a signature writes it."""
    if isinstance(meaning, dict):
        return f"({', '.join(f'{name}: {show_tree(item)}' for name, item in meaning.items())})"
    if isinstance(meaning, tuple):
        return f"({', '.join(map(show_tree, meaning))})"
    if isinstance(meaning, Flexible):
        meaning = meaning.real
    return show_type(type_of(meaning)) if isinstance(meaning, Tensor) else describe(meaning)


def describe(meaning: Meaning) -> str:
    match meaning:
        case Number():
            return "a number"
        case Text():
            return "a string"
        case tuple():
            return f"a tuple of {counted(len(meaning), 'item')}"
        case dict():
            return f"a record of ({', '.join(meaning)})"
        case Range():
            return "a range"
        case Namespace():
            return f"the module {meaning.name}"
        case Closure() | Builtin() | Gradient():
            return "a function"
        case None:
            return "none"
    shown = show_tree(meaning)
    shown = "real" if shown == "tensor" else shown
    return f"{'an' if shown[0] == 'i' else 'a'} {shown}"
