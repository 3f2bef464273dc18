"""Subscripts, for reading and for writing.

A subscript picks a box (its ints and slices), and then, if it holds int tensors, picks entries from
that box. Reading is `mg.slice` and `mg.gather`; writing is `mg.scatter` and `mg.update`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from types import EllipsisType
from typing import NamedTuple, TypeAlias

import numpy as np

from mountain_goat.diagnostics import counted
from mountain_goat.elaborate import arithmetic, checks, coerce
from mountain_goat.elaborate.broadcasting import broadcast, checked_broadcast
from mountain_goat.elaborate.checks import Message
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import Flexible, Meaning, Tensor, leaves
from mountain_goat.ir import sizes
from mountain_goat.ir.known import constant_of, polynomial_of, size_of, upper_bounds
from mountain_goat.ir.printing import show_shape
from mountain_goat.ir.sizes import Provenance, Shape, Size
from mountain_goat.ir.tensor_ops import inverse_permutation
from mountain_goat.ir.types import BOOL, INT, Value, element_of, shape_of


class Slice(NamedTuple):
    start: Meaning
    stop: Meaning
    step: Meaning


Item: TypeAlias = "Meaning | Slice | EllipsisType"
_SMALL_BOUND = 1024
_EVERYTHING = Slice(None, None, None)


@dataclass
class _Selection:
    starts: list[Value]
    steps: list[int]
    box: Shape
    view: Shape
    """The box, without the axes that single ints picked and with those that `none` adds."""
    picks: dict[int, Value]
    """The int tensor for each axis of the view that has one."""
    position: int
    """Where the axes of the index tensors go in the result."""

    @property
    def indexed_axes_first(self) -> list[int]:
        return [*self.picks, *(axis for axis in range(len(self.view)) if axis not in self.picks)]

    def placement(self) -> list[int]:
        """The permutation from the axes of a gather to those of the result."""
        added = len(shape_of(next(iter(self.picks.values()))))
        rest = list(range(added, added + len(self.view) - len(self.picks)))
        return [*rest[: self.position], *range(added), *rest[self.position :]]


def read(context: Context, value: Value, items: Sequence[Item]) -> Value:
    return _read(context, value, _select(context, value, items))


def _read(context: Context, value: Value, chosen: _Selection) -> Value:
    if not chosen.picks:
        return _view(context, value, chosen)
    builder = context.builder
    table = builder.transpose(_view(context, value, chosen), chosen.indexed_axes_first)
    picked = builder.gather(table, list(chosen.picks.values()))
    coerce.bounded(context, shape_of(picked))
    return builder.transpose(picked, chosen.placement())


def _view(context: Context, value: Value, chosen: _Selection) -> Value:
    box = context.builder.slice(value, chosen.starts, chosen.steps, chosen.box)
    return context.builder.reshape(box, chosen.view)


def write(context: Context, value: Value, items: Sequence[Item], meaning: Meaning) -> Value:
    builder = context.builder
    chosen = _select(context, value, items)
    part = _assigned(context, meaning, _read(context, value, chosen))
    if chosen.picks:
        order = chosen.indexed_axes_first
        table = builder.transpose(_view(context, value, chosen), order)
        updates = builder.transpose(part, inverse_permutation(chosen.placement()))
        table = builder.scatter("set", table, updates, list(chosen.picks.values()))
        part = builder.transpose(table, inverse_permutation(order))
    return builder.update(value, builder.reshape(part, chosen.box), chosen.starts, chosen.steps)


def is_basic(items: Sequence[Item]) -> bool:
    """Whether this is NumPy's basic indexing: no index tensors, so no element is named twice."""
    indices = tuple(item for item in items if not isinstance(item, Slice | EllipsisType))
    tensors = (x for x in leaves(indices) if isinstance(x, Flexible | Tensor))
    return not any(isinstance(x, Flexible) or shape_of(x) for x in tensors)


