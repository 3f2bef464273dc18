"""The inner pieces of a matrix product: its microkernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from mountain_goat.codegen import memory
from mountain_goat.codegen.builder import Function, Index, Value, Variable
from mountain_goat.codegen.cpu.bf16_pairs import add_products
from mountain_goat.codegen.cpu.packing import COLUMNS_AHEAD, ROWS_AHEAD, odd_rows_at
from mountain_goat.codegen.cpu.prefetch import STEPS_PER_LINE, PrefetchCursor
from mountain_goat.codegen.cpu.transposing import rows_of
from mountain_goat.codegen.indices import known, least, most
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


class DepthBlock(NamedTuple):
    done: Index
    """The depth before it."""
    depth: Index
    adds: Value | bool


def depth_blocks(code: Function, depth: Index, each: int) -> Iterator[DepthBlock]:
    """There is one even at a depth of 0, to write the zeros."""
    is_even = known(depth) and depth % each == 0
    for done in code.loop(0, most(depth, 1), each):
        yield DepthBlock(done, each if is_even else least(depth - done, each), done > 0)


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
        emit = partial(_emit_dots if self.along_depth else _emit_outer_products, self)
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


def _emit_outer_products(tile: Tile, operands: Operands) -> None:
    sums, depth = _OuterProducts(tile, operands), operands.depth
    if operands.left.type == FLOAT and known(depth) is None:
        every = [total for way in sums.ways for totals in way for total in totals]
        _blocked_sum(sums.accumulate, depth, _LONGEST_F32_CHAIN * len(sums.ways), every)
    else:
        sums.accumulate(0, depth)
    sums.store()


class _OuterProducts:
    """A tile's accumulators, and the steps of depth that add to them."""

    def __init__(self, tile: Tile, operands: Operands) -> None:
        self.tile, self.operands = tile, operands
        self.code = code = operands.left.start.code
        masks = [Lanes(tile.lanes)] * (tile.vectors - 1)
        masks.append(Lanes.up_to(code, tile.lanes, operands.last))
        self.columns = [(vector * tile.lanes, lanes) for vector, lanes in enumerate(masks)]
        self.left_rows = [operands.left.at(row, 0) for row in range(tile.rows)]
        zero = code.constant(operands.left.type.times(tile.lanes), 0)
        self.ways = [
            [[code.variable(zero) for _ in masks] for _ in range(tile.rows)]
            for _ in range(1 + tile.alternates)
        ]
        """The accumulators by row and vector: all, or those of the even steps and of the odd."""

    def accumulate(self, first: Index, end: Index) -> None:
        code, prefetch = self.code, self.operands.prefetch
        if self.tile.transposes:
            whole = end - (end - first) % _TRANSPOSED_STEPS
            for step in code.loop(first, whole, _TRANSPOSED_STEPS):
                self._prefetch_columns(step)
                self._add_transposed(step)
            first = whole
        if prefetch:
            paired = end - (end - first) % STEPS_PER_LINE
            for step in code.loop(first, paired, STEPS_PER_LINE):
                prefetch.issue(step)
                for offset in range(STEPS_PER_LINE):
                    self._add_step(step + offset, self.ways[0])
            first = paired
        for step in code.loop(first, end, len(self.ways)):
            self._add_step(step, self.ways[0])
            for odd in self.ways[1:]:
                with code.when(code.index(step + 1) < end):
                    self._add_step(step + 1, odd)

    def store(self) -> None:
        rows = [self.operands.result.at(row, 0) for row in range(self.tile.rows)]
        if self.operands.adds is not False:
            with self.code.when(self.operands.adds):
                for row, totals in zip(rows, self.ways[0]):
                    for (column, lanes), total in zip(self.columns, totals):
                        total.value += row.load(column, lanes)
        for row, *both in zip(rows, *self.ways):
            for (column, lanes), *totals in zip(self.columns, *both):
                row.store(column, lanes, reduce(Value.__add__, (x.value for x in totals)))

    def _broadcast(self, row: Matrix, step: Index) -> Value:
        place, lanes = row.at(0, step).start, self.tile.lanes
        if self.tile.twins:
            return place.load(DOUBLE).splat(lanes // 2).bitcast("float")
        return place.load(row.type).splat(lanes)

    def _add_step(self, step: Index, sums: list[list[Variable]]) -> None:
        tile, right_row = self.tile, self.operands.right.at(step, 0)
        if tile.twins:  # The rows of a later tile take turns.
            memory.prefetch(self.operands.left.at(step % tile.rows + ROWS_AHEAD, step).start)
        if tile.streams and not tile.transposes:
            for column in 0, tile.columns:
                memory.prefetch(right_row.at(3 * ROWS_AHEAD, column).start)
        rows = [partial(self._broadcast, row, step) for row in self.left_rows]
        columns = [partial(right_row.load, column, lanes) for column, lanes in self.columns]
        _add_outer_product(rows, columns, sums, add_products if tile.pairs else Value.fma)

    def _add_transposed(self, step: Index) -> None:
        tile, right = self.tile, self.operands.right
        for vector, (column, _) in enumerate(self.columns):
            in_use = self.operands.last if vector == tile.vectors - 1 else tile.lanes
            rows = rows_of(right.at(step, column), _TRANSPOSED_STEPS, tile.lanes, in_use)
            for offset, row in enumerate(rows):
                for left_row, totals in zip(self.left_rows, self.ways[offset % len(self.ways)]):
                    total = totals[vector]
                    total.value = self._broadcast(left_row, step + offset).fma(row, total.value)

    def _prefetch_columns(self, step: Index) -> None:
        right, columns = self.operands.right, self.tile.columns
        size = right.format.bytes if right.format else right.type.bits // 8
        lines = max(_TRANSPOSED_STEPS * columns * size // memory.LINE, 1)
        for line in range(lines):
            if self.tile.alternates:  # The columns take turns.
                column = (step // _TRANSPOSED_STEPS * lines + line) % columns
                memory.prefetch(right.at(step + _BYTES_AHEAD // size, column).start)
            else:  # Short columns follow one another, so this goes through the next tile's.
                memory.prefetch(right.at(step * columns, columns).start.at(line * memory.LINE, I8))


def _emit_dots(tile: Tile, operands: Operands) -> None:
    """Each result is a dot product along the depth. This prefetches its own next columns."""
    left, right, result, depth, last, adds, *_ = operands
    code, zero = left.start.code, left.start.code.constant(left.type.times(tile.lanes), 0)
    rows = [left.at(row, 0) for row in range(tile.rows)]
    together = min(tile.lanes, 4 if 4 * tile.rows < code.module.target.registers else 2)
    parts = tile.lanes // together
    found = [code.stack(zero.type, parts) for _ in rows]
    for part in code.loop(0, parts):
        first = part * together
        columns = [right.at(0, least(first + i, last - 1)).transposed for i in range(together)]
        sums = [[code.variable(zero) for _ in columns] for _ in rows]
        whole = depth // tile.lanes * tile.lanes
        for start, end in ((0, whole), (whole, depth)):
            for step in code.loop(start, end, tile.lanes):
                remaining = tile.lanes if end is whole else end - step
                lanes = Lanes.up_to(code, tile.lanes, remaining)
                a = [partial(row.load, step, lanes) for row in rows]
                b = [partial(column.load, step, lanes) for column in columns]
                _add_outer_product(a, b, sums, Value.fma)
                for column in columns:
                    memory.prefetch(column.at(COLUMNS_AHEAD, step).start)
        for each, totals in zip(found, sums):
            each.at(part * tile.lanes, zero.type).store(_horizontal_sums([x.value for x in totals]))
    in_use = Lanes.up_to(code, tile.lanes, last)
    for row, each in enumerate(found):
        vectors = (each.at(part * tile.lanes, zero.type) for part in range(parts))
        total = code.variable(_horizontal_sums([x.load(zero.type, volatile=True) for x in vectors]))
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
