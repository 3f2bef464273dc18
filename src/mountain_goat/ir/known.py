"""What is known about a value while compiling."""

from collections.abc import Iterator

import numpy as np

from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.sizes import Provenance, Size
from mountain_goat.ir.types import INT, Array, Type, Value, type_of

_DEEPEST = 12


def constant_of(value: Value) -> Array | None:
    op = value.owner
    return op.array if isinstance(op, ops.Constant) else None


def splat_of(value: Value) -> float | int | bool | None:
    """The number that fills `value`, if it is a splat constant."""
    op = value.owner
    if type(op) is ops.Broadcast:
        op = op.input.owner
    if type(op) is ops.Constant and op.array.size == 1:
        number: float = op.array.item()
        return number
    return None


def is_zero(value: Value) -> bool:
    return splat_of(value) == 0


def size_of(value: Value) -> Size | None:
    """A rank-0 int as a size, if it is one."""
    op = value.owner
    if isinstance(op, ops.SizeOf | ops.BindSize):
        return op.value.data
    if isinstance(op, ops.Constant) and op.array.shape == () and op.array.dtype == np.int64:
        return int(op.array)
    return None


def polynomial_of(
    value: Value, depth: int = _DEEPEST, seen: dict[Size, Value] | None = None
) -> Size:
    """Any rank-0 int as a polynomial, in which what is not a size is a LOCAL atom. The value of
    each such atom is added to `seen`."""
    assert type_of(value) == Type(INT)
    if (size := size_of(value)) is not None:
        return size
    op = value.owner
    if depth and isinstance(op, ops.Elementwise) and op.primitive in ("add", "sub", "neg", "mul"):
        # A product halves the budget, which bounds the degree and so the number of terms.
        depth = depth // 2 if op.primitive == "mul" else depth - 1
        return sizes.OPERATIONS[op.primitive](*(polynomial_of(x, depth, seen) for x in op.inputs))
    local = sizes.symbol(f"value{id(value)}", Provenance.LOCAL)
    if seen is not None:
        seen[local] = value
    return local


def upper_bounds(value: Value, rest: Size = 0, depth: int = 4) -> Iterator[Size]:
    """Upper bounds on `value + rest` that the source shows, as `minimum(n, 64)` does."""
    seen: dict[Size, Value] = {}
    total = polynomial_of(value, seen=seen) + rest
    if Provenance.LOCAL not in sizes.provenances(total):
        yield sizes.bound_of(total)
    for local, part in seen.items() if depth else ():
        is_added = set(sizes.atoms(local)).isdisjoint(sizes.atoms(total - local))
        if is_added and isinstance(op := part.owner, ops.Elementwise) and op.primitive == "minimum":
            for operand in op.inputs:
                yield from upper_bounds(operand, total - local, depth - 1)
