"""The lowering of each elementwise primitive to LLVM. Operands are scalars or vectors, in any mix.

Rules that take `Any` use only what the LLVM and Triton builders have in common, and serve both.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mountain_goat.codegen import transcendental, trigonometry
from mountain_goat.codegen.builder import Value
from mountain_goat.codegen.llvm_types import DOUBLE, LlvmType
from mountain_goat.ir.elementwise import MIX_INCREMENT, MIX_LAST_SHIFT, MIX_ROUNDS

Rule = Callable[..., Value]


def lower(primitive: str, result: LlvmType, operands: Sequence[Value], optimise: bool) -> Value:
    if primitive == "convert":
        return _convert(operands[0], result)
    if not optimise and primitive in BASELINE:
        return BASELINE[primitive](*operands)
    return RULES[primitive](*operands)


def _convert(x: Value, to: LlvmType) -> Value:
    if to.bits == 1:
        return x.differs(0)
    if x.type.bits == 1:
        return x.select(x.code.constant(to, 1), 0)
    if not x.type.is_real:
        return x.cast("sitofp", to.scalar)
    if to.is_real:
        return x.cast("fpext" if to.bits > x.type.bits else "fptrunc", to.scalar)
    type = x.type.of(to.scalar)
    return x.code.call(f"llvm.fptosi.sat.{type.suffix}.{x.type.suffix}", type, x)


def _libm(name: str) -> Rule:
    """The C library's function, lane by lane and in f64."""

    def call(*operands: Value) -> Value:
        code, scalar = operands[0].code, operands[0].type.scalar
        lanes = max(x.type.lanes for x in operands)
        wide = [x.cast("fpext", DOUBLE.scalar) for x in operands]
        if lanes == 1:
            return code.call(name, DOUBLE, *wide).cast("fptrunc", scalar)
        result = code.variable(code.constant(DOUBLE.times(lanes), 0))
        for lane in code.loop(0, lanes):
            scalars = (x if x.type.lanes == 1 else x.lane(lane) for x in wide)
            result.value = result.value.with_lane(lane, code.call(name, DOUBLE, *scalars))
        return result.value.cast("fptrunc", scalar)

    return call


def _intrinsic(name: str) -> Rule:
    return lambda x, *others: x.intrinsic(name, *others)


def _sin_or_cos(name: str) -> Rule:
    """sin or cos, inline. The rare lanes too large for its range reduction call the C library."""

    def rule(x: Value) -> Value:
        code, turns = x.code, int(name == "cos")
        if not code.module.target.has_fma:
            return _libm(name)(x)
        if x.type.scalar == DOUBLE.scalar:
            inline, huge = trigonometry.double_sine(x, turns), abs(x) > 2.0**20
        else:
            inline, huge = trigonometry.float_sine(x, turns), abs(x) > 2.0**16
        result = code.variable(inline)
        with code.when(huge.any()):
            result.value = huge.select(_libm(name)(x), result.value)
        return result.value

    return rule


def real_divmod(a: Any, b: Any, fmod: Any, floor: Any, copysign: Any) -> tuple[Any, Any]:
    """`divide` for reals, given the back end's own three functions."""
    rest = fmod(a, b)
    wrong_side = rest.differs(0) & ((rest < 0) ^ (b < 0))
    near = (a - rest) / b - wrong_side.select(a.like(1), 0)
    below = floor(near)
    quotient = (near - below > 0.5).select(below + 1, below)
    quotient = quotient.equals(0).select(copysign(a.like(0), a / b), quotient)
    rest = wrong_side.select(rest + b, copysign(rest, b))
    return b.equals(0).select(a / b, quotient), rest


def divide(a: Value, b: Value) -> tuple[Value, Value]:
    """The floored quotient and remainder, as NumPy gives them."""
    if a.type.is_real:
        return real_divmod(a, b, _libm("fmod"), _intrinsic("floor"), _intrinsic("copysign"))
    if isinstance(b.number, int) and b.number > 0 and b.number.bit_count() == 1:
        return a.binary("ashr", "", a, b.number.bit_length() - 1), a & b.number - 1
    # The machine traps on a zero divisor, and on the lowest int over -1.
    traps = b.equals(0) | b.equals(-1)
    divisor = traps.select(1, b)
    quotient = a / divisor
    rest = a - quotient * divisor
    wrong_side = rest.differs(0) & ((rest ^ b) < 0)
    quotient = wrong_side.select(quotient - 1, quotient)
    return traps.select(a * b, quotient), wrong_side.select(rest + b, rest)


def _power(base: Value, exponent: Value) -> Value:
    if base.type.is_real:
        if not base.code.module.target.has_fma:
            return _libm("pow")(base, exponent)
        x, y = (value.cast("fpext", DOUBLE.scalar) for value in (base, exponent))
        return transcendental.power(x, y, base.type.bits == 64).cast("fptrunc", base.type.scalar)
    lanes = max(base.type.lanes, exponent.type.lanes)
    result = base.code.variable(base.like(1).splat(lanes))
    for done in base.code.loop(0, 63):
        squared = result.value * result.value
        result.value = (exponent >> 62 - done & 1).equals(1).select(squared * base, squared)
    return result.value


def _mix(key: Value, counter: Value) -> Value:
    bits = key + (counter + 1) * MIX_INCREMENT
    for shift, multiplier in MIX_ROUNDS:
        bits = (bits ^ bits >> shift) * multiplier
    return (bits ^ bits >> MIX_LAST_SHIFT) >> 1


def _extreme(wins: Callable[[Value, Value], Value], on_bools: Rule) -> Rule:
    def rule(a: Value, b: Value) -> Value:
        if a.type.bits == 1:
            return on_bools(a, b)
        return (wins(a, b) | a.is_nan() if a.type.is_real else wins(a, b)).select(a, b)

    return rule


def sigmoid_from(exp: Any, x: Any) -> Any:
    small = exp(-abs(x))
    return (x >= 0).select(1, small) / (small + 1)


SHARED: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "relu": lambda x: (x <= 0).select(0, x),
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: a.differs(b),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "select": lambda condition, a, b: condition.select(a, b),
    "stop_grad": lambda x: x,
    "chain": lambda up, slope: up.differs(0).select(up * slope, 0),
}
"""The rules that `gpu/scalars.py` uses too."""

RULES: dict[str, Rule] = {
    **SHARED,
    "floordiv": lambda a, b: divide(a, b)[0],
    "mod": lambda a, b: divide(a, b)[1],
    "pow": _power,
    "maximum": _extreme(operator.gt, operator.or_),
    "minimum": _extreme(operator.lt, operator.and_),
    "floor": _intrinsic("floor"),
    "round": _intrinsic("roundeven"),
    "sqrt": _intrinsic("sqrt"),
    "exp": transcendental.exp,
    "log": transcendental.log,
    "log1p": transcendental.log1p,
    "tanh": transcendental.tanh,
    "sigmoid": transcendental.sigmoid,
    "erf": transcendental.erf,
    "sin": _sin_or_cos("sin"),
    "cos": _sin_or_cos("cos"),
    "mix": _mix,
}

BASELINE: dict[str, Rule] = {
    **{name: _libm(name) for name in ("exp", "log", "log1p", "tanh", "erf", "sin", "cos")},
    "sigmoid": partial(sigmoid_from, _libm("exp")),
    "pow": lambda a, b: (_libm("pow") if a.type.is_real else _power)(a, b),
}
"""The rules that -O0 replaces, to call the C library."""
