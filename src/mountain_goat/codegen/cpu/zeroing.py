"""Zeros in a narrow format, which is how a cache starts. Much of one may never be filled, so its
pages are handed back to Linux, which gives zeros for each when it is first touched."""

from __future__ import annotations

from mountain_goat.codegen.bodies import Demands
from mountain_goat.codegen.cpu.bodies import CpuBody
from mountain_goat.codegen.cpu.rows import Row
from mountain_goat.codegen.indices import least, most
from mountain_goat.codegen.llvm_types import I8, I32
from mountain_goat.schedule.kernels import Immediate

_LARGEST_PAGE = 64 << 10
_DONT_NEED, _NO_HUGE_PAGES = 4, 15


def is_clearing(body: CpuBody) -> bool:
    match body.kernel.body, body.kernel.accesses, body.kernel.strides:
        case [Immediate(bits=bits)], [target], [(1,)] if target.format and not any(bits):
            return "linux" in body.code.module.target.triple
    return False


def emit_clearing(body: CpuBody) -> Demands:
    code, start, size = body.code, body.code.index(body.origins[0]), body.shape[0] * 2
    before = least(-start.cast("ptrtoint", "i64") & _LARGEST_PAGE - 1, size)
    pages = code.index(most(size - before, 0)) & -_LARGEST_PAGE
    skipped = code.variable(0)
    with code.when(pages > 0):
        for advice in (_NO_HUGE_PAGES, _DONT_NEED):
            status = code.call(
                "madvise", I32, start.at(before, I8), pages, code.constant(I32, advice)
            )
        skipped.value = status.equals(0).select(pages, 0)
    for first, end in ((0, before), (skipped.value + before, size)):
        Row(body).emit([start.at(first, I8)], (end - first) // 2)
    return Demands(1, body.work())
