"""Each elementwise primitive in Triton, with the reference's rules for NaN, -0 and division."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial

from mountain_goat.codegen.gpu.builder import Type, Value, common_tile
from mountain_goat.codegen.scalars import SHARED, real_divmod, sigmoid_from
from mountain_goat.formats import BF16, BYTE, F16, Format
from mountain_goat.ir import types
from mountain_goat.ir.elementwise import MIX_INCREMENT, MIX_LAST_SHIFT, MIX_ROUNDS

Rule = Callable[..., Value]
TYPES = {types.BOOL: Type.BOOL, types.INT: Type.I64, types.F32: Type.F32, types.F64: Type.F64}
_FORMATS = {BF16.name: Type.BF16, F16.name: Type.F16, BYTE.name: Type.U8}


def stored_type(element: types.Element, format: Format | None) -> Type:
    if format:
        return _FORMATS.get(format.name, Type.U8)
    return Type.U8 if element is types.BOOL else TYPES[element]


def widened(stored: Value, element: types.Element) -> Value:
    if element is types.BOOL:
        return stored.differs(0)
    if element is types.INT:
        return stored.to(Type.I64)
    return stored if stored.type is TYPES[element] else stored.to(Type.F32).to(TYPES[element])


def narrowed(value: Value, type: Type) -> Value:
    """A narrow real is rounded by way of f32, as on the CPU."""
    return value.to(Type.F32).to(type) if type in (Type.BF16, Type.F16) else value.to(type)


def rounded(value: Value, format: Format) -> Value:
    return narrowed(value, _FORMATS[format.name]).to(Type.F32).to(value.type)


def lower(primitive: str, result: types.Element, operands: Sequence[Value], mixed: bool) -> Value:
    if primitive == "convert":
        return _convert(operands[0], TYPES[result])
    if mixed and result is types.F32 and primitive in APPROXIMATE:
        return APPROXIMATE[primitive](*operands)
    return RULES[primitive](*operands)


def _convert(x: Value, to: Type) -> Value:
    if to is Type.BOOL:
        return x.differs(0)
    if x.type is Type.BOOL:
        return x.select(x.code.constant(1, to), 0)
    if to.is_real or not x.type.is_real:
        return x.to(to)
    inside = (abs(x) < 2.0**63).select(x, 0).to(to)
    return (x >= 2.0**63).select(2**63 - 1, (x <= -(2.0**63)).select(-(2**63), inside))


def _libdevice(name: str) -> Rule:
    return lambda x, *others: x.call(f"libdevice.{name}", *others)


def divide(a: Value, b: Value) -> tuple[Value, Value]:
    """The floored quotient and remainder, as NumPy gives them."""
    if a.type.is_real:
        return real_divmod(a, b, _libdevice("fmod"), RULES["floor"], _libdevice("copysign"))
    if a.interval.low >= 0 and b.interval.low > 0:
        return a // b, a % b
    undefined = b.equals(0) | b.equals(-1)  # Division by 0, or the lowest int by -1.
    divisor = b if b.interval.low > 0 else undefined.select(1, b)
    quotient = a.truncated_div(divisor)
    rest = a - quotient * divisor
    wrong_side = rest.differs(0) & ((rest < 0) ^ (b < 0))
    quotient, rest = wrong_side.select(quotient - 1, quotient), wrong_side.select(rest + b, rest)
    if b.interval.low > 0:
        return quotient, rest.within(0, b.interval.high - 1)
    return undefined.select(a * b, quotient), rest


def _power(base: Value, exponent: Value) -> Value:
    if base.type.is_real:
        return _libdevice("pow")(base, exponent)
    result = base.code.variable(base.like(1), common_tile(base.tile, exponent.tile))
    for done in base.code.loop(0, 63):
        squared = (so_far := result.get()) * so_far
        result.set((exponent >> 62 - done & 1).equals(1).select(squared * base, squared))
    return result.get()


def _mix(key: Value, counter: Value) -> Value:
    key, counter = (x.to(Type.I64).bitcast(Type.U64) for x in (key, counter))
    bits = key + (counter + 1) * MIX_INCREMENT
    for shift, multiplier in MIX_ROUNDS:
        bits = (bits ^ bits >> shift) * multiplier
    return ((bits ^ bits >> MIX_LAST_SHIFT) >> 1).bitcast(Type.I64).within(0, 2**63 - 1)


def _extreme(wins: Rule, on_ints: Rule, on_bools: Rule) -> Rule:
    def rule(a: Value, b: Value) -> Value:
        if a.type.is_real:
            return (wins(a, b) | a.is_nan()).select(a, b)
        return on_ints(a, b) if a.type.is_index else on_bools(a, b)

    return rule


RULES: dict[str, Rule] = {
    **SHARED,
    "floordiv": lambda a, b: divide(a, b)[0],
    "mod": lambda a, b: divide(a, b)[1],
    "pow": _power,
    "maximum": _extreme(operator.gt, Value.most, operator.or_),
    "minimum": _extreme(operator.lt, Value.least, operator.and_),
    "floor": lambda x: x.call("tl.floor"),
    "round": _libdevice("rint"),
    "sqrt": lambda x: x.call("tl.sqrt_rn" if x.type is Type.F32 else "tl.sqrt"),
    **{name: _libdevice(name) for name in ("exp", "log", "log1p", "tanh", "erf", "sin", "cos")},
    "sigmoid": partial(sigmoid_from, _libdevice("exp")),
    "mix": _mix,
}

APPROXIMATE: dict[str, Rule] = {
    "exp": lambda x: x.call("tl.exp"),
    "sigmoid": lambda x: x.like(1).approx_div((-x).call("tl.exp") + 1),
}
"""The rules that mixed precision replaces, to use the chip's approximate instructions."""
