"""Removing what no result and no effect depends on, loop state included."""

from xdsl.ir import Block
from xdsl.rewriter import Rewriter

from mountain_goat.ir import control_ops as control
from mountain_goat.ir.liveness import Liveness
from mountain_goat.ir.operation import Op, operations, walk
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
