"""Broadcasting, by NumPy's rule with one exception. An operand of lower rank may not expand an axis
of the operand of higher rank, since `[n] - [n, 1]` is nearly always a mistake."""

from collections.abc import Sequence

from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.checks import Message
from mountain_goat.elaborate.context import Context
from mountain_goat.ir.printing import show_shape, show_size
from mountain_goat.ir.sizes import Shape, Size, broadcast_shapes
from mountain_goat.ir.types import Value, shape_of

_VERBS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "floordiv": "divide",
    "mod": "divide", "select": "choose between", "gather": "index with",
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge", "maximum", "minimum"], "compare"),
}  # fmt: skip


def broadcast(context: Context, operation: str, values: Sequence[Value]) -> list[Value]:
    """The operands of `operation`, all at the one shape to which they broadcast."""
    shapes = [shape_of(value) for value in values]
    if shapes.count(shapes[0]) == len(shapes):
        return list(values)
    target = coerce.bounded(context, broadcast_shapes(shapes))
    highest = broadcast_shapes([shape for shape in shapes if len(shape) == len(target)])
    for value, shape in zip(values, shapes):
        for axis in range(-len(shape), 0):
            size = shape[axis]
            if size != 1 and (size != target[axis] or highest[axis] == 1):
                _reconcile(context, operation, values, value, axis, highest)
    return [expand(context, value, target) for value in values]


def checked_broadcast(context: Context, value: Value, target: Shape, opening: str) -> Value:
    """`value` at a shape of no lower rank. If it does not fit, the error starts with `opening`."""
    shape = shape_of(value)
    for axis in range(-len(shape), 0):
        if shape[axis] not in (1, target[axis]):
            message = [opening, "sizes ", shape[axis], " and ", target[axis], " differ"]
            notes = checks.origin(context, value, axis)
            checks.require_equal(context, shape[axis], target[axis], message, notes=notes)
    return expand(context, value, target)


def expand(context: Context, value: Value, target: Shape) -> Value:
    """Broadcast `value` to a shape that it has already been checked against."""
    shape = shape_of(value)
    agreed = tuple(1 if n == 1 else t for n, t in zip(shape, target[len(target) - len(shape) :]))
    return context.builder.broadcast(context.builder.reshape(value, agreed), target)


def _reconcile(
    context: Context, operation: str, values: Sequence[Value], odd: Value, axis: int, highest: Shape
) -> None:
    shapes = [shape_of(value) for value in values]
    size = shape_of(odd)[axis]
    shown = " and ".join(map(show_shape, shapes))
    opening = f"cannot {_VERBS.get(operation, 'combine')} shapes {shown}"
    if highest[axis] == 1 and operation != "gather":
        raise context.error(
            f"{opening}: the one of higher rank would be stretched from 1 to {show_size(size)}",
            "line the axes up with none: v[:, none] is a column, and v[none, :] is a row",
        )
    other = next(
        v
        for v, shape in zip(values, shapes)
        if shape[axis:][:1] not in ((), (1,)) and len(shape) >= -axis
    )
    wanted = shape_of(other)[axis]
    notes = checks.origins(context, other, axis, odd, axis)
    if checks.differ(wanted, size):
        both = f"{show_size(wanted)} and {show_size(size)}"
        raise context.error(f"{opening}: dimensions {both} differ and neither is 1", notes=notes)
    dimension = len(highest) + axis
    complaint = f"mg.{operation}: operand shapes differ at runtime in dimension {dimension}"
    checks.require_equal(context, wanted, size, figures(complaint, wanted, size), notes=notes)


def figures(complaint: str, a: Size, b: Size) -> Message:
    return [f"{complaint} (", a, " and ", b, ")"]
