"""The inner pieces of a product on blocks: decoding a panel, a tile, and streaming bands.

Each lane works on a column of the result, so nothing is summed across lanes. A tile and a stream
both sum a result group by group, to the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from mountain_goat.codegen import memory
from mountain_goat.codegen.blocks import SCALE_AT, SUMS_AT, Fields
from mountain_goat.codegen.builder import Function, Index, Value, Variable
from mountain_goat.codegen.cpu import amx
from mountain_goat.codegen.cpu.amx import LEFT, RIGHT, SUMS
from mountain_goat.codegen.cpu.int8_dots import Dots
from mountain_goat.codegen.llvm_types import FLOAT, I8, I32
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.formats import ROUNDED_FACTOR, Coding, Format

STEP, _STEP_WORDS = ROUNDED_FACTOR.block, ROUNDED_FACTOR.bytes // 4
_HELD = 8
"""Registers for codes."""
_BYTES_AHEAD = 1024
"""For each level of cache that is fetched into."""


class BlockTile(NamedTuple):
    format: Format
    dots: Dots
    rows: int
    vectors: int
    lanes: int
    centred: bool
    """Whether the zero point is subtracted from the codes before they are multiplied, as AMX's
    signed products allow. Streams, which do without AMX, then correct by `_zero_point_term`."""
    few: int
    """Up to so many rows are streamed."""
    width: int = 0
    """For more, so many columns are decoded together."""

    def __str__(self) -> str:
        tiles = f"tiles of {self.rows}x{self.columns}, blocks of {self.width} columns"
        ways = [tiles] * bool(self.width) + [f"streamed for up to {self.few} rows"] * bool(self.few)
        return f"8-bit by {self.format.name}, {' or '.join(ways)}"

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def unit(self) -> int:
        """The fewest columns that are whole bands and whole tiles."""
        return max(self.format.band, self.columns)

    @property
    def coding(self) -> Coding:
        assert self.format.coding
        return self.format.coding

    @property
    def group_words(self) -> int:
        """For each decoded column: its codes and its factors."""
        return self.coding.group // 4 * self.dots.planes + self.factors

    @property
    def factors(self) -> int:
        """A scale, and an offset if one is left."""
        return 1 if self.centred and not self.coding.minimum else 2


class _Group(NamedTuple):
    """One group of depth, in one vector of columns. An element is `code * scale + offset`."""

    planes: Callable[[int], list[Value]]
    factors: Callable[[], Sequence[Value]]


def _from_blocks(tile: BlockTile, fields: Fields, group: int) -> _Group:
    coding = tile.coding

    def factors() -> Sequence[Value]:
        scale = coding.scale(fields, group)
        if tile.centred:
            return [scale, coding.minimum(fields, group)] if coding.minimum else [scale]
        offset = scale * (tile.dots.shift - coding.zero)
        return scale, offset + coding.minimum(fields, group) if coding.minimum else offset

    first = group * coding.group // 4
    return _Group(lambda four: tile.dots.split(coding.codes(fields, first + four)), factors)


def _word_at(tile: BlockTile, panel: Value, group: Index, vector: int, word: int) -> Value:
    start = panel.at(group * (tile.group_words * tile.columns), I32)
    return start.at(word * tile.columns + vector * tile.lanes, I32)


def _from_panel(tile: BlockTile, panel: Value, group: Index, vector: int) -> _Group:
    start, planes = _word_at(tile, panel, group, vector, 0), tile.dots.planes

    def word(index: int) -> Value:
        return start.at(index * tile.columns, I32).load(I32.times(tile.lanes))

    return _Group(
        lambda four: [word(four * planes + plane) for plane in range(planes)],
        lambda: [
            word(tile.group_words - back).bitcast("float") for back in range(tile.factors, 0, -1)
        ],
    )


def _fetch_ahead(tile: BlockTile, fields: Fields, group: int, level: int) -> None:
    """Prefetch this group's share of a later block. A burst would only fill the queue of misses."""
    size, groups = tile.format.bytes * tile.format.band, tile.format.block // tile.coding.group
    lines = range(0, size, memory.LINE)
    for line in lines[group * len(lines) // groups : (group + 1) * len(lines) // groups]:
        memory.prefetch(fields.start.at(max(level * _BYTES_AHEAD, size) + line, I8), level)


def define_decoder(tile: BlockTile, code: Function) -> None:
    matrix, pitch, blocks, column, last, panel = code.arguments
    coding, groups = tile.coding, tile.format.block // tile.coding.group
    for block in code.loop(0, blocks):
        for vector in range(tile.vectors):
            # A tile may be wider than a band, and so overhang the last one.
            first = column + vector * tile.lanes
            fields = Fields.of(matrix, tile.format, pitch, (first <= last).select(first, 0), block)
            for group in range(groups):
                if not vector:
                    _fetch_ahead(tile, fields, group, level=2)
                source = _from_blocks(tile, fields._replace(lanes=tile.lanes), group)
                codes = [plane for i in range(coding.group // 4) for plane in source.planes(i)]
                if tile.centred:
                    codes = [each.bitcast("i8") - coding.zero for each in codes]
                start = _word_at(tile, panel, block * groups + group, vector, 0)
                for word, value in enumerate((*codes, *source.factors())):
                    start.at(word * tile.columns, I32).store(value)


_Wholes = dict[tuple[int, int], Value]
"""The sums of a group's codes times a row's, for each row and each vector of columns."""


def _multiplied(tile: BlockTile, columns: list[_Group], rows: list[Value], half: int) -> _Wholes:
    """`rows` are blocks of the rounded factor, of which a group takes all, or just this half."""
    dots, fours = tile.dots, tile.coding.group // 4
    wholes: _Wholes = {}
    for first in range(0, fours, dots.chain):
        partials: dict[tuple[int, int, int], Value] = {}
        for four in range(first, min(first + dots.chain, fours)):
            vectors = [column.planes(four) for column in columns]
            for i, row in enumerate(rows):
                other = row.at(half * fours + four, I32).load(I32).splat(tile.lanes)
                for j, planes in enumerate(vectors):
                    for k, plane in enumerate(planes):
                        partials[i, j, k] = dots.add(partials.get((i, j, k)), plane, other)
        for i, j in ((i, j) for i, j, k in partials if not k):
            whole = dots.total([partials[i, j, k] for k in range(dots.planes)])
            wholes[i, j] = wholes[i, j] + whole if first else whole
    return wholes


def _add_scaled(
    whole: Value, factors: Sequence[Value], row: Value, sum_at: int, total: Variable
) -> None:
    scale, *offset = factors
    dot = whole.cast("sitofp", FLOAT.scalar) * row.at(SCALE_AT, I8).load(FLOAT)
    rest = offset[0].fma(row.at(sum_at, I8).load(FLOAT), total.value) if offset else total.value
    total.value = dot.fma(scale, rest)


def _add_group(
    tile: BlockTile,
    columns: list[_Group],
    rows: list[Value],
    half: int,
    totals: list[list[Variable]],
    excess: Index = 0,
) -> None:
    wholes = _multiplied(tile, columns, rows, half)
    factors = [column.factors() for column in columns]
    sum_at = SUMS_AT + (4 + 4 * half) * (tile.coding.group < STEP)
    for (i, j), whole in wholes.items():
        _add_scaled(whole - excess, factors[j], rows[i], sum_at, totals[i][j])


def define_tile(tile: BlockTile, built_in: int | None, code: Function) -> None:
    left, given, panel, sums, width = code.arguments
    steps = built_in or given
    zero, halves = code.constant(FLOAT.times(tile.lanes), 0), STEP // tile.coding.group
    totals = [[code.variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]
    rows = Matrix(left, FLOAT, steps * _STEP_WORDS, _STEP_WORDS)
    if tile.centred:
        _add_with_amx(tile, rows, panel, steps, [total for [total] in totals])
    else:
        starts = [rows.at(row, 0) for row in range(tile.rows)]
        for step in code.loop(0, steps):
            for half in range(halves):
                group = step * halves + half
                columns = [_from_panel(tile, panel, group, each) for each in range(tile.vectors)]
                _add_group(tile, columns, [row.at(0, step).start for row in starts], half, totals)
    for row, vectors in enumerate(totals):
        for vector, total in enumerate(vectors):
            sums.at(width * row + vector * tile.lanes, FLOAT).store(total.value)


def _add_with_amx(
    tile: BlockTile, rows: Matrix, panel: Value, steps: Index, totals: list[Variable]
) -> None:
    """A software pipeline of three stages: vector instructions scale one group's integer sums,
    while AMX stores the next group's into the other half of a double buffer, and begins a third."""
    code, type = panel.code, I32.times(tile.lanes)
    tiles, buffers = amx.registers(code, STEP // 4), code.stack(type, 2 * tile.rows)

    def waiting(step: Index) -> Matrix:
        return Matrix(buffers, I32, tile.lanes, 1).at(step % 2 * tile.rows, 0)

    def begin(step: Index) -> None:
        with code.when(code.index(step) < steps):
            tiles.clear(SUMS)
            tiles.load(LEFT, rows.at(0, step))
            tiles.load(RIGHT, Matrix(_word_at(tile, panel, step, 0, 0), FLOAT, tile.lanes, 1))
            tiles.add_bytes(SUMS, LEFT, RIGHT)

    begin(0)
    tiles.store(SUMS, waiting(0))
    begin(1)
    for step in code.loop(0, steps):
        tiles.store(SUMS, waiting(step + 1))
        begin(step + 2)
        factors, wholes = _from_panel(tile, panel, step, 0).factors(), waiting(step)
        blocks = rows.at(0, step)
        for row, total in enumerate(totals):
            whole = wholes.at(row, 0).start.load(type, volatile=True)
            _add_scaled(whole, factors, blocks.at(row, 0).start, SUMS_AT, total)


def define_streams(tile: BlockTile, alone: bool, sums_pitch: int, code: Function) -> None:
    """Some rows times bands that lie so many columns `apart`, a block of each in turn. A group's
    codes stay in registers while all the rows pass them."""
    left, given, blocks, matrix, bands, apart, pitch, sums = code.arguments
    format, halves, rows = tile.format, STEP // tile.coding.group, 1 if alone else given
    type, together = FLOAT.times(tile.lanes), format.block // STEP
    factor = Matrix(left, FLOAT, blocks * together * _STEP_WORDS, _STEP_WORDS)
    excesses = code.stack(I32, together * tile.few)
    for row in code.loop(0, rows):
        for band in code.loop(0, bands):
            place = sums.at(row * sums_pitch + band * apart, FLOAT)
            place.store(code.constant(FLOAT.times(format.band), 0))

    def add(fields: list[Fields], groups: range, steps: Matrix, sums: Value) -> None:
        columns = [[_from_blocks(tile, each, group) for each in fields] for group in groups]
        columns = columns if alone else [[_held(tile, x) for x in each] for each in columns]
        for row in code.loop(0, rows):
            places = [sums.at(row * sums_pitch + each.row, FLOAT) for each in fields]
            totals = [code.variable(place.load(type)) for place in places]
            for group, vectors in zip(groups, columns):
                step, half = divmod(group, halves)
                if alone:
                    _fetch_ahead(tile, fields[0], group, level=1)
                excess = excesses.at(row * together + step, I32).load(I32) if has_excess else 0
                _add_group(tile, vectors, [steps.at(row, step).start], half, [totals], excess)
            for place, total in zip(places, totals):
                place.store(total.value)

    has_excess, count = tile.centred and tile.coding.zero != 0, together * halves
    held = max(1, _HELD // (tile.group_words - tile.factors))
    for block in code.loop(0, blocks):
        steps = factor.at(0, block * together)
        for row in code.loop(0, rows) if has_excess else ():
            for step in range(together):
                excess = _zero_point_term(tile, steps.at(row, step).start)
                excesses.at(row * together + step, I32).store(excess)
        for band in code.loop(0, bands):
            start = matrix.at((band * apart * pitch + block * format.band) * format.bytes, I8)
            fields = [
                Fields(start, format, row, tile.lanes) for row in range(0, format.band, tile.lanes)
            ]
            own = sums.at(band * apart, FLOAT)
            if alone:
                add(fields, range(count), steps, own)
                continue
            for group, first in product(range(count), range(0, len(fields), held)):
                if not first:
                    _fetch_ahead(tile, fields[0], group, level=1)
                add(fields[first : first + held], range(group, group + 1), steps, own)


def _held(tile: BlockTile, group: _Group) -> _Group:
    """The same, but decoded now."""
    planes, factors = [group.planes(i) for i in range(tile.coding.group // 4)], group.factors()
    return _Group(planes.__getitem__, lambda: factors)


def _zero_point_term(tile: BlockTile, row: Value) -> Value:
    """What a sum with this block of a row gains if the codes have not been centred first."""
    return row.load(I8.times(STEP)).cast("sext", "i32").reduce("add") * tile.coding.zero
