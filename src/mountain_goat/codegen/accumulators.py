"""Reductions in progress: a sum, maximum or minimum in each lane of a vector."""

from __future__ import annotations

from mountain_goat.codegen.bodies import Body
from mountain_goat.codegen.builder import Value
from mountain_goat.codegen.llvm_types import DOUBLE, LlvmType
from mountain_goat.codegen.memory import LLVM_TYPES, Lanes
from mountain_goat.ir.sizes import Size, bound_of
from mountain_goat.ir.tensor_ops import identity
from mountain_goat.ir.types import F32, Element
from mountain_goat.schedule.kernels import Fold, Reduction

_LONGEST_F32_SUM = 1024
"""A lane that sums more terms than this does so in f64."""


class Accumulator:
    def __init__(self, body: Body, reduction: Reduction, lanes: int, terms: Size) -> None:
        """`terms` is how many values each lane will take in."""
        self.kind = reduction.kind
        self.fused = body.optimise
        self.element: Element = reduction.element
        self.type: LlvmType = LLVM_TYPES[reduction.element].times(lanes)
        self.is_sum = self.kind in (Fold.SUM, Fold.DOT)
        most = bound_of(terms)
        is_long = not body.optimise or not isinstance(most, int) or most > _LONGEST_F32_SUM
        widens = self.is_sum and self.element is F32 and is_long
        held = self.type.of(DOUBLE.scalar) if widens else self.type
        self.start = body.code.constant(held, identity(self.kind, self.element))
        self.total = body.code.variable(self.start)
        # NaNs are tracked apart, so that the chain of maxima has a latency of one instruction.
        self.saw_nan = body.code.variable(body.code.constant(self.type.of("i1"), 0))

    def add(self, operands: list[Value], lanes: Lanes) -> None:
        total, type = self.total.value, self.total.type
        operands = [x.splat(type.lanes) for x in operands]
        if self.kind is Fold.DOT and self.fused and type == self.type and type.is_real:
            grown = operands[0].fma(operands[1], total)
            self.total.value = grown if lanes.mask is None else lanes.mask.select(grown, total)
            return
        x, *other = (x.cast("fpext", type.scalar) for x in operands)
        x = x * other[0] if other else x
        self._accumulate(x if lanes.mask is None else lanes.mask.select(x, self.start))

    def merge(self, other: Accumulator) -> None:
        self._accumulate(other.total.value)
        self.saw_nan.value |= other.saw_nan.value

    def _accumulate(self, x: Value) -> None:
        total, is_max = self.total.value, self.kind is Fold.MAX
        if self.is_sum:
            self.total.value = total + x
        elif x.type.bits == 1:
            self.total.value = total | x if is_max else total & x
        else:
            self.total.value = (x > total if is_max else x < total).select(x, total)
            if x.type.is_real:
                self.saw_nan.value |= x.is_nan()

    def per_lane(self) -> Value:
        return self._finished(self.total.value, self.saw_nan.value)

    def horizontal(self) -> Value:
        total, saw_nan = self.total.value, self.saw_nan.value
        code, type = total.code, total.type
        if type.lanes == 1:
            return self.per_lane()
        if self.is_sum:
            # An explicit tree fixes the order of the additions, which LLVM's reduction would not.
            while (half := total.type.lanes // 2) > 1:
                total = total.subvector(0, half) + total.subvector(half, half)
            return self._finished(total.lane(0) + total.lane(1), saw_nan)
        prefix = "f" if type.is_real else "u" if type.bits == 1 else "s"
        name = f"llvm.vector.reduce.{prefix}{self.kind}.{type.suffix}"
        best = code.call(name, type.times(1), total, flags="nnan" if type.is_real else "")
        return self._finished(best, saw_nan.any())

    def _finished(self, total: Value, saw_nan: Value) -> Value:
        if self.is_sum or not total.type.is_real:
            return total.cast("fptrunc", self.type.scalar)
        return saw_nan.select(float("nan"), total)
