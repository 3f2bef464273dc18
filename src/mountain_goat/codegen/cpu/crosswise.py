"""Elementwise kernels with operands that lie crosswise: contiguous along an axis that is not the
last. They take a few rows at once, and transpose those operands in registers, square by square."""

from __future__ import annotations

from mountain_goat.codegen import memory
from mountain_goat.codegen.bodies import Body, LaunchInfo, Values, stored_type
from mountain_goat.codegen.builder import Index
from mountain_goat.codegen.cpu.rows import Row
from mountain_goat.codegen.cpu.transposing import transpose_vectors
from mountain_goat.codegen.indices import known, least, unravel
from mountain_goat.codegen.memory import Lanes, joined
from mountain_goat.ir.sizes import Shape, Size, bound_of, ceildiv, product
from mountain_goat.schedule.kernels import SMALL_SQUARE, Form, Kernel, Read, crosswise_axis

_LARGEST_SQUARE = 8
_SHORT_ROW = 16
_ELEMENTS_AHEAD = 32
_BLOCK = 64
"""The side of a unit of work, small enough that its operands stay in L1."""


def lengthwise(kernel: Kernel) -> Kernel:
    """The same work, with the crosswise axis last if the last is too short to fill vectors."""
    found, length = crosswise_accesses(kernel), kernel.shape[-1]
    if not found or not isinstance(length, int):
        return kernel
    axis, _ = found
    if length >= min(_SHORT_ROW, _bound(kernel.shape[axis])):
        return kernel

    def swapped(sizes: Shape) -> Shape:
        return *sizes[:axis], sizes[-1], *sizes[axis + 1 : -1], sizes[axis]

    turned = kernel._replace(
        shape=swapped(kernel.shape), strides=tuple(map(swapped, kernel.strides))
    )
    return turned if crosswise_accesses(turned) else kernel


def crosswise_accesses(kernel: Kernel) -> tuple[int, set[int]] | None:
    """If the kernel is of this kind, that axis and those operands' accesses."""
    if kernel.form is not Form.ROWS or kernel.reduces:
        return None
    if any(kernel.strides[store.access][-1] == 0 for store in kernel.stores):
        return None
    reads = [each.access for each in kernel.body if isinstance(each, Read) and not each.arguments]
    axes = {
        access: crosswise_axis(kernel.shape, kernel.strides[access])
        for access in (*(store.access for store in kernel.stores), *reads)
        if kernel.accesses[access].operand is not None
        and kernel.accesses[access].element.bytes >= 4
    }
    axis = next((axis for axis in axes.values() if axis is not None), None)
    return None if axis is None else (axis, {each for each in axes if axes[each] == axis})


def emit_crosswise(body: Body, axis: int, crosswise: set[int]) -> LaunchInfo:
    """What whole squares leave over at the edges is done row by row."""
    code, shape, edge = body.code, body.kernel.shape, Row(body)
    lanes = _fitting(body.widest, shape[-1])
    side = _fitting(min(lanes, _LARGEST_SQUARE), shape[axis])
    high, wide = _block_side(shape[-1], side), _block_side(shape[axis], lanes)
    grid = [*shape[:axis], ceildiv(shape[axis], high), *shape[axis + 1 : -1]]
    grid.append(ceildiv(shape[-1], wide))
    rows, columns, last = body.shape[axis], body.shape[-1], len(shape) - 1
    is_even = (known(rows) or 1) % side == 0 and (known(columns) or 1) % lanes == 0
    for unit in code.loop(body.begin, body.end):
        *outer, block = unravel(unit, [body.frame.size(size) for size in grid])
        top, outer[axis], left = outer[axis] * high, 0, block * wide
        bottom, right = least(top + high, rows), least(left + wide, columns)
        bases = body.bases(outer)
        for row in code.loop(top, bottom, side):
            end: Index = right
            if not is_even:
                has_all_rows = code.index(row + side) <= bottom
                end = has_all_rows.select(code.index(right // lanes * lanes), left)
            for column in code.loop(left, end, lanes):
                corner = body.advanced(body.advanced(bases, [row], axis), [column], last)
                _emit_squares(body, corner, axis, crosswise, side, lanes)
            if not is_even:
                with code.when(code.index(end) < right):
                    for each in code.loop(row, least(row + side, bottom)):
                        start = body.advanced(body.advanced(bases, [each], axis), [end], last)
                        edge.emit(start, right - end)
    return LaunchInfo(product(grid), 2 * body.work())


def _fitting(most: int, size: Size) -> int:
    """The largest power of two, up to `most`, that leaves little of `size` over."""
    bound = _bound(size)
    count = min(most, 1 << bound.bit_length() - 1)
    while count > SMALL_SQUARE and bound % count >= max(count // 2, bound // 32):
        count //= 2
    return count


def _block_side(other: Size, step: int) -> int:
    """A block that is thin one way is long the other."""
    return _BLOCK * _BLOCK // min(_bound(other), _BLOCK) // step * step


def _bound(size: Size) -> int:
    bound = bound_of(size)
    assert isinstance(bound, int)
    return bound


def _emit_squares(
    body: Body, corner: list[Index], axis: int, crosswise: set[int], side: int, lanes: int
) -> None:
    """Emit `side` rows of `lanes` elements. All loads come first, so a result may overwrite an
    operand."""
    kernel, starts = body.kernel, range(0, lanes, side)
    rows = [body.advanced(corner, [row], axis) for row in range(side)]
    columns = [body.advanced(corner, [column], len(body.shape) - 1) for column in range(lanes)]
    for index, (access, strides) in enumerate(zip(kernel.accesses, kernel.strides)):
        along, across = (strides[-1], strides[axis])[:: -1 if index in crosswise else 1]
        if access.operand is not None and along == 1 and across not in range(_ELEMENTS_AHEAD):
            for bases in columns if index in crosswise else rows:
                here = body.code.index(bases[index])
                memory.prefetch(here.at(_ELEMENTS_AHEAD, stored_type(access)))
    found: list[Values] = [{} for _ in rows]
    for index, each in enumerate(kernel.body):
        if isinstance(each, Read) and each.access in crosswise:
            loaded = [body.load(each.access, bases, 0, 0, Lanes(side), axis) for bases in columns]
            squares = [transpose_vectors(loaded[start : start + side]) for start in starts]
            for values, pieces in zip(found, zip(*squares)):
                values[index] = joined(pieces)
    for values, bases in zip(found, rows):
        body.evaluate([store.value for store in kernel.stores], values, bases, 0, Lanes(lanes))
    for store in kernel.stores:
        vectors = [values[store.value].splat(lanes) for values in found]
        if store.access not in crosswise:
            for vector, bases in zip(vectors, rows):
                body.store(store, {store.value: vector}, bases, 0, Lanes(lanes))
            continue
        for start in starts:
            square = [x.shuffle(x, [*range(start, start + side)]) for x in vectors]
            for vector, bases in zip(transpose_vectors(square), columns[start:]):
                body.store(store, {store.value: vector}, bases, 0, Lanes(side), axis)
