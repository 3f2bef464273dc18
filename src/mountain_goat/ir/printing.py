"""Sizes, shapes and types, as the language writes them."""

from __future__ import annotations

import re

from mountain_goat.ir import sizes
from mountain_goat.ir.sizes import Shape, Size
from mountain_goat.ir.types import BOOL, INT, Type

_UNNAMED = re.compile(r"(dynamic|varying)\(.*|[a-z]+_length_\d+")


def show_size(size: Size) -> str:
    """A part that the program has no name for is a `?`."""
    text = str(size)
    unnamed = (x.text for x in sizes.atoms(size) if _UNNAMED.fullmatch(x.text))
    for name in sorted(unnamed, key=len, reverse=True):
        text = text.replace(f"({name})", "?").replace(name, "?")
    return text


def show_shape(shape: Shape) -> str:
    """4x8, as the book writes it, where that is clear; otherwise [n, 8]."""
    shown = [show_size(size) for size in shape]
    plain = len(shown) > 1 and all(text.isdigit() or text == "?" for text in shown)
    return "x".join(shown) if plain else f"[{', '.join(shown)}]"


def show_type(type: Type) -> str:
    name = {INT: "int", BOOL: "bool"}.get(type.element, "tensor")
    shown = f"{name}[{', '.join(map(show_size, type.shape))}]" if type.shape else name
    return f"{shown} in {type.format.name}" if type.format else shown
