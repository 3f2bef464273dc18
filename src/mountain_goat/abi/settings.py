"""Consts and params, and what `name=value` means for each."""

from __future__ import annotations

import re
from typing import NamedTuple, TypeAlias

from mountain_goat.diagnostics import UsageError

Scalar: TypeAlias = bool | int | float | str

_WANTED = {"int": "a whole number", "real": "a number", "bool": "true or false", "text": "text"}


class Option(NamedTuple):
    """A `const` or a `param`, which `name=value` can set."""

    name: str
    """With its module, as in `model.width`. The main file's name is its module's."""
    kind: str
    """int, real, bool or text"""
    default: Scalar | None
    """None where the program computes it from other params."""
    is_const: bool
    imported: bool

    @property
    def symbol(self) -> str:
        """Its name in sizes, and so in messages."""
        return self.name if self.imported else self.short_name

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def parse(self, given: Scalar) -> Scalar:
        text = str(given).lower() if isinstance(given, bool) else str(given)
        try:
            match self.kind:
                case "int":
                    scientific = "e" in text and "e-" not in text
                    whole = int(float(text) if scientific and float(text) % 1 == 0 else text)
                    if -(2**63) <= whole < 2**63:
                        return whole
                case "real":
                    return float(text)
                case "bool":
                    return ("false", "true").index(text.lower()) == 1
                case _:
                    return text
        except ValueError:
            pass
        message = f"{self.name} must be {_WANTED[self.kind]}, not {text!r}"
        is_real = self.kind == "int" and bool(re.fullmatch(r"[-+]?[0-9]*\.[0-9]*", text))
        help = "a setting takes reals when its default is written with a point"
        raise UsageError(message, help * is_real)
