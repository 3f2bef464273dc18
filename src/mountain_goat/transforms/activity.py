"""Activity analysis: which values of a block depend on its arguments."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product

from xdsl.ir import Block

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.cloning import captured
from mountain_goat.ir.operation import Op, walk
from mountain_goat.ir.types import Value, element_of
from mountain_goat.transforms.derivatives import DERIVATIVES

Flows = Iterable[tuple[Value, Value]]


def active_values(block: Block) -> set[Value]:
    """The reals that depend differentiably on the block's arguments."""

    def flows(op: Op) -> Flows:
        is_flat = isinstance(op, ops.Elementwise) and not DERIVATIVES[op.primitive]
        return () if is_flat else (pair for pair in _data(op) if element_of(pair[1]).is_real)

    return _reachable(block, flows)


def dependent_values(block: Block) -> set[Value]:
    """The values that depend on the block's arguments at all, by data or by control."""

    def flows(op: Op) -> Iterator[tuple[Value, Value]]:
        yield from _data(op)
        if op.regions:
            yield from product(control_dependencies(op), op.results)
        blocks = [region.block for region in op.regions]
        if isinstance(op, control.Tabulate):
            yield from product(captured(blocks), op.outputs)
        if isinstance(op, control.Custom):
            inside = [*op.outputs, *(argument for each in blocks for argument in each.args)]
            yield from product([*op.inputs, *captured(blocks)], inside)

    return _reachable(block, flows)


def control_dependencies(op: Op) -> list[Value]:
    """The values that decide which of a region's operations run, and at what sizes."""
    cuts = [cut for region in op.regions for cut in sizes_bound(region.block)]
    if isinstance(op, control.While):
        return [control.yielded(op.body.block)[0], *cuts]
    return [op.operands[0], *cuts] if isinstance(op, control.If | control.For) else cuts


def sizes_bound(block: Block) -> list[Value]:
    return [op.input for op in block.ops if isinstance(op, ops.BindSize)]


def _data(op: Op) -> Iterator[tuple[Value, Value]]:
    if isinstance(op, ops.TensorOp | control.CustomGrad):
        yield from product(op.operands, op.results)
    if isinstance(op, control.ExactGrad):
        yield from zip(op.inputs, op.body.block.args)
    if isinstance(op, control.ForEach):
        yield from op.flows()
    elif isinstance(op, control.For | control.While):
        state, following = control.carried(op)
        yield from (*zip(op.initial, state), *zip(following, state), *zip(state, op.outputs))
    else:
        for region in op.regions[:1] if isinstance(op, control.Custom) else op.regions:
            yield from zip(control.yielded(region.block), op.results)


def _reachable(block: Block, flows: Callable[[Op], Flows]) -> set[Value]:
    targets: dict[Value, list[Value]] = {}
    for op in walk(block):
        for source, target in flows(op):
            targets.setdefault(source, []).append(target)
    reached: set[Value] = set()
    worklist: list[Value] = list(block.args)
    while worklist:
        if (value := worklist.pop()) not in reached:
            reached.add(value)
            worklist += targets.get(value, ())
    return reached
