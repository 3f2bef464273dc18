"""Reductions, running sums and sorting."""

import math
from collections.abc import Callable, Sequence

from mountain_goat.elaborate import arithmetic, checks, coerce
from mountain_goat.elaborate.builtins.elementwise import matrix
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import Meaning, Number, is_tree
from mountain_goat.ir import sizes
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.known import splat_of
from mountain_goat.ir.types import BOOL, INT, Value, element_of, shape_of

_LAST = Number.of(-1)


def _reduce(context: Context, name: str, value: Value, axes: Sequence[int]) -> Value:
    """The reduction, with the reduced axes kept."""
    builder, shape = context.builder, shape_of(value)
    count = sizes.product(shape[axis] for axis in axes)
    if name in ("any", "all"):
        if element_of(value) is not BOOL:
            message = f"{name} needs bools, not {describe(value)}"
            raise context.error(message, "compare it, as in x != 0")
        return builder.reduce("max" if name == "any" else "min", value, axes)
    if name == "mean":
        total = builder.reduce("sum", coerce.reals(context, value), axes)
        divisor = builder.broadcast(coerce.reals(context, builder.size(count)), shape_of(total))
        return builder.apply("div", total, divisor)
    if name == "sum":
        return builder.reduce(name, _countable(builder, value), axes)
    if not isinstance(count, int) or count == 0:
        checks.require_that(context, count, "gt", 0, [f"{name} needs at least one element"])
    if name != "argmax":
        return builder.reduce(name, value, axes)
    # The first place that holds the maximum, or a NaN.
    top = builder.broadcast(builder.reduce("max", value, axes), shape)
    found = builder.apply("or", builder.apply("eq", value, top), builder.apply("ne", value, value))
    places = positions(builder, shape, axes)
    elsewhere = builder.broadcast(builder.size(count), shape)
    return builder.reduce("min", builder.apply("select", found, places, elsewhere), axes)


def positions(builder: Builder, shape: sizes.Shape, axes: Sequence[int]) -> Value:
    """Each element's position along `axes`, counted as if they were one."""
    spread = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    return builder.broadcast(builder.reshape(builder.iota(sizes.product(spread)), spread), shape)


def _countable(builder: Builder, value: Value) -> Value:
    return builder.convert(value, INT) if element_of(value) is BOOL else value


def _axes(context: Context, value: Value, given: Meaning) -> list[int]:
    if given is None:
        return list(range(len(shape_of(value))))
    axes = coerce.axes(context, given, value)
    if len(set(axes)) < len(axes):
        raise context.error("an axis is listed twice")
    return axes


def _reduce_from(
    context: Context, name: str, value: Value, axes: Sequence[int], initial: Meaning
) -> Value:
    """`max` or `min` with one more candidate, so that there may be no elements."""
    builder, pairwise = context.builder, f"{name}imum"
    coerce.tensor(context, initial, purpose="initial")
    value, first = arithmetic.promote(context, pairwise, (value, initial))
    if shape_of(first):
        raise context.error(f"initial must be a single number, not {describe(first)}")
    reduced = builder.reduce(name, value, axes)
    if splat_of(first) == (-math.inf if name == "max" else math.inf):
        return reduced  # The reduction itself starts from there.
    return builder.apply(pairwise, reduced, builder.broadcast(first, shape_of(reduced)))


def _reduction(
    context: Context, name: str, x: Meaning, axis: Meaning, keep: Meaning, initial: Meaning = None
) -> Value:
    if is_tree(x):
        help = f"to reduce a whole tree: {name}(stack(({name}(leaf) for leaf in leaves(x))))"
        raise context.error(f"{name} needs a tensor, not {describe(x)}", help)
    value = coerce.as_written(context, x, name)
    axes = _axes(context, value, axis)
    if initial is None:
        reduced = _reduce(context, name, value, axes)
    else:
        reduced = _reduce_from(context, name, value, axes, initial)
    if coerce.flag(context, keep, "keep"):
        return reduced
    left = tuple(size for index, size in enumerate(shape_of(value)) if index not in axes)
    return context.builder.reshape(reduced, left)


def _general(name: str) -> Callable[..., Meaning]:
    return lambda context, x, *, axis=None, keep=None: _reduction(context, name, x, axis, keep)


def _extreme(name: str) -> Callable[..., Meaning]:
    return lambda context, x, *, axis=None, keep=None, initial=None: _reduction(
        context, name, x, axis, keep, initial
    )


def _row_or_column(name: str) -> Callable[..., Meaning]:
    direction, kind = name.split("_")

    def reduction(context: Context, x: Meaning) -> Value:
        value = coerce.tensor(context, matrix(context, name, x), purpose=name)
        rank = len(shape_of(value))
        if rank < 2:
            help = f"write {kind}(x, axis = -1)"
            raise context.error(f"{name} needs a matrix, not {describe(value)}", help)
        return _reduce(context, kind, value, [rank - 1 if direction == "row" else rank - 2])

    return reduction


def _along(name: str, on_rows: Callable[[Builder, Value], Value]) -> Callable[..., Meaning]:
    def function(context: Context, x: Meaning, axis: Meaning = _LAST) -> Value:
        builder = context.builder
        value = _countable(builder, coerce.tensor(context, x, purpose=name))
        order, chosen = list(range(len(shape_of(value)))), coerce.axis(context, axis, value)
        order[chosen], order[-1] = order[-1], order[chosen]
        return builder.transpose(on_rows(builder, builder.transpose(value, order)), order)

    return function


def _sort(builder: Builder, value: Value) -> Value:
    shape = shape_of(value)
    rows = [positions(builder, shape, [axis]) for axis in range(len(shape) - 1)]
    return builder.gather(value, [*rows, builder.argsort(value)])


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    **{name: _general(name) for name in ("sum", "mean", "argmax", "any", "all")},
    **{name: _extreme(name) for name in ("max", "min")},
    **{
        f"{a}_{b}": _row_or_column(f"{a}_{b}")
        for a in ("row", "col")
        for b in ("sum", "max", "mean")
    },
    "cumsum": _along("cumsum", Builder.cumsum),
    "argsort": _along("argsort", Builder.argsort),
    "sort": _along("sort", _sort),
}
