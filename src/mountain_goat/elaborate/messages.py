"""Sizes, types and values, as messages show them."""

from __future__ import annotations

from mountain_goat.diagnostics import counted
from mountain_goat.elaborate.values import (
    Builtin,
    Closure,
    Derived,
    Flexible,
    Lines,
    Meaning,
    Namespace,
    Number,
    Range,
    Tensor,
    Text,
    Vocabulary,
)
from mountain_goat.files import visible
from mountain_goat.ir.printing import show_type
from mountain_goat.ir.types import type_of


def show_tree(meaning: Meaning) -> str:
    """The type of `meaning`, as a signature writes it."""
    if isinstance(meaning, dict):
        fields = (f"{visible(name)}: {show_tree(item)}" for name, item in meaning.items())
        return f"({', '.join(fields)})"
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
            return f"a record of ({visible(', '.join(meaning))})"
        case Range():
            return "a range"
        case Lines():
            return "lines of text"
        case Vocabulary():
            return "a tokenizer"
        case Namespace():
            return f"the module {meaning.name}"
        case Closure() | Builtin() | Derived():
            return "a function"
        case None:
            return "none"
    shown = show_tree(meaning)
    shown = "real" if shown == "tensor" else shown
    return f"{'an' if shown[0] == 'i' else 'a'} {shown}"
