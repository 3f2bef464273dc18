"""Which values a gradient flows through."""

from collections.abc import Iterable

from xdsl.ir import Block

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.operation import walk
from mountain_goat.ir.types import Value, element_of
from mountain_goat.transforms.slopes import SLOPES


def active_values(block: Block) -> set[Value]:
    """The reals in `block` that vary smoothly with its arguments."""
    flows: dict[Value, list[Value]] = {}

    def connect(pairs: Iterable[tuple[Value, Value]]) -> None:
        for source, target in pairs:
            flows.setdefault(source, []).append(target)

    for op in walk(block):
        if isinstance(op, ops.TensorOp):
            if not isinstance(op, ops.Elementwise) or SLOPES[op.primitive]:
                connect((operand, op.result) for operand in op.operands)
        elif isinstance(op, control.If):
            for region in op.regions:
                connect(zip(control.yielded(region.block), op.outputs))
        elif isinstance(op, control.For | control.While):
            state, following = control.carried(op)
            connect([*zip(op.initial, state), *zip(following, state), *zip(state, op.outputs)])

    active: set[Value] = set()
    waiting: list[Value] = list(block.args)
    while waiting:
        value = waiting.pop()
        if value not in active and element_of(value).is_real:
            active.add(value)
            waiting += flows.get(value, ())
    return active
