"""Unrolling the loops over tuples that later stages need as straight-line code."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Block, Operation

from mountain_goat.ir import control_ops as control
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.cloning import Cloner, captured, clone_function
from mountain_goat.ir.liveness import Liveness
from mountain_goat.ir.operation import Op, walk
from mountain_goat.ir.types import Value
from mountain_goat.transforms.activity import active_values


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


def uneven_loops(body: Block) -> set[control.ForEach]:
    """In the body of a `grad`, those whose trips differ in which values carry a gradient. One
    backward body for them all would do needless work, and might multiply a zero by an infinity."""
    if not (loops := [op for op in walk(body) if isinstance(op, control.ForEach)]):
        return set()
    active, loss = active_values(body), control.yielded(body)[:1]
    needed = Liveness(body, loss, [], given=[*body.args, *captured([body])]).values

    def is_mixed(columns: list[tuple[Value, Sequence[Value]]], among: set[Value]) -> bool:
        return any(len({x in among for x in column}) > 1 for _, column in columns)

    return {
        op
        for op in loops
        if any(is_mixed(x.items, active) or is_mixed(x.gives, needed) for x in op.bodies)
    }


def _unrolled(function: control.Function, wanted: Callable[[Op], bool]) -> control.Function:
    loops = {
        op for op in walk(function.body.block) if isinstance(op, control.ForEach) and wanted(op)
    }
    return clone_function(function, lambda builder: Unroller(builder, loops)) if loops else function


class Unroller(Cloner):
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
