"""Sizes: integer polynomials in normal form, so that equal sizes compare equal.

A `Size` is a plain `int` whenever it is constant. What is not polynomial (`n // 10`,
`minimum(n, 64)`) is an opaque atom, equal only to the same expression.
"""

from __future__ import annotations

import ast
import enum
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, TypeAlias


class Provenance(enum.IntEnum):
    STARTUP = enum.auto()
    """Fixed when the program starts: a param, or the length of a file."""
    VARIABLE = enum.auto()
    """A def's size variable, which stands for every size at once."""
    LOCAL = enum.auto()
    """Any run-time int. It only serves to cancel, as in the length of `x[i : i + 8]`."""
    VARYING = enum.auto()
    """Bound while running, by `mg.bind_size`, to a number from 0 up to a bound."""
    OPAQUE = enum.auto()


@dataclass(frozen=True)
class Atom:
    text: str
    provenance: Provenance
    function: str = ""
    arguments: tuple[Size, ...] = ()

    def __hash__(self) -> int:
        return hash(self.text)

    def __lt__(self, other: Atom) -> bool:
        return (self.text, self.provenance) < (other.text, other.provenance)


Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _collect([*self.terms, *terms(other)])

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return other and Polynomial(tuple([(atoms, n * other) for atoms, n in self.terms]))
        return _collect(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms
            for right, b in terms(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __str__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [atom.text for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            text += (" - " if coefficient < 0 else " + ") + " * ".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]

    __repr__ = __str__


Size: TypeAlias = int | Polynomial
Shape: TypeAlias = tuple[Size, ...]


def terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def _collect(parts: Iterable[tuple[Monomial, int]]) -> Size:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in parts:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    kept = [term for term in totals.items() if term[1]]
    if all(not monomial for monomial, _ in kept):
        return totals.get((), 0)
    return Polynomial(tuple(sorted(kept, key=lambda term: (-len(term[0]), term[0]))))


def symbol(name: str, provenance: Provenance = Provenance.STARTUP) -> Polynomial:
    return of_atom(Atom(name, provenance))


def _opaque(function: str, *arguments: Size) -> Polynomial:
    text = f"{function}({', '.join(map(str, arguments))})"
    if function == "floordiv":
        a, b = (f"({size})" if " " in str(size) else size for size in arguments)
        text = f"({a} // {b})"
    return of_atom(Atom(text, Provenance.OPAQUE, function, arguments))


def varying(number: int, bound: Size) -> Polynomial:
    return of_atom(
        Atom(f"varying({number}, {bound})", Provenance.VARYING, "varying", (number, bound))
    )


def dynamic(size: Size) -> Size:
    """`size` as a `?` parameter sees it: the same number, but not known until run time."""
    atom = as_atom(size)
    return size if atom and atom.function == "dynamic" else _opaque("dynamic", size)


def floordiv(a: Size, b: Size) -> Size:
    """Floored division, total because dividing by zero is checked apart from any size."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b else 0
    if b == 0 or len(terms(b)) > 1:
        return 1 if a == b else _opaque("floordiv", a, b)
    [(divisor, scale)] = terms(b)
    whole = []
    for monomial, coefficient in terms(a):
        if coefficient % scale == 0 and all(monomial.count(x) >= divisor.count(x) for x in divisor):
            factors = list(monomial)
            for atom in divisor:
                factors.remove(atom)
            whole.append((tuple(factors), coefficient // scale))
    quotient = _collect(whole)
    rest = a - quotient * b
    if isinstance(rest, int) and isinstance(b, int):
        return quotient + rest // b
    return quotient if rest == 0 else quotient + _opaque("floordiv", rest, b)


def ceildiv(a: Size, b: int) -> Size:
    return floordiv(a + (b - 1), b)


def mod(a: Size, b: Size) -> Size:
    return a - floordiv(a, b) * b


def minimum(a: Size, b: Size) -> Size:
    if isinstance(gap := a - b, int):
        return a if gap < 0 else b
    return _opaque("minimum", *sorted((a, b), key=str))


def maximum(a: Size, b: Size) -> Size:
    if isinstance(gap := a - b, int):
        return b if gap < 0 else a
    return _opaque("maximum", *sorted((a, b), key=str))


OPERATIONS: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "floordiv": floordiv,
    "mod": mod,
    "minimum": minimum,
    "maximum": maximum,
    "dynamic": dynamic,
}


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    """The shape to which these compatible shapes broadcast."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((size for size in axis if size != 1), 1) for axis in zip(*padded))


def of_atom(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


def as_atom(size: Size) -> Atom | None:
    match terms(size):
        case (((atom,), 1),):
            return atom
    return None


def atoms(size: Size) -> Iterator[Atom]:
    """Every atom in `size`, those inside opaque ones too."""
    for monomial, _ in terms(size):
        for atom in monomial:
            yield atom
            for argument in atom.arguments:
                yield from atoms(argument)


def provenances(size: Size) -> set[Provenance]:
    return {atom.provenance for atom in atoms(size)}


def varying_in(sizes: Iterable[Size]) -> list[Atom]:
    found = (atom for size in sizes if not isinstance(size, int) for atom in atoms(size))
    return list(dict.fromkeys(atom for atom in found if atom.provenance is Provenance.VARYING))


def bound_of(size: Size) -> Size:
    """The most that `size` can be, in sizes that are fixed at start-up."""
    return size if isinstance(size, int) else _interval(size)[1]


@cache
def _interval(size: Size) -> tuple[Size, Size]:
    if not varying_in([size]):
        return size, size
    low: Size = 0
    high: Size = 0
    for monomial, coefficient in terms(size):
        least: Size = coefficient
        most: Size = coefficient
        for atom in monomial:
            corners = list(
                dict.fromkeys(a * b for a in (least, most) for b in _atom_interval(atom))
            )
            least, most = reduce(minimum, corners), reduce(maximum, corners)
        low, high = low + least, high + most
    return low, high


def _atom_interval(atom: Atom) -> tuple[Size, Size]:
    if atom.provenance is Provenance.VARYING:
        return 0, atom.arguments[1]
    if not varying_in(atom.arguments):
        return of_atom(atom), of_atom(atom)
    lows, highs = zip(*map(_interval, atom.arguments))
    if atom.function == "floordiv" and not (isinstance(by := atom.arguments[1], int) and by > 0):
        farthest = maximum(highs[0], -lows[0])
        return -farthest, farthest
    return OPERATIONS[atom.function](*lows), OPERATIONS[atom.function](*highs)


def substitute(size: Size, known: Mapping[str, Size], reveal: bool = False) -> Size:
    """Replace symbols by name. With `reveal`, each `?` becomes the size that it hides."""

    def replaced(atom: Atom) -> Size:
        if atom.provenance is not Provenance.OPAQUE:
            return known.get(atom.text, of_atom(atom))
        arguments = [substitute(argument, known, reveal) for argument in atom.arguments]
        if reveal and atom.function == "dynamic":
            return arguments[0]
        return OPERATIONS[atom.function](*arguments)

    if isinstance(size, int):
        return size
    total: Size = 0
    for monomial, coefficient in size.terms:
        total = total + coefficient * product(map(replaced, monomial))
    return total


def within(setting: Any, change: Callable[[Size], Size]) -> Any:
    """An operation's setting, with each symbolic size in it changed."""
    if type(setting) is tuple:
        return tuple(within(part, change) for part in setting)
    return change(setting) if isinstance(setting, Polynomial) else setting


def evaluate(size: Size, symbols: Mapping[str, int]) -> int:
    value = substitute(size, symbols, reveal=True)
    assert isinstance(value, int), f"{value} is not bound"
    return value


def parse_size(text: str) -> Size:
    """Read what `str` writes. Raises ValueError or SyntaxError for anything else."""
    binary = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv"}

    def read(node: ast.expr) -> Size:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name() | ast.Attribute():
                return symbol(ast.unparse(node))
            case ast.UnaryOp(op=ast.USub(), operand=inner):
                return -read(inner)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in binary:
                return OPERATIONS[binary[type(op)]](read(left), read(right))
            case ast.Call(func=ast.Name(id="minimum" | "maximum" as name), args=[left, right]):
                return OPERATIONS[name](read(left), read(right))
            case ast.Call(func=ast.Name(id="dynamic"), args=[inner]):
                return dynamic(read(inner))
            case ast.Call(func=ast.Name(id="varying"), args=[ast.Constant(int(number)), bound]):
                return varying(number, read(bound))
        raise ValueError(f"{text!r} is not a size")

    return read(ast.parse(text, mode="eval").body)
