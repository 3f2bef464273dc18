"""From one launch to the source of its kernel, and the few kernels that the runtime needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from mountain_goat.abi import step_table
from mountain_goat.codegen.gpu import blocks, products, reductions, scans
from mountain_goat.codegen.gpu.bodies import Body
from mountain_goat.codegen.gpu.builder import Function, Pointer, Type, Value
from mountain_goat.codegen.gpu.programs import KernelConfig, Program, Source, unravel
from mountain_goat.codegen.gpu.tabulate import Table
from mountain_goat.ir.sizes import Shape, bound_of
from mountain_goat.schedule.kernels import Form, Kernel
from mountain_goat.schedule.steps import Dispatch, Parallel, Share

EMITTERS: dict[Form, Callable[[Body], None]] = {
    Form.ROWS: reductions.emit_rows,
    Form.COLUMNS: reductions.emit_columns,
    Form.PRODUCT: products.emit_product,
    Form.CUMSUM: scans.emit_cumsum,
    Form.MERGE: scans.emit_merge,
    Form.SEGMENT_SUM: scans.emit_segments,
    Form.SEGMENT_LAST: scans.emit_segments,
    Form.NARROW: blocks.emit_narrow,
    Form.WIDEN: blocks.emit_widen,
    Form.REPACK: blocks.emit_repack,
}
COPIED_AT_ONCE = 1024


def source_of(dispatch: Dispatch, config: KernelConfig) -> Source:
    if dispatch.kernel:
        return _kernel(dispatch.kernel, dispatch.bounds, config)
    if dispatch.shares:
        return _bundle(dispatch.shares, config)
    step = dispatch.members[0]
    return Table(step, config).source if isinstance(step, Parallel) else _check(config)


@lru_cache(maxsize=1024)
def _kernel(kernel: Kernel, bounds: Shape, config: KernelConfig) -> Source:
    extent = "x".join(str(n) if isinstance(n, int) else "n" for n in kernel.shape)
    body = Body(f"{kernel.form}_{extent}", config)
    body.begin(kernel, bounds, len(config.aligned))
    EMITTERS[kernel.form](body)
    return body.source


@lru_cache(maxsize=1024)
def _bundle(shares: tuple[Share, ...], config: KernelConfig) -> Source:
    """Each kernel has a range of the programs, and all have the most warps that any wants."""
    body = Body("bundle", config)
    alone = [
        _kernel(x.kernel, x.bounds, replace(config, aligned=(False,) * x.operands)) for x in shares
    ]
    body.source.warps, number = max(each.warps for each in alone), body.code.program(0)
    for share, own in zip(shares, alone):
        start, end = body.first_program, body.first_program + bound_of(own.programs)
        with body.code.when((number >= body.size(start)) & (number < body.size(end))):
            body.begin(*share)
            EMITTERS[share.kernel.form](body)
        body.first_program, body.first_operand = end, body.first_operand + share.operands
    return body.source


def _check(config: KernelConfig) -> Source:
    """The kernel for a check: if its operand is false, it puts its request's number in `status`."""
    program = Program("check", config, extras=1)
    program.status.store(program.extras[0] + 1, program.operand(0, Type.U8).load().equals(0))
    return program.source


def publish() -> Source:
    """The kernel that follows a `tabulate` with checks, and moves any failure into `status`."""
    code = Function("publish", ["status", "table"])
    status = Pointer(code, "status", Type.I64)
    status.store(status.at(1).load(), status.load().equals(0))
    return Source(code)


def put() -> Source:
    """The kernel that stores the host's scalars. They come as its parameters, which the driver
    copies at launch, where a memcpy might wait for the stream."""
    names = [f"number{index}" for index in range(step_table.STAGED_AT_ONCE)]
    code = Function("put", ["status", "table", "count", *names])
    # After a failure, the destination may hold the values for its message.
    code.leave_if(Pointer(code, "status", Type.I64).load().differs(0))
    for index, name in enumerate(names):
        is_given = Value(code, "count", Type.I64) > index
        Pointer(code, "table", Type.I64).at(index).store(Value(code, name, Type.I64), is_given)
    return Source(code)


def conforming(given: Type, wanted: Type, rank: int) -> Source:
    """Makes another library's array dense, aligned and of the wanted type. The table has the two
    addresses, the count of elements, the sizes, and the strides."""
    code = Function("conform", ["status", "table"])
    table = Pointer(code, "table", Type.I64)
    source, target, count, *rest = (table.at(index).load() for index in range(3 + 2 * rank))
    flat = code.program(0) * COPIED_AT_ONCE + code.lanes(COPIED_AT_ONCE, 0, 1)
    offsets = (index * stride for index, stride in zip(unravel(flat, rest[:rank]), rest[rank:]))
    values = Pointer.at_address(source, given).at(*offsets).load(flat < count)
    values = values.to(Type.F32) if given in (Type.F16, Type.BF16) else values
    Pointer.at_address(target, wanted).at(flat).store(values, flat < count)
    return Source(code, warps=4)
