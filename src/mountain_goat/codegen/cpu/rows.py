"""Row kernels: elementwise work and reductions along the last axis, row by row.

A row takes one sweep for each round of reductions, and stores only in the last, so a result may
overwrite an operand. A short row stays in registers from sweep to sweep. In a long one, what was
dear to compute waits in scratch memory, and the rest is computed again, to the same bits.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from mountain_goat.codegen import memory
from mountain_goat.codegen.accumulators import Accumulator
from mountain_goat.codegen.bodies import Demands, Values
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.cpu.bodies import CpuBody
from mountain_goat.codegen.indices import known, least, unravel
from mountain_goat.codegen.llvm_types import I8
from mountain_goat.codegen.memory import LLVM_TYPES, Lanes
from mountain_goat.codegen.row_passes import Sweeps
from mountain_goat.ir.sizes import Size, ceildiv, product
from mountain_goat.schedule.kernels import Form, Read, Reduction, cost_of

_BLOCK = 4096
"""Elements of one long row that make a unit."""
_VECTORS_IN_REGISTERS = 4
_DEAR = 8
_LONG_CHAIN = 20
_FEWEST_ROWS_ABREAST = 32
_LONGEST_KEPT_ROW = 1 << 17
_SHORTEST_STREAMED_ROW = 2048
_STREAMS = 4
"""Memory serves several streams faster than one, and the processor several chains of arithmetic."""


def emit_rows(body: CpuBody) -> Demands:
    kernel, row = body.kernel, Row(body)
    *outer, length = body.shape
    if kernel.form is Form.SCATTER:
        for flat in body.code.loop(0, body.frame.size(product(kernel.shape[:-1]))):
            row.emit(body.bases(unravel(flat, outer)), length)
        return Demands(1, body.work())
    if outer:
        # Rows that go abreast are far apart, so that each reads on through memory in a long stream.
        abreast, count = row.abreast, product(kernel.shape[:-1])
        start, apart = body.begin * abreast, body.end - body.begin
        for first in body.code.loop(start, start + apart):
            others = (apart * n + first for n in range(1, abreast))
            flats = [first, *((x < body.frame.size(count)).select(x, first) for x in others)]
            row.emit_abreast([body.bases(unravel(flat, outer)) for flat in flats], length)
        return Demands(ceildiv(count, abreast), body.work(), row.scratch)
    # What is stored once for the row needs exactly one unit, and an empty row would make none.
    if kernel.reduces or row.sweeps.row_stores or (known(length) or _BLOCK + 1) <= _BLOCK:
        row.emit(body.origins, length)
        return Demands(1, body.work(), row.scratch)
    start = body.begin * _BLOCK
    row.emit(body.advanced(body.origins, [start], 0), least(body.end * _BLOCK, length) - start)
    return Demands(ceildiv(kernel.shape[0], _BLOCK), body.work())


@dataclass
class _State:
    """What one row's sweeps hand on to each other."""

    bases: list[Index]
    waiting: Values = field(default_factory=dict)
    """Where in memory the row of an instruction's values is."""
    scalars: Values = field(default_factory=dict)
    held: dict[int, Values] = field(default_factory=dict)
    """For a row in registers, the values at each column."""
    fetched: list[int] = field(default_factory=list)
    """Which of the waiting values the present sweep reads."""
    keeping: Values = field(default_factory=dict)
    """Where the present sweep leaves values for later ones."""
    totals: dict[int, list[Accumulator]] = field(default_factory=dict)


