"""Elementwise kernels, and reductions along rows and down columns."""

from __future__ import annotations

from mountain_goat.codegen.gpu import scalars
from mountain_goat.codegen.gpu.bodies import Body, Evaluation, Position
from mountain_goat.codegen.gpu.builder import Mask, Tile, Type, Value, masked
from mountain_goat.codegen.gpu.programs import MOST_WARPS, identity_of, reduce_axis
from mountain_goat.ir.sizes import Size, ceildiv
from mountain_goat.ir.types import F32
from mountain_goat.schedule.gpu.tiles import (
    COLUMNS_ABREAST,
    LONGEST_HELD_ROW,
    padded,
    planned,
    span_of,
)
from mountain_goat.schedule.kernels import Fold, Kernel, Reduction

_TILE = 1024
_TRANSPOSING_SIDE = 32
_PROGRAMS_EACH = 16
"""This many programs of `_TILE` elements fill a streaming multiprocessor."""
_MATRIX_TILE, _MATRIX_WARPS = 1 << 14, 4
"""A program of a matrix-vector product has so many weights in flight, to hide memory's latency."""
_LONGEST_F32_SUM = 1024
"""A lane that sums more terms than this does so in f64."""
_ROWS, _LAST = slice(None, -1), slice(-1, None)


class Accumulator:
    """A running reduction, lane by lane."""

    def __init__(self, body: Body, reduction: Reduction, tile: Tile, terms: Size) -> None:
        self._kind, self._element = kind, element = reduction.kind, reduction.element
        self._start = identity_of(body.code, kind, element)
        self._is_sum = kind in (Fold.SUM, Fold.DOT)
        is_long = planned(terms, _LONGEST_F32_SUM + 1) > _LONGEST_F32_SUM
        widens = self._is_sum and element is F32 and is_long
        start = self._start.to(Type.F64) if widens else self._start
        self._total = body.code.variable(start, tile)

    def add(self, terms: Value, mask: Mask) -> None:
        terms, total = masked(terms, mask, self._start), self._total.get()
        name = "add" if self._is_sum else "maximum" if self._kind is Fold.MAX else "minimum"
        self._total.set(scalars.RULES[name](total, terms.to(total.type)))

    def along(self, axis: int) -> Value:
        total = self._total.get()
        reduced = reduce_axis(total, self._kind, self._element, axis, total.tile[axis], None)
        return reduced.to(self._start.type)


def _transposes(kernel: Kernel) -> bool:
    """Whether an operand is transposed. A square tile then coalesces its loads and the others'."""
    return any(each[-2:-1] == (1,) and each[-1] not in (0, 1) for each in kernel.strides)


def _is_matrix_vector(kernel: Kernel) -> bool:
    """Whether it multiplies a matrix by a vector, which the rows of a program then share."""
    has_dot = any(isinstance(x, Reduction) and x.kind is Fold.DOT for x in kernel.body)
    return has_dot and any(each[-2:] == (0, 1) for each in kernel.strides)


