"""Maps, reductions, scatters, running sums and sorts on the grid."""

from __future__ import annotations

from collections.abc import Callable

from mountain_goat.codegen.abi import BLOCK_THREADS
from mountain_goat.codegen.accumulators import Accumulator
from mountain_goat.codegen.bodies import Body, Demands, Values, running_sum
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.gpu import grid
from mountain_goat.codegen.indices import known, least, most, unravel
from mountain_goat.codegen.memory import LLVM_TYPES, ONE
from mountain_goat.codegen.sweeps import Sweeps
from mountain_goat.ir.sizes import Size, bound_of, ceildiv, product
from mountain_goat.schedule.kernels import Reduction

_WARP = 32
_SHORT = 32
"""A row or a column this short is one thread's work."""
_LONG, _FEW_ROWS = 2048, 1024
_SCATTER_SHARES = 64


def threads_for(count: Size) -> Demands:
    return Demands(ceildiv(count, BLOCK_THREADS), 0)


def emit_element(body: Body, indices: list[Index], values: Values) -> None:
    """All the stores of an elementwise body, at one position."""
    bases, stores = body.bases(indices), body.kernel.stores
    body.evaluate([store.value for store in stores], values, bases)
    for store in stores:
        body.store(store, values, bases, 0, ONE)


def _emit_row(body: Body, bases: list[Index], team: int, is_real: Value) -> None:
    """A row whose elements are dealt out to a team of neighbouring threads."""
    code, sweeps, length = body.code, Sweeps(body), body.shape[-1]
    member = grid.thread(code) % team
    scalars: Values = {}
    for sweep in range(sweeps.count):
        sweeps.per_row(sweep, scalars, bases)
        reductions = sweeps.reductions(sweep)
        totals = {
            i: Accumulator(body, each, 1, body.kernel.shape[-1]) for i, each in reductions.items()
        }
        for column in code.loop(member, is_real.select(length, 0), team):
            values = dict(scalars)
            body.evaluate(sweeps.wanted(sweep), values, bases, column)
            for index, each in reductions.items():
                totals[index].add([values[x] for x in each.arguments], ONE)
            for store in sweeps.stores(sweep):
                body.store(store, values, bases, column, ONE)
        for index, each in reductions.items():
            mine, first = totals[index].by_lane(), grid.thread(code) - member
            scalars[index] = grid.pooled(body, each, mine, first, 1, team)
    sweeps.per_row(sweeps.count, scalars, bases)
    if sweeps.row_stores and team > 1:
        grid.barrier(code)  # The result may overwrite what a teammate is to read.
    with code.when(is_real & member.equals(0)):
        sweeps.store_per_row(scalars, bases)


def _team(rows: Size, length: Size) -> int:
    """The threads for each row. A row of any length may be short, so many such get a warp each."""
    longest, most_rows = bound_of(length), bound_of(rows)
    if isinstance(longest, int):
        return 1 if longest <= _SHORT else _WARP if longest <= _LONG else BLOCK_THREADS
    return BLOCK_THREADS if isinstance(most_rows, int) and most_rows <= _FEW_ROWS else _WARP


def emit_rows(body: Body) -> Demands:
    code, shape = body.code, body.kernel.shape
    if not body.kernel.reduces and not Sweeps(body).row_stores:
        for flat in grid.one_each(code, body.frame.size(product(shape))):
            emit_element(body, unravel(flat, body.shape), {})
        return threads_for(product(shape))
    team = _team(product(shape[:-1]), shape[-1])
    rows = body.frame.size(product(shape[:-1]))
    index = (grid.block(code) * BLOCK_THREADS + grid.thread(code)) // team
    # Threads past the last row go through its motions, since they must meet the barriers.
    bases = body.bases(unravel(least(index, rows - 1), body.shape[:-1]))
    _emit_row(body, bases, team, index < rows)
    return threads_for(product(shape[:-1]) * team)


