"""Destination passing: a table or a `concat` is written straight to where its readers want it.

Both are filled through strides anyway. So if the result is to be permuted and reshaped, or made
part of a larger `concat`, its buffer can be laid out for that, and the copy never exists.
"""

from __future__ import annotations

from collections.abc import Iterator

from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.sizes import Size, varying_in
from mountain_goat.ir.types import Value, shape_of, type_of
from mountain_goat.schedule.node_builder import NodeBuilder
from mountain_goat.schedule.views import Buffer, View


class Destinations:
    def __init__(self, nodes: NodeBuilder) -> None:
        self._nodes = nodes
        self._chosen: dict[Value, View] = {}
        self._begun: set[Buffer] = set()

    def of(self, value: Value) -> View:
        if value not in self._chosen:
            self._chosen[value] = self._wanted(value) or self._fresh(value)
        return self._chosen[value]

    def begin(self, buffer: Buffer) -> bool:
        """Note a write, and give whether it is the first."""
        is_first = buffer not in self._begun
        self._begun.add(buffer)
        return is_first

    def boxes(self, op: ops.Concat) -> Iterator[View]:
        joined = self.of(op.result)
        strides = joined.strides_to_cut(shape_of(op.result))
        start: Size = 0
        for part in op.parts:
            moved = joined._replace(offset=joined.offset + start * strides[op.axis])
            yield moved.as_strided(shape_of(part), strides)
            start = start + shape_of(part)[op.axis]

    def _fresh(self, value: Value) -> View:
        return self._nodes.fresh(*type_of(value)[:2], type_of(value).format)

    def _wanted(self, value: Value) -> View | None:
        shape = shape_of(value)
        for use in value.uses if self._nodes.optimise else ():
            op = use.operation
            view: View | None = None
            if not isinstance(op, ops.TensorOp) or op.parent is not value.owner.parent:
                continue
            if varying_in(shape_of(op.result)) or 0 in shape_of(op.result):
                continue
            if isinstance(op, ops.Concat) and type_of(value).format == type_of(op.result).format:
                view = list(self.boxes(op))[use.index]
            elif isinstance(op, ops.Reshape) and (later := self._wanted(op.result)):
                view = later.reshaped(shape)
            elif isinstance(op, ops.Transpose) and _is_worth_following(op):
                strides = self.of(op.result).strides_in(shape_of(op.result))
                restored = [strides[op.order.index(axis)] for axis in range(len(shape))]
                view = self.of(op.result).as_strided(shape, restored)
            if view:
                return view
        return None


def _is_worth_following(op: ops.Transpose) -> bool:
    """Whether a reshape would copy its result, and rows would still be written whole."""
    is_reshaped = any(isinstance(use.operation, ops.Reshape) for use in op.result.uses)
    return is_reshaped and op.order[-1] == len(op.order) - 1
