"""Row kernels: elementwise work and reductions along the last axis, row by row.

A row takes one sweep for each round of reductions, and stores only in the last, so a result may
overwrite an operand. A short row stays in registers between sweeps. In a long one, expensive values
are spilled to scratch memory, and the rest are recomputed, to the same bits.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from mountain_goat.codegen import memory
from mountain_goat.codegen.accumulators import Accumulator
from mountain_goat.codegen.bodies import Body, LaunchInfo, Values
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.indices import known, least, unravel
from mountain_goat.codegen.llvm_types import I8
from mountain_goat.codegen.memory import LLVM_TYPES, Lanes
from mountain_goat.codegen.row_passes import Sweeps
from mountain_goat.ir.sizes import Size, ceildiv, product
from mountain_goat.schedule.kernels import Form, Read, Reduction, cost_of

_BLOCK = 4096
"""A kernel with one long row is split among threads in units of this many elements."""
_VECTORS_IN_REGISTERS = 4
_EXPENSIVE = 8
_LONG_CHAIN = 20
_FEWEST_ROWS_TO_INTERLEAVE = 32
_LONGEST_SPILLED_ROW = 1 << 17
_SHORTEST_STREAMED_ROW = 2048
_STREAMS = 4
"""The unroll factor. Several streams hide memory's latency, and several chains the ALU's."""


def emit_rows(body: Body) -> LaunchInfo:
    kernel, row = body.kernel, Row(body)
    *outer, length = body.shape
    if kernel.form is Form.SCATTER:
        for flat in body.code.loop(0, body.frame.size(product(kernel.shape[:-1]))):
            row.emit(body.bases(unravel(flat, outer)), length)
        return LaunchInfo(1, body.work())
    if outer:
        # Interleaved rows are far apart, so that each is a long sequential stream.
        interleave, count = row.interleave, product(kernel.shape[:-1])
        start, apart = body.begin * interleave, body.end - body.begin
        for first in body.code.loop(start, start + apart):
            others = (apart * n + first for n in range(1, interleave))
            flats = [first, *((x < body.frame.size(count)).select(x, first) for x in others)]
            row.emit_interleaved([body.bases(unravel(flat, outer)) for flat in flats], length)
        return LaunchInfo(ceildiv(count, interleave), body.work(), row.scratch)
    # A store for the whole row must run exactly once, even if the row is empty: use one unit.
    if kernel.reduces or row.sweeps.row_stores or (known(length) or _BLOCK + 1) <= _BLOCK:
        row.emit(body.origins, length)
        return LaunchInfo(1, body.work(), row.scratch)
    start = body.begin * _BLOCK
    row.emit(body.advanced(body.origins, [start], 0), least(body.end * _BLOCK, length) - start)
    return LaunchInfo(ceildiv(kernel.shape[0], _BLOCK), body.work())


@dataclass
class _State:
    """What one row's sweeps hand on to each other."""

    bases: list[Index]
    spilled: Values = field(default_factory=dict)
    """The address of each value that an earlier sweep left in memory."""
    scalars: Values = field(default_factory=dict)
    registers: dict[int, Values] = field(default_factory=dict)
    """For a row in registers, the values at each column."""
    reloads: list[int] = field(default_factory=list)
    """Which of those this sweep loads."""
    spills: Values = field(default_factory=dict)
    """Where this sweep spills values for later ones."""
    totals: dict[int, list[Accumulator]] = field(default_factory=dict)


