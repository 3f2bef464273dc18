"""Which values, loop state among them, can be stored in bf16 or f16 without changing a bit."""

from __future__ import annotations

from xdsl.ir import Block

from mountain_goat.formats import BF16, F16, Format
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.operation import operations
from mountain_goat.ir.types import Value

Widths = dict[Value, Format]
HALVES = {format.name: format for format in (BF16, F16)}


def find_widths(block: Block, widths: Widths) -> Widths:
    def settle(value: Value, *sources: Value) -> None:
        """It is narrow if its sources all are, and alike."""
        widths.pop(value, None)
        format, *others = map(widths.get, sources)
        if format and all(other == format for other in others):
            widths[value] = format

    for op in operations(block):
        if isinstance(op, ops.Narrow) and op.format.data in HALVES:
            widths[op.result] = HALVES[op.format.data]
        elif isinstance(op, control.For | control.While):
            # State is taken to be as narrow as it starts, until the body shows otherwise.
            state, following = control.carried(op)
            for pair in zip(state, op.initial):
                settle(*pair)
            is_unsettled = True
            while is_unsettled:
                find_widths(op.body.block, widths)
                spoilt = [x for x, y in zip(state, following) if widths.get(x) != widths.get(y)]
                is_unsettled = any([widths.pop(x, None) for x in spoilt])  # noqa: C419
            for pair in zip(op.outputs, state):
                settle(*pair)
        elif isinstance(op, control.If | control.Tabulate):
            for region in op.regions:
                find_widths(region.block, widths)
            for group in zip(op.outputs, *(control.yielded(r.block) for r in op.regions)):
                settle(*group)
        elif not widths:
            continue
        elif isinstance(op, ops.Update) or (isinstance(op, ops.Scatter) and op.kind.data == "set"):
            settle(op.result, *op.operands[:2])
        elif isinstance(op, ops.Concat):
            settle(op.result, *op.parts)
        elif isinstance(op, ops.TensorOp) and op.VIEW:
            settle(op.result, op.operands[0])
    return widths
