"""Unrolling the loops over tuples that later stages need as straight-line code."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Operation

from mountain_goat.ir import control_ops as control
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.cloning import Cloner, clone_function
from mountain_goat.ir.operation import Op, walk
from mountain_goat.ir.types import Value


def unroll_all(function: control.Function) -> control.Function:
    """Unroll every loop, so that a GPU's step is one graph. Equal kernels compile once anyway."""
    return _unrolled(function, lambda _: True)


def unroll_nested(function: control.Function) -> control.Function:
    """Unroll the loops inside regions that have no rule for them. Under `grad` that includes a
    counted loop, whose tape can hold just the overwritten parts only if it sees the writes."""

    def is_nested(op: Operation) -> bool:
        is_in_loop = False
        while parent := op.parent_op():
            if isinstance(parent, control.Vmap | control.Jvp | control.Tabulate):
                return True
            if is_in_loop and isinstance(parent, control.Grad):
                return True
            op, is_in_loop = parent, is_in_loop or isinstance(parent, control.For)
        return False

    return _unrolled(function, is_nested)


def _unrolled(function: control.Function, wanted: Callable[[Op], bool]) -> control.Function:
    loops = {
        op for op in walk(function.body.block) if isinstance(op, control.ForEach) and wanted(op)
    }
    return (
        clone_function(function, lambda builder: _Unroller(builder, loops)) if loops else function
    )


class _Unroller(Cloner):
    def __init__(self, builder: Builder, loops: set[control.ForEach]) -> None:
        super().__init__(builder)
        self._loops = loops

    def operation(self, op: Op) -> Sequence[Value]:
        if not (isinstance(op, control.ForEach) and op in self._loops):
            return super().operation(op)
        state = self.all(op.initial)
        for block, items, results in op.trips():
            gives = self.block(block, [*state, *self.all(items)])
            self.mapping.update(zip(results, gives[len(state) :]))
            state = gives[: len(state)]
        return [*state, *self.all(op.outputs[len(state) :])]
