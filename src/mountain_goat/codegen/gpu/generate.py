"""From a plan to PTX. Checks and loop counters are kernels too, so that they can be in a graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from mountain_goat.codegen import abi
from mountain_goat.codegen.abi import Slot
from mountain_goat.codegen.blocks import narrow_block, widen_block
from mountain_goat.codegen.bodies import Body, Demands
from mountain_goat.codegen.builder import Function, Module, Value
from mountain_goat.codegen.frames import Frame, Slots
from mountain_goat.codegen.gpu import grid, kernels, products
from mountain_goat.codegen.layout import Layout
from mountain_goat.codegen.llvm_types import I8, PTR
from mountain_goat.codegen.target import GPU, Target
from mountain_goat.ir.sizes import varying_in
from mountain_goat.schedule.kernels import Form, Kernel
from mountain_goat.schedule.steps import Plan

EMITTERS: dict[Form, Callable[[Body], Demands]] = {
    Form.ROWS: kernels.emit_rows,
    Form.COLUMNS: kernels.emit_columns,
    Form.SCATTER: kernels.emit_scatter,
    Form.CUMSUM: kernels.emit_cumsum,
    Form.ARGSORT: kernels.emit_argsort,
    Form.NARROW: partial(kernels.emit_blocks, narrow_block),
    Form.WIDEN: partial(kernels.emit_blocks, widen_block),
    Form.PRODUCT: products.emit_product,
}


def generate(plan: Plan, host: Target, optimise: bool) -> Layout:
    device = Module(GPU)

    def emit(number: int, kernel: Kernel, slots: Slots) -> tuple[Function, Demands]:
        code = _entry(device, f"kernel{number}")
        body, start = Body(code, kernel, slots, optimise), len(code)
        demands = EMITTERS[kernel.form](body)
        if varying_in([demands.units]):  # The grid is for the bound, so that it can be in a graph.
            with (
                code.inserting(start),
                code.when(grid.block(code) >= body.frame.size(demands.units)),
            ):
                code.leave()
        return code, demands

    layout = Layout(plan, Module(host), emit, device)
    for name, action in (
        ("check", _check),
        ("bind", _bind),
        ("restart", _restart),
        ("count", _count),
    ):
        code = _entry(device, name)
        for _ in grid.one_each(code, 1):
            action(Frame(code.arguments[0]), code.arguments[1])
        code.leave()
    return layout


def _entry(device: Module, name: str) -> Function:
    """Once a check has failed nothing more runs, so the host need not look until it must."""
    code = device.function(name, None, (PTR, PTR))
    with code.when(Frame(code.arguments[0])[Slot.REQUEST].differs(0)):
        code.leave()
    return code


def _check(frame: Frame, record: Value) -> None:
    """Failing leaves the request + 1 in the frame."""
    condition = frame.place(record.at(abi.position(abi.Check, "condition")).load())
    with record.code.when(condition.load(I8).equals(0)):
        frame[Slot.REQUEST] = record.at(abi.position(abi.Check, "request")).load() + 1


def _bind(frame: Frame, record: Value) -> None:
    source, slot = (record.at(abi.position(abi.Bind, name)).load() for name in abi.Bind._fields)
    frame[slot] = frame.place(source).load()


# A loop counts on the device, so that each trip is the same graph. The device's copy of the table
# keeps the count in place of the loop's label.


def _restart(_: Frame, record: Value) -> None:
    record.at(abi.position(abi.For, "label")).store(0)


def _count(frame: Frame, record: Value) -> None:
    count = record.at(abi.position(abi.For, "label"))
    frame.place(record.at(abi.position(abi.For, "counter")).load()).store(count.load())
    count.store(count.load() + 1)
