"""Expressions of Mountain Goat source, built with Python's operators."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import sympy
import torch

Size = Any
"""An int, or a SymPy expression in the sizes that vary."""
LOOSE, OR, AND, NOT, COMPARISON, SUM, PRODUCT, MINUS, POWER, ATOM = range(10)


class Lacking(Exception):
    """There is no translation. The message says of what, unless it is the operation itself."""


def _infix(left: Any, symbol: str, right: Any, level: int) -> Code:
    groups_left = level not in (POWER, COMPARISON)
    a, b = _within(left, level + (not groups_left)), _within(right, level + 1)
    return Code(f"{a} {symbol} {b}", level)


def _binary(symbol: str, level: int) -> tuple[Callable[[Code, Any], Code], ...]:
    """The methods for an operator, with this code on its left and on its right."""
    return lambda a, b: _infix(a, symbol, b, level), lambda b, a: _infix(a, symbol, b, level)


@dataclass(frozen=True)
class Code:
    text: str
    level: int = ATOM
    """How tightly it binds."""

    __add__, __radd__ = _binary("+", SUM)
    __sub__, __rsub__ = _binary("-", SUM)
    __mul__, __rmul__ = _binary("*", PRODUCT)
    __truediv__, __rtruediv__ = _binary("/", PRODUCT)
    __floordiv__, __rfloordiv__ = _binary("//", PRODUCT)
    __mod__, __rmod__ = _binary("%", PRODUCT)
    __matmul__, __rmatmul__ = _binary("@", PRODUCT)
    __pow__, __rpow__ = _binary("**", POWER)
    __and__, __rand__ = _binary("and", AND)
    __or__, __ror__ = _binary("or", OR)

    @property
    def is_atom(self) -> bool:
        return self.level == ATOM

    def __neg__(self) -> Code:
        return Code(f"-{_within(self, POWER)}", MINUS)

    def __invert__(self) -> Code:
        return Code(f"not {_within(self, NOT)}", NOT)

    def __getitem__(self, index: Any) -> Code:
        items = list(index) if isinstance(index, tuple) else [index]
        while items and isinstance(items[-1], slice) and items[-1] == slice(None):
            items.pop()
        return Code(f"{_within(self, ATOM)}[{', '.join(map(_index, items))}]") if items else self

    def field(self, name: str) -> Code:
        """A name that is no identifier goes in a string, where it stays text."""
        if re.fullmatch(r"0|[1-9][0-9]{0,8}", name):
            return self[int(name)]
        return Code(f"{_within(self, ATOM)}.{name}") if is_identifier(name) else self[name]


class Type(NamedTuple):
    shape: tuple[Size, ...]
    dtype: torch.dtype

    @property
    def kind(self) -> str:
        """Which of the language's types holds it."""
        return kind_of(self.dtype)


@dataclass(frozen=True, kw_only=True)
class Term(Code):
    """Code for a tensor."""

    shape: tuple[Size, ...]
    dtype: torch.dtype
    owner: tuple[Code, str] | None = None
    """If it is a weight: its module's record, and its name there."""
    is_natural: bool = False
    """Whether its elements are known to be ints from 0 up."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def kind(self) -> str:
        return kind_of(self.dtype)


def typed(code: Code, shape: Iterable[Size], dtype: torch.dtype) -> Term:
    return Term(code.text, code.level, shape=tuple(shape), dtype=dtype)


def kind_of(dtype: torch.dtype) -> str:
    return "tensor" if dtype.is_floating_point else "bool" if dtype == torch.bool else "int"


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def compare(left: Any, symbol: str, right: Any) -> Code:
    return _infix(left, symbol, right, COMPARISON)


def call(function: str, /, *arguments: Any, **named: Any) -> Code:
    """Named arguments that are None are left out."""
    more = (f"{name} = {literal(x).text}" for name, x in named.items() if x is not None)
    return Code(f"{function}({', '.join([*(literal(x).text for x in arguments), *more])})")


def function(body: Callable[[Code], Code]) -> Code:
    return Code(f"each => {body(Code('each')).text}", LOOSE)


def literal(x: Any) -> Code:
    match x:
        case Code():
            return x
        case None | bool():
            return Code(str(x).lower())
        case int() if x == -(2**63):  # Its negation is no int.
            return literal(x + 1) - 1
        case int() | float() if math.copysign(1, x) < 0 and x == x:
            return -literal(-x)
        case float() if not math.isfinite(x):
            return Code("inf") if x == x else Code("inf") - Code("inf")
        case int() | float():
            return Code(repr(x))
        case str():
            escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "{": "{{", "}": "}}"}
            return Code(f'"{x.translate(str.maketrans(escapes))}"')
        case tuple() | list():
            return Code(f"({', '.join(literal(y).text for y in x)}{',' * (len(x) == 1)})")
        case dict() if all(isinstance(name, str) and is_identifier(name) for name in x):
            return Code(f"({', '.join(f'{k} = {literal(y).text}' for k, y in x.items())})")
        case dict():
            return call("record", [str(name) for name in x], list(x.values()))
        case sympy.Basic():
            return _symbolic(x)
    raise Lacking(f"a {type(x).__name__}")


def _within(x: Any, level: int) -> str:
    code = literal(x)
    return code.text if code.level >= level else f"({code.text})"


def _index(item: Any) -> str:
    if not isinstance(item, slice):
        return "..." if item is ... else literal(item).text
    parts = item.start, item.stop, *[item.step] * (item.step not in (None, 1))
    return ":".join("" if x is None else literal(x).text for x in parts)


def _sum(*terms: Code) -> Code:
    """With the names first, then the numbers, and last what is taken away."""
    total, *rest = sorted(terms, key=lambda x: (x.text[0] == "-", x.text[0].isdigit()))
    for x in rest:
        is_negative = x.text[0] == "-"
        total = total - Code(x.text[1:].removeprefix("1 * "), x.level) if is_negative else total + x
    return total


_SYMBOLIC: dict[str, Callable[..., Code]] = {
    "Add": _sum,
    "Mul": lambda *factors: reduce(operator.mul, factors),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    "Max": lambda *x: reduce(partial(call, "maximum"), x),
    "Min": lambda *x: reduce(partial(call, "minimum"), x),
    "ToFloat": partial(call, "tensor"),
    "OpaqueUnaryFn_sqrt": partial(call, "sqrt"),
    "Identity": lambda x: x,
    "And": lambda *x: reduce(operator.and_, x),
    "Or": lambda *x: reduce(operator.or_, x),
    "Not": operator.invert,
}


def _scaled_size(factor: Any, size: Any) -> Code:
    """A size cannot pass through a real, but a factor such as 2.0 or 0.75 is an exact fraction."""
    above, below = float(factor).as_integer_ratio()
    if type(size).__name__ != "ToFloat" or above < 0 or below > 1024:
        raise Lacking(f"a size that is scaled by {factor}")
    whole = literal(above * size.args[0])
    return whole if below == 1 else whole // below


def _symbolic(x: Any) -> Code:
    if x.is_Symbol:
        return Code(x.name)
    if x.is_Number or x in (sympy.true, sympy.false):
        return literal(int(x) if x.is_Integer else float(x) if x.is_Number else bool(x))
    if x.is_Relational:
        return compare(x.lhs, x.rel_op, x.rhs)
    if (name := type(x).__name__) == "TruncToInt":
        return _scaled_size(*x.args[0].as_coeff_Mul())
    if name not in _SYMBOLIC:
        raise Lacking(f"a size that is worked out by {name}")
    return _SYMBOLIC[name](*map(literal, x.args))