def emit_rows(body: Body) -> None:
    kernel, code = body.kernel, body.code
    rows, length = body.extent(_ROWS), kernel.shape[-1]
    row_stores = [store for store in kernel.stores if not kernel.is_along_row(store)]
    element_stores = [store for store in kernel.stores if kernel.is_along_row(store)]
    whole_rows = kernel.reduces or bool(row_stores)
    side = _TRANSPOSING_SIDE if _transposes(kernel) else _TILE
    widest = LONGEST_HELD_ROW if whole_rows else side
    width = min(padded(planned(length, _TILE)), widest)
    height = min(max(1, _TILE // width), padded(planned(rows)))
    if has_matrix := _is_matrix_vector(kernel):
        is_long = planned(length, width + 1) > width  # Its running sums take registers too.
        tile, width = _MATRIX_TILE >> is_long, max(1, width >> is_long)
        height = max(height, min(tile // width, padded(planned(rows) // body.chip.processors)))
    body.choose_warps(height * width, most=_MATRIX_WARPS if has_matrix else MOST_WARPS)
    strips = 1 if whole_rows else ceildiv(length, width)
    # One long row uses a grid-stride loop, since it may be batched with far shorter ones.
    grid = body.chip.processors * _PROGRAMS_EACH
    is_grid_stride = rows == 1 and planned(strips, grid + 1) > grid
    down, across = body.grid_position([ceildiv(rows, height), grid if is_grid_stride else strips])
    outer = body.along(_ROWS, down * height + code.lanes(height, 0, 2))

    def at(first: Value) -> list[Position]:
        [last] = body.along(_LAST, code.lanes(width, 1, 2) + first)
        return [*outer, Position(last.index, last.mask, first)]

    reductions = {i: x for i, x in enumerate(kernel.body) if isinstance(x, Reduction)}
    if is_grid_stride:
        for first in code.loop(across * width, body.shape[-1], grid * width):
            Evaluation(body, at(first)).store(kernel.stores)
        return
    if not whole_rows or planned(length, width + 1) <= width:
        here = at(across * width)
        values = Evaluation(body, here)
        for index, each in reductions.items():
            terms = values.terms(each)
            terms = terms if terms.tile else terms.broadcast((1, 1))
            values.values[index] = reduce_axis(
                terms, each.kind, each.element, 1, width, here[-1].mask
            )
        values.store(kernel.stores)
        return
    found: dict[int, Value] = {}
    for round in range(1, max(kernel.rounds, default=0) + 1):
        now = {i: each for i, each in reductions.items() if kernel.rounds[i] == round}
        terms_each = ceildiv(length, width)
        totals = {i: Accumulator(body, x, (height, width), terms_each) for i, x in now.items()}
        for first in code.loop(0, body.shape[-1], width):
            values = Evaluation(body, here := at(first), found)
            for index, each in now.items():
                totals[index].add(values.terms(each), here[-1].mask)
        found.update((index, total.along(1)) for index, total in totals.items())
    for first in code.loop(0, body.shape[-1], width) if element_stores else ():
        Evaluation(body, at(first), found).store(element_stores)
    Evaluation(body, at(code.constant(0)), found).store(row_stores)


def emit_columns(body: Body) -> None:
    """A program takes some neighbouring results, and one part of what they are reduced over."""
    kernel, code = body.kernel, body.code
    kept = len(kernel.shape) - kernel.reduced - 1
    reduced = slice(kept, -1)
    results, depth = body.extent(slice(kept)) * kernel.shape[-1], body.extent(reduced)
    span = span_of(depth, kernel.parts)
    widest = COLUMNS_ABREAST if kernel.shape[-1] != 1 else 2 * _TILE // padded(planned(span))
    width = max(1, min(padded(planned(results)), widest))
    height = min(padded(planned(span)), 2 * _TILE // width)
    body.choose_warps(height * width)
    part, strip = body.grid_position([kernel.parts, ceildiv(results, width)])
    flat = strip * width + code.lanes(width, 1, 2)
    count, inner = body.size(results), body.shape[-1].most(1)
    [last] = body.along(_LAST, flat, count)
    outer = [Position(x.index, last.mask) for x in body.along(slice(kept), flat // inner)]
    last = Position(flat % inner, last.mask)

    *_, reduction = kernel.body
    assert isinstance(reduction, Reduction)
    *stores, result = kernel.stores
    total = Accumulator(body, reduction, (height, width), ceildiv(span, height))
    start = part * body.size(span)
    end = (start + body.size(span)).least(body.size(depth))
    for first in code.loop(start, end, height):
        middle = body.along(reduced, first + code.lanes(height, 0, 2), end)
        values = Evaluation(body, [*outer, *middle, last])
        total.add(values.terms(reduction), middle[0].mask)
        values.store(stores)
    at = [*outer, *[Position(code.constant(0))] * kernel.reduced, last]
    offsets = [*body.offsets(result.access, at), part * count]
    body.write(result.access, offsets, total.along(0), last.mask)
