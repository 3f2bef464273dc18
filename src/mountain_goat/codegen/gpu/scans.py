"""Running sums, the passes of a merge sort, and scatters whose updates have been sorted."""

from __future__ import annotations

from mountain_goat.codegen.gpu.bodies import Body
from mountain_goat.codegen.gpu.builder import Mask, Type, Value, below, both, masked
from mountain_goat.codegen.gpu.reductions import Accumulator
from mountain_goat.ir.sizes import ceildiv
from mountain_goat.schedule.gpu.tiles import MERGED_RUNS, padded, planned, span_of
from mountain_goat.schedule.kernels import Fold, Form, Reduction

_TILE = 1024
_MERGED_AT_ONCE = 64
_WIDEST_SEGMENT, _SHORT_SEGMENT = 64, 4
_ROWS, _LAST = slice(None, -1), slice(-1, None)


def emit_cumsum(body: Body) -> None:
    """Its accesses are the terms, the total of each part if there are several, and the result."""
    kernel, code = body.kernel, body.code
    rows, span = body.extent(_ROWS), span_of(kernel.shape[-1], kernel.parts)
    result = kernel.written[0]
    width = min(padded(planned(span)), _TILE)
    height = min(_TILE // width, padded(planned(rows)))
    body.choose_warps(height * width, each=4)
    part, down = body.grid_position([kernel.parts, ceildiv(rows, height)])
    outer = body.along(_ROWS, down * height + code.lanes(height, 0, 2))
    element = kernel.accesses[0].element
    carry = code.variable(code.constant(0, Type.F64 if element.is_real else Type.I64), (height, 1))
    if kernel.parts > 1:
        earlier = code.lanes(padded(kernel.parts), 1, 2)
        offsets = [*body.offsets(1, outer), earlier * body.size(rows)]
        totals = body.load(1, offsets, both(body.mask(1, outer), earlier < part))
        carry.set(totals.reduced("sum", 1).expanded([0], 2))
    start = part * body.size(span)
    end = (start + body.size(span)).least(body.shape[-1])
    for first in code.loop(start, end, width):
        at = [*outer, *body.along(_LAST, first + code.lanes(width, 1, 2), end)]
        terms = body.load(0, body.offsets(0, at), body.mask(0, at)).broadcast((height, width))
        terms = masked(terms, at[-1].mask, 0).to(carry.held.type)
        offsets, sums = body.offsets(result, at), carry.get() + terms.cumsum(1)
        body.write(result, offsets, sums, body.mask(result, at))
        carry.set(carry.get() + terms.reduced("sum", 1).expanded([0], 2))


def precedes(a: Value, b: Value, is_earlier: Value) -> Value:
    """Whether `a` goes before `b` in a stable sort, with NaNs last."""

    def less(x: Value, y: Value) -> Value:
        return (x < y) | (y.is_nan() & ~x.is_nan()) if x.type.is_real else x < y

    return is_earlier.select(~less(b, a), less(a, b))


def emit_merge(body: Body) -> None:
    """One pass of a merge sort: each element finds its rank by a binary search of every run in its
    group. The accesses are the keys, the order so far, a run's width, and the new order."""
    kernel, code, length = body.kernel, body.code, body.shape[-1]
    runs = min(MERGED_RUNS, padded(planned(kernel.shape[-1])))
    count = min(_MERGED_AT_ONCE, padded(planned(body.extent(slice(None)))))
    body.choose_warps(count * runs, each=4)
    [block] = body.grid_position([ceildiv(body.extent(slice(None)), count)])
    *outer, last = body.along(slice(None), block * count + code.lanes(count, 0, 2))
    column, inside = last.index, last.mask

    def entry(access: int, place: Value, mask: Mask) -> Value:
        return body.load(access, [*body.offsets(access, outer), place], mask)

    width = body.load(2, [], None).most(1)
    mine = entry(1, column, inside)
    key, group = entry(0, mine, inside), column // (width * runs) * (width * runs)
    starts = group + code.lanes(runs, 1, 2) * width
    lengths = (length - starts).most(0).least(width)
    before, step = code.variable(code.constant(0), (count, runs)), code.variable(width)
    for searches in code.while_loop():
        more = before.get() + step.get()
        exists = both(inside, more <= lengths)
        theirs = entry(1, starts + more - 1, exists)
        goes_first = masked(precedes(entry(0, theirs, exists), key, theirs < mine), exists, False)
        before.set(goes_first.select(more, before.get()))
        step.set(step.get() >> 1)
        searches.set(step.get() > 0)
    place = group + before.get().reduced("sum", 1).expanded([0], 2)
    body.write(3, [*body.offsets(3, outer), place], mine, inside)


def emit_segments(body: Body) -> None:
    """A scatter without atomics, as a segmented reduction of updates sorted by destination.

    A program takes some updates and a strip of columns. It owns each destination whose first update
    it has, or for a plain write, whose last. The accesses are the updates, their destinations, the
    sorted order, and the tensor to update.
    """
    kernel, code, (count, length) = body.kernel, body.code, body.shape
    width = min(padded(planned(kernel.shape[1])), _WIDEST_SEGMENT)
    height = min(_TILE // width, padded(planned(kernel.shape[0])))
    body.choose_warps(width * height)
    block, strip = body.grid_position(
        [ceildiv(kernel.shape[0], height), ceildiv(kernel.shape[1], width)]
    )
    lanes, columns = code.lanes(height, 0, 2), strip * width + code.lanes(width, 1, 2)
    inside, places = below(columns, length), block * height + lanes

    def update_at(place: Value) -> tuple[Value, Value]:
        """Which update it is, and its entry, or -1 past either end."""
        exists = (place >= 0) & (place < count)
        update = body.load(2, [place], exists)
        return update, exists.select(body.load(1, [update], exists), -1)

    def terms(place: Value, entry: Value, is_wanted: Mask) -> Value:
        update, its_entry = update_at(place)
        mask = both(is_wanted, its_entry.equals(entry), inside)
        return body.load(0, [update * length, columns], mask)

    def add(entry: Value, total: Value, mask: Mask) -> None:
        whole = body.load(3, [entry * length, columns], mask) + total
        body.sync_before_stores()
        body.write(3, [entry * length, columns], whole, mask)

    entries, step = update_at(places)[1], -1 if kernel.form is Form.SEGMENT_SUM else 1
    is_mine = (entries >= 0) & update_at(places + step)[1].differs(entries)
    if kernel.form is Form.SEGMENT_LAST:
        offsets = [entries * length, columns]
        body.write(3, offsets, terms(places, entries, is_mine), both(is_mine, inside))
        return

    # Each lane adds up a short segment by itself. All lanes then join in on each long one.
    is_long = is_mine & update_at(places + _SHORT_SEGMENT)[1].equals(entries)
    few = [terms(places + n, entries, is_mine & ~is_long) for n in range(_SHORT_SEGMENT)]
    add(entries, sum(few[1:], few[0]), both(is_mine & ~is_long, inside))

    def long_after(place: Value) -> Value:
        starts = (is_long & (places > place)).select(places, count)
        return starts.reshaped((height,)).reduced("min", 0)

    reduction = Reduction(kernel.accesses[3].element, Fold.SUM)
    start = code.variable(long_after(code.constant(-1)))
    for is_left in code.while_loop(start.get() < count):
        entry, first = update_at(start.get())[1], code.variable(start.get())
        total = Accumulator(body, reduction, (height, width), ceildiv(kernel.shape[0], height))
        for goes_on in code.while_loop():
            total.add(terms(first.get() + lanes, entry, None), None)
            first.set(first.get() + height)
            goes_on.set(update_at(first.get())[1].equals(entry))
        add(entry, total.along(0), inside)
        start.set(long_after(start.get()))
        is_left.set(start.get() < count)
