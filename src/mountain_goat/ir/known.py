"""What is known about a value while compiling."""

import numpy as np

from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.sizes import Provenance, Size
from mountain_goat.ir.types import INT, Array, Type, Value, type_of

_DEEPEST = 12


def constant_of(value: Value) -> Array | None:
    op = value.owner
    return op.array if isinstance(op, ops.Constant) else None


def uniform_of(value: Value) -> float | int | bool | None:
    """The one number that fills `value`, if there is one."""
    op = value.owner
    if type(op) is ops.Broadcast:
        op = op.input.owner
    if type(op) is ops.Constant and op.array.size == 1:
        number: float = op.array.item()
        return number
    return None


def is_zero(value: Value) -> bool:
    return uniform_of(value) == 0


def size_of(value: Value) -> Size | None:
    """A rank-0 int as a size, if it is fixed before the function starts."""
    op = value.owner
    if isinstance(op, ops.SizeOf):
        return op.value.data
    if isinstance(op, ops.Constant) and op.array.shape == () and op.array.dtype == np.int64:
        return int(op.array)
    return None


def polynomial_of(value: Value, depth: int = _DEEPEST) -> Size:
    """Any rank-0 int as a polynomial, in which what is not a size is a LOCAL atom."""
    assert type_of(value) == Type(INT)
    if (size := size_of(value)) is not None:
        return size
    op = value.owner
    if depth and isinstance(op, ops.Elementwise) and op.primitive in ("add", "sub", "neg", "mul"):
        # A product halves the budget, which bounds the degree and so the number of terms.
        depth = depth // 2 if op.primitive == "mul" else depth - 1
        return sizes.OPERATIONS[op.primitive](*(polynomial_of(x, depth) for x in op.inputs))
    return sizes.symbol(f"value{id(value)}", Provenance.LOCAL)
