"""Python values as C literals. Every string from a user's program is escaped by `string`."""

import math
from collections.abc import Iterable

from mountain_goat.runtime.formatting import encoded

_PLAIN = frozenset(range(ord(" "), ord("~") + 1)) - frozenset(b'"\\?*')
"""With `?` escaped there are no trigraphs, and with `*` nothing that ends a comment."""


def string(text: str) -> str:
    return '"' + "".join(chr(b) if b in _PLAIN else f"\\{b:03o}" for b in encoded(text)) + '"'


def counted_string(text: str) -> str:
    return braces(string(text), len(encoded(text)))


def whole(number: int) -> str:
    return "INT64_MIN" if number == -(2**63) else str(int(number))


def real(number: float) -> str:
    if math.isnan(number):
        return '__builtin_nan("")'
    return number.hex().replace("inf", "__builtin_inf()")


def braces(*positional: object, **named: object) -> str:
    fields = [*map(str, positional), *(f".{name} = {value}" for name, value in named.items())]
    return "{" + ", ".join(fields) + "}"


def listed(item_type: str, items: Iterable[object], joint: str = ", ") -> str:
    """A `LIST` of `runtime/c/program.h`."""
    texts = list(map(str, items))
    if not texts:
        return braces(0, "NULL")
    return braces(len(texts), f"(const {item_type}[]){{{joint.join(texts)}}}")
