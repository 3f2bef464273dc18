"""The table of elementwise primitives: their types, cost and meaning.

Each row also needs a derivative in `transforms/derivatives.py` and a lowering in
`codegen/scalars.py`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mountain_goat.ir.types import BOOL, F32, F64, INT, Array, Element

REALS = frozenset({F32, F64})
NUMBERS = REALS | {INT}
ANY = NUMBERS | {BOOL}
_INTS = frozenset({INT})
_BOOLS = frozenset({BOOL})

MIX_INCREMENT = 0x9E3779B97F4A7C15
MIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
MIX_LAST_SHIFT = 31


@dataclass(frozen=True)
class Primitive:
    arity: int
    accepts: frozenset[Element]
    meaning: Callable[..., Any]
    cost: int = 1
    """Roughly, vector instructions. It guides recomputation and the use of threads."""
    gives: Element | None = None
    """The result's element type, where it is not the operands'."""
    exact: bool = True
    """Whether every correct implementation gives the same bits."""


def _mix(key: Array, counter: Array) -> Any:
    """63 random bits: output `counter` of SplitMix64 (Steele, Lea and Flood) started at `key`."""
    steps = np.asarray(counter).astype(np.uint64) + np.uint64(1)
    bits = np.asarray(key).astype(np.uint64) + steps * np.uint64(MIX_INCREMENT)
    for shift, multiplier in MIX_ROUNDS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return (bits ^ (bits >> np.uint64(MIX_LAST_SHIFT))) >> np.uint64(1)


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def _power(base: Array, exponent: Array) -> Any:
    return np.power(base, np.maximum(exponent, 0) if base.dtype.kind == "i" else exponent)


PRIMITIVES: dict[str, Primitive] = {
    "add": Primitive(2, NUMBERS, np.add),
    "sub": Primitive(2, NUMBERS, np.subtract),
    "mul": Primitive(2, NUMBERS, np.multiply),
    "div": Primitive(2, REALS, np.divide, cost=5),
    # The compiler checks int divisors apart, so that here dividing by zero can just give zero.
    "floordiv": Primitive(2, NUMBERS, np.floor_divide, cost=40),
    "mod": Primitive(2, NUMBERS, np.mod, cost=40),
    "pow": Primitive(2, NUMBERS, _power, cost=300, exact=False),
    "neg": Primitive(1, NUMBERS, np.negative),
    "abs": Primitive(1, NUMBERS, np.abs),
    "maximum": Primitive(2, ANY, lambda a, b: np.where((a > b) | (a != a), a, b), cost=2),
    "minimum": Primitive(2, ANY, lambda a, b: np.where((a < b) | (a != a), a, b), cost=2),
    "relu": Primitive(1, NUMBERS, lambda x: np.where(x <= 0, 0, x)),
    "floor": Primitive(1, REALS, np.floor),
    "round": Primitive(1, REALS, np.rint),
    "sqrt": Primitive(1, REALS, np.sqrt, cost=8),
    "exp": Primitive(1, REALS, np.exp, cost=16, exact=False),
    "log": Primitive(1, REALS, np.log, cost=30, exact=False),
    "log1p": Primitive(1, REALS, np.log1p, cost=40, exact=False),
    "tanh": Primitive(1, REALS, np.tanh, cost=22, exact=False),
    "sigmoid": Primitive(1, REALS, _sigmoid, cost=22, exact=False),
    "erf": Primitive(1, REALS, np.vectorize(math.erf, otypes=[float]), cost=45, exact=False),
    "sin": Primitive(1, REALS, np.sin, cost=60, exact=False),
    "cos": Primitive(1, REALS, np.cos, cost=60, exact=False),
    "eq": Primitive(2, ANY, np.equal, gives=BOOL),
    "ne": Primitive(2, ANY, np.not_equal, gives=BOOL),
    "lt": Primitive(2, NUMBERS, np.less, gives=BOOL),
    "le": Primitive(2, NUMBERS, np.less_equal, gives=BOOL),
    "gt": Primitive(2, NUMBERS, np.greater, gives=BOOL),
    "ge": Primitive(2, NUMBERS, np.greater_equal, gives=BOOL),
    "and": Primitive(2, _BOOLS, np.logical_and),
    "or": Primitive(2, _BOOLS, np.logical_or),
    "not": Primitive(1, _BOOLS, np.logical_not),
    # The first operand is a bool whatever the others are.
    "select": Primitive(3, ANY, np.where),
    # The result's type says what to convert to.
    "convert": Primitive(1, ANY, lambda x: x),
    "stop_grad": Primitive(1, REALS, lambda x: x, cost=0),
    # Upstream gradient times derivative, except that a zero gradient absorbs inf and NaN.
    "chain": Primitive(
        2, REALS, lambda up, derivative: np.where(up == 0, 0, up * derivative), cost=2
    ),
    "mix": Primitive(2, _INTS, _mix, cost=20),
}


def apply(name: str, element: Element, *operands: Array) -> Array:
    """What the primitive gives for these operands, as `element`s."""
    with np.errstate(all="ignore"):
        result = np.asarray(PRIMITIVES[name].meaning(*operands))
        if element is INT and result.dtype.kind == "f":
            # Truncation saturates, and NaN gives 0.
            top = np.iinfo(np.int64).max
            inside = np.maximum(np.nan_to_num(result), -(2.0**63)).astype(np.int64)
            return np.where(result >= 2.0**63, top, inside)
        return result.astype(element)
