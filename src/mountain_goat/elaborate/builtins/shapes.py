"""Built-ins that make tensors, rearrange them or ask their sizes."""

from collections.abc import Callable, Sequence

from mountain_goat.elaborate import arithmetic, checks, coerce, trees
from mountain_goat.elaborate.broadcasting import checked_broadcast
from mountain_goat.elaborate.builtins.elementwise import matrix
from mountain_goat.elaborate.builtins.reductions import positions
from mountain_goat.elaborate.builtins.text import line_count
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.indexing import add_at, check_range
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.products import contract
from mountain_goat.elaborate.values import Lines, Meaning, Number, Range, is_tree
from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.printing import show_shape
from mountain_goat.ir.types import Value, shape_of

_FIRST, _LAST, _ONE = map(Number.of, (0, -1, 1))


def spread(meanings: Sequence[Meaning]) -> Sequence[Meaning]:
    """Sizes and axes may come one by one, or as one tuple."""
    return meanings[0] if len(meanings) == 1 and isinstance(meanings[0], tuple) else meanings


def transpose(context: Context, x: Meaning) -> Value:
    value = coerce.tensor(context, matrix(context, "transpose", x), purpose="transpose")
    if len(shape_of(value)) < 2:
        help = "v[:, none] makes a vector a column"
        raise context.error(f"transpose needs a matrix, not {describe(value)}", help)
    return context.builder.swap_last(value)


def permute(context: Context, x: Meaning, *axes: Meaning) -> Value:
    value = coerce.tensor(context, matrix(context, "permute", x), purpose="permute")
    order = [coerce.axis(context, axis, value) for axis in spread(axes)]
    if sorted(order) != list(range(len(shape_of(value)))):
        raise context.error(f"permute must list each axis of {describe(value)} once, not {order}")
    return context.builder.transpose(value, order)


def reshape(context: Context, x: Meaning, *shape: Meaning) -> Value:
    value = coerce.tensor(context, matrix(context, "reshape", x), purpose="reshape")
    wanted = [coerce.size(context, size) for size in spread(shape)]
    count = sizes.product(shape_of(value))
    opening = f"cannot reshape {show_shape(shape_of(value))} to {show_shape(tuple(wanted))}: "
    if wanted.count(-1) > 1:
        raise context.error(opening + "only one size can be -1")
    if -1 in wanted:
        rest = -sizes.product(wanted)
        if rest == 0:
            raise context.error(opening + "beside a size of 0, -1 could be anything")
        wanted[wanted.index(-1)] = sizes.floordiv(count, rest)
        message = [opening, count, " elements do not divide by ", rest]
    else:
        message = [opening, count, " elements are not ", sizes.product(wanted)]
    result = coerce.shape(context, [context.builder.size(size) for size in wanted])
    checks.require_equal(context, count, sizes.product(result), message)
    return context.builder.reshape(value, result)


def size(context: Context, x: Meaning, axis: Meaning = None) -> Value:
    value = coerce.tensor(context, x, purpose="size")
    shape = shape_of(value)
    chosen = shape if axis is None else [shape[coerce.axis(context, axis, value)]]
    return context.builder.size(sizes.product(chosen))


def shape_tuple(context: Context, x: Meaning) -> Meaning:
    return tuple(map(context.builder.size, shape_of(coerce.tensor(context, x, purpose="shape"))))


def rank(context: Context, x: Meaning) -> Value:
    return context.builder.size(len(shape_of(coerce.tensor(context, x, purpose="rank"))))


def _parts(context: Context, name: str, parts: Meaning) -> list[Value]:
    if not isinstance(parts, tuple) or not parts:
        message = f"{name} needs a tuple of tensors, not {describe(parts)}"
        raise context.error(message, f"write {name}((a, b))")
    for part in parts:
        coerce.tensor(context, part, purpose=name)
    return arithmetic.promote(context, "select", parts)


def _same_shapes(context: Context, name: str, values: list[Value], free: int | None) -> list[Value]:
    """The values, checked to have the first one's sizes on every axis but `free`."""
    first, fitted = shape_of(values[0]), []
    for value in values:
        shape = shape_of(value)
        opening = f"cannot {name} shapes {show_shape(first)} and {show_shape(shape)}: "
        if len(shape) != len(first):
            raise context.error(opening + "their ranks differ")
        wanted = tuple(shape[i] if i == free else first[i] for i in range(len(first)))
        for axis, (a, b) in enumerate(zip(wanted, shape)):
            if a != b:
                notes = checks.origins(context, values[0], axis, value, axis)
                message = [opening, "sizes ", a, " and ", b, " differ"]
                checks.require_equal(context, a, b, message, notes=notes)
        fitted.append(context.builder.reshape(value, wanted))
    return fitted


