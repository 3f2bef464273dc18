"""Liveness: what some values and effects depend on, through loops and branches."""

from collections.abc import Iterable
from functools import cached_property

from xdsl.ir import Block, BlockArgument, Operation, OpResult

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.cloning import binders, varying_sizes
from mountain_goat.ir.sizes import Size
from mountain_goat.ir.types import Value


class Liveness:
    """The operations of `block` that `values` and `effects` need, and which of their results."""

    def __init__(
        self,
        block: Block,
        values: list[Value],
        effects: list[control.Host],
        given: Iterable[Value] = (),
    ) -> None:
        """What is `given` comes from outside the block, and is followed no further."""
        self.operations: set[Operation] = set()
        self.values: set[Value] = set(given)
        self._block = block
        self._worklist = list(values)
        self._sources: dict[Value, list[Value]] = {}
        """What may become each result and argument of the `ForEach`s that are needed."""
        for op in effects:
            self._keep(op)
        while self._worklist:
            value = self._worklist.pop()
            if value not in self.values:
                self.values.add(value)
                sizes = filter(self._binders.__contains__, varying_sizes([value]))
                self._worklist += (self._binders[size].result for size in sizes)
                self._follow(value)
                self._worklist += self._sources.get(value, ())

    @cached_property
    def _binders(self) -> dict[Size, ops.BindSize]:
        return binders(self._block)

    def _follow(self, value: Value) -> None:
        if isinstance(value, OpResult):
            op = value.op
            self._keep(op)
            if isinstance(op, control.For | control.While):
                index = value.index
                self._worklist += [op.initial[index], control.carried(op)[1][index]]
            elif isinstance(op, control.If | control.Tabulate):
                self._worklist += [control.yielded(r.block)[value.index] for r in op.regions]
            return
        assert isinstance(value, BlockArgument)
        loop = value.block.parent_op()
        if isinstance(loop, control.For | control.While):
            index = value.index - isinstance(loop, control.For)
            if index >= 0:
                self._worklist.append(loop.outputs[index])

    def _keep(self, op: Operation | None) -> None:
        while op is not None and op not in self.operations:
            self.operations.add(op)
            if not op.regions or isinstance(op, control.Tabulate):
                self._worklist += op.operands
            elif isinstance(op, control.ForEach):
                for source, target in op.flows():
                    self._sources.setdefault(target, []).append(source)
            elif isinstance(op, control.While):
                self._worklist.append(control.yielded(op.body.block)[0])
            elif isinstance(op, control.Transform):
                self._worklist += [*op.inputs, *op.outputs]
                self._worklist += (x for each in op.regions for x in control.yielded(each.block))
            else:
                self._worklist.append(op.operands[0])
            op = None if op.parent is self._block else op.parent_op()
