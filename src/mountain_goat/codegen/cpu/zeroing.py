"""Lazy zeroing of a narrow tensor, which is how a KV cache starts.

Much of one may never be used, so its pages go back to Linux, which zeroes each on first touch.
"""

from __future__ import annotations

from mountain_goat.codegen.bodies import Body, LaunchInfo
from mountain_goat.codegen.cpu.rows import Row
from mountain_goat.codegen.indices import least, most
from mountain_goat.codegen.llvm_types import I8, I32
from mountain_goat.schedule.kernels import Immediate

_LARGEST_PAGE = 64 << 10
_DONT_NEED, _NO_HUGE_PAGES = 4, 15


def is_zeroing(body: Body) -> bool:
    match body.kernel.body, body.kernel.accesses, body.kernel.strides:
        case [Immediate(bits=bits)], [target], [(1,)] if target.format and not any(bits):
            return "linux" in body.code.module.target.triple
    return False


def emit_zeroing(body: Body) -> LaunchInfo:
    code, start, size = body.code, body.code.index(body.origins[0]), body.shape[0] * 2
    before = least(-start.cast("ptrtoint", "i64") & _LARGEST_PAGE - 1, size)
    pages = code.index(most(size - before, 0)) & -_LARGEST_PAGE
    skipped = code.variable(0)
    with code.when(pages > 0):
        for advice in (code.constant(I32, each) for each in (_NO_HUGE_PAGES, _DONT_NEED)):
            status = code.call("madvise", I32, start.at(before, I8), pages, advice)
        skipped.value = status.equals(0).select(pages, 0)
    for first, end in ((0, before), (skipped.value + before, size)):
        Row(body).emit([start.at(first, I8)], (end - first) // 2)
    return LaunchInfo(1, body.work())
