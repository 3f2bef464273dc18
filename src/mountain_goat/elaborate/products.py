"""`@` and `contract`, both in terms of `mg.matmul`."""

from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.broadcasting import expand, figures
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import Meaning, Number, Tensor
from mountain_goat.ir import sizes
from mountain_goat.ir.printing import show_shape
from mountain_goat.ir.sizes import broadcast_shapes
from mountain_goat.ir.types import INT, Value, element_of, shape_of


def matmul(context: Context, first: Meaning, second: Meaning) -> Value:
    builder = context.builder
    left, right = _factors(context, "@", first, second)
    a, b = shape_of(left), shape_of(right)
    if not a or not b:
        raise context.error(
            "'@' (matrix product) needs two matrices, not a scalar", "scale a matrix with *"
        )
    inner = -2 if len(b) > 1 else -1
    if a[-1] != b[inner]:
        _match(context, left, -1, right, inner, "inner dimensions differ")
    if len(a) == 1 or len(b) == 1:
        # A vector is a one-row or one-column matrix, whose extra axis then goes.
        rows = left if len(a) > 1 else builder.reshape(left, (1, *a))
        columns = right if len(b) > 1 else builder.reshape(right, (a[-1], 1))
        product = _batched(context, rows, columns)
        *batch, m, n = shape_of(product)
        return builder.reshape(product, (*batch, *[m][: len(a) - 1], *[n][: len(b) - 1]))
    return _batched(context, left, right)


def _batched(context: Context, left: Value, right: Value) -> Value:
    a, b = shape_of(left), shape_of(right)
    batch = broadcast_shapes([a[:-2], b[:-2]]) if len(b) > 2 else a[:-2]
    for axis in range(-min(len(a), len(b)), -2):
        if a[axis] != b[axis] and 1 not in (a[axis], b[axis]):
            _match(context, left, axis, right, axis, "leading dimensions differ")
    coerce.bounded(context, (*batch, a[-2], b[-1]))
    depth = b[-2] if isinstance(b[-2], int) else a[-1]  # A known one lets blocks stay blocks.
    if a[:-2] != batch or a[-1] != depth:
        left = expand(context, left, (*batch, a[-2], depth))
    if b[:-2] not in ((), batch) or b[-2] != depth:
        right = expand(context, right, (*(batch if len(b) > 2 else ()), depth, b[-1]))
    return context.builder.matmul(left, right, context.is_mixed)


def _match(context: Context, left: Value, i: int, right: Value, j: int, complaint: str) -> None:
    a, b = shape_of(left), shape_of(right)
    notes = checks.origins(context, left, i, right, j)
    if checks.differ(a[i], b[j]):
        shapes = f"{show_shape(a)} and {show_shape(b)}"
        help = "did you mean to transpose the right operand?" if i == -1 and a[-1] == b[-1] else ""
        raise context.error(f"cannot multiply (matmul) shapes {shapes}: {complaint}", help, notes)
    message = figures(f"mg.matmul: {complaint} at runtime", a[i], b[j])
    checks.require_equal(context, a[i], b[j], message, notes=notes)


def _factors(context: Context, name: str, *meanings: Meaning) -> list[Value]:
    whole = any(isinstance(x, Tensor) and element_of(x) is INT for x in meanings)
    values = [coerce.tensor(context, meaning, whole, name) for meaning in meanings]
    if all(element_of(value) is INT for value in values):
        return values
    return [coerce.reals(context, value) for value in values]


def contract(context: Context, a: Meaning, a_axes: Meaning, b: Meaning, b_axes: Meaning) -> Value:
    builder = context.builder
    if isinstance(a, Number) or isinstance(b, Number):
        raise context.error("contract needs a matrix, not a scalar", "scale a matrix with *")
    left, right = _factors(context, "contract", a, b)
    summed = [_axes(context, left, a_axes), _axes(context, right, b_axes)]
    if len(summed[0]) != len(summed[1]):
        counts = f"{len(summed[0])} and {len(summed[1])}"
        raise context.error(f"contract pairs axes, but its lists have lengths {counts}")
    for i, j in zip(*summed):
        m, n = shape_of(left)[i], shape_of(right)[j]
        if m != n:
            message = figures(f"cannot contract axis {i} with axis {j}: their sizes differ", m, n)
            notes = checks.origins(context, left, i, right, j)
            checks.require_equal(context, m, n, message, notes=notes)
    free = [
        [axis for axis in range(len(shape_of(value))) if axis not in axes]
        for value, axes in zip((left, right), summed)
    ]
    rows, columns = (tuple(shape_of(x)[i] for i in axes) for x, axes in zip((left, right), free))
    depth = sizes.product(shape_of(left)[axis] for axis in summed[0])
    left = builder.transpose(left, free[0] + summed[0])
    left = builder.reshape(left, (sizes.product(rows), depth))
    right = builder.transpose(right, summed[1] + free[1])
    right = builder.reshape(right, (depth, sizes.product(columns)))
    product = builder.matmul(left, right, context.is_mixed)
    return builder.reshape(product, coerce.bounded(context, rows + columns) or (1, 1))


def _axes(context: Context, value: Value, given: Meaning) -> list[int]:
    axes = coerce.axes(context, given, value)
    if len(set(axes)) < len(axes):
        raise context.error(f"an axis of {describe(value)} is listed twice")
    return axes