def may_overlap(
    context: Context, value: Value, first: Sequence[Item], second: Sequence[Item]
) -> bool:
    """False only if, along some axis, one box is sure to end before the other starts."""

    def extents(items: Sequence[Item]) -> list[Shape]:
        chosen = _select(context, value, items)
        axes = zip(map(polynomial_of, chosen.starts), chosen.steps, chosen.box)
        return [(at, at + step * (n - 1))[:: 1 if step > 0 else -1] for at, step, n in axes]

    pairs = list(zip(extents(first), extents(second)))
    gaps = (later[0] - earlier[1] for a, b in pairs for earlier, later in ((a, b), (b, a)))
    return not any(isinstance(gap, int) and gap > 0 for gap in gaps)


def add_at(context: Context, x: Meaning, ids: Meaning, values: Meaning) -> Value:
    table, terms = arithmetic.promote(context, "add", (x, values))
    if isinstance(x, Flexible):
        table, terms = (coerce.reals(context, each) for each in (x, values))
    if not shape_of(table):
        raise context.error(f"add_at needs a tensor with rows, not {describe(table)}")
    picks = [_index(context, ids, shape_of(table)[0])]
    terms = _assigned(context, terms, context.builder.gather(table, picks))
    return context.builder.scatter("add", table, terms, picks)


def _assigned(context: Context, meaning: Meaning, old: Value) -> Value:
    element, shape = element_of(old), shape_of(old)
    new = coerce.tensor(context, meaning, element is INT)
    new = coerce.reals(context, new) if element.is_real else new
    found = shape_of(new)
    if element_of(new) is not element or len(found) > len(shape):
        raise context.error(f"cannot write {describe(new)} in place of {describe(old)}")
    opening = f"cannot write shape {show_shape(found)} in place of {show_shape(shape)}: "
    return checked_broadcast(context, new, shape, opening)


def _select(context: Context, value: Value, items: Sequence[Item]) -> _Selection:
    shape = shape_of(value)
    starts, steps = [], []
    box: list[Size] = []
    view: list[Size] = []
    picks: dict[int, Value] = {}
    indexed = []
    for place, item in enumerate(_expand_ellipsis(context, value, items)):
        if item is None:
            view.append(1)
            continue
        limit = shape[len(box)]
        start, step, length = context.builder.size(0), 1, limit
        if isinstance(item, Slice):
            if item != _EVERYTHING:
                start, step, length = _slice_bounds(context, item, limit)
            view.append(length)
        else:
            indexed.append(place)
            index = _index(context, item, limit)
            if shape_of(index):
                picks[len(view)] = index
                view.append(limit)
            else:
                start, length = index, 1
        starts.append(start)
        steps.append(step)
        box.append(length)
    position = 0
    if picks:
        picks = dict(zip(picks, broadcast(context, "gather", list(picks.values()))))
        # As in NumPy: indices side by side stay where they are, and scattered ones go first.
        position = min(picks) if indexed[-1] - indexed[0] == len(indexed) - 1 else 0
    coerce.bounded(context, tuple(view))
    return _Selection(starts, steps, tuple(box), tuple(view), picks, position)


def _expand_ellipsis(
    context: Context, value: Value, items: Sequence[Item]
) -> list[Meaning | Slice]:
    rank = len(shape_of(value))
    # As in NumPy, a tuple stands for its items. A `Slice` is a tuple only to Python.
    items = [part for item in items for part in (item if type(item) is tuple else [item])]
    used = sum(item is not None and item is not ... for item in items)
    if used > rank:
        axes, given = counted(rank, "axis", "axes"), counted(used, "index", "indices")
        raise context.error(f"{describe(value)} has {axes}, but got {given}")
    dots = sum(item is ... for item in items)
    if dots > 1:
        raise context.error("a subscript can hold only one ...")
    spelled: list[Meaning | Slice] = []
    for item in items if dots else [*items, ...]:
        spelled += [_EVERYTHING] * (rank - used) if isinstance(item, EllipsisType) else [item]
    return spelled


