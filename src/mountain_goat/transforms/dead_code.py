"""Removing what no result and no effect depends on, loop state included."""

from functools import cached_property

from xdsl.ir import Block, BlockArgument, Operation, OpResult
from xdsl.rewriter import Rewriter

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.copying import binders, varying_sizes
from mountain_goat.ir.operation import Op, operations, walk
from mountain_goat.ir.sizes import Size
from mountain_goat.ir.types import Value


def remove_dead_code(function: control.Function) -> control.Function:
    block = function.body.block
    effects = [op for op in walk(block) if isinstance(op, control.Host)]
    _sweep(block, Liveness(block, control.yielded(block), effects))
    return function


class Liveness:
    """The operations of `block` that `values` and `effects` need, and which of their results."""

    def __init__(self, block: Block, values: list[Value], effects: list[control.Host]) -> None:
        self.operations: set[Operation] = set()
        self.values: set[Value] = set()
        self._block = block
        self._waiting = list(values)
        for op in effects:
            self._keep(op)
        while self._waiting:
            value = self._waiting.pop()
            if value not in self.values:
                self.values.add(value)
                self._waiting += (self._binders[size].result for size in varying_sizes([value]))
                self._follow(value)

    @cached_property
    def _binders(self) -> dict[Size, ops.BindSize]:
        return binders(self._block)

    def _follow(self, value: Value) -> None:
        if isinstance(value, OpResult):
            op = value.op
            self._keep(op)
            if isinstance(op, control.For | control.While):
                index = value.index
                self._waiting += [op.initial[index], control.carried(op)[1][index]]
            elif isinstance(op, control.If | control.Tabulate):
                self._waiting += [control.yielded(r.block)[value.index] for r in op.regions]
            return
        assert isinstance(value, BlockArgument)
        loop = value.block.parent_op()
        if isinstance(loop, control.For | control.While):
            index = value.index - isinstance(loop, control.For)
            if index >= 0:
                self._waiting.append(loop.outputs[index])

    def _keep(self, op: Operation | None) -> None:
        while op is not None and op not in self.operations:
            self.operations.add(op)
            if not op.regions or isinstance(op, control.Tabulate):
                self._waiting += op.operands
            elif isinstance(op, control.While):
                self._waiting.append(control.yielded(op.body.block)[0])
            elif isinstance(op, control.Transform):
                self._waiting += [*op.inputs, *op.outputs]
                self._waiting += (x for each in op.regions for x in control.yielded(each.block))
            else:
                self._waiting.append(op.operands[0])
            op = None if op.parent is self._block else op.parent_op()


def _sweep(block: Block, live: Liveness) -> None:
    for op in reversed(operations(block)[:-1]):
        if op not in live.operations:
            block.erase_op(op, safe_erase=False)
        elif op.regions:
            _narrow(op, live)


def _narrow(op: Op, live: Liveness) -> None:
    """Sweep the regions of `op`, and drop its dead results with all that only feeds them."""
    kept = [result.index for result in op.results if result in live.values]
    if len(kept) == len(op.results):
        for region in op.regions:
            _sweep(region.block, live)
        return

    carries = isinstance(op, control.For | control.While)

    def narrowed(values: list[Value]) -> list[Value]:
        fixed = len(values) - len(op.results)
        return [*values[:fixed], *(values[fixed + index] for index in kept)]

    for region in op.regions:
        block = region.block
        assert block.last_op is not None
        block.last_op.operands = narrowed(control.yielded(block))
        _sweep(block, live)
        if carries:
            staying = narrowed(list(block.args))
            for argument in reversed(block.args):
                if argument not in staying:
                    block.erase_arg(argument)
    replacement = type(op).create(
        operands=narrowed(list(op.operands)) if carries else op.operands,
        result_types=[op.results[index].type for index in kept],
        regions=[op.detach_region(region) for region in op.regions],
    )
    replacement.__dict__["site"] = op.__dict__.get("site")
    results = dict(zip(kept, replacement.results))
    Rewriter.replace_op(op, replacement, [results.get(i) for i in range(len(op.results))], False)
