"""The lowering of each elementwise primitive. Operands are scalars or vectors, in any mix."""

import operator
from collections.abc import Callable, Sequence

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


def _library(name: str) -> Rule:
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


def _circular(name: str) -> Rule:
    """Inline, but for the rare lanes that are too large to reduce accurately that way."""

    def rule(x: Value) -> Value:
        code, target = x.code, x.code.module.target
        if not target.has_fma:
            return _library(name)(x)
        if x.type.scalar == DOUBLE.scalar:
            inline, huge = trigonometry.FUNCTIONS[name](x), abs(x) > 2.0**20
        else:
            inline, huge = transcendental.float_sine(x, int(name == "cos")), abs(x) > 2.0**16
        result = code.variable(inline)
        with code.when(huge.any()):
            result.value = huge.select(_library(name)(x), result.value)
        return result.value

    return rule


def divide(a: Value, b: Value) -> tuple[Value, Value]:
    """The floored quotient and remainder, as NumPy gives them."""
    if a.type.is_real:
        rest = _library("fmod")(a, b)
        wrong_side = rest.differs(0) & ((rest < 0) ^ (b < 0))
        near = (a - rest) / b - wrong_side.select(a.like(1), 0)
        below = near.intrinsic("floor")
        quotient = (near - below > 0.5).select(below + 1, below)
        quotient = quotient.equals(0).select(a.like(0).intrinsic("copysign", a / b), quotient)
        rest = wrong_side.select(rest + b, rest.intrinsic("copysign", b))
        return b.equals(0).select(a / b, quotient), rest
    if isinstance(b.number, int) and b.number > 0 and b.number.bit_count() == 1:
        return a.binary("ashr", "", a, b.number.bit_length() - 1), a & b.number - 1
    # The machine traps on a zero divisor, and on the lowest int over -1.
    awkward = b.equals(0) | b.equals(-1)
    divisor = awkward.select(1, b)
    quotient = a / divisor
    rest = a - quotient * divisor
    wrong_side = rest.differs(0) & ((rest ^ b) < 0)
    quotient = wrong_side.select(quotient - 1, quotient)
    return awkward.select(a * b, quotient), wrong_side.select(rest + b, rest)


def _power(base: Value, exponent: Value) -> Value:
    if base.type.is_real:
        if not base.code.module.target.has_fma:
            return _library("pow")(base, exponent)
        x, y = (value.cast("fpext", DOUBLE.scalar) for value in (base, exponent))
        return trigonometry.power(x, y, base.type.bits == 64).cast("fptrunc", base.type.scalar)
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


RULES: dict[str, Rule] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floordiv": lambda a, b: divide(a, b)[0],
    "mod": lambda a, b: divide(a, b)[1],
    "pow": _power,
    "neg": operator.neg,
    "abs": abs,
    "maximum": _extreme(operator.gt, operator.or_),
    "minimum": _extreme(operator.lt, operator.and_),
    "relu": lambda x: (x <= 0).select(0, x),
    "floor": lambda x: x.intrinsic("floor"),
    "round": lambda x: x.intrinsic("roundeven"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "exp": transcendental.exp,
    "log": transcendental.log,
    "log1p": transcendental.log1p,
    "tanh": transcendental.tanh,
    "sigmoid": transcendental.sigmoid,
    "erf": transcendental.erf,
    "sin": _circular("sin"),
    "cos": _circular("cos"),
    "eq": Value.equals,
    "ne": Value.differs,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "select": Value.select,
    "stop_grad": lambda x: x,
    "chain": lambda up, slope: up.differs(0).select(up * slope, 0),
    "mix": _mix,
}


def _baseline_sigmoid(x: Value) -> Value:
    small = _library("exp")(-abs(x))
    return (x >= 0).select(1, small) / (small + 1)


BASELINE: dict[str, Rule] = {
    **{name: _library(name) for name in ("exp", "log", "log1p", "tanh", "erf", "sin", "cos")},
    "sigmoid": _baseline_sigmoid,
    "pow": lambda a, b: (_library("pow") if a.type.is_real else _power)(a, b),
}
"""What -O0 uses instead."""
