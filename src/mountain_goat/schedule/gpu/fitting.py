"""Whether a tabulated function can be one GPU kernel, with all its own tensors in registers."""

from __future__ import annotations

import math

from mountain_goat.ir.printing import show_shape
from mountain_goat.ir.sizes import Shape
from mountain_goat.schedule.gpu import tiles
from mountain_goat.schedule.kernels import Form
from mountain_goat.schedule.machines import Gpu
from mountain_goat.schedule.nodes import Dedicated, Gather, Multiply, Node, Scatter
from mountain_goat.schedule.steps import Call, Copy, Step, walk
from mountain_goat.schedule.views import Storage, View

MOST_FIGURES = 16
"""The most numbers that the message of a check can show."""


def obstacle(body: list[Step], chip: Gpu) -> str:
    """Why the body cannot be one kernel, or an empty string if it can."""
    for step in walk(body):
        if isinstance(step, Call):
            if len(step.inputs) > MOST_FIGURES or any(each.shape for each in step.inputs):
                return "the message of a check in it shows more than a few numbers"
        elif isinstance(step, Node) and any(map(_is_in_blocks, (step.target, *step.inputs))):
            return "it works on quantised blocks"
        for shape in _tiles_of(step):
            most = list(map(tiles.upper_bound, shape))
            if None in most:
                return f"it makes a tensor of {show_shape(shape)}, which has no constant bound"
            if math.prod(tiles.padded(n or 0) for n in most) > tiles.LARGEST_TILE:
                limit = f"{tiles.LARGEST_TILE:,} elements, with each axis padded to a power of two"
                return (
                    f"it works on a tensor of {'x'.join(map(str, most))}, and the limit is {limit}"
                )
    needed = _shared_bytes([step for step in walk(body) if isinstance(step, Node)])
    if needed > chip.shared_bytes:
        return (
            f"it may need {needed:,} bytes of shared memory, and the chip has {chip.shared_bytes:,}"
        )
    return ""


def _shared_bytes(nodes: list[Node]) -> int:
    """At most: the factors of all its products at once, and the largest tensor gathered from.
    Deeper pipelines take more, but only where there is room."""
    factors: dict[object, int] = {}
    gathered = 0
    for node in nodes:
        width = node.target.buffer.element.bytes
        if isinstance(node.work, Multiply):
            sides = tiles.tile_of(node.shape)[-3:]
            width = 2 if node.work.may_round and min(sides) >= tiles.SMALLEST_DOT else width
            for view, shape in zip(node.inputs, _tiles_of(node)[1:]):
                count = math.prod(tiles.tile_of(shape))
                factors[view.buffer, view.offset, view.shifts, count] = count * width
        for view in (node.target, *node.inputs):
            is_table = isinstance(node.work, Gather) and view is node.inputs[0]
            if view.buffer.storage is Storage.LOCAL and (
                is_table or tiles.matching_axes(view) is None
            ):
                count = math.prod(tiles.tile_of(view.buffer.shape))
                gathered = max(gathered, count * max(4, view.buffer.element.bytes))
    return sum(factors.values()) + gathered


def _is_in_blocks(view: View) -> bool:
    return bool(view.buffer.format and view.buffer.format.block > 1)


def _tiles_of(step: Step) -> list[Shape]:
    if not isinstance(step, Node):
        return [step.target.shape] if isinstance(step, Copy) else []
    if isinstance(step.work, Multiply):
        *batch, rows, columns, depth = step.shape
        return [(*batch, *pair) for pair in ((rows, columns), (rows, depth), (depth, columns))]
    if step.work == Dedicated(Form.ARGSORT):
        return [(*step.shape, step.shape[-1])]
    if isinstance(step.work, Scatter):
        return [(*step.target.buffer.shape, *step.shape)]
    own = [step.target.buffer.shape] if step.target.buffer.storage is Storage.LOCAL else []
    return [step.shape, *own]
