"""What every form of kernel shares: finding its operands, and evaluating its instructions.

A value that is the same all along the last axis stays a scalar, and is computed once per row.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np

from mountain_goat.abi import step_table
from mountain_goat.codegen import half_floats, memory, scalars
from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.frames import Frame, Slots
from mountain_goat.codegen.indices import dot
from mountain_goat.codegen.llvm_types import DOUBLE, I8, I64, PTR, LlvmType
from mountain_goat.codegen.memory import LLVM_TYPES, ONE, Lanes
from mountain_goat.ir.sizes import Size
from mountain_goat.schedule.kernels import (
    Access,
    Apply,
    Immediate,
    Kernel,
    Product,
    Read,
    Reduction,
    Rounding,
    Store,
)

_ORDERINGS = ("eq", "ne", "lt", "le", "gt", "ge")
Values = dict[int, Value]
"""By instruction."""


class Demands(NamedTuple):
    """What the launcher must know of a kernel."""

    units: Size
    """Pieces of work that can run in any order, and on any thread, for the same bits."""
    work: Size
    """Roughly, processor cycles."""
    scratch: Size = 0
    """Bytes, for each thread."""


def stored_type(access: Access) -> LlvmType:
    return memory.stored_as(LLVM_TYPES[access.element], access.format)


class Body:
    def __init__(self, code: Function, kernel: Kernel, slots: Slots, optimise: bool) -> None:
        self.code = code
        self.kernel = kernel
        self.optimise = optimise
        address, words, *_, scratch = code.arguments
        operands = sum(access.operand is not None for access in kernel.accesses)
        self.frame = frame = Frame(address, slots, words.at(operands))
        frame.block = scratch.at(step_table.SCRATCH_BLOCK).load()
        self.shape = [frame.size(size) for size in kernel.shape]
        self.strides = [[frame.size(stride) for stride in each] for each in kernel.strides]
        spacings = [
            x.spacing for x in (*kernel.body, *kernel.stores) if isinstance(x, Read | Store)
        ]
        self.spacings = {each: [frame.size(stride) for stride in each] for each in spacings}
        self.origins: list[Index] = []
        """For each access, the address of its first element, or the number it counts from."""
        for access in kernel.accesses:
            offset = frame.size(access.offset)
            for shift, stride in access.shifts:
                offset = offset + code.index(self.origins[shift]).load() * frame.size(stride)
            if access.operand is not None:
                word = words.at(access.operand).load()
                if access.local:
                    start = (
                        scratch.at(step_table.SCRATCH_LOCALS).load(PTR).at(frame.number(word), I8)
                    )
                else:
                    start = frame.place(word)
                offset = start.at(offset, stored_type(access))
            self.origins.append(offset)
        self.varies = kernel.varies

    @property
    def collides(self) -> bool:
        """Whether two elements of one row may be stored in the same place."""
        return any(
            any(self.varies[index] for index in store.indices)
            or (self.kernel.is_along_row(store) and self.kernel.strides[store.access][-1] == 0)
            for store in self.kernel.stores
        )

    def bases(self, indices: list[Index]) -> list[Index]:
        """Where each access stands at these positions along the leading axes."""
        return self.advanced(self.origins, indices, 0)

    def advanced(self, bases: list[Index], indices: list[Index], first_axis: int) -> list[Index]:
        moved = []
        for access, base, strides in zip(self.kernel.accesses, bases, self.strides):
            offset = dot(indices, strides[first_axis:])
            type = stored_type(access)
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
            match each:
                case Immediate(element, bits):
                    value = self.code.constant(type, np.frombuffer(bits, element).item())
                case Read(access=access, spacing=spacing):
                    extra = dot(list(arguments), self.spacings[spacing])
                    width = lanes if self.varies[index] else ONE
                    value = self._load(access, bases, column, extra, width)
                case Apply(primitive=primitive):
                    if lanes.width > 1 and primitive in _ORDERINGS:
                        arguments = self._narrowed(each.arguments, arguments, lanes)
                    value = scalars.lower(primitive, type, arguments, self.optimise)
                case Rounding(format=format):
                    value = half_floats.widened(half_floats.narrowed(arguments[0], format), format)
                    value = value.cast("fpext", type.scalar)
                case Reduction() | Product():
                    raise AssertionError("the kernel's form gives these their values")
            values[index] = value

    def _narrowed(self, indices: tuple[int, ...], values: list[Value], lanes: Lanes) -> list[Value]:
        """Positions along the row are compared with a scalar in 32 bits, from the first lane's."""
        for mine, other in ((0, 1), (1, 0)):
            read, limit = self.kernel.body[indices[mine]], values[other]
            if not isinstance(read, Read) or limit.type.lanes > 1:
                continue
            if (
                self.kernel.accesses[read.access].operand is None
                and self.strides[read.access][-1] == 1
            ):
                gap = limit.intrinsic("ssub.sat", values[mine].lane(0))
                near = gap.intrinsic("smax", -1).intrinsic("smin", lanes.width).cast("trunc", "i32")
                return [self.code.vector("i32", range(lanes.width)), near][:: 1 - 2 * mine]
        return values

    def _load(
        self, access: int, bases: list[Index], column: Index, extra: Index, lanes: Lanes
    ) -> Value:
        base, stride = bases[access], self.strides[access][-1]
        offset = dot([column], [stride]) + extra
        if (how := self.kernel.accesses[access]).operand is None:
            first = self.code.index(base + offset)
            return (
                first if lanes.width == 1 else first + memory.ramp(self.code, lanes.width, stride)
            )
        type, format = LLVM_TYPES[how.element], how.format
        return memory.load_narrow(self.code.index(base), type, format, offset, stride, lanes)

    def store(
        self, store: Store, values: Values, bases: list[Index], column: Index, lanes: Lanes
    ) -> None:
        value, stride = values[store.value], self.strides[store.access][-1]
        extra = dot([values[i] for i in store.indices], self.spacings[store.spacing])
        if store.adds:
            value = self._load(store.access, bases, column, extra, lanes) + value
        if format := self.kernel.accesses[store.access].format:
            value = half_floats.narrowed(value, format)
        base = self.code.index(bases[store.access])
        memory.store(base, value, dot([column], [stride]) + extra, stride, lanes)


def running_sum(body: Body, source: Value, target: Value) -> None:
    code, type = body.code, LLVM_TYPES[body.kernel.accesses[0].element]
    total = code.variable(code.constant(DOUBLE if type.is_real else I64, 0))
    for column in code.loop(0, body.shape[-1]):
        total.value += source.at(column, type).load(type).cast("fpext", total.type.scalar)
        target.at(column, type).store(total.value.cast("fptrunc", type.scalar))