class Row:
    def __init__(self, body: Body) -> None:
        self.body = body
        kernel = body.kernel
        self.instructions = kernel.body
        # A long chain of arithmetic is bound by latency, so narrow vectors go through it together.
        narrow = body.widest > 1 and body.code.module.target.vector_bytes < memory.LINE
        paired = narrow and cost_of(*kernel.body) >= _LONG_CHAIN
        in_fours = not kernel.reduces and (known(body.shape[-1]) or 1) % (4 * body.widest) == 0
        widest = body.widest * (1 if not paired else 4 if in_fours else 2)
        self.lanes = 1 if body.collides else memory.lanes_for(widest, body.shape[-1])
        self.sweeps = Sweeps(body)
        self._prefetch_sweep = (self.sweeps.count - 1) // 2 if kernel.reduces else None
        """A middle sweep prefetches the next rows, since it has no cache misses of its own."""
        self.scratch: Size = 0

    @property
    def interleave(self) -> int:
        """How many rows to interleave: several, if one alone would be bound by latency."""
        kernel, costs = self.body.kernel, [cost_of(each) for each in self.instructions]
        count, length = product(kernel.shape[:-1]), kernel.shape[-1]
        few = isinstance(count, int) and count < _FEWEST_ROWS_TO_INTERLEAVE
        if few or not kernel.reduces or self.lanes == 1 or any(x.adds for x in kernel.stores):
            return 1
        if isinstance(length, int) and length <= self.lanes:
            return _STREAMS if max(costs) > _EXPENSIVE else 1
        return _STREAMS if self.sweeps.count == 1 and sum(costs) < _EXPENSIVE else 1

    def emit(self, bases: list[Index], length: Index, product: Value | None = None) -> None:
        """Emit a row, or part of one. For an epilogue, `product` points to that row of sums."""
        self._emit([_State(bases, {} if product is None else {0: product})], length)

    def emit_interleaved(self, rows: list[list[Index]], length: Index) -> None:
        """Emit rows in lockstep. All load a column before any stores it, so a row may repeat."""
        self._emit([_State(bases) for bases in rows], length)

    def _emit(self, rows: list[_State], length: Index) -> None:
        for is_empty in self._by_emptiness(length):
            fresh = [_State(row.bases, dict(row.spilled)) for row in rows]
            if is_empty:
                self._without_elements(fresh)
            else:
                self._with_elements(fresh, length)
            for row in fresh:
                self.sweeps.store_per_row(row.scalars, row.bases)

    def _by_emptiness(self, length: Index) -> Iterable[bool]:
        """Yield whether the row is empty, branching at run time only if that matters.

        A gather whose index is uniform along the row is hoisted out of the sweep. But its bounds
        check is made for each element, so in an empty row the index could point anywhere.
        """
        follows_index = any(
            isinstance(each, Read) and each.arguments and not varies
            for each, varies in zip(self.instructions, self.body.varies)
        )
        if isinstance(length, int) or not follows_index:
            return [known(length) == 0]
        return self.body.code.either(length.equals(0))

    def _without_elements(self, rows: list[_State]) -> None:
        stored = [store.value for store in self.sweeps.row_stores]
        for row in rows:
            for i, each in enumerate(self.instructions):
                if isinstance(each, Reduction):
                    row.scalars[i] = Accumulator(self.body, each, 1, 0).horizontal()
            self.body.evaluate(stored, row.scalars, row.bases)

    def _with_elements(self, rows: list[_State], length: Index) -> None:
        for sweep in range(self.sweeps.count + 1):
            for row in rows:
                self.sweeps.per_row(sweep, row.scalars, row.bases)
            if sweep < self.sweeps.count:
                self._sweep(sweep, rows, length)

    def _sweep(self, sweep: int, rows: list[_State], length: Index) -> None:
        body, instructions = self.body, self.instructions
        short, unroll = self._sweep_plan(sweep, length, rows[0].scalars)
        alone = len(rows) == 1
        unroll = unroll if alone else min(unroll, 2)
        terms = ceildiv(body.kernel.shape[-1], self.lanes * unroll)
        wanted = self.sweeps.wanted(sweep)
        reached = body.needed(wanted, rows[0].spilled.keys() | rows[0].scalars.keys())
        used = {*wanted, *(x for i in reached for x in instructions[i].arguments)}
        for row in rows:
            row.reloads = sorted(used & row.spilled.keys())
            row.spills = {} if short else self._plan_spills(sweep, row.spilled, row.scalars)
            row.totals = {
                i: [Accumulator(body, each, self.lanes, terms) for _ in range(unroll)]
                for i, each in self.sweeps.reductions(sweep).items()
            }
        for column, lanes, way in self._vectors(length, short, unroll):
            found = [self._vector(wanted, row, short, column, lanes, way) for row in rows]
            if not short and lanes.width > 1 and sweep == self._prefetch_sweep and alone:
                body.prefetch(rows[0].bases, column)
            for row, values in zip(rows, found):
                for store in self.sweeps.stores(sweep):
                    body.store(store, values, row.bases, column, lanes)
        for row in rows:
            row.spilled.update(row.spills)
            for i, (first, *others) in row.totals.items():
                for other in others:
                    first.merge(other)
                row.scalars[i] = first.horizontal()

    def _vector(
        self, wanted: list[int], row: _State, short: bool, column: Index, lanes: Lanes, way: int
    ) -> Values:
        """Compute one vector of a sweep and add it to the reductions. The caller stores it."""
        body, instructions = self.body, self.instructions
        values = row.registers.setdefault(known(column) or 0, {}) if short else {}
        values.update(row.scalars)
        for i in row.reloads:
            type = LLVM_TYPES[instructions[i].element]
            values[i] = memory.load(row.spilled[i], type, column, 1, lanes)
        body.evaluate(wanted, values, row.bases, column, lanes)
        for i, place in row.spills.items():
            memory.store(place, values[i], column, 1, lanes)
        for i, totals in row.totals.items():
            totals[way].add([values[x] for x in instructions[i].arguments], lanes)
        return values

    def _sweep_plan(self, sweep: int, length: Index, scalars: Values) -> tuple[bool, int]:
        """Whether the row stays in registers, and how many independent accumulators to use."""
        static = known(length)
        in_registers = self.lanes * (_VECTORS_IN_REGISTERS if self.sweeps.count > 1 else 1)
        if static is not None and static <= in_registers:
            return True, 1
        # With little to compute between them, one accumulator's additions would wait on each other.
        needed = self.body.needed(self.sweeps.wanted(sweep), scalars)
        cost = cost_of(*(self.instructions[i] for i in needed))
        long = static is None or static >= 16 * self.lanes
        waits = long and cost < _EXPENSIVE and self.sweeps.reductions(sweep)
        return False, _STREAMS if waits else 1

    def _plan_spills(self, sweep: int, spilled: Values, scalars: Values) -> Values:
        """Allocate scratch for the expensive values that this sweep computes and a later needs."""
        body, length = self.body, self.body.kernel.shape[-1]
        if isinstance(length, int) and length > _LONGEST_SPILLED_ROW:
            return {}
        given = spilled.keys() | scalars.keys()
        now = set(body.needed(self.sweeps.wanted(sweep), given))
        later = [
            i for each in range(sweep + 1, self.sweeps.count) for i in self.sweeps.wanted(each)
        ]
        only_later = [i for i in body.needed(later, given | now) if body.varies[i]]
        shared = now & {*later, *(x for i in only_later for x in self.instructions[i].arguments)}
        spills = {}
        for index in sorted(shared):
            if cost_of(*(self.instructions[i] for i in body.needed([index], given))) >= _EXPENSIVE:
                spills[index] = body.scratch.at(body.frame.size(self.scratch), I8)
                self.scratch += ceildiv(length * self.instructions[index].element.bytes, 64) * 64
                given.add(index)
        return spills

    def _vectors(
        self, length: Index, short: bool, unroll: int
    ) -> Iterator[tuple[Index, Lanes, int]]:
        """Each vector's first column and lanes, and which of `unroll` accumulators it adds to."""
        code, count = self.body.code, self.lanes
        if short:
            for start in range(0, known(length) or 0, count):
                yield start, Lanes.up_to(code, count, length - start), 0
            return
        bulk = length // (count * unroll) * (count * unroll)
        # A long row that is not interleaved with others is read as several streams itself.
        is_split = unroll == _STREAMS and (known(length) or 0) >= _SHORTEST_STREAMED_ROW
        end, step = (bulk // unroll, count) if is_split else (bulk, count * unroll)
        for column in code.loop(0, end, step):
            for way in range(unroll):
                yield column + way * (end if is_split else count), Lanes(count), way
        for column in code.loop(bulk, length, count) if count * unroll > 1 else ():
            yield column, Lanes.up_to(code, count, length - column), 0
