"""Forward-mode differentiation: beside each active value goes its tangent."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from xdsl.ir import Block

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.cloning import Cloner
from mountain_goat.ir.operation import Op, refused
from mountain_goat.ir.types import Value, element_of, shape_of
from mountain_goat.transforms.activity import active_values
from mountain_goat.transforms.derivatives import DERIVATIVES, Term


def directional_derivative(outer: Cloner, body: Block, inputs: list[Value]) -> list[Value]:
    return _JvpCloner(outer, body).both(body, inputs)


class _JvpCloner(Cloner):
    def __init__(self, outer: Cloner, body: Block) -> None:
        super().__init__(outer.builder)
        self.following(outer)
        self.active = active_values(body)
        self.tangents: dict[Value, Value] = {}

    def tangent(self, value: Value) -> Value:
        return self.tangents.get(value) or self.builder.like(0, self[value])

    def both(self, block: Block, given: Sequence[Value] = ()) -> list[Value]:
        """Clone a block, given its arguments and then the tangents of the trailing ones. Gives what
        it yields, and then their tangents."""
        count = len(block.args)
        self.tangents.update(zip(block.args[::-1], given[count:][::-1]))
        return [*self.block(block, given[:count]), *map(self.tangent, control.yielded(block))]

    def operation(self, op: Op) -> Sequence[Value]:
        if self.active.isdisjoint(op.results):
            return super().operation(op)
        if isinstance(op, ops.TensorOp):
            [self.mapping[op.result]] = super().operation(op)
            self.tangents[op.result] = self._of_tensor(op)
            return [self[op.result]]
        doubled, count = self._of_regions(op), len(op.results)
        self.tangents.update(
            pair for pair in zip(op.results, doubled[count:]) if pair[0] in self.active
        )
        return doubled[:count]

    def _of_regions(self, op: Op) -> Sequence[Value]:
        builder, block = self.builder, op.regions[0].block
        if isinstance(op, control.If):
            sides = (partial(self.both, region.block) for region in op.regions)
            return builder.branch(self[op.condition], *sides)
        if isinstance(op, control.Checkpoint):
            return builder.transform(type(op), [], builder.block([], partial(self.both, block)))
        if isinstance(op, control.Tabulate):
            return self.tabulated(self.all(op.counts), partial(self.both, block))
        if isinstance(op, control.ExactGrad):
            return self.both(block, [*self.all(op.inputs), *map(self.tangent, op.inputs)])
        if not isinstance(op, control.For | control.While):
            message = "jvp cannot pass through a custom_grad, which states only the backward rule"
            help = (
                "use grad, vjp or jacobian; or, if the rule is the true derivative, say "
                "exact = true. All of linalg has backward rules"
            )
            raise refused(op, message, help)
        initial = [*self.all(op.initial), *map(self.tangent, op.initial)]
        if isinstance(op, control.For):
            return builder.for_loop(self[op.trips], initial, lambda i, x: self.both(block, [i, *x]))

        def repeat(state: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
            again, *rest = self.both(block, state)
            del rest[len(op.initial)]  # The tangent of `again`.
            return again, rest

        return builder.while_loop(initial, repeat)

    def _of_tensor(self, op: ops.TensorOp) -> Value:
        builder, operands = self.builder, self.all(op.operands)
        same = partial(builder.build, type(op), **self.settings_of(op))
        total = partial(builder.apply, "add")
        active_positions = [
            (i, self.tangent(x)) for i, x in enumerate(op.operands) if x in self.active
        ]
        match op:
            case ops.Elementwise(primitive=name) if name not in ("convert", "select"):
                # Each element has just one derivative, so the rules serve in either direction.
                terms = [Term(builder, x) for x in (self[op.result], *operands)]
                rules = (
                    (DERIVATIVES[name][i], Term(builder, tangent))
                    for i, tangent in active_positions
                )
                return reduce(total, (rule(t, *terms).value for rule, t in rules if rule))
            case ops.Matmul():
                products = (same(*operands[:i], t, *operands[i + 1 :]) for i, t in active_positions)
                return reduce(total, products)
            case ops.Reduce() if op.kind.data != "sum":
                [x], tangent = operands, active_positions[0][1]
                winners = builder.apply("eq", x, builder.broadcast(self[op.result], shape_of(x)))
                picked = builder.apply("select", winners, tangent, builder.like(0, x))
                parts = picked, builder.convert(winners, element_of(x))
                return builder.apply("div", *(builder.reduce("sum", y, op.axes) for y in parts))
            case ops.Narrow():
                return active_positions[0][1]
        # All the rest are linear in their reals.
        return same(*(self.tangent(x) if element_of(x).is_real else self[x] for x in op.operands))
