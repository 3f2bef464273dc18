"""What every form of kernel shares: finding its operands, and evaluating its instructions.

A value that is the same all along the last axis stays a scalar, and is computed once per row.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np

from mountain_goat.codegen import memory, scalars
from mountain_goat.codegen.builder import Function
from mountain_goat.codegen.frames import Frame, Slots
from mountain_goat.codegen.memory import LLVM_TYPES, ONE, Lanes
from mountain_goat.codegen.values import DOUBLE, I8, Index, LlvmType, Value, dot, known
from mountain_goat.ir.interpreter import identity
from mountain_goat.ir.sizes import Size, ceildiv, product
from mountain_goat.ir.types import F32, Element
from mountain_goat.schedule.kernels import REDUCTIONS, Instruction, Kernel, Store

Values = dict[int, Value]
"""By instruction."""

_LONGEST_F32_SUM = 1024
"""A lane that sums more terms than this does so in f64."""
_FARTHEST_PREFETCH = 64 << 10


class Demands(NamedTuple):
    """What the launcher must know of a kernel."""

    units: Size
    """Pieces of work that can run in any order, and on any thread, for the same bits."""
    work: Size
    """Roughly, processor cycles."""
    scratch: Size = 0
    """Bytes, for each thread."""


class Body:
    def __init__(self, code: Function, kernel: Kernel, slots: Slots, optimise: bool) -> None:
        self.code = code
        self.kernel = kernel
        self.optimise = optimise
        address, words = code.arguments[:2]
        self.frame = frame = Frame(address, slots)
        self.shape = [frame.size(size) for size in kernel.shape]
        self.strides = [[frame.size(stride) for stride in each] for each in kernel.strides]
        spacings = [each.spacing for each in kernel.body] + [s.spacing for s in kernel.stores]
        self.spacings = {each: [frame.size(stride) for stride in each] for each in spacings}
        self.origins: list[Index] = []
        """For each access, the address of its first element, or the number it counts from."""
        for access in kernel.accesses:
            offset = frame.size(access.offset)
            for shift, stride in access.shifts:
                offset = offset + code.index(self.origins[shift]).load() * frame.size(stride)
            if access.operand is not None:
                start = frame.place(words.at(access.operand).load())
                offset = start.at(offset, memory.in_memory(LLVM_TYPES[access.element]))
            self.origins.append(offset)
        self.varies: list[bool] = []
        for each in kernel.body:
            moves = each.access >= 0 and kernel.strides[each.access][-1] != 0
            follows = each.operation not in REDUCTIONS and any(
                self.varies[i] for i in each.arguments
            )
            self.varies.append(moves or follows or each.operation == "product")
        narrow = any(each.element is F32 for each in kernel.body)
        machine = code.module.machine
        vectors = optimise and not machine.is_gpu
        self.widest = machine.vector_bytes // (4 if narrow else 8) if vectors else 1

    # The other parameters of a kernel for the CPU.

    @property
    def begin(self) -> Value:
        return self.code.arguments[2]

    @property
    def end(self) -> Value:
        return self.code.arguments[3]

    @property
    def scratch(self) -> Value:
        return self.code.arguments[4]

    @property
    def collides(self) -> bool:
        """Whether two elements of one row may be stored in the same place."""
        return any(
            self.varies[index] or self.kernel.strides[store.access][-1] == 0
            for store in self.kernel.stores
            for index in store.indices
        )

    def work(self) -> Size:
        kernel = self.kernel
        cost = sum(each.cost for each in kernel.body) // 2 + len(kernel.accesses)
        return product(kernel.shape[:-1]) * ceildiv(kernel.shape[-1], self.widest) * cost

    def bases(self, indices: list[Index]) -> list[Index]:
        """Where each access stands at these positions along the leading axes."""
        return self.advanced(self.origins, indices, 0)

    def advanced(self, bases: list[Index], indices: list[Index], first_axis: int) -> list[Index]:
        moved = []
        for access, base, strides in zip(self.kernel.accesses, bases, self.strides):
            offset = dot(indices, strides[first_axis:])
            type = memory.in_memory(LLVM_TYPES[access.element])
            moved.append(
                base + offset if access.operand is None else self.code.index(base).at(offset, type)
            )
        return moved

    def needed(self, wanted: Iterable[int], available: Container[int]) -> list[int]:
        """The instructions that `wanted` depends on, in order, back to those available."""
        found, waiting = set(), list(wanted)
        while waiting:
            index = waiting.pop()
            if index not in found and index not in available:
                found.add(index)
                waiting += self.kernel.body[index].arguments
        return sorted(found)

    def evaluate(
        self,
        wanted: Iterable[int],
        values: Values,
        bases: list[Index],
        column: Index = 0,
        lanes: Lanes = ONE,
    ) -> None:
        """Add `wanted` to `values`, for the elements from `column` on."""
        for index in self.needed(wanted, values):
            each = self.kernel.body[index]
            type, arguments = LLVM_TYPES[each.element], [values[i] for i in each.arguments]
            if each.operation == "literal":
                value = self.code.constant(type, np.frombuffer(each.literal, each.element).item())
            elif each.access >= 0:
                extra = dot(list(arguments), self.spacings[each.spacing])
                value = self._load(
                    each.access, bases, column, extra, lanes if self.varies[index] else ONE
                )
            else:
                value = scalars.lower(each.operation, type, arguments, self.optimise)
            values[index] = value

    def _load(
        self, access: int, bases: list[Index], column: Index, extra: Index, lanes: Lanes
    ) -> Value:
        base, stride = bases[access], self.strides[access][-1]
        offset = dot([column], [stride]) + extra
        if self.kernel.accesses[access].operand is None:
            first = self.code.index(base + offset)
            return (
                first if lanes.width == 1 else first + memory.ramp(self.code, lanes.width, stride)
            )
        type = LLVM_TYPES[self.kernel.accesses[access].element]
        return memory.load(self.code.index(base), type, offset, stride, lanes)

    def prefetch(self, bases: list[Index], column: Index) -> None:
        """Ask for the next row of each operand that is read row after row; or, if that is too near
        or too far, for the next page, where the processor's own prefetching does not reach."""
        for each in self.kernel.body:
            if each.operation == "load" and self.kernel.accesses[each.access].operand is not None:
                *outer, along = self.kernel.strides[each.access]
                if along == 1 and 0 not in outer:
                    type = memory.in_memory(LLVM_TYPES[each.element])
                    here = self.code.index(bases[each.access]).at(column, type)
                    row = (known(self.shape[-1]) or 0) * each.element.bytes
                    suits = memory.PAGE < row <= _FARTHEST_PREFETCH
                    memory.prefetch(here.at(row if suits else memory.PAGE, I8))

    def store(
        self, store: Store, values: Values, bases: list[Index], column: Index, lanes: Lanes
    ) -> None:
        value, stride = values[store.value], self.strides[store.access][-1]
        extra = dot([values[i] for i in store.indices], self.spacings[store.spacing])
        if store.adds:
            value = self._load(store.access, bases, column, extra, lanes) + value
        base = self.code.index(bases[store.access])
        memory.store(base, value, dot([column], [stride]) + extra, stride, lanes)


