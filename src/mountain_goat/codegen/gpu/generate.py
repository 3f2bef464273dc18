"""From a plan to PTX. The table and `prepare` are the CPU's; only the kernels differ."""

from __future__ import annotations

from collections.abc import Callable

from mountain_goat.codegen.abi import Slot
from mountain_goat.codegen.bodies import Body, Demands
from mountain_goat.codegen.builder import Function, Module
from mountain_goat.codegen.frames import Frame
from mountain_goat.codegen.generate import Generator
from mountain_goat.codegen.gpu import grid, kernels, products
from mountain_goat.codegen.machine import GPU, Machine
from mountain_goat.codegen.values import I8, PTR
from mountain_goat.schedule.kernels import Form, Kernel
from mountain_goat.schedule.steps import Plan

EMITTERS: dict[Form, Callable[[Body], Demands]] = {
    Form.ROWS: kernels.emit_rows,
    Form.COLUMNS: kernels.emit_columns,
    Form.SCATTER: kernels.emit_scatter,
    Form.CUMSUM: kernels.emit_cumsum,
    Form.ARGSORT: kernels.emit_argsort,
    Form.PRODUCT: products.emit_product,
}


class GpuGenerator(Generator):
    def __init__(self, plan: Plan, machine: Machine, optimise: bool) -> None:
        self.device_module = Module(GPU)
        super().__init__(plan, machine, optimise)
        self._define_check()
        self._define_counting()

    def emit(self, number: int, kernel: Kernel) -> tuple[Function, Demands]:
        code = self._entry(f"kernel{number}")
        return code, EMITTERS[kernel.form](Body(code, kernel, self.slots, self.optimise))

    def _entry(self, name: str) -> Function:
        """Once a check has failed nothing more runs, so the host need not look until it must."""
        code = self.device_module.function(name, None, (PTR, PTR))
        with code.when(Frame(code.arguments[0])[Slot.REQUEST].differs(0)):
            code.leave()
        return code

    def _define_check(self) -> None:
        """Its words are a request and a condition. Failing leaves request + 1 in the frame."""
        code = self._entry("check")
        frame, words = Frame(code.arguments[0]), code.arguments[1]
        for _ in grid.one_each(code, 1):
            with code.when(frame.place(words.at(1).load()).load(I8).equals(0)):
                frame[Slot.REQUEST] = words.load() + 1
        code.leave()

    def _define_counting(self) -> None:
        """A loop counts on the device, so that each trip is the same graph. The words are its
        counter and its label, which the device's copy of the table uses to keep the count."""
        for name in ("restart", "count"):
            code = self._entry(name)
            frame, words = Frame(code.arguments[0]), code.arguments[1]
            for _ in grid.one_each(code, 1):
                if name == "count":
                    frame.place(words.load()).store(words.at(1).load())
                words.at(1).store(words.at(1).load() + 1 if name == "count" else 0)
            code.leave()
