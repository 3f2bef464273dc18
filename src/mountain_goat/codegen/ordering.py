"""What both back ends need for going along a row in order."""

from __future__ import annotations

from mountain_goat.codegen.bodies import Body
from mountain_goat.codegen.builder import Value
from mountain_goat.codegen.llvm_types import DOUBLE, I64
from mountain_goat.codegen.memory import LLVM_TYPES


def running_sum(body: Body, source: Value, target: Value) -> None:
    code, type = body.code, LLVM_TYPES[body.kernel.accesses[0].element]
    total = code.variable(code.constant(DOUBLE if type.is_real else I64, 0))
    for column in code.loop(0, body.shape[-1]):
        total.value += source.at(column, type).load(type).cast("fpext", total.type.scalar)
        target.at(column, type).store(total.value.cast("fptrunc", type.scalar))


def precedes(a: Value, b: Value) -> Value:
    """NaNs go last."""
    return (a < b) | (b.is_nan() & ~a.is_nan()) if a.type.is_real else a < b