class Row:
    def __init__(self, body: CpuBody) -> None:
        self.body = body
        kernel = body.kernel
        self.instructions = kernel.body
        # A long chain of arithmetic waits on itself, so narrow vectors go through it in pairs.
        narrow = body.widest > 1 and body.code.module.target.vector_bytes < memory.LINE
        paired = narrow and cost_of(*kernel.body) >= _LONG_CHAIN
        widest = body.widest * (2 if paired else 1)
        self.lanes = 1 if body.collides else memory.lanes_for(widest, body.shape[-1])
        self.sweeps = Sweeps(body)
        self._fetching_sweep = (self.sweeps.count - 1) // 2 if kernel.reduces else None
        """Only the first sweep waits for memory, so a middle one fetches for the rows to come."""
        self.scratch: Size = 0

    @property
    def abreast(self) -> int:
        """How many rows to work on at once: several, if one alone would mostly wait."""
        kernel, costs = self.body.kernel, [cost_of(each) for each in self.instructions]
        count, length = product(kernel.shape[:-1]), kernel.shape[-1]
        few = isinstance(count, int) and count < _FEWEST_ROWS_ABREAST
        if few or not kernel.reduces or self.lanes == 1 or any(x.adds for x in kernel.stores):
            return 1
        if isinstance(length, int) and length <= self.lanes:
            return _STREAMS if max(costs) > _DEAR else 1
        return _STREAMS if self.sweeps.count == 1 and sum(costs) < _DEAR else 1

    def emit(self, bases: list[Index], length: Index, product: Value | None = None) -> None:
        """One row, or a stretch of one. `product` is where an epilogue finds that row's product."""
        self._emit([_State(bases, {} if product is None else {0: product})], length)

    def emit_abreast(self, rows: list[list[Index]], length: Index) -> None:
        """Each column is read in all the rows before any is written, so a row may come twice."""
        self._emit([_State(bases) for bases in rows], length)

    def _emit(self, rows: list[_State], length: Index) -> None:
        for is_empty in self._by_emptiness(length):
            fresh = [_State(row.bases, dict(row.waiting)) for row in rows]
            if is_empty:
                self._without_elements(fresh)
            else:
                self._with_elements(fresh, length)
            for row in fresh:
                self.sweeps.store_per_row(row.scalars, row.bases)

    def _by_emptiness(self, length: Index) -> Iterable[bool]:
        """Whether the row must be treated as empty, or else both sides of a branch on that.

        An index that is the same all along a row is followed once, before the sweep. But it is
        checked at each element, so in an empty row it could lead anywhere."""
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
                    row.scalars[i] = Accumulator(self.body, each, 1, 0).overall()
            self.body.evaluate(stored, row.scalars, row.bases)

    def _with_elements(self, rows: list[_State], length: Index) -> None:
        for sweep in range(self.sweeps.count + 1):
            for row in rows:
                self.sweeps.per_row(sweep, row.scalars, row.bases)
            if sweep < self.sweeps.count:
                self._sweep(sweep, rows, length)

    def _sweep(self, sweep: int, rows: list[_State], length: Index) -> None:
        body, instructions = self.body, self.instructions
        short, ways = self._sweep_plan(sweep, length, rows[0].scalars)
        alone = len(rows) == 1
        ways = ways if alone else min(ways, 2)
        terms = ceildiv(body.kernel.shape[-1], self.lanes * ways)
        wanted = self.sweeps.wanted(sweep)
        reached = body.needed(wanted, rows[0].waiting.keys() | rows[0].scalars.keys())
        used = {*wanted, *(x for i in reached for x in instructions[i].arguments)}
        for row in rows:
            row.fetched = sorted(used & row.waiting.keys())
            row.keeping = {} if short else self._worth_keeping(sweep, row.waiting, row.scalars)
            row.totals = {
                i: [Accumulator(body, each, self.lanes, terms) for _ in range(ways)]
                for i, each in self.sweeps.reductions(sweep).items()
            }
        for column, lanes, way in self._vectors(length, short, ways):
            found = [self._vector(wanted, row, short, column, lanes, way) for row in rows]
            if not short and lanes.width > 1 and sweep == self._fetching_sweep and alone:
                body.prefetch(rows[0].bases, column)
            for row, values in zip(rows, found):
                for store in self.sweeps.stores(sweep):
                    body.store(store, values, row.bases, column, lanes)
        for row in rows:
            row.waiting.update(row.keeping)
            for i, (first, *others) in row.totals.items():
                for other in others:
                    first.merge(other)
                row.scalars[i] = first.overall()

    def _vector(
        self, wanted: list[int], row: _State, short: bool, column: Index, lanes: Lanes, way: int
    ) -> Values:
        """All of one sweep's work at one place, but for the stores."""
        body, instructions = self.body, self.instructions
        values = row.held.setdefault(known(column) or 0, {}) if short else {}
        values.update(row.scalars)
        for i in row.fetched:
            type = LLVM_TYPES[instructions[i].element]
            values[i] = memory.load(row.waiting[i], type, column, 1, lanes)
        body.evaluate(wanted, values, row.bases, column, lanes)
        for i, place in row.keeping.items():
            memory.store(place, values[i], column, 1, lanes)
        for i, totals in row.totals.items():
            totals[way].add([values[x] for x in instructions[i].arguments], lanes)
        return values

    def _sweep_plan(self, sweep: int, length: Index, scalars: Values) -> tuple[bool, int]:
        """Whether the row stays in registers, and how many accumulators take turns."""
        static = known(length)
        in_registers = self.lanes * (_VECTORS_IN_REGISTERS if self.sweeps.count > 1 else 1)
        if static is not None and static <= in_registers:
            return True, 1
        # With little to compute between them, one accumulator's additions would wait on each other.
        cost = cost_of(
            *(self.instructions[i] for i in self.body.needed(self.sweeps.wanted(sweep), scalars))
        )
        long = static is None or static >= 16 * self.lanes
        return False, _STREAMS if long and cost < _DEAR and self.sweeps.reductions(sweep) else 1

    def _worth_keeping(self, sweep: int, waiting: Values, scalars: Values) -> Values:
        """Scratch rows for the dear values that this sweep computes and a later one needs."""
        body, length = self.body, self.body.kernel.shape[-1]
        if isinstance(length, int) and length > _LONGEST_KEPT_ROW:
            return {}
        given = waiting.keys() | scalars.keys()
        now = set(body.needed(self.sweeps.wanted(sweep), given))
        later = [
            i for each in range(sweep + 1, self.sweeps.count) for i in self.sweeps.wanted(each)
        ]
        only_later = [i for i in body.needed(later, given | now) if body.varies[i]]
        shared = now & {*later, *(x for i in only_later for x in self.instructions[i].arguments)}
        keeping = {}
        for index in sorted(shared):
            if cost_of(*(self.instructions[i] for i in body.needed([index], given))) >= _DEAR:
                keeping[index] = body.scratch.at(body.frame.size(self.scratch), I8)
                self.scratch += ceildiv(length * self.instructions[index].element.bytes, 64) * 64
                given.add(index)
        return keeping

    def _vectors(self, length: Index, short: bool, ways: int) -> Iterator[tuple[Index, Lanes, int]]:
        """Each vector's first column and lanes, and which of `ways` accumulators it adds to."""
        code, count = self.body.code, self.lanes
        if short:
            for start in range(0, known(length) or 0, count):
                yield start, Lanes.up_to(code, count, length - start), 0
            return
        bulk = length // (count * ways) * (count * ways)
        # A long row that has no others abreast is read in several stretches.
        stretches = ways == _STREAMS and (known(length) or 0) >= _SHORTEST_STREAMED_ROW
        end, step = (bulk // ways, count) if stretches else (bulk, count * ways)
        for column in code.loop(0, end, step):
            for way in range(ways):
                yield column + way * (end if stretches else count), Lanes(count), way
        for column in code.loop(bulk, length, count) if count * ways > 1 else ():
            yield column, Lanes.up_to(code, count, length - column), 0
