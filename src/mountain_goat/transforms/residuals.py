"""Residuals: the values of a layer that the forward pass saves. The backward pass recomputes the
rest.

It saves what is expensive to compute, and what a product or a region must find in memory anyway. A
residual that the backward pass never reads is dead code.
"""

from __future__ import annotations

from xdsl.ir import Block

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.cloning import binders, captured, varying_sizes
from mountain_goat.ir.operation import Op, operations
from mountain_goat.ir.types import Value

_EXPENSIVE = (
    ops.Matmul | ops.Reduce | ops.AlongRows | ops.Concat
    | control.If | control.While | control.Tabulate | control.Transform
)  # fmt: skip
"""`For` is not among these: its backward pass needs the tape that running it again writes."""


def saved_operations(block: Block) -> list[Op]:
    kept: set[object] = set()
    for op in operations(block):
        if isinstance(op, _EXPENSIVE) and op.results:
            kept.add(_last_sum(op))
        if isinstance(op, ops.Matmul) or op.regions:
            read = (*op.operands, *captured(region.block for region in op.regions))
            kept.update(x for x in map(_viewed, read) if isinstance(x, ops.Elementwise))
    inner = binders(block).keys()
    return [
        op for op in operations(block) if op in kept and inner.isdisjoint(varying_sizes(op.results))
    ]


def _last_sum(op: Op) -> Op:
    """Follow `op` through the additions after it, such as a bias. They fuse into its epilogue, and
    no derivative needs their terms, so only the last sum is saved."""
    user = op.results[0].get_user_of_unique_use() if isinstance(op, ops.TensorOp) else None
    is_sum = isinstance(user, ops.Elementwise) and user.primitive == "add"
    return _last_sum(user) if is_sum and isinstance(user, Op) and user.parent is op.parent else op


def _viewed(value: Value) -> object:
    op = value.owner
    return _viewed(op.operands[0]) if isinstance(op, ops.TensorOp) and op.VIEW else op
