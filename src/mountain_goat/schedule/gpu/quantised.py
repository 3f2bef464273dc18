"""Products that read quantised blocks where they lie, so that fusion drops the widened copy.

Such a factor is a view of the buffer of blocks. Its last axis, the summed one, counts elements, and
its offset and all its other strides count blocks.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.operation import site_of
from mountain_goat.ir.sizes import Shape, Size
from mountain_goat.ir.types import Value, shape_of
from mountain_goat.schedule.gpu.tiles import planned
from mountain_goat.schedule.narrow import Blocks, in_blocks
from mountain_goat.schedule.nodes import Gather, Node
from mountain_goat.schedule.views import Buffer, View

_MOST_ROWS = 16
"""A chosen matrix is read for each row that it meets. For more, it is quicker to widen it."""


def read_in_place(
    op: ops.Matmul,
    factors: Sequence[View],
    blocks: Mapping[Value, Blocks],
    views: Mapping[Value, View],
) -> tuple[list[View], list[Node]]:
    """The factors, with blocks in place of each widened copy whose blocks run along the sum. One
    that is `w[ids]` becomes the result of a lookup, which the product's own kernel must make."""
    *batch, rows, depth = shape_of(op.left)
    shape = (*batch, rows, shape_of(op.right)[-1], depth)
    found, lookups = list(factors), []
    for side, matrix in enumerate((op.left, _untransposed(op.right))):
        if matrix is None or matrix not in blocks:
            continue
        lookup = matrix.owner if isinstance(matrix.owner, ops.Gather) else None
        table, indices = (lookup.input, lookup.indices) if lookup else (matrix, ())
        buffer, numbers = blocks[table]
        *strides, along = numbers.strides_in(in_blocks(table))
        if numbers.buffer.in_memory or along not in (0, 1):
            continue
        picked = len(shape_of(indices[0])) if indices else 0
        own = [0] * picked + strides[len(indices) :]
        view = numbers._replace(buffer=buffer).as_strided(shape, [*_spread(own, side, shape), 1])
        if not lookup:
            found[side] = view
        elif len(shape_of(table)) - len(indices) >= 2 and planned(shape[-2 - side]) <= _MOST_ROWS:
            rest = [0] * (len(own) - picked)
            ids = [
                views[x].as_strided(
                    shape, [*_spread(views[x].strides_in(shape_of(x)) + rest, side, shape), 0]
                )
                for x in indices
            ]
            found[side] = Buffer(buffer.element, view.shape).view()
            work = Gather(tuple(strides[: len(indices)]))
            lookups.append(Node(work, view.shape, [view, *ids], found[side], site_of(op)))
    return found, lookups


def _untransposed(factor: Value) -> Value | None:
    op, rank = factor.owner, len(shape_of(factor))
    is_swap = isinstance(op, ops.Transpose) and op.order == (*range(rank - 2), rank - 1, rank - 2)
    return op.input if isinstance(op, ops.Transpose) and is_swap else None


def _spread(strides: list[Size], side: int, shape: Shape) -> list[Size]:
    """From the strides of a factor's matrices and rows, to those along the axes of the result."""
    *batch, across = strides
    return [*[0] * (len(shape) - 3 - len(batch)), *batch, *((0, across) if side else (across, 0))]