def concat(context: Context, parts: Meaning, axis: Meaning = _FIRST) -> Value:
    values = _parts(context, "concat", parts)
    along = coerce.axis(context, axis, values[0])
    joined = context.builder.concat(_same_shapes(context, "concat", values, along), along)
    coerce.bounded(context, shape_of(joined))
    return joined


def stack_trees(context: Context, parts: Meaning, axis: Meaning = _FIRST) -> Meaning:
    if isinstance(parts, tuple) and parts and all(map(is_tree, parts)):
        return trees.tree_map(context, lambda *leaves: stack(context, leaves, axis), parts)
    return stack(context, parts, axis)


def stack(context: Context, parts: Meaning, axis: Meaning = _FIRST) -> Value:
    values = _same_shapes(context, "stack", _parts(context, "stack", parts), None)
    along, shape = coerce.axis(context, axis, values[0], extra=1), shape_of(values[0])
    layer = coerce.bounded(context, (*shape[:along], 1, *shape[along:]))
    return context.builder.concat([context.builder.reshape(x, layer) for x in values], along)


def windows(
    context: Context,
    x: Meaning,
    length: Meaning,
    axis: Meaning = _LAST,
    step: Meaning = _ONE,
    dilation: Meaning = _ONE,
) -> Value:
    value, inside = coerce.tensor(context, x, purpose="windows"), coerce.size(context, length)
    along, shape = coerce.axis(context, axis, value), list(shape_of(value))
    apart = [coerce.constant_int(context, n, "a step or a dilation") for n in (step, dilation)]
    for name, number in zip(("length", "step", "dilation"), (inside, *apart)):
        message: checks.Message = [f"a window's {name} must be at least 1, not ", number]
        checks.require_that(context, number, "ge", 1, message)
    span = (inside - 1) * apart[1] + 1
    message = ["a window that spans ", span, " does not fit in a size of ", shape[along]]
    checks.require_that(context, span, "le", shape[along], message)
    shape[along] = sizes.floordiv(shape[along] - span, apart[0]) + 1
    result = coerce.bounded(context, (*shape, inside))
    return context.builder.build(ops.Windows, value, spacing=(along, *apart), shape=result)


def full(context: Context, value: Meaning, *shape: Meaning) -> Value:
    filling = coerce.tensor(context, value, purpose="full")
    if shape_of(filling):
        raise context.error(f"full needs one value to fill with, not {describe(filling)}")
    return context.builder.broadcast(filling, coerce.shape(context, spread(shape)))


def broadcast_to(context: Context, x: Meaning, *shape: Meaning) -> Value:
    value, target = coerce.tensor(context, x), coerce.shape(context, spread(shape))
    own = shape_of(value)
    opening = f"cannot broadcast shape {show_shape(own)} to {show_shape(target)}: "
    if len(own) > len(target):
        raise context.error(opening + "it has more axes")
    return checked_broadcast(context, value, target, opening)


def arange(context: Context, start: Meaning, stop: Meaning = None) -> Meaning:
    if stop is None:
        return context.builder.iota(coerce.shape(context, [start])[0])
    first = coerce.scalar_int(context, start, "the start of a range")
    counted = arange(context, arithmetic.apply(context, "sub", stop, first))
    return arithmetic.apply(context, "add", counted, first)


def one_hot(context: Context, ids: Meaning, n: Meaning) -> Value:
    builder, picks = context.builder, coerce.ints(context, ids, "an id")
    [length] = coerce.shape(context, [n])
    check_range(context, picks, length, "id")
    shape = coerce.bounded(context, (*shape_of(picks), length))
    picks = builder.broadcast(builder.reshape(picks, (*shape[:-1], 1)), shape)
    is_hot = builder.apply("eq", picks, positions(builder, shape, [len(shape) - 1]))
    return coerce.reals(context, is_hot)


def length(context: Context, x: Meaning) -> Value:
    if isinstance(x, tuple | dict):
        return context.builder.size(len(x))
    if isinstance(x, Lines):
        return line_count(context, x)
    if isinstance(x, Range):
        return context.builder.size(len(trees.items(context, x, "len")))
    return size(context, coerce.tensor(context, x, purpose="len"), _FIRST)


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    **{
        function.__name__: function
        for function in (
            transpose, permute, reshape, contract, size, rank, concat, full, arange, one_hot,
            add_at, windows, broadcast_to,
        )
    },
    "stack": stack_trees,
    "shape": shape_tuple,
    "len": length,
    "zeros": lambda context, *shape: full(context, Number(0.0), *shape),
    "ones": lambda context, *shape: full(context, Number(1.0), *shape),
}  # fmt: skip
