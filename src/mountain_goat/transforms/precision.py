"""Mixed precision on a GPU: the factors of products are cast to bf16 where they are made.

Tensor cores want bf16 in memory. So each factor's cast is pushed back through views, `concat` and
`tabulate` to whatever computes it, with which it then fuses. If only products read a value, the f32
original is dead code. A large product of the forward pass is itself kept in bf16, as under
PyTorch's autocast.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, OpResult

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import intervals
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.cloning import Cloner, clone_function
from mountain_goat.ir.operation import Op, site_of, walk
from mountain_goat.ir.sizes import product
from mountain_goat.ir.types import F32, Value, element_of, shape_of, type_of

_SMALLEST_SIDE = 16
_LARGE_RESULT = 1 << 18
_SMALLEST_SLICE = 4
"""A slice of less than one part in this many is cast by itself, rather than the whole tensor."""


def is_mixed(function: control.Function) -> bool:
    return any(map(_rounds, walk(function.body.block)))


def round_factors(function: control.Function) -> control.Function:
    products = filter(_rounds, walk(function.body.block))
    factors = [factor for op in products for factor in op.operands]
    return clone_function(function, lambda builder: _Rounder(builder, factors))


def _most(value: Value) -> int:
    return intervals.of_size(product(shape_of(value))).high


def _rounds(op: Op) -> bool:
    if not isinstance(op, ops.Matmul) or op.rounding is None or element_of(op.result) is not F32:
        return False
    sides = shape_of(op.left)[-2], *shape_of(op.right)[-2:]
    return all(intervals.of_size(side).high >= _SMALLEST_SIDE for side in sides)


def _is_tabulated(op: Op) -> bool:
    parent = op.parent_op()
    return isinstance(parent, Op) and (
        isinstance(parent, control.Tabulate) or _is_tabulated(parent)
    )


def _sources(value: Value) -> Sequence[Value]:
    """The values whose elements `value` only moves, so that its cast can be made from theirs."""
    op = value.owner
    if isinstance(op, ops.Slice) and not _is_tabulated(op):
        return [op.input] if _most(value) * _SMALLEST_SLICE >= _most(op.input) else []
    if isinstance(op, ops.TensorOp) and op.VIEW:
        return op.operands[:1]
    if isinstance(op, control.Tabulate) and isinstance(value, OpResult):
        return [control.yielded(op.body.block)[value.index]]
    return op.parts if isinstance(op, ops.Concat) else []


class _Rounder(Cloner):
    def __init__(self, builder: Builder, factors: list[Value]) -> None:
        super().__init__(builder)
        self._wanted: set[Value] = set()
        self._casts: dict[Value, Value] = {}
        while factors:
            if (value := factors.pop()) not in self._wanted:
                self._wanted.add(value)
                factors += _sources(value)

    def block(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        for old, new in zip(block.args, arguments):
            if old in self._wanted:
                self._casts[old] = self._rounded(new)
        return super().block(block, arguments)

    def operation(self, op: Op) -> Sequence[Value]:
        wanted = [result for result in op.results if result in self._wanted]
        if isinstance(op, control.Tabulate):

            def body(indices: Sequence[Value]) -> list[Value]:
                gives = self.block(op.body.block, indices)
                return gives + [self._casts[x] for result in wanted for x in _sources(result)]

            stacks = self.tabulated(self.all(op.counts), body)
            self._casts.update(zip(wanted, stacks[len(op.results) :]))
            return stacks[: len(op.results)]
        results = [self._product(op)] if _rounds(op) else super().operation(op)
        for old in wanted:
            sources = _sources(old)
            self._casts[old] = (
                self._on(op, sources) if sources else self._rounded(results[old.index])
            )
        return results

    def _product(self, op: Op) -> Value:
        result, site = self._on(op, op.operands), site_of(op)
        is_kept_wide = _is_tabulated(op) or not site or site.derivative
        return result if is_kept_wide or _most(result) < _LARGE_RESULT else self._rounded(result)

    def _on(self, op: Op, sources: Sequence[Value]) -> Value:
        """A clone of `op` that takes the casts of these operands."""
        assert isinstance(op, ops.TensorOp)
        operands = (self._casts[x] if x in sources else self[x] for x in op.operands)
        return self.builder.build(type(op), *operands, **self.settings_of(op))

    def _rounded(self, value: Value) -> Value:
        if (format := type_of(value).format) and format.coding:
            return value  # A product rounds each weight as it decodes it.
        return self.builder.build(ops.Narrow, value, format="bf16")
