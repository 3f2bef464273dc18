"""`--check-nan`: running on the interpreter, to stop at the first operation that makes a NaN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block

from mountain_goat.diagnostics import Note, RunError, Source, diagnose
from mountain_goat.driver import pipeline
from mountain_goat.driver.programs import Options
from mountain_goat.environment.interface import Interface
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.interpreter import Interpreter
from mountain_goat.ir.operation import Op, site_of
from mountain_goat.ir.types import Array, element_of, shape_of
from mountain_goat.runtime.console import Console
from mountain_goat.runtime.formatting import number
from mountain_goat.runtime.host import Host
from mountain_goat.transforms.passes import optimise


class NanCheckedProgram:
    def __init__(self, source: Source, options: Options) -> None:
        self.interface = Interface(options.settings)
        with pipeline.compiling():
            function = pipeline.elaborate(source, self.interface, options.precision, reroll=False)
            self._function = optimise(function)

    def run(self, console: Console) -> None:
        self.interface.check_destinations()
        host = Host(self.interface, console)
        _NanChecker(host.symbols(), host.serve).call(self._function)


def checking_nans(function: control.Function, host: Host) -> Callable[..., list[Array]]:
    """Like a `NativeFunction`, but interpreted, and stopping at the first NaN."""
    plain = optimise(function)
    parameters = plain.body.block.args

    def call(given: Sequence[Any], on_gpu: bool = False, is_kept: bool = False) -> list[Array]:
        arrays = [np.asarray(x, element_of(value)) for x, value in zip(given, parameters)]
        shapes = (zip(shape_of(value), x.shape) for x, value in zip(arrays, parameters))
        symbols = {str(size): n for shape in shapes for size, n in shape} | host.symbols()
        results = list(map(np.array, _NanChecker(symbols, host.serve).call(plain, arrays)))
        for index in plain.in_place:
            arrays[index][...] = results.pop(0)
        return results

    return call


class _NanChecker(Interpreter):
    trips: dict[Op, int]
    """For each loop that is running, outermost first, the trip that it is on."""

    def call(self, function: control.Function, arguments: Sequence[Array] = ()) -> list[Array]:
        self.trips = {}
        return super().call(function, arguments)

    def block(self, block: Block, arguments: Sequence[Array] = ()) -> list[Array]:
        if isinstance(loop := block.parent_op(), control.For | control.While):
            self.trips[loop] = self.trips.get(loop, -1) + 1
        return super().block(block, arguments)

    def operation(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        results = super().operation(op, operands)
        self.trips.pop(op, None)
        for result in () if op.regions else results:
            if _has_nan(result) and not _is_discarded(op):
                raise self._report(op, operands, result)
        return results

    def _report(self, op: Op, operands: list[Array], result: Array) -> RunError:
        site = site_of(op)
        assert site
        index = tuple(map(int, np.argwhere(np.isnan(result))[0]))
        name = "multiplying by a slope" if op.name == "mg.chain" else op.name.removeprefix("mg.")
        origins = {"read": "what was read holds", "constant": "this constant is"}
        what = origins.get(name, f"{name} made")
        phase = "in the derivative of this expression" if site.derivative else "in the forward pass"
        if isinstance(op, ops.Elementwise):
            shown = [number(x[index].item()) for x in operands]
        else:
            filled = (x for x in operands if x.size)
            shown = [f"a tensor of {list(x.shape)} from {x.min():g} to {x.max():g}" for x in filled]
        message = f"{what} a NaN {phase}"
        message += f", at {list(index)} of {list(result.shape)}" if index else ""
        message += f", from {' and '.join(shown)}" if shown else ""
        notes = []
        for loop, trip in self.trips.items():
            if place := site_of(loop):
                if place.derivative and isinstance(loop, control.For):
                    trip = int(self.values[loop.trips]) - 1 - trip
                text = f"in iteration {trip} of this loop, counting from 0"
                notes.append(Note(place.user_span, text))
        return RunError(diagnose(site, message, notes=notes))


def _has_nan(array: Array) -> bool:
    return array.dtype.kind == "f" and bool(np.isnan(array).any())


def _is_discarded(op: Op) -> bool:
    """Whether a NaN from `op` may be harmless: `op` is speculative, or it only computes a local
    derivative, which `mg.chain` ignores where the incoming gradient is zero."""
    if (site := site_of(op)) and site.tentative:
        return True
    uses = [use for result in op.results for use in result.uses]
    return bool(site and site.derivative) and all(
        use.operation.name == "mg.chain" and use.index == 1 for use in uses
    )
