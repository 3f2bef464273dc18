"""The two inner pieces of a matrix product: the register tile, and packing an operand for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from mountain_goat.codegen import memory
from mountain_goat.codegen.builder import Function, Index, Value, Variable
from mountain_goat.codegen.cpu.bf16_pairs import add_products
from mountain_goat.codegen.cpu.prefetch import STEPS_PER_LINE, Errand
from mountain_goat.codegen.cpu.transposing import turned
from mountain_goat.codegen.indices import known, least, most, rounded
from mountain_goat.codegen.llvm_types import FLOAT, I1, LlvmType
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import Lanes

_DEEPEST_INLINE = 16
_LONGEST_F32_CHAIN = 128
_COLUMNS_AHEAD = 16
_ROWS_AHEAD = 8
"""A block's rows are too short and far apart for the processor to fetch ahead by itself."""


class Tile(NamedTuple):
    """`rows` by `vectors` accumulators. Each step of depth loads the vectors from the right factor,
    broadcasts one element per row from the left, and multiplies them out."""

    rows: int
    vectors: int
    lanes: int
    pairs: bool = False
    """Whether each element is two bf16, and so two steps of depth."""
    along_depth: bool = False
    """Whether the vectors run along the depth instead, so that neither factor need be packed."""

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def multiply(
        self,
        left: Matrix,
        right: Matrix,
        result: Matrix,
        depth: Index,
        last: Index,
        adds: Value | bool,
        errand: Errand | None = None,
    ) -> None:
        """`last` is how many lanes of the last vector are in use."""
        code = left.start.code
        emit = self._emit_dots if self.along_depth else self._emit
        inline = _DEEPEST_INLINE * (self.lanes // 2 if self.along_depth else 1)
        if (known(depth) or inline + 1) <= inline:
            emit(left, right, result, depth, last, adds, errand)
            return
        # Products of any shape share these subroutines, which saves most of their compile time.
        # Only the short strides of dense and packed operands are built in.
        ragged, type = known(last) != self.lanes, left.type
        strides = left.down, left.across, right.down, right.across
        longest = max(self.rows, self.vectors * self.lanes)
        built_in = [n if n is not None and 0 < n <= longest else 0 for n in map(known, strides)]

        def define(inner: Function) -> None:
            a, b, c, c_down, steps, in_use, adding, *given = inner.arguments
            a_down, a_across, b_down, b_across = (n or stride for n, stride in zip(built_in, given))
            matrices = (
                Matrix(a, type, a_down, a_across),
                Matrix(b, type, b_down, b_across, right.format),
                Matrix(c, type, c_down, 1),
            )
            own = errand and Errand(*given[len(strides) :])
            emit(*matrices, steps, in_use if ragged else self.lanes, adding, own)

        name = f"tile.{type.times(self.lanes).suffix}.{self.rows}x{self.vectors}{right.suffix}"
        name += "".join(f".{n}" for n in built_in) + ".ragged" * ragged + ".pairs" * self.pairs
        name += ".dots" * self.along_depth + ".fetching" * bool(errand)
        adding = code.constant(I1, adds) if isinstance(adds, bool) else adds
        arguments = (
            left.start,
            right.start,
            result.start,
            result.down,
            depth,
            last,
            adding,
            *strides,
            *(errand or ()),
        )
        code.share(name, define, *arguments)

    def _emit(
        self,
        left: Matrix,
        right: Matrix,
        result: Matrix,
        depth: Index,
        last: Index,
        adds: Value | bool,
        errand: Errand | None,
    ) -> None:
        code, zero = left.start.code, left.start.code.constant(left.type.times(self.lanes), 0)
        masks = [Lanes(self.lanes)] * (self.vectors - 1) + [Lanes.up_to(code, self.lanes, last)]
        columns = [(vector * self.lanes, lanes) for vector, lanes in enumerate(masks)]
        sums = [[code.variable(zero) for _ in columns] for _ in range(self.rows)]
        left_rows = [left.at(row, 0) for row in range(self.rows)]

        add = add_products if self.pairs else Value.fma

        def element_of(row: Matrix, step: Index) -> Value:
            return row.at(0, step).start.load(left.type).splat(self.lanes)

        def add_step(step: Index) -> None:
            right_row = right.at(step, 0)
            _add_outer_product(
                [partial(element_of, left_row, step) for left_row in left_rows],
                [partial(right_row.load, column, lanes) for column, lanes in columns],
                sums,
                add,
            )

        def accumulate(first: Index, end: Index) -> None:
            if errand:
                paired = end - (end - first) % STEPS_PER_LINE
                for step in code.loop(first, paired, STEPS_PER_LINE):
                    errand.run(step)
                    for offset in range(STEPS_PER_LINE):
                        add_step(step + offset)
                first = paired
            for step in code.loop(first, end):
                add_step(step)

        if left.type == FLOAT and known(depth) is None:
            _in_short_chains(accumulate, depth, [total for totals in sums for total in totals])
        else:
            accumulate(0, depth)
        result_rows = [result.at(row, 0) for row in range(self.rows)]
        if adds is not False:
            with code.when(adds):
                for result_row, totals in zip(result_rows, sums):
                    for (column, lanes), total in zip(columns, totals):
                        total.value += result_row.load(column, lanes)
        for result_row, totals in zip(result_rows, sums):
            for (column, lanes), total in zip(columns, totals):
                result_row.store(column, lanes, total.value)

    def _emit_dots(
        self,
        left: Matrix,
        right: Matrix,
        result: Matrix,
        depth: Index,
        last: Index,
        adds: Value | bool,
        errand: Errand | None,
    ) -> None:
        """It fetches its own next columns, and so runs no errand."""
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
                    lanes = Lanes.up_to(
                        code, self.lanes, self.lanes if end is whole else end - step
                    )
                    a, b = (
                        [partial(x.load, step, lanes) for x in side] for side in (rows, columns)
                    )
                    _add_outer_product(a, b, sums, Value.fma)
                    for column in columns:
                        memory.prefetch(column.at(_COLUMNS_AHEAD, step).start)
            for each, totals in zip(found, sums):
                each.at(part * self.lanes, zero.type).store(_folded([x.value for x in totals]))
        in_use = Lanes.up_to(code, self.lanes, last)
        for row, each in enumerate(found):
            vectors = (each.at(part * self.lanes, zero.type) for part in range(parts))
            total = code.variable(_folded([x.load(zero.type, volatile=True) for x in vectors]))
            with code.when(adds):
                total.value += result.at(row, 0).load(0, in_use)
            result.at(row, 0).store(0, in_use, total.value)


Loads = Sequence[Callable[[], Value]]


def _add_outer_product(
    rows: Loads, columns: Loads, sums: list[list[Variable]], add: Callable[..., Value]
) -> None:
    """The shorter side stays in registers while the longer passes."""
    if len(rows) < len(columns):
        rows, columns, sums = columns, rows, [list(each) for each in zip(*sums)]
    held = [load() for load in columns]
    for load, totals in zip(rows, sums):
        passing = load()
        for vector, total in zip(held, totals):
            total.value = add(passing, vector, total.value)


def _folded(vectors: list[Value]) -> Value:
    """Neighbouring lanes are added, until all that is left of the vectors fits in one."""
    while len(vectors) > 1:
        lanes = vectors[0].type.lanes
        evens, odds = ([*range(first, 2 * lanes, 2)] for first in (0, 1))
        pairs = zip(vectors[::2], vectors[1::2])
        vectors = [a.shuffle(b, evens) + a.shuffle(b, odds) for a, b in pairs]
    return vectors[0]


def _in_short_chains(
    accumulate: Callable[[Index, Index], None], depth: Index, sums: list[Variable]
) -> None:
    """Rounding errors grow with the length of a chain of sums, so every so often the accumulators
    are set aside on the stack and start again."""
    code, type = sums[0].value.code, sums[0].type
    aside = code.stack(type, len(sums))
    places = [aside.at(index * type.lanes, type) for index in range(len(sums))]
    done = code.variable(0)
    with code.forever() as leave_if:
        start = done.value
        done.value = end = code.index(least(start + _LONGEST_F32_CHAIN, depth))
        accumulate(start, end)
        with code.when(start > 0):
            for place, total in zip(places, sums):
                total.value += place.load(type, volatile=True)
        leave_if(end >= depth)
        for place, total in zip(places, sums):
            place.store(total.value)
            total.value = code.constant(type, 0)


def pack(
    source: Matrix, rows: Index, columns: Index, target: Value, panel: int, lanes: int
) -> None:
    """Copy `source` into panels of `panel` columns, each dense and `rounded(rows, lanes)` deep."""
    code, type = target.code, source.type

    def place(row: Index, column: Index) -> Matrix:
        return packed(target, type, rows, panel, lanes, column).at(row, 0)

    if known(source.down) == 1 and known(source.across) != 1:
        for column in code.loop(0, columns, lanes):
            for row in code.loop(0, rows, lanes):
                lines, length = least(columns - column, lanes), least(rows - row, lanes)
                _transpose(
                    source.at(row, column).transposed, lines, length, place(row, column), lanes
                )
        return
    whole, per_line = columns // panel * panel, memory.LINE * 8 // type.bits
    for row in code.loop(0, rows):
        line = source.at(row, 0)
        for column in code.loop(0, columns + per_line - 1, per_line):
            memory.prefetch(line.at(_ROWS_AHEAD, column).start)
        for column in code.loop(0, whole, panel):
            destination = place(row, column)
            for within in range(0, panel, lanes):
                destination.store(within, Lanes(lanes), line.load(column + within, Lanes(lanes)))
        for column in code.loop(whole, columns, lanes):
            vector = line.load(column, Lanes.up_to(code, lanes, columns - column))
            place(row, column).store(0, Lanes(lanes), vector)


def packed(
    start: Value, type: LlvmType, rows: Index, panel: int, lanes: int, column: Index
) -> Matrix:
    """What `pack` wrote, from `column` to the end of its panel."""
    within = column // panel * (rounded(rows, lanes) * panel - panel) + column
    return Matrix(start.at(within, type), type, panel, 1)


def _transpose(source: Matrix, lines: Index, length: Index, target: Matrix, lanes: int) -> None:
    """Turn a square of `lanes` by `lanes`, of which `lines` by `length` elements exist."""
    type = source.type

    def emit(source: Matrix, lines: Index, length: Index, target: Matrix) -> None:
        mask = Lanes.up_to(source.start.code, lanes, length)
        last = most(lines - 1, 0)
        vectors = [source.at(least(line, last), 0).load(0, mask) for line in range(lanes)]
        for line in range(lanes):
            memory.prefetch(source.at(line + _COLUMNS_AHEAD, 0).start)
        for line, vector in enumerate(turned(vectors)[: known(length)]):
            target.at(line, 0).store(0, Lanes(lanes), vector)

    def define(ragged: bool, inner: Function) -> None:
        a, a_down, b, b_down, *given = inner.arguments
        count, extent = given if ragged else (lanes, lanes)
        emit(Matrix(a, type, a_down, 1, source.format), count, extent, Matrix(b, type, b_down, 1))

    if isinstance(lines, int) and isinstance(length, int) and lanes <= 8:
        emit(source, lines, length, target)
        return
    code = source.start.code
    for ragged in code.either(code.index(least(lines, length)) < lanes):
        name = f"transpose.{type.times(lanes).suffix}{source.suffix}{'.ragged' * ragged}"
        arguments = source.start, source.down, target.start, target.down, lines, length
        code.share(name, partial(define, ragged), *arguments)
