"""The derivative of each tensor operation: from the result's gradient to one operand's."""

from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.copying import Copier
from mountain_goat.ir.types import INT, Value, element_of, shape_of
from mountain_goat.transforms.adjoints import Box, Picked
from mountain_goat.transforms.slopes import SLOPES, Term


def pull_back(
    op: ops.TensorOp, which: int, g: Value, forward: Copier
) -> Value | Box | Picked | None:
    """The gradient of operand `which`. `forward` maps `op`'s values to those that were computed."""
    builder = forward.builder
    operands, result = forward.all(op.operands), forward[op.result]
    shape = shape_of(operands[which])
    match op:
        case ops.Elementwise():
            rules = SLOPES[op.primitive]
            if not rules or (rule := rules[which]) is None:
                return None
            return rule(*(Term(builder, value) for value in (g, result, *operands))).value
        case ops.Broadcast():
            padded = (1,) * (len(shape_of(g)) - len(shape)) + shape
            axes = [axis for axis, size in enumerate(padded) if size == 1]
            return builder.reshape(builder.reduce("sum", g, axes), shape)
        case ops.Reshape():
            return builder.reshape(g, shape)
        case ops.Transpose():
            return builder.transpose(g, [op.order.index(axis) for axis in range(len(shape))])
        case ops.Slice():
            return Box(g, operands[1:], op.steps.get_values())
        case ops.Update():
            window = operands[2:], op.steps.get_values()
            if which == 0:
                return builder.update(g, builder.like(0, operands[1]), *window)
            return builder.slice(g, *window, shape)
        case ops.Gather():
            return Picked(g, operands[1:])
        case ops.Scatter():
            return _scatter(builder, op.kind.data, which, g, operands[1], operands[2:])
        case ops.Concat():
            start = sum((shape_of(part)[op.axis] for part in operands[:which]), 0)
            return builder.slice_along(g, op.axis, builder.size(start), shape[op.axis])
        case ops.Reduce():
            if op.kind.data == "sum":
                return builder.broadcast(g, shape)
            winners = builder.apply("eq", operands[0], builder.broadcast(result, shape))
            ties = builder.reduce("sum", builder.convert(winners, element_of(g)), op.axes)
            share = builder.broadcast(builder.apply("div", g, ties), shape)
            return builder.apply("select", winners, share, builder.like(0, share))
        case ops.Matmul():
            left, right = operands
            if which == 0:
                return builder.matmul(g, builder.swap_last(right))
            return _right_factor(builder, g, left, right)
        case ops.Cumsum():
            return _reversed(builder, builder.cumsum(_reversed(builder, g)))
    raise AssertionError(f"{op.name} has no derivative")


def _right_factor(builder: Builder, g: Value, left: Value, right: Value) -> Value:
    rank = len(shape_of(right))
    if rank < len(shape_of(left)):
        rows = sizes.product(shape_of(left)[:-1])
        left, g = (builder.reshape(value, (rows, shape_of(value)[-1])) for value in (left, g))
    source = right.owner
    if isinstance(source, ops.Transpose) and source.order[-2] == rank - 1:
        # Computed transposed, the gradient lies in memory as the factor itself does.
        return builder.swap_last(builder.matmul(builder.swap_last(g), left))
    return builder.matmul(builder.swap_last(left), g)


def _scatter(
    builder: Builder, kind: str, which: int, g: Value, updates: Value, indices: list[Value]
) -> Value:
    zeros = builder.like(0, updates)
    if which == 0:
        return g if kind == "add" else builder.scatter("set", g, zeros, indices)
    picked = builder.gather(g, indices)
    if kind == "add":
        return picked
    # Of the writes to one place, only the last is seen. Replaying them with tickets finds it.
    outer, shape = shape_of(indices[0]), shape_of(updates)
    tickets = builder.reshape(builder.iota(sizes.product(outer)), outer)
    places = builder.full(0, INT, shape_of(g)[: len(indices)])
    holders = builder.gather(builder.scatter("set", places, tickets, indices), indices)
    seen = builder.apply("eq", holders, tickets)
    seen = builder.reshape(seen, outer + (1,) * (len(shape) - len(outer)))
    return builder.apply("select", builder.broadcast(seen, shape), picked, zeros)


def _reversed(builder: Builder, value: Value) -> Value:
    *leading, length = shape_of(value)
    return builder.slice_along(value, len(leading), builder.size(length - 1), length, step=-1)