class Accumulator:
    """A running reduction, lane by lane."""

    def __init__(self, body: Body, reduction: Instruction, lanes: int, terms: Index) -> None:
        """`terms` is how many values each lane will take in."""
        self.operation = reduction.operation
        self.fused = body.optimise
        self.element: Element = reduction.element
        self.type: LlvmType = LLVM_TYPES[reduction.element].times(lanes)
        self.is_sum = self.operation in ("sum", "dot")
        long = not body.optimise or (known(terms) or _LONGEST_F32_SUM + 1) > _LONGEST_F32_SUM
        held = (
            self.type.of(DOUBLE.scalar)
            if self.is_sum and self.element is F32 and long
            else self.type
        )
        self.start = body.code.constant(held, identity(self.operation, self.element))
        self.total = body.code.variable(self.start)
        # A NaN is noted on the side, which keeps the chain of maxima one instruction long.
        self.saw_nan = body.code.variable(body.code.constant(self.type.of("i1"), 0))

    def add(self, operands: list[Value], lanes: Lanes) -> None:
        total, type = self.total.value, self.total.type
        operands = [x.splat(type.lanes) for x in operands]
        if self.operation == "dot" and self.fused and type == self.type and type.is_real:
            grown = operands[0].fma(operands[1], total)
            self.total.value = grown if lanes.mask is None else lanes.mask.select(grown, total)
            return
        x, *other = (x.cast("fpext", type.scalar) for x in operands)
        x = x * other[0] if other else x
        self._take(x if lanes.mask is None else lanes.mask.select(x, self.start))

    def merge(self, other: Accumulator) -> None:
        self._take(other.total.value)
        self.saw_nan.value |= other.saw_nan.value

    def _take(self, x: Value) -> None:
        total, is_max = self.total.value, self.operation == "max"
        if self.is_sum:
            self.total.value = total + x
        elif x.type.bits == 1:
            self.total.value = total | x if is_max else total & x
        else:
            self.total.value = (x > total if is_max else x < total).select(x, total)
            if x.type.is_real:
                self.saw_nan.value |= x.is_nan()

    def by_lane(self) -> Value:
        return self._finished(self.total.value, self.saw_nan.value)

    def overall(self) -> Value:
        total, saw_nan = self.total.value, self.saw_nan.value
        code, type = total.code, total.type
        if type.lanes == 1:
            return self.by_lane()
        if self.is_sum:
            # Halving by hand fixes the order, whatever LLVM would choose.
            while (half := total.type.lanes // 2) > 1:
                total = total.shuffle(total, [*range(half)]) + total.shuffle(
                    total, [*range(half, 2 * half)]
                )
            return self._finished(total.lane(0) + total.lane(1), saw_nan)
        prefix = "f" if type.is_real else "u" if type.bits == 1 else "s"
        name = f"llvm.vector.reduce.{prefix}{self.operation}.{type.suffix}"
        best = code.call(name, type.times(1), total, flags="nnan" if type.is_real else "")
        return self._finished(best, saw_nan.any())

    def _finished(self, total: Value, saw_nan: Value) -> Value:
        if self.is_sum or not total.type.is_real:
            return total.cast("fptrunc", self.type.scalar)
        return saw_nan.select(float("nan"), total)
