"""Operators: constant folding, type promotion, broadcasting, and mapping over trees."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mountain_goat.abi.requests import SameText
from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.broadcasting import broadcast
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.products import matmul
from mountain_goat.elaborate.trees import tree_map
from mountain_goat.elaborate.values import Flexible, Meaning, Number, Tensor, Text, is_tree
from mountain_goat.ir import elementwise
from mountain_goat.ir.elementwise import PRIMITIVES
from mountain_goat.ir.known import splat_of
from mountain_goat.ir.types import BOOL, F64, INT, Type, Value, element_of, shape_of

OPERATORS = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "//": "floordiv", "%": "mod", "**": "pow",
    "==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge", "and": "and", "or": "or",
}  # fmt: skip
_SPELLINGS = {primitive: symbol for symbol, primitive in OPERATORS.items()} | {"neg": "-"}

_EXACT: dict[str, Callable[..., int]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg,
    "floordiv": operator.floordiv, "mod": operator.mod, "pow": operator.pow,
    "abs": abs, "maximum": max, "minimum": min,
}  # fmt: skip
_LARGEST_FLEXIBLE = 1 << 16
_LARGEST_EXPANDED_POWER = 4
"""Up to here, multiplying out is within the accuracy promised for `**`."""


def binary(context: Context, symbol: str, left: Meaning, right: Meaning) -> Meaning:
    if symbol == "@":
        return matmul(context, left, right)
    if symbol in ("==", "!=") and (left is None or right is None):
        return context.constant((left is right) == (symbol == "=="))
    if isinstance(left, Text) and isinstance(right, Text):
        return _on_strings(context, symbol, left, right)
    return apply(context, OPERATORS[symbol], left, right)


def apply(context: Context, primitive: str, *operands: Meaning) -> Meaning:
    """An elementwise primitive, on whatever the program gave it."""
    if any(map(is_tree, operands)):
        return tree_map(context, partial(apply, context, primitive), operands)
    if isinstance(operands[0], Number):
        numbers = [operand for operand in operands if isinstance(operand, Number)]
        if len(numbers) == len(operands) and (primitive in _EXACT or primitive == "div"):
            return _fold(context, primitive, numbers)
    values = promote(context, primitive, operands)
    result = _on_tensors(context, primitive, broadcast(context, primitive, values))
    if primitive in _EXACT and not isinstance(operands[0], Tensor):
        return _still_flexible(primitive, operands, result)
    return result


def promote(context: Context, primitive: str, operands: Sequence[Meaning]) -> list[Value]:
    """The operands as tensors of one element type, which the primitive accepts."""
    accepts = PRIMITIVES[primitive].accepts
    present = {element_of(x) for x in operands if isinstance(x, Tensor)}
    name = _SPELLINGS.get(primitive, primitive)
    if accepts == {BOOL}:
        for operand in operands:
            if not isinstance(operand, Tensor) or element_of(operand) is not BOOL:
                message = f"{name} needs true or false, not {describe(operand)}"
                raise context.error(message, "compare it, as in x != 0")
    loose = [x for x in operands if not isinstance(x, Tensor)]
    if context.real in present or INT not in accepts:
        element = BOOL if accepts == {BOOL} else context.real
    elif any(isinstance(x, Number) and x.whole is None for x in loose):
        element = context.real
    elif INT in present or (not present and all(isinstance(x, Number) for x in loose)):
        element = INT
    elif present == {BOOL} and not loose:
        element = BOOL if BOOL in accepts else context.real
    else:
        element = context.real
    values = [coerce.tensor(context, x, element is INT, name) for x in operands]
    return [context.builder.convert(value, element) for value in values]


def _on_tensors(context: Context, primitive: str, values: list[Value]) -> Value:
    builder = context.builder
    if primitive == "pow":
        return _power(context, *values)
    if primitive in ("floordiv", "mod") and element_of(values[1]) is INT:
        _require_all(context, "ne", values[1], "integer division by zero")
    return builder.apply(primitive, *values)


def _require_all(
    context: Context, comparison: str, value: Value, message: str, help: str = ""
) -> None:
    """Check how every element of `value` compares with zero. It is always a run-time check, as
    the operation may be in a branch that never runs."""
    builder = context.builder
    passed = builder.apply(comparison, value, builder.like(0, value))
    if not splat_of(passed):
        checks.check(context, builder.reduce_all("min", passed), Text((message,)), help)


def _power(context: Context, base: Value, exponent: Value) -> Value:
    builder, known = context.builder, splat_of(exponent)
    if element_of(base) is INT and known is not None and known < 0:
        base, exponent = coerce.reals(context, base), coerce.reals(context, exponent)
    if known is not None and known in range(_LARGEST_EXPANDED_POWER + 1):
        result = builder.like(1, base)
        for _ in range(int(known)):
            result = builder.apply("mul", result, base)
        return result
    if known == 0.5:
        return builder.apply("sqrt", base)
    if known in (-1, -2):
        reciprocal = builder.apply("div", builder.like(1, base), base)
        return _power(context, reciprocal, builder.like(-known, base))
    if known == -0.5:
        # As for `pow`, -0 counts as 0 and -inf as inf.
        root = builder.apply("sqrt", builder.apply("add", base, builder.like(0, base)))
        is_minus_inf = builder.apply("eq", base, builder.like(-math.inf, base))
        inverse = builder.apply("div", builder.like(1, base), root)
        return builder.apply("select", is_minus_inf, builder.like(0, base), inverse)
    if element_of(base) is INT:
        help = "make the base a real, as in 2.0 ** n"
        _require_all(context, "ge", exponent, "an int cannot be raised to a negative power", help)
    return builder.apply("pow", base, exponent)


def _fold(context: Context, primitive: str, numbers: list[Number]) -> Number:
    real = float(elementwise.apply(primitive, F64, *(np.array(n.real) for n in numbers)))
    wholes = [number.whole for number in numbers if number.whole is not None]
    if len(wholes) < len(numbers) or primitive == "div":
        return Number(real)
    if primitive in ("floordiv", "mod") and wholes[1] == 0:
        raise context.error("integer division by zero")
    if not math.isfinite(real) or (primitive == "pow" and wholes[1] < 0):
        return Number(real)
    exact = Number.of(_EXACT[primitive](*wholes))
    return Number(real, 0) if exact.whole == 0 == real else exact


def _still_flexible(primitive: str, operands: Sequence[Meaning], result: Value) -> Meaning:
    """Arithmetic among whole-number literals gives another, where the ints and reals agree."""
    wholes = [x.whole for x in operands if isinstance(x, Number | Flexible) and x.whole is not None]
    if len(wholes) < len(operands):
        return result
    if math.prod(n for n in shape_of(result) if isinstance(n, int)) > _LARGEST_FLEXIBLE:
        return result
    reals = elementwise.apply(primitive, F64, *(np.array(whole, float) for whole in wholes))
    if np.all(np.abs(reals) < 2**53) and np.all(reals % 1 == 0):
        return Flexible(result, reals.astype(np.int64))
    return result


def _on_strings(context: Context, symbol: str, left: Text, right: Text) -> Meaning:
    if symbol == "+":
        return checks.joined(context, left.parts + right.parts)
    if symbol not in ("==", "!="):
        raise context.error(f"{symbol} does not apply to strings")
    if left.constant is not None and right.constant is not None:
        same = context.constant(left.constant == right.constant)
    else:
        operands: list[Value] = []
        request = SameText(checks.encode(left, operands), checks.encode(right, operands))
        [same] = context.builder.host(request, operands, [Type(BOOL)])
    return same if symbol == "==" else context.builder.apply("not", same)
