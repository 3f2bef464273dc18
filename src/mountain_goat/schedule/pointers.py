"""How a loop over a tuple reaches its items where they lie, through a table of addresses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import OpResult

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.types import Value
from mountain_goat.schedule.steps import Address
from mountain_goat.schedule.views import Buffer, Storage, View

Place = tuple[Buffer, View]
"""A tensor's buffer, with a view of that; or, if it is quantised, of the numbers of its blocks."""


class Pointer(NamedTuple):
    item: Place
    """The item, in a buffer that has no memory of its own."""
    addresses: list[Address]
    """Where that buffer is on each trip."""


def pointer_to(items: Sequence[Place]) -> Pointer | None:
    """A pointer that reaches each item in turn. None unless they all have the same layout."""
    addresses, layouts = [], set()
    for buffer, view in items:
        is_blocks = view.buffer is not buffer
        if view.shifts or not buffer.in_memory or (is_blocks and view.buffer.in_memory):
            return None
        if not isinstance(view.offset, int):
            return None
        # Rows of blocks are interleaved, so an address can only be that of a whole band.
        band = buffer.shape[1] * buffer.format.band if is_blocks and buffer.format else 1
        within = view.offset % band if isinstance(band, int) else view.offset
        layouts.add((buffer.format, band, view.strides, within))
        addresses.append(Address(buffer, view.offset - within))
    if len(layouts) > 1:
        return None
    shape = view.shape if view.is_contiguous else buffer.shape
    pointer = Buffer(buffer.element, shape, storage=Storage.INPUT, format=buffer.format)
    seen = view._replace(buffer=view.buffer if is_blocks else pointer, offset=within)
    return Pointer((pointer, seen), addresses)


def before_updates(value: Value) -> Value:
    """The tensor that `value` is an update of, looking through branches and loops."""
    if not isinstance(value, OpResult):
        return value
    match op := value.op:
        case ops.Update() | ops.Scatter():
            return before_updates(op.input)
        case control.For() | control.While() | control.ForEach() if value.index < len(op.initial):
            return before_updates(op.initial[value.index])
        case control.If():
            sides = {before_updates(control.yielded(x.block)[value.index]) for x in op.regions}
            return sides.pop() if len(sides) == 1 else value
    return value
