"""What all CPU kernels share: finding their operands, and evaluating their instructions.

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
from mountain_goat.codegen.indices import dot, known
from mountain_goat.codegen.llvm_types import I8, PTR, LlvmType
from mountain_goat.codegen.memory import LLVM_TYPES, ONE, Lanes
from mountain_goat.ir.sizes import Size, bound_of, ceildiv, product
from mountain_goat.ir.types import F32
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
    cost_of,
)

_ORDERINGS = ("eq", "ne", "lt", "le", "gt", "ge")
_FARTHEST_PREFETCH = 64 << 10
Values = dict[int, Value]
"""The value of each instruction, by its position in the kernel's body."""


class LaunchInfo(NamedTuple):
    """What the runner needs in order to launch a kernel and split it among threads."""

    units: Size
    """How many pieces its work has. They give the same bits in any order, and on any thread."""
    work: Size
    """Roughly, processor cycles."""
    scratch: Size = 0
    """Bytes, for each thread."""


def stored_type(access: Access) -> LlvmType:
    return memory.stored_as(LLVM_TYPES[access.element], access.format)


class Body:
    """One kernel's LLVM function, which computes the units from `begin` up to `end`."""

    def __init__(self, code: Function, kernel: Kernel, slots: Slots, optimise: bool) -> None:
        self.code = code
        self.kernel = kernel
        self.optimise = optimise
        address, words, begin, end, scratch = code.arguments
        operands = sum(access.operand is not None for access in kernel.accesses)
        self.frame = frame = Frame(address, slots, words.at(operands))
        frame.block = scratch.at(step_table.SCRATCH_BLOCK).load()
        self.shape = [frame.size(size) for size in kernel.shape]
        self.strides = [[frame.size(stride) for stride in each] for each in kernel.strides]
        instructions = (*kernel.body, *kernel.stores)
        spacings = [x.spacing for x in instructions if isinstance(x, Read | Store)]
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
                    own = scratch.at(step_table.SCRATCH_LOCALS).load(PTR)
                    start = own.at(frame.number(word), I8)
                else:
                    start = frame.place(word)
                if access.format and access.format.coding:  # Blocks are addressed in bytes.
                    offset = offset * access.format.bytes
                offset = start.at(offset, stored_type(access))
            self.origins.append(offset)
        self.varies = kernel.varies
        self.scratch = scratch.at(step_table.SCRATCH_HEADER_WORDS)
        self._range = code.variable(begin), code.variable(end)
        self._start = len(code)
        self.begin, self.end = (each.value for each in self._range)
        itemsize = 4 if any(each.element is F32 for each in kernel.body) else 8
        self.widest = code.module.target.vector_bytes // itemsize if optimise else 1

    @property
    def collides(self) -> bool:
        """Whether two elements of one row may be stored in the same place."""
        return any(
            any(self.varies[index] for index in store.indices)
            or (self.kernel.is_along_row(store) and self.kernel.strides[store.access][-1] == 0)
            for store in self.kernel.stores
        )

    def bases(self, indices: list[Index]) -> list[Index]:
        """The address of each access at these indices along the leading axes."""
        return self.advanced(self.origins, indices, 0)

    def advanced(self, bases: list[Index], indices: list[Index], first_axis: int) -> list[Index]:
        moved = []
        for access, base, strides in zip(self.kernel.accesses, bases, self.strides):
            offset = dot(indices, strides[first_axis:])
            if access.operand is None:
                moved.append(base + offset)
            else:
                moved.append(self.code.index(base).at(offset, stored_type(access)))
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
                    value = self.load(access, bases, column, extra, width)
                case Apply(primitive=primitive):
                    if lanes.width > 1 and primitive in _ORDERINGS:
                        arguments = self._compared_in_32_bits(each.arguments, arguments, lanes)
                    value = scalars.lower(primitive, type, arguments, self.optimise)
                case Rounding(format=format):
                    value = half_floats.widened(half_floats.narrowed(arguments[0], format), format)
                    value = value.cast("fpext", type.scalar)
                case Reduction() | Product():
                    raise AssertionError("the kernel's form gives these their values")
            values[index] = value

    def _compared_in_32_bits(
        self, indices: tuple[int, ...], values: list[Value], lanes: Lanes
    ) -> list[Value]:
        """Rewrite a comparison of column indices with a scalar to use 32-bit lanes, counted from
        the vector's first column. A vector of 64-bit indices would take twice the registers."""
        for mine, other in ((0, 1), (1, 0)):
            read, limit = self.kernel.body[indices[mine]], values[other]
            if not isinstance(read, Read) or limit.type.lanes > 1:
                continue
            is_counter = self.kernel.accesses[read.access].operand is None
            if is_counter and self.strides[read.access][-1] == 1:
                gap = limit.intrinsic("ssub.sat", values[mine].lane(0))
                near = gap.intrinsic("smax", -1).intrinsic("smin", lanes.width).cast("trunc", "i32")
                return [self.code.vector("i32", range(lanes.width)), near][:: 1 - 2 * mine]
        return values

    def load(
        self,
        access: int,
        bases: list[Index],
        column: Index,
        extra: Index,
        lanes: Lanes,
        axis: int = -1,
    ) -> Value:
        """The lanes lie along `axis`. `extra` is a further offset, as in a gather."""
        base, stride = bases[access], self.strides[access][axis]
        offset = dot([column], [stride]) + extra
        if (how := self.kernel.accesses[access]).operand is None:
            first = self.code.index(base + offset)
            if lanes.width == 1:
                return first
            return first + memory.ramp(self.code, lanes.width, stride)
        type, format = LLVM_TYPES[how.element], how.format
        return memory.load_narrow(self.code.index(base), type, format, offset, stride, lanes)

    def store(
        self,
        store: Store,
        values: Values,
        bases: list[Index],
        column: Index,
        lanes: Lanes,
        axis: int = -1,
    ) -> None:
        value, stride = values[store.value], self.strides[store.access][axis]
        extra = dot([values[i] for i in store.indices], self.spacings[store.spacing])
        if store.adds:
            value = self.load(store.access, bases, column, extra, lanes, axis) + value
        if format := self.kernel.accesses[store.access].format:
            value = half_floats.narrowed(value, format)
        base = self.code.index(bases[store.access])
        memory.store(base, value, dot([column], [stride]) + extra, stride, lanes)

    def rescale(self, units: Size) -> None:
        """Scale `begin` and `end` to the real number of units, where that varies at run time. The
        runner splits the upper bound among threads, so most would otherwise get nothing."""
        with self.code.inserting(self._start):
            actual, most = (self.code.index(self.frame.size(n)) for n in (units, bound_of(units)))
            ratio = actual.cast("sitofp", "double") / most.cast("sitofp", "double")
            for each in self._range:
                scaled = (each.value.cast("sitofp", "double") * ratio).cast("fptosi", "i64")
                each.value = each.value.equals(most).select(actual, scaled)
            with self.code.when(self._range[0].value >= self._range[1].value):
                self.code.leave()

    def work(self) -> Size:
        kernel = self.kernel
        cost = cost_of(*kernel.body) // 2 + len(kernel.accesses)
        return product(kernel.shape[:-1]) * ceildiv(kernel.shape[-1], self.widest) * cost

    def prefetch(self, bases: list[Index], column: Index) -> None:
        """Prefetch the next row of each operand that is read in order. If rows are very short or
        very long, prefetch the next page, since the hardware prefetcher stops at a page's end."""
        for each in self.kernel.body:
            if isinstance(each, Read) and not each.arguments:
                *outer, along = self.kernel.strides[each.access]
                access = self.kernel.accesses[each.access]
                if along == 1 and 0 not in outer and access.operand is not None:
                    type = stored_type(access)
                    here = self.code.index(bases[each.access]).at(column, type)
                    row = (known(self.shape[-1]) or 0) * type.bits // 8
                    suits = memory.PAGE < row <= _FARTHEST_PREFETCH
                    memory.prefetch(here.at(row if suits else memory.PAGE, I8))
