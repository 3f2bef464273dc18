"""Buffers, and strided views of them.

Transposes, reshapes, slices and broadcasts only make views. A view leaves out axes of size 1, so
tensors that differ only in those have equal views.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from mountain_goat.diagnostics import Site
from mountain_goat.formats import Format
from mountain_goat.ir.sizes import Shape, Size, bound_of, product
from mountain_goat.ir.types import INT, Element


class Storage(enum.Enum):
    TEMPORARY = enum.auto()
    LOCAL = enum.auto()
    """In the memory of the thread that runs a block, or an index of a table; or in a GPU's
    registers."""
    HOST = enum.auto()
    """In a plan for a GPU, a single number that the CPU works out."""
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    CONSTANT = enum.auto()
    SIZE = enum.auto()
    """One int, which is worked out at start-up."""
    LITERAL = enum.auto()
    """No memory: every element is the same number."""
    COUNTING = enum.auto()
    """No memory: each element is its own position. This is `arange`, and any size."""


class Buffer:
    __slots__ = ("data", "element", "format", "home", "shape", "site", "storage")

    def __init__(
        self,
        element: Element,
        shape: Shape,
        site: Site | None = None,
        storage: Storage = Storage.TEMPORARY,
        data: Any = None,
        format: Format | None = None,
    ) -> None:
        self.element = element
        self.shape = shape
        self.site = site
        self.storage = storage
        self.data = data
        """A constant's or a literal's bytes, or a size."""
        self.format = format
        """How its elements are stored, if more narrowly than they are computed with. With a
        format of blocks, its shape is its rows and the blocks in each."""
        self.home = self
        """The buffer whose memory this one shares."""

    @property
    def stored(self) -> Element | Format:
        return self.format or self.element

    @property
    def is_plain(self) -> bool:
        return self.in_memory and not self.format

    @property
    def bytes(self) -> Size:
        """Its allocated size, with each run-time size at its bound."""
        return product(map(bound_of, self.shape)) * self.stored.bytes

    @property
    def in_memory(self) -> bool:
        return self.storage is not Storage.LITERAL and self.storage is not Storage.COUNTING

    def view(self) -> View:
        return View(self, self.shape, dense_strides(self.shape))


class View(NamedTuple):
    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0
    shifts: tuple[tuple[View, Size], ...] = ()
    """Further offsets that are read while running: each a rank-0 int, and its stride."""

    def strides_in(self, shape: Shape) -> list[Size]:
        """A stride for each axis of `shape`, which is this view's shape with sizes of 1 added."""
        strides = iter(self.strides)
        return [0 if size == 1 else next(strides) for size in shape]

    def strides_to_cut(self, shape: Shape) -> list[Size]:
        """The strides to slice it with. An axis of size 1 gets stride 1, because its slice may be
        empty, and with stride 0 a kernel would take it for a per-row value and store it anyway."""
        return [1 if size == 1 else each for size, each in zip(shape, self.strides_in(shape))]

    def as_strided(self, shape: Shape, strides: Sequence[Size]) -> View:
        kept = tuple([stride for size, stride in zip(shape, strides) if size != 1])
        return View(self.buffer, squeezed(shape), kept, self.offset, self.shifts)

    def permuted(self, order: Sequence[int]) -> View:
        return self.as_strided(
            tuple(self.shape[i] for i in order), [self.strides[i] for i in order]
        )

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, if strides can say that."""
        shape = squeezed(shape)
        if shape == self.shape:
            return self
        extents, [spacings] = merge_axes(self.shape, (self.strides,))
        if len(extents) < 2:
            step = spacings[0] if spacings else 1
            return self.as_strided(shape, [stride * step for stride in dense_strides(shape)])
        strides: list[Size] = []
        for extent, step in zip(extents, spacings):
            rest = shape[len(strides) :]
            count = next((n for n in range(1, len(rest) + 1) if product(rest[:n]) == extent), None)
            if count is None:
                return None
            strides += [stride * step for stride in dense_strides(rest[:count])]
        return self.as_strided(shape, strides) if len(strides) == len(shape) else None

    @property
    def is_contiguous(self) -> bool:
        """Whether its elements follow one another in memory, from an offset that is known now."""
        return (
            self.buffer.in_memory
            and self.strides == dense_strides(self.shape)
            and isinstance(self.offset, int)
            and not self.shifts
        )

    @property
    def is_dense(self) -> bool:
        return self.is_contiguous and not self.buffer.format

    @property
    def is_whole(self) -> bool:
        count = product(self.buffer.shape)
        return self.is_contiguous and self.offset == 0 and product(self.shape) == count

    @property
    def as_computed(self) -> View | None:
        """Its whole buffer, if it only reshapes that. Work on that can fuse with its source."""
        return self.buffer.view() if self.is_whole and self.buffer.shape else None

    def memory_order(self) -> list[int] | None:
        """The order of axes that undoes a transpose, if this view is just a transposed buffer."""
        natural = dense_strides(self.buffer.shape)
        is_one_to_one = len(self.strides) == len(set(self.strides)) == len(natural)
        if self.strides == natural or not is_one_to_one or set(self.strides) != set(natural):
            return None
        return [self.strides.index(stride) for stride in natural]

    def sizes(self) -> list[Size]:
        shifted = (size for index, stride in self.shifts for size in (stride, *index.sizes()))
        return [*self.shape, *self.strides, self.offset, *shifted]

    def buffers(self) -> list[Buffer]:
        return [self.buffer, *(buffer for index, _ in self.shifts for buffer in index.buffers())]


def counting(shape: Shape = (), offset: Size = 0) -> View:
    return Buffer(INT, squeezed(shape), storage=Storage.COUNTING).view()._replace(offset=offset)


def zeros(element: Element, shape: Shape) -> View:
    zero = Buffer(element, (), storage=Storage.LITERAL, data=bytes(element.bytes))
    return View(zero, shape, (0,) * len(shape))


@cache
def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


@cache
def dense_strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


@cache
def merge_axes(
    shape: Shape, strides: tuple[Shape, ...], fences: tuple[int, ...] = ()
) -> tuple[Shape, tuple[Shape, ...]]:
    """Make one axis of neighbours that every operand steps through evenly.

    An axis in `fences` is never merged with the one before it.
    """
    extents: list[Size] = []
    merged: list[list[Size]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        even = axis and all(each[axis - 1] == each[axis] * size for each in strides)
        if even and axis not in fences:
            size = extents.pop() * size
            for each in merged:
                each.pop()
        extents.append(size)
        for each, given in zip(merged, strides):
            each.append(given[axis])
    return tuple(extents), tuple(map(tuple, merged))
