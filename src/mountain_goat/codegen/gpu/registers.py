"""Views of tensors that live in a program's registers.

Each axis is padded to a power of two, and the padding holds anything. A view that only permutes or
broadcasts costs nothing. Any other becomes a gather, which Triton does through shared memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mountain_goat.codegen.gpu.bodies import Position
from mountain_goat.codegen.gpu.builder import Mask, Tile, Value, below, both, common_tile, masked
from mountain_goat.codegen.gpu.programs import Program, unravel
from mountain_goat.ir.sizes import Shape, Size, terms
from mountain_goat.schedule.gpu.tiles import matching_axes, planned, tile_of
from mountain_goat.schedule.views import View, dense_strides


def positions(program: Program, shape: Shape) -> list[Position]:
    lanes = [program.code.lanes(n, axis, len(shape)) for axis, n in enumerate(tile_of(shape))]
    return [Position(x, below(x, program.size(size))) for x, size in zip(lanes, shape)]


def inside(at: Sequence[Position]) -> Mask:
    return both(*(place.mask for place in at))


def offsets(program: Program, at: Sequence[Position], strides: Shape) -> list[Value]:
    return [place.index * program.size(n) for place, n in zip(at, strides) if n != 0]


def rearranged(held: Value, view: View) -> Value | None:
    axes = matching_axes(view) if held.tile else {}
    if axes is None:
        return None
    return held.permuted([*axes.values()]).expanded([*axes], len(view.shape))


def picked(held: Value, indices: Sequence[Value]) -> Value:
    """Gather, with one index for each axis. A scalar stands for a tensor filled with it."""
    flat = held.code.constant(0)
    for index, extent in zip(indices, held.tile):
        flat = flat * extent + index.most(0).least(extent - 1)
    return held.gather(flat) if held.tile else held


def gathered(program: Program, held: Value, shape: Shape, flat: Value) -> Value:
    """Gather by flat offsets, as they would be if the tensor were dense in memory."""
    return picked(held, unravel(flat.most(0), list(map(program.size, shape))))


def overwritten(program: Program, old: Value, box: View, start: Value, new: Value) -> Value:
    """`old`, with the view `box` replaced by `new`. Registers cannot be scattered to, so each
    element works out whether it is in the box, and gathers its value if so."""
    shape = box.buffer.shape
    if matching_axes(box) == {axis: axis for axis in range(len(shape))}:
        return masked(new, inside(positions(program, box.shape)), old)
    rest = sum(offsets(program, positions(program, shape), dense_strides(shape)), -start)
    extents, strides = list(map(program.size, box.shape)), list(box.strides)
    backward = [axis for axis, stride in enumerate(strides) if _is_negative(stride)]
    for axis in backward:
        strides[axis] = -strides[axis]
        rest += (extents[axis] - 1) * program.size(strides[axis])
    found, indices, rest = rest >= 0, list(extents), rest.most(0)
    for axis in sorted(range(len(strides)), key=lambda axis: -planned(strides[axis])):
        step = program.size(strides[axis]).most(1)
        index, rest = rest // step, rest % step
        found &= index < extents[axis]
        indices[axis] = extents[axis] - 1 - index if axis in backward else index
    return (found & rest.equals(0)).select(picked(new, indices), old)


def _is_negative(stride: Size) -> bool:
    return terms(stride)[0][1] < 0


def flattened(value: Value, tile: Tile, axis: int) -> Value:
    """All the elements of a tile, along one of two axes."""
    whole = value.broadcast(common_tile(tile, value.tile))
    return whole.reshaped((math.prod(tile),)).expanded([axis], 2)
