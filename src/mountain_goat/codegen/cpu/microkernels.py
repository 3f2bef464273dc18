"""The inner pieces of a matrix product: the microkernel, and packing an operand for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from mountain_goat.codegen import memory
from mountain_goat.codegen.builder import Function, Index, Value, Variable
from mountain_goat.codegen.cpu.bf16_pairs import add_products
from mountain_goat.codegen.cpu.packing import COLUMNS_AHEAD, ROWS_AHEAD, odd_rows_at
from mountain_goat.codegen.cpu.prefetch import STEPS_PER_LINE, PrefetchCursor
from mountain_goat.codegen.cpu.transposing import rows_of
from mountain_goat.codegen.indices import known, least
from mountain_goat.codegen.llvm_types import DOUBLE, FLOAT, I1, I8
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes

_DEEPEST_INLINE = 16
_LONGEST_F32_CHAIN = 384
_TRANSPOSED_STEPS = 8
_BYTES_AHEAD = 384


class Operands(NamedTuple):
    """The arguments of one call of a microkernel."""

    left: Matrix
    right: Matrix
    result: Matrix
    depth: Index
    last: Index
    """How many lanes of the last vector are in use."""
    adds: Value | bool
    """Whether to add to the result, or else overwrite it."""
    prefetch: PrefetchCursor | None = None


class Tile(NamedTuple):
    """A microkernel with `rows` by `vectors` accumulators. Each step of depth adds an outer
    product: vectors loaded from the right operand, times elements broadcast from the left."""

    rows: int
    vectors: int
    lanes: int
    pairs: bool = False
    """Whether each element is two bf16, and so two steps of depth."""
    along_depth: bool = False
    """Whether the vectors run along the depth instead, so that neither factor need be packed."""
    streams: bool = False
    """Whether the right factor comes straight from memory, and so is prefetched."""
    transposes: bool = False
    """Whether the right factor runs along the depth, and is transposed in registers."""
    alternates: bool = False
    """Whether the even steps of depth are summed apart from the odd, and added to the result first.
    A lone row then has two chains of additions, which hide each other's latency. A packed right
    factor has its even rows first."""
    twins: bool = False
    """Whether two neighbours are broadcast from the left factor, to the even lanes and the odd.
    That factor is then the one that comes from memory."""

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def multiply(self, operands: Operands) -> None:
        left, right, result, depth, last, adds, prefetch = operands
        code = left.start.code
        if self.alternates and not self.transposes:
            for odd in 0, 1:
                a, b = left.at(0, odd), right.at(odd_rows_at(depth, self.lanes) * odd, 0)
                halves = a._replace(across=2 * a.across), b, result
                cursor = prefetch and prefetch.after(depth // 2 * odd)
                half = Operands(*halves, (depth + 1 - odd) // 2, last, bool(odd) or adds, cursor)
                self._replace(alternates=False).multiply(half)
            return
        emit = self._emit_dots if self.along_depth else self._emit_outer_products
        inline = _DEEPEST_INLINE * (self.lanes // 2 if self.along_depth else 1)
        if (known(depth) or inline + 1) <= inline:
            emit(operands)
            return
        # Products of any shape share these subroutines, which saves most of their compile time.
        # Only the short strides of dense and packed operands are built in.
        ragged, type = known(last) != self.lanes, left.type
        strides = left.down, left.across, right.down, result.across, right.across
        longest = max(self.rows, 2 * self.vectors * self.lanes)
        built_in = [n if n is not None and 0 < n <= longest else 0 for n in map(known, strides)]
        if self.transposes and not ragged:  # There are too few registers for so many addresses.
            built_in[-1] = known(right.across) or 0

        def define(inner: Function) -> None:
            a, b, c, c_down, steps, in_use, adding, *given = inner.arguments
            a_down, a_across, b_down, c_across, b_across = (n or x for n, x in zip(built_in, given))
            matrices = (
                Matrix(a, type, a_down, a_across),
                Matrix(b, type, b_down, b_across, right.format),
                Matrix(c, type, c_down, c_across),
            )
            cursor = prefetch and PrefetchCursor(*given[len(strides) :])
            emit(Operands(*matrices, steps, in_use if ragged else self.lanes, adding, cursor))

        name = f"tile.{type.times(self.lanes).suffix}.{self.rows}x{self.vectors}{right.suffix}"
        name += "".join(f".{n}" for n in built_in) + ".ragged" * ragged + ".pairs" * self.pairs
        name += ".dots" * self.along_depth + ".prefetch" * bool(prefetch) + ".t" * self.transposes
        name += ".alternates" * self.alternates + ".streams" * self.streams + ".twins" * self.twins
        adding = code.constant(I1, adds) if isinstance(adds, bool) else adds
        arguments = left.start, right.start, result.start, result.down, depth, last, adding
        code.call_outlined(name, define, *arguments, *strides, *(prefetch or ()))

    def _emit_outer_products(self, operands: Operands) -> None:
        left, right, result, depth, last, adds, prefetch = operands
        code, zero = left.start.code, left.start.code.constant(left.type.times(self.lanes), 0)
        masks = [Lanes(self.lanes)] * (self.vectors - 1) + [Lanes.up_to(code, self.lanes, last)]
        columns = [(vector * self.lanes, lanes) for vector, lanes in enumerate(masks)]
        ways = [
            [[code.variable(zero) for _ in columns] for _ in range(self.rows)]
            for _ in range(1 + self.alternates)
        ]
        left_rows = [left.at(row, 0) for row in range(self.rows)]

        add = add_products if self.pairs else Value.fma

        def element_of(row: Matrix, step: Index) -> Value:
            if self.twins:
                return row.at(0, step).start.load(DOUBLE).splat(self.lanes // 2).bitcast("float")
            return row.at(0, step).start.load(left.type).splat(self.lanes)

        def add_step(step: Index, sums: list[list[Variable]] = ways[0]) -> None:
            right_row = right.at(step, 0)
            if self.twins:  # The rows of a later tile take turns.
                memory.prefetch(left.at(step % self.rows + ROWS_AHEAD, step).start)
            if self.streams and not self.transposes:
                for column in 0, self.columns:
                    memory.prefetch(right_row.at(3 * ROWS_AHEAD, column).start)
            _add_outer_product(
                [partial(element_of, left_row, step) for left_row in left_rows],
                [partial(right_row.load, column, lanes) for column, lanes in columns],
                sums,
                add,
            )

        def add_transposed(step: Index, count: int) -> None:
            size = right.format.bytes if right.format else right.type.bits // 8
            lines = max(count * self.columns * size // memory.LINE, 1)
            for line in range(lines):
                if self.alternates:  # The columns take turns.
                    column = (step // count * lines + line) % self.columns
                    ahead = right.at(step + _BYTES_AHEAD // size, column).start
                else:  # Short columns follow one another, so this goes through the next tile's.
                    ahead = right.at(step * self.columns, self.columns).start.at(
                        line * memory.LINE, I8
                    )
                memory.prefetch(ahead)
            for vector, (column, _) in enumerate(columns):
                in_use = last if vector == self.vectors - 1 else self.lanes
                for offset, row in enumerate(
                    rows_of(right.at(step, column), count, self.lanes, in_use)
                ):
                    for left_row, totals in zip(left_rows, ways[offset % len(ways)]):
                        total = totals[vector]
                        total.value = element_of(left_row, step + offset).fma(row, total.value)

        def accumulate(first: Index, end: Index) -> None:
            if self.transposes:
                count = _TRANSPOSED_STEPS
                whole = end - (end - first) % count
                for step in code.loop(first, whole, count):
                    add_transposed(step, count)
                first = whole
            if prefetch:
                paired = end - (end - first) % STEPS_PER_LINE
                for step in code.loop(first, paired, STEPS_PER_LINE):
                    prefetch.issue(step)
                    for offset in range(STEPS_PER_LINE):
                        add_step(step + offset)
                first = paired
            for step in code.loop(first, end, len(ways)):
                add_step(step)
                for odd in ways[1:]:
                    with code.when(code.index(step + 1) < end):
                        add_step(step + 1, odd)

        if left.type == FLOAT and known(depth) is None:
            every = [total for sums in ways for totals in sums for total in totals]
            _blocked_sum(accumulate, depth, _LONGEST_F32_CHAIN * len(ways), every)
        else:
            accumulate(0, depth)
        result_rows = [result.at(row, 0) for row in range(self.rows)]
        if adds is not False:
            with code.when(adds):
                for result_row, totals in zip(result_rows, ways[0]):
                    for (column, lanes), total in zip(columns, totals):
                        total.value += result_row.load(column, lanes)
        for result_row, *both in zip(result_rows, *ways):
            for (column, lanes), *totals in zip(columns, *both):
                result_row.store(column, lanes, reduce(Value.__add__, (x.value for x in totals)))

    def _emit_dots(self, operands: Operands) -> None:
        """Each result is a dot product along the depth. This prefetches its own next columns."""
        left, right, result, depth, last, adds, *_ = operands
        code, zero = left.start.code, left.start.code.constant(left.type.times(self.lanes), 0)
        rows = [left.at(row, 0) for row in range(self.rows)]
        together = min(self.lanes, 4 if 4 * self.rows < code.module.target.registers else 2)
        parts = self.lanes // together
        found = [code.stack(zero.type, parts) for _ in rows]
        for part in code.loop(0, parts):
            first = part * together
            columns = [right.at(0, least(first + i, last - 1)).transposed for i in range(together)]
            sums = [[code.variable(zero) for _ in columns] for _ in rows]
            whole = depth // self.lanes * self.lanes
            for start, end in ((0, whole), (whole, depth)):
                for step in code.loop(start, end, self.lanes):
                    remaining = self.lanes if end is whole else end - step
                    lanes = Lanes.up_to(code, self.lanes, remaining)
                    a = [partial(row.load, step, lanes) for row in rows]
                    b = [partial(column.load, step, lanes) for column in columns]
                    _add_outer_product(a, b, sums, Value.fma)
                    for column in columns:
                        memory.prefetch(column.at(COLUMNS_AHEAD, step).start)
            for each, totals in zip(found, sums):
                each.at(part * self.lanes, zero.type).store(
                    _horizontal_sums([x.value for x in totals])
                )
        in_use = Lanes.up_to(code, self.lanes, last)
        for row, each in enumerate(found):
            vectors = (each.at(part * self.lanes, zero.type) for part in range(parts))
            total = code.variable(
                _horizontal_sums([x.load(zero.type, volatile=True) for x in vectors])
            )
            with code.when(adds):
                total.value += result.at(row, 0).load(0, in_use)
            result.at(row, 0).store(0, in_use, total.value)


Loads = Sequence[Callable[[], Value]]


def _add_outer_product(
    rows: Loads, columns: Loads, sums: list[list[Variable]], add: Callable[..., Value]
) -> None:
    """Load the shorter side into registers first, and the longer one value by value."""
    if len(rows) < len(columns):
        rows, columns, sums = columns, rows, [list(each) for each in zip(*sums)]
    held = [load() for load in columns]
    for load, totals in zip(rows, sums):
        streamed = load()
        for vector, total in zip(held, totals):
            total.value = add(streamed, vector, total.value)


def _horizontal_sums(vectors: list[Value]) -> Value:
    """Add neighbouring lanes, over and over, until the sums of all the vectors fit in one."""
    while len(vectors) > 1:
        lanes = vectors[0].type.lanes
        evens, odds = ([*range(first, 2 * lanes, 2)] for first in (0, 1))
        pairs = zip(vectors[::2], vectors[1::2])
        vectors = [a.shuffle(b, evens) + a.shuffle(b, odds) for a, b in pairs]
    return vectors[0]


def _blocked_sum(
    accumulate: Callable[[Index, Index], None], depth: Index, chain: int, sums: list[Variable]
) -> None:
    """Sum in blocks: every so often, add the accumulators to totals on the stack and zero them.
    Rounding error grows with the length of a chain of additions."""
    code, type = sums[0].value.code, sums[0].type
    spilled = code.stack(type, len(sums))
    places = [spilled.at(index * type.lanes, type) for index in range(len(sums))]
    done = code.variable(0)
    with code.forever() as leave_if:
        start = done.value
        done.value = end = code.index(least(start + chain, depth))
        accumulate(start, end)
        with code.when(start > 0):
            for place, total in zip(places, sums):
                total.value += place.load(type, volatile=True)
        leave_if(end >= depth)
        for place, total in zip(places, sums):
            place.store(total.value)
            total.value = code.constant(type, 0)