def _index(context: Context, item: Meaning, limit: Size) -> Value:
    builder = context.builder
    if isinstance(item, Tensor) and element_of(item) is BOOL:
        message = "a bool mask cannot index, since the result's shape would depend on its contents"
        raise context.error(message, "use where(mask, x, 0)")
    index = coerce.ints(context, item, "an index")
    known = constant_of(index)
    if known is None or not np.any(known < 0):
        check_range(context, index, limit, "index")
        return index
    for extreme in (int(known.min()), int(known.max())):
        inside = checks.compare(context, "lt", max(extreme, -extreme - 1), limit)
        checks.require(context, inside, [f"index {extreme} is out of range for a size of ", limit])
    wrap = builder.broadcast(builder.size(limit), known.shape)
    wrap = builder.apply("mul", builder.constant(np.asarray(known < 0, np.int64)), wrap)
    return builder.apply("add", index, wrap)


def check_range(context: Context, index: Value, limit: Size, what: str) -> None:
    builder = context.builder
    known = constant_of(index)
    if known is not None and known.size:
        low, high = builder.size(int(known.min())), builder.size(int(known.max()))
    elif shape_of(index):
        # Offset by 2**63, ints compare as unsigned, so one maximum finds any that is out of range.
        half = builder.size(-(2**63))
        moved = builder.apply("add", index, builder.broadcast(half, shape_of(index)))
        low = high = builder.apply("sub", builder.reduce_all("max", moved), half)
    else:
        low = high = index
    not_negative = checks.compare(context, "ge", low, 0)
    inside = builder.apply("and", not_negative, checks.compare(context, "lt", high, limit))
    is_empty = checks.compare(context, "eq", sizes.product(shape_of(index)), 0)
    inside = builder.apply("or", inside, is_empty)
    worst = high if low is high else builder.apply("select", not_negative, high, low)
    checks.require(context, inside, [f"{what} ", worst, " is out of range for a size of ", limit])


def _slice_bounds(context: Context, item: Slice, limit: Size) -> tuple[Value, int, Size]:
    builder = context.builder
    step = 1 if item.step is None else coerce.constant_int(context, item.step, "a slice's step")
    if step == 0:
        raise context.error("a slice's step cannot be zero")

    def bound(given: Meaning, default: Size, highest: Size) -> Value:
        if given is None:
            return builder.size(default)
        written = value = coerce.scalar_int(context, given, "a slice's bound")
        if isinstance(known := size_of(value), int) and known < 0:
            value = builder.size(limit + known)
        not_negative = checks.compare(context, "ge", value, 0)
        inside = builder.apply("and", not_negative, checks.compare(context, "le", value, highest))
        message: Message = ["slice bound ", written, " is out of range for a size of ", limit]
        help = "only a constant counts from the end; otherwise write size(x, axis) - n"
        negated = isinstance(known, sizes.Polynomial) and str(known).startswith("-")
        checks.require(context, inside, message, help * negated)
        return value

    if step > 0:
        start, stop = bound(item.start, 0, limit), bound(item.stop, limit, limit)
    else:
        start, stop = bound(item.start, limit - 1, limit - 1), bound(item.stop, -1, limit)
    first, last = (start, stop) if step > 0 else (stop, start)
    extent = polynomial_of(last) - polynomial_of(first)
    if isinstance(extent, int):
        return start, step, sizes.ceildiv(max(extent, 0), abs(step))
    varies = Provenance.LOCAL in sizes.provenances(extent)
    length = builder.apply("sub", last, first) if varies else builder.size(extent)
    if item.start is not None and item.stop is not None:
        message: Message = ["the slice from ", start, " to ", stop, " runs backwards"]
        checks.require_that(context, length, "ge", 0, message)
    if varies:
        bounds = [sizes.bound_of(limit), *upper_bounds(length)]
        extent = builder.vary(length, _tightest(bounds))
    return start, step, sizes.ceildiv(extent, abs(step))


def _tightest(bounds: list[Size]) -> Size:
    """The least of these bounds. A small constant is preferred to a symbolic minimum, which would
    make the buffer's size unknown until start-up."""
    least = min((n for n in bounds if isinstance(n, int)), default=None)
    if least is not None and least <= _SMALL_BOUND:
        return max(least, 0)
    return reduce(sizes.minimum, bounds)
