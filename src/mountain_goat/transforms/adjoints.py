"""The gradients gathered so far in a backward pass.

A gradient that reaches only part of a tensor stays a part for as long as it can. Parts that tile
the tensor become one `concat`, and the rest become updates, which cost no more than the part.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mountain_goat.ir.cloning import Cloner
from mountain_goat.ir.known import is_zero, size_of
from mountain_goat.ir.sizes import Shape, Size
from mountain_goat.ir.types import Value, shape_of


@dataclass(frozen=True)
class SliceGradient:
    """The gradient of a slice."""

    gradient: Value
    starts: Sequence[Value]
    steps: Sequence[int]


@dataclass(frozen=True)
class GatherGradient:
    """The gradient of a gather."""

    gradient: Value
    indices: Sequence[Value]


class Adjoints:
    """Keyed by the values of the IR being differentiated, so equal arguments stay distinct."""

    def __init__(self, forward: Cloner) -> None:
        self.builder, self._type_of = forward.builder, forward.type_of
        self._whole: dict[Value, Value] = {}
        self._parts: dict[Value, list[SliceGradient | GatherGradient]] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._whole or value in self._parts

    def add(self, value: Value, gradient: Value | SliceGradient | GatherGradient) -> None:
        if isinstance(gradient, SliceGradient | GatherGradient):
            self._parts.setdefault(value, []).append(gradient)
        else:
            self._whole[value] = self._sum(self._whole.get(value), gradient)

    def take(self, value: Value) -> Value:
        """The gradient of `value` so far, which is then forgotten."""
        builder, total = self.builder, self._whole.pop(value, None)
        parts = self._parts.pop(value, [])
        if parts and (tiled := self._tiled(parts, self._type_of(value).shape)):
            return self._sum(total, tiled)
        total = total or builder.zeros(self._type_of(value))
        for part in parts:
            if isinstance(part, GatherGradient):
                total = builder.scatter("add", total, part.gradient, part.indices)
            else:
                before = builder.slice(total, part.starts, part.steps, shape_of(part.gradient))
                after = self._sum(before, part.gradient)
                total = builder.update(total, after, part.starts, part.steps)
        return total

    def _sum(self, total: Value | None, more: Value) -> Value:
        if total is None or is_zero(total):
            return more
        return total if is_zero(more) else self.builder.apply("add", total, more)

    def _tiled(self, parts: list[SliceGradient | GatherGradient], shape: Shape) -> Value | None:
        boxes = [
            part for part in parts if isinstance(part, SliceGradient) and set(part.steps) == {1}
        ]
        cut = {
            axis
            for box in boxes
            for axis, size in enumerate(shape_of(box.gradient))
            if size != shape[axis]
        }
        if len(boxes) != len(parts) or len(cut) != 1:
            return None
        [axis] = cut
        starting_at = {size_of(box.starts[axis]): box.gradient for box in boxes}
        tiles: list[Value] = []
        reached: Size = 0
        while tile := starting_at.pop(reached, None):
            tiles.append(tile)
            reached = reached + shape_of(tile)[axis]
        complete = len(tiles) == len(boxes) and reached == shape[axis]
        return self.builder.concat(tiles, axis) if complete else None
