"""Removing what no result and no effect depends on, loop state included."""

from collections.abc import Container, Sequence

from xdsl.ir import Block
from xdsl.rewriter import Rewriter

from mountain_goat.ir import control_ops as control
from mountain_goat.ir.blocks import Properties
from mountain_goat.ir.liveness import Liveness
from mountain_goat.ir.operation import Op, SizeAttr, operations, walk
from mountain_goat.ir.types import Value


def remove_dead_code(function: control.Function) -> control.Function:
    block = function.body.block
    effects = [op for op in walk(block) if isinstance(op, control.Host)]
    _sweep(block, Liveness(block, control.yielded(block), effects))
    return function


def _sweep(block: Block, live: Liveness) -> None:
    for op in reversed(operations(block)[:-1]):
        if op not in live.operations:
            block.erase_op(op, safe_erase=False)
        elif isinstance(op, control.ForEach):
            _sweep_for_each(op, live)
        elif op.regions:
            _sweep_regions(op, live)


def _sweep_regions(op: Op, live: Liveness) -> None:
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
            _keep_arguments(block, narrowed(list(block.args)))
    operands = narrowed(list(op.operands)) if carries else op.operands
    _replace(op, operands, [op.results[index] for index in kept], {})


def _sweep_for_each(op: control.ForEach, live: Liveness) -> None:
    """A column stays whole if any of it is needed."""
    kept = [i for i in range(len(op.initial)) if op.outputs[i] in live.values]
    operands = [op.initial[i] for i in kept]
    results: list[Value] = [op.outputs[i] for i in kept]
    for block, state, following, items, gives in op.bodies:
        items = [pair for pair in items if pair[0] in live.values]
        gives = [pair for pair in gives if not live.values.isdisjoint(pair[1])]
        operands += (x for _, column in items for x in column)
        results += (x for _, column in gives for x in column)
        assert block.last_op is not None
        block.last_op.operands = [*(following[i] for i in kept), *(value for value, _ in gives)]
        _sweep(block, live)
        _keep_arguments(block, {*(state[i] for i in kept), *(argument for argument, _ in items)})
    if (len(operands), len(results)) != (len(op.operands), len(op.results)):
        _replace(op, operands, results, {**op.properties, "carries": SizeAttr(len(kept))})


def _keep_arguments(block: Block, staying: Container[Value]) -> None:
    for argument in reversed(block.args):
        if argument not in staying:
            block.erase_arg(argument)


def _replace(
    op: Op, operands: Sequence[Value], results: Sequence[Value], properties: Properties
) -> None:
    """With an operation that has its regions, and only these of its results."""
    replacement = type(op).create(
        operands=operands,
        result_types=[result.type for result in results],
        properties=properties,
        regions=[op.detach_region(region) for region in op.regions],
    )
    replacement.__dict__["site"] = op.__dict__.get("site")
    new = dict(zip(results, replacement.results))
    Rewriter.replace_op(op, replacement, [new.get(result) for result in op.results], False)
