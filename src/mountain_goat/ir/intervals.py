"""Interval analysis: the least and the most that an int can be.

It proves most range checks while compiling, and tells a GPU's kernels where 32 bits will do.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.known import size_of
from mountain_goat.ir.sizes import Atom, Provenance, Size
from mountain_goat.ir.types import Value

_DEEPEST = 12


class Interval(NamedTuple):
    """Both ends are included."""

    low: int = -(2**63)
    high: int = 2**63 - 1

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high


ANYTHING = Interval()


def _spanning(*numbers: int) -> Interval:
    """The least interval that holds these numbers, or anything if the arithmetic may overflow."""
    span = Interval(min(numbers), max(numbers))
    return span if span.within(ANYTHING) else ANYTHING


def _quotient(a: Interval, b: Interval) -> Interval:
    return _spanning(*(x // y for x in a for y in b)) if b.low > 0 else ANYTHING


RULES: dict[str, Callable[..., Interval]] = {
    "add": lambda a, b: _spanning(a.low + b.low, a.high + b.high),
    "sub": lambda a, b: _spanning(a.low - b.high, a.high - b.low),
    "mul": lambda a, b: _spanning(*(x * y for x in a for y in b)),
    "neg": lambda a: _spanning(-a.low, -a.high),
    "floordiv": _quotient,
    "mod": lambda a, b: Interval(0, b.high - 1) if b.low > 0 else ANYTHING,
    "minimum": lambda a, b: Interval(*map(min, a, b)),
    "maximum": lambda a, b: Interval(*map(max, a, b)),
    "select": lambda _, a, b: _spanning(*a, *b),
    "dynamic": lambda a: ANYTHING,
}


def of_size(size: Size) -> Interval:
    total = Interval(0, 0)
    for monomial, coefficient in sizes.terms(size):
        term = reduce(RULES["mul"], map(_of_atom, monomial), _spanning(coefficient))
        total = RULES["add"](total, term)
    return total


def _of_atom(atom: Atom) -> Interval:
    if atom.provenance is Provenance.VARYING:
        return Interval(0, max(0, of_size(atom.arguments[1]).high))
    return RULES[atom.function](*map(of_size, atom.arguments)) if atom.function else ANYTHING


def of_value(value: Value, depth: int = _DEEPEST) -> Interval:
    """The interval of a rank-0 int."""
    if (known := vars(value).get("interval")) is None:
        op, known = value.owner, ANYTHING
        if (size := size_of(value)) is not None:
            known = of_size(size)
        elif isinstance(op, ops.Elementwise) and op.primitive in RULES:
            if not depth:
                return ANYTHING
            known = RULES[op.primitive](*(of_value(x, depth - 1) for x in op.inputs))
        vars(value)["interval"] = known
    return known


def counts(value: Value, start: Interval, stop: Interval) -> None:
    """Note that `value` counts up from `start`, and stays below `stop`."""
    if start.low < stop.high and RULES["sub"](stop, start) != ANYTHING:
        vars(value)["interval"] = Interval(start.low, stop.high - 1)


def always(comparison: str, a: Interval, b: Interval) -> bool:
    if comparison in ("gt", "ge"):
        a, b = b, a
    return comparison not in ("eq", "ne") and a.high < b.low + (comparison in ("le", "ge"))
