"""A kernel's instructions, evaluated on a tile of positions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mountain_goat.codegen.gpu import scalars
from mountain_goat.codegen.gpu.builder import Mask, Pointer, Type, Value, below, both
from mountain_goat.codegen.gpu.dequantising import dequantised
from mountain_goat.codegen.gpu.programs import Program, unravel
from mountain_goat.ir.sizes import Shape, Size, product, varying
from mountain_goat.schedule.kernels import (
    Apply,
    Form,
    Immediate,
    Kernel,
    Product,
    Read,
    Reduction,
    Rounding,
    Store,
)


@dataclass(frozen=True)
class Position:
    """Where the lanes are along one axis, and which of them are inside it."""

    index: Value
    mask: Mask = None
    first: Value | None = None
    """Where the lanes start, if they are neighbours along a row. Reading blocks needs it."""

    def mapped(self, move: Callable[[Value], Value]) -> Position:
        return Position(move(self.index), None if self.mask is None else move(self.mask))


class Body(Program):
    def begin(self, kernel: Kernel, varying_sizes: Shape, operands: int) -> None:
        """The addresses of the kernel's run-time sizes are its last operands, in order."""
        self.kernel = kernel
        for number, bound in enumerate(varying_sizes):
            cell = self.operand(operands - len(varying_sizes) + number, Type.I64)
            self.bind(varying(number, bound), cell.load())
        self.shape = list(map(self.size, kernel.shape))
        self._origins: list[Pointer | Value] = []
        """For each access, the address of its first element, or the number it counts from."""
        for access in kernel.accesses:
            offset = self.size(access.offset)
            for shift, stride in access.shifts:
                offset += self.pointer(shift).load().to(Type.I64) * self.size(stride)
            if access.operand is None:
                self._origins.append(offset)
            else:
                type = scalars.stored_type(access.element, access.format)
                unit = access.format.bytes if access.format and access.is_blocks else 1
                self._origins.append(self.operand(access.operand, type).at(offset * unit))

    def pointer(self, access: int) -> Pointer:
        origin = self._origins[access]
        assert isinstance(origin, Pointer)
        return origin

    def along(self, axes: slice, flat: Value, end: Value | None = None) -> list[Position]:
        """Positions on some neighbouring axes, which `flat` counts through as if they were one."""
        mask = below(flat, self.size(product(self.kernel.shape[axes])) if end is None else end)
        return [Position(index, mask) for index in unravel(flat, self.shape[axes])]

    def offsets(self, access: int, at: Sequence[Position]) -> list[Value]:
        pairs = zip(at, self.kernel.strides[access])
        return [place.index * self.size(stride) for place, stride in pairs if stride != 0]

    def mask(self, access: int, at: Sequence[Position]) -> Mask:
        return both(*(x.mask for x, stride in zip(at, self.kernel.strides[access]) if stride != 0))

    def load(self, access: int, offsets: Sequence[Value], mask: Mask) -> Value:
        origin = self._origins[access]
        if isinstance(origin, Value):
            return sum(offsets, origin)
        return scalars.widened(origin.at(*offsets).load(mask), self.kernel.accesses[access].element)

    def load_blocks(
        self,
        access: int,
        rows: Sequence[Value],
        mask: Mask,
        first: Value,
        count: int,
        end: Value,
        rank: int = 2,
    ) -> Value:
        """As `dequantised`. The offsets of the `rows` are counted in blocks."""
        _, element, _, _, format, _ = self.kernel.accesses[access]
        assert format
        starts = self.pointer(access).at(*(offset * format.bytes for offset in rows))
        return dequantised(starts, format, mask, first, count, end, rank).to(scalars.TYPES[element])

    def write(self, access: int, offsets: Sequence[Value], value: Value, mask: Mask) -> None:
        pointer = self.pointer(access)
        pointer.at(*offsets).store(scalars.narrowed(value, pointer.type), mask)

    def extent(self, axes: slice) -> Size:
        return product(self.kernel.shape[axes])


class Evaluation:
    """The values of a kernel's instructions at some positions, each computed when first wanted."""

    def __init__(self, body: Body, at: Sequence[Position], given: Mapping[int, Value] = {}) -> None:
        """Reductions and the product must be `given` before they are wanted."""
        self._body, self._at = body, at
        self.values = dict(given)

    def __getitem__(self, index: int) -> Value:
        if index not in self.values:
            self.values[index] = self._computed(index)
        return self.values[index]

    def _computed(self, index: int) -> Value:
        body, each = self._body, self._body.kernel.body[index]
        arguments = [self[i] for i in each.arguments]
        match each:
            case Immediate(element, bits):
                number = np.frombuffer(bits, element).item()
                return body.code.constant(number, scalars.TYPES[element])
            case Read(access=access, spacing=spacing):
                picks = [i * body.size(stride) for i, stride in zip(arguments, spacing)]
                if body.kernel.accesses[access].is_blocks:
                    *rows, last = self._at
                    assert last.first is not None
                    starts, mask = (
                        [*body.offsets(access, rows), *picks],
                        both(*(x.mask for x in rows)),
                    )
                    columns = last.first, last.index.tile[-1], body.shape[-1]
                    return body.load_blocks(access, starts, mask, *columns)
                # An index is known to be in range only where the kernel has an element.
                mask = self._gather_mask(index) if picks else body.mask(access, self._at)
                return body.load(access, [*body.offsets(access, self._at), *picks], mask)
            case Apply(element, primitive):
                return scalars.lower(primitive, element, arguments, body.config.mixed)
            case Rounding(format=format):
                return scalars.rounded(arguments[0], format)
            case Reduction() | Product():
                raise AssertionError("the kernel's form gives these their values")

    def _gather_mask(self, index: int) -> Mask:
        """A gather's mask. One that feeds a per-row result must load even for an empty row."""
        kernel = self._body.kernel
        own = {store.value for store in kernel.stores if not kernel.is_along_row(store)}
        for position, each in reversed(list(enumerate(kernel.body))):
            if position in own and not isinstance(each, Reduction):
                own.update(each.arguments)
        is_per_row = kernel.form is Form.ROWS and index in own
        return both(*(place.mask for place in self._at[: len(self._at) - is_per_row]))

    def terms(self, reduction: Reduction) -> Value:
        first, *other = (self[i] for i in reduction.arguments)
        return first * other[0] if other else first

    def store(self, stores: Iterable[Store]) -> None:
        body, at = self._body, self._at
        ready = []
        for store in stores:
            offsets, mask = body.offsets(store.access, at), body.mask(store.access, at)
            value = self[store.value]
            value = body.load(store.access, offsets, mask) + value if store.adds else value
            ready.append((store.access, offsets, value, mask))
        if ready:
            body.sync_before_stores()
        for each in ready:
            body.write(*each)
