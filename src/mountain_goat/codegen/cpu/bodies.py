"""What a kernel for the CPU has beyond any other: a range of units, scratch memory and vectors."""

from __future__ import annotations

from mountain_goat.abi import step_table
from mountain_goat.codegen import memory
from mountain_goat.codegen.bodies import Body, stored_type
from mountain_goat.codegen.builder import Function, Index
from mountain_goat.codegen.frames import Slots
from mountain_goat.codegen.indices import known
from mountain_goat.codegen.llvm_types import I8
from mountain_goat.ir.sizes import Size, bound_of, ceildiv, product
from mountain_goat.ir.types import F32
from mountain_goat.schedule.kernels import Kernel, Read, cost_of

_FARTHEST_PREFETCH = 64 << 10


class CpuBody(Body):
    def __init__(self, code: Function, kernel: Kernel, slots: Slots, optimise: bool) -> None:
        super().__init__(code, kernel, slots, optimise)
        self.scratch = code.arguments[4].at(step_table.SCRATCH_HEADER_WORDS)
        self._range = [code.variable(each) for each in code.arguments[2:4]]
        self._start = len(code)
        self.begin, self.end = (each.value for each in self._range)
        narrow = any(each.element is F32 for each in kernel.body)
        self.widest = code.module.target.vector_bytes // (4 if narrow else 8) if optimise else 1

    def rescale(self, units: Size) -> None:
        """The runner shares out the units of the bound. Each share stands for as large a part of
        those that there really are."""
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
        """Ask for the next row of each operand that is read row after row; or, if that is too near
        or too far, for the next page, where the processor's own prefetching does not reach."""
        for each in self.kernel.body:
            if isinstance(each, Read) and not each.arguments:
                *outer, along = self.kernel.strides[each.access]
                if (
                    along == 1
                    and 0 not in outer
                    and self.kernel.accesses[each.access].operand is not None
                ):
                    type = stored_type(self.kernel.accesses[each.access])
                    here = self.code.index(bases[each.access]).at(column, type)
                    row = (known(self.shape[-1]) or 0) * type.bits // 8
                    suits = memory.PAGE < row <= _FARTHEST_PREFETCH
                    memory.prefetch(here.at(row if suits else memory.PAGE, I8))
