"""The derivative of each tensor operation: from the result's gradient to one operand's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.cloning import Cloner
from mountain_goat.ir.sizes import Shape
from mountain_goat.ir.types import INT, Value, element_of, shape_of
from mountain_goat.transforms.adjoints import GatherGradient, SliceGradient
from mountain_goat.transforms.derivatives import DERIVATIVES, Term


@dataclass(frozen=True)
class Pull:
    """One operation as its backward pass sees it, with the values that the forward pass gave."""

    builder: Builder
    op: Any
    operands: list[Value]
    result: Value
    which: int
    """The operand whose gradient is wanted."""

    @property
    def shape(self) -> Shape:
        return shape_of(self.operands[self.which])


Gradient = Value | SliceGradient | GatherGradient | None


def pull_back(op: ops.TensorOp, which: int, g: Value, forward: Cloner) -> Gradient:
    pull = Pull(forward.builder, op, forward.all(op.operands), forward[op.result], which)
    rule = PULLBACKS[type(op)]
    return rule and rule(pull, g)


def _elementwise(pull: Pull, g: Value) -> Gradient:
    rules = DERIVATIVES[pull.op.primitive]
    if not rules or (rule := rules[pull.which]) is None:
        return None
    return rule(*(Term(pull.builder, value) for value in (g, pull.result, *pull.operands))).value


def _broadcast(pull: Pull, g: Value) -> Gradient:
    padded = (1,) * (len(shape_of(g)) - len(pull.shape)) + pull.shape
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return pull.builder.reshape(pull.builder.reduce("sum", g, axes), pull.shape)


def _update(pull: Pull, g: Value) -> Gradient:
    builder, window = pull.builder, (pull.operands[2:], pull.op.steps.get_values())
    if pull.which == 0:
        return builder.update(g, builder.like(0, pull.operands[1]), *window)
    return builder.slice(g, *window, pull.shape)


def _concat(pull: Pull, g: Value) -> Gradient:
    axis = pull.op.axis
    start = sum((shape_of(part)[axis] for part in pull.operands[: pull.which]), 0)
    return pull.builder.slice_along(g, axis, pull.builder.size(start), pull.shape[axis])


def _reduce(pull: Pull, g: Value) -> Gradient:
    builder, shape = pull.builder, pull.shape
    if pull.op.kind.data == "sum":
        return builder.broadcast(g, shape)
    winners = builder.apply("eq", pull.operands[0], builder.broadcast(pull.result, shape))
    ties = builder.reduce("sum", builder.convert(winners, element_of(g)), pull.op.axes)
    share = builder.broadcast(builder.apply("div", g, ties), shape)
    return builder.apply("select", winners, share, builder.like(0, share))


def _matmul(pull: Pull, g: Value) -> Gradient:
    builder, (left, right) = pull.builder, pull.operands
    matmul = partial(builder.build, ops.Matmul, **pull.op.settings)
    if pull.which == 0 and _is_swapped(left) and len(shape_of(right)) == len(shape_of(left)):
        return builder.swap_last(matmul(right, builder.swap_last(g)))
    if pull.which == 0:
        return matmul(g, builder.swap_last(right))
    rank = len(shape_of(right))
    if rank < len(shape_of(left)):
        rows = sizes.product(shape_of(left)[:-1])
        left, g = (builder.reshape(value, (rows, shape_of(value)[-1])) for value in (left, g))
    if _is_swapped(right):
        return builder.swap_last(matmul(builder.swap_last(g), left))
    return matmul(builder.swap_last(left), g)


def _is_swapped(factor: Value) -> bool:
    """A transposed factor has its gradient computed transposed, to match it in memory."""
    op = factor.owner
    return isinstance(op, ops.Transpose) and op.order[-2] == len(op.order) - 1


def _slice(pull: Pull, g: Value) -> Gradient:
    starts, steps = pull.operands[1:], pull.op.steps.get_values()
    if shape_of(g) == pull.shape:  # It can only reverse some axes, which undoes itself.
        return pull.builder.slice(g, starts, steps, pull.shape)
    return SliceGradient(g, starts, steps)


def _windows(pull: Pull, g: Value) -> Gradient:
    """Windows overlap, so a loop adds the gradient of one position within them at a time."""
    builder, (axis, step, dilation) = pull.builder, pull.op.spacing.get_values()
    *box, length = shape_of(g)
    steps = [step if i == axis else 1 for i in range(len(box))]

    def add(place: Value, total: Sequence[Value]) -> list[Value]:
        start = builder.apply("mul", place, builder.size(dilation))
        starts = [start if i == axis else builder.size(0) for i in range(len(box))]
        part = builder.reshape(builder.slice_along(g, len(box), place, 1), tuple(box))
        more = builder.apply("add", builder.slice(total[0], starts, steps, tuple(box)), part)
        return [builder.update(total[0], more, starts, steps)]

    return builder.for_loop(builder.size(length), [builder.like(0, pull.operands[0])], add)[0]


def _scatter(pull: Pull, g: Value) -> Gradient:
    builder, kind, (_, updates, *indices) = pull.builder, pull.op.kind.data, pull.operands
    zeros = builder.like(0, updates)
    if pull.which == 0:
        return g if kind == "add" else builder.scatter("set", g, zeros, indices)
    picked = builder.gather(g, indices)
    if kind == "add":
        return picked
    # Of the writes to one place, only the last is seen. Scattering their positions finds it.
    outer, shape = shape_of(indices[0]), shape_of(updates)
    positions = builder.reshape(builder.iota(sizes.product(outer)), outer)
    places = builder.full(0, INT, shape_of(g)[: len(indices)])
    last_writers = builder.gather(builder.scatter("set", places, positions, indices), indices)
    seen = builder.apply("eq", last_writers, positions)
    seen = builder.reshape(seen, outer + (1,) * (len(shape) - len(outer)))
    return builder.apply("select", builder.broadcast(seen, shape), picked, zeros)


def _cumsum(pull: Pull, g: Value) -> Gradient:
    return _reversed(pull.builder, pull.builder.cumsum(_reversed(pull.builder, g)))


def _reversed(builder: Builder, value: Value) -> Value:
    *leading, length = shape_of(value)
    return builder.slice_along(value, len(leading), builder.size(length - 1), length, step=-1)


PULLBACKS: dict[type[ops.TensorOp], Callable[[Pull, Value], Gradient] | None] = {
    **dict.fromkeys(ops.ELEMENTWISE.values(), _elementwise),
    **dict.fromkeys([ops.Constant, ops.SizeOf, ops.BindSize, ops.Iota, ops.Argsort]),
    ops.Broadcast: _broadcast,
    ops.Reshape: lambda pull, g: pull.builder.reshape(g, pull.shape),
    ops.Transpose: lambda pull, g: pull.builder.transpose(
        g, ops.inverse_permutation(pull.op.order)
    ),
    ops.Slice: _slice,
    ops.Windows: _windows,
    ops.Update: _update,
    ops.Gather: lambda pull, g: GatherGradient(g, pull.operands[1:]),
    ops.Scatter: _scatter,
    ops.Concat: _concat,
    ops.Reduce: _reduce,
    ops.Matmul: _matmul,
    ops.Cumsum: _cumsum,
    ops.Narrow: lambda _, g: g,
}
"""None for an operation that passes no gradient."""