def emit_columns(body: Body) -> Demands:
    """Neighbouring threads take neighbouring columns, and a long column is dealt out to a team."""
    code, kernel = body.code, body.kernel
    kept = len(kernel.shape) - kernel.reduced - 1
    terms = body.frame.size(product(kernel.shape[kept:-1]))
    team = 1 if (known(terms) or 1 << 20) <= 4 * _SHORT or not body.optimise else 16
    across = BLOCK_THREADS // team
    results = product((*kernel.shape[:kept], kernel.shape[-1]))
    count = body.frame.size(results)
    lane, member = grid.thread(code) % across, grid.thread(code) // across
    index = grid.block(code) * across + lane
    *outer, column = unravel(least(index, count - 1), [*body.shape[:kept], body.shape[-1]])
    reduction, (*stores, result) = kernel.body[-1], kernel.stores

    assert isinstance(reduction, Reduction)
    start, total = (
        body.bases(outer),
        Accumulator(body, reduction, 1, ceildiv(product(kernel.shape[kept:-1]), team)),
    )
    for term in code.loop(member, (index < count).select(terms, 0), team):
        bases = body.advanced(start, unravel(term, body.shape[kept:-1]), kept)
        values: Values = {}
        body.evaluate(
            [*reduction.arguments, *(store.value for store in stores)], values, bases, column
        )
        total.add([values[argument] for argument in reduction.arguments], ONE)
        for store in stores:
            body.store(store, values, bases, column, ONE)
    whole = grid.pooled(body, reduction, total.by_lane(), lane, across, team)
    with code.when((index < count) & member.equals(0)):
        body.store(result, {result.value: whole}, start, column, ONE)
    return Demands(ceildiv(results, across), 0)


def emit_scatter(body: Body) -> Demands:
    """Each destination belongs to one thread, which goes through all the updates in order."""
    code, kernel = body.code, body.kernel
    *others, scatter = kernel.stores
    split = len(kernel.shape) - (not body.collides)
    columns = product(kernel.shape[split:])
    for flat in grid.one_each(code, body.frame.size(columns * _SCATTER_SHARES)):
        share, *column = unravel(flat, [_SCATTER_SHARES, *body.shape[split:]])
        for update in code.loop(0, body.frame.size(product(kernel.shape[:split]))):
            bases = body.bases([*unravel(update, body.shape[:split]), *column])
            values: Values = {}
            body.evaluate(scatter.indices, values, bases)
            key = sum((values[index] for index in scatter.indices), code.index(0))
            with code.when((key % _SCATTER_SHARES).equals(share)):
                body.evaluate([store.value for store in kernel.stores], values, bases)
                for store in (*others, scatter):
                    body.store(store, values, bases, 0, ONE)
    return threads_for(columns * _SCATTER_SHARES)


def emit_cumsum(body: Body) -> Demands:
    rows = product(body.kernel.shape[:-1])
    for row in grid.one_each(body.code, body.frame.size(rows)):
        running_sum(body, *map(body.code.index, body.bases(unravel(row, body.shape[:-1]))))
    return threads_for(rows)


def emit_blocks(each: Callable[[Body, Index, Index], None], body: Body) -> Demands:
    blocks = product(body.kernel.shape)
    for flat in grid.one_each(body.code, body.frame.size(blocks)):
        each(body, *unravel(flat, body.shape))
    return threads_for(blocks)


def _precedes(a: Value, b: Value) -> Value:
    """NaNs go last."""
    return (a < b) | (b.is_nan() & ~a.is_nan()) if a.type.is_real else a < b


def emit_argsort(body: Body) -> Demands:
    """Each element finds its own place, by counting those that go before it."""
    code, shape, type = body.code, body.kernel.shape, LLVM_TYPES[body.kernel.accesses[0].element]
    for flat in grid.one_each(code, body.frame.size(product(shape))):
        *outer, column = unravel(flat, body.shape)
        keys, order = map(code.index, body.bases(outer))
        mine, place = keys.at(column, type).load(type), code.variable(0)
        for other in code.loop(0, most(body.shape[-1], 0)):
            theirs = keys.at(other, type).load(type)
            earlier = code.index(other) < column
            place.value += earlier.select(~_precedes(mine, theirs), _precedes(theirs, mine)).select(
                1, 0
            )
        order.at(place.value).store(column)
    return threads_for(product(shape))
