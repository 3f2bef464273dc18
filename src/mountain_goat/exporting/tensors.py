"""Tensors that are read, merged and rounded only as they are written, one at a time."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mountain_goat import files, formats
from mountain_goat.files.errors import reporting
from mountain_goat.files.formats import format_of
from mountain_goat.files.regular import open_regular
from mountain_goat.files.stored import Array, fill

WRITABLE = ("f32", *(format.name for format in formats.WRITABLE))
_ELEMENTS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    """In elements."""
    dtype: np.dtype[Any]
    read: Callable[[], Array]

    @property
    def format(self) -> str:
        name = (formats.format_of(self.dtype) or self.dtype).name
        return "f32" if name == "float32" else name

    def viewed(self, view: Callable[[Array], Array]) -> Tensor:
        """`view` may slice, transpose, or drop an axis."""
        shape = view(np.broadcast_to(0, self.shape)).shape
        return Tensor(shape, self.dtype, lambda: view(self.read()))

    def reordered(self, order: Array, axis: int = 0) -> Tensor:
        return replace(self, read=lambda: self.read().take(order, axis))

    def mapped(self, function: Callable[[Array], Array]) -> Tensor:
        return computed(self.shape, lambda: function(formats.widened(self.read())))


def computed(shape: tuple[int, ...], read: Callable[[], Array]) -> Tensor:
    return Tensor(shape, np.dtype(np.float32), lambda: np.asarray(read(), np.float32))


def stacked(parts: list[Tensor]) -> Tensor:
    first = parts[0]
    return Tensor(
        (len(parts), *first.shape), first.dtype, lambda: np.stack([x.read() for x in parts])
    )


def _block(dtype: np.dtype[Any]) -> int:
    return narrow.block if (narrow := formats.format_of(dtype)) else 1


def tensors_of(path: str) -> dict[str, Tensor]:
    """The header is parsed once, since a mixture of experts may have many thousands of tensors."""

    def read(name: str) -> Array:
        with reporting("read", path):
            stored = catalogue[name]()
            fill(array := np.empty(stored.shape, stored.dtype), stored, name)
        return array

    described = files.describe(path)
    with reporting("read", path):
        catalogue = format_of(path, named=True).catalogue(stream := open_regular(path))
    weakref.finalize(read, stream.close)
    return {
        name: Tensor(x.shape, np.dtype(x.dtype), partial(read, name))
        for name, x in described.items()
    }


def updates_of(path: str, scales: dict[str, float]) -> dict[str, Tensor]:
    """What an adapter adds to each weight, by the weight's name. `scales` are by module."""
    halves = tensors_of(path)

    def update(module: str) -> Tensor:
        down, up = (halves[f"base_model.model.{module}.lora_{x}.weight"] for x in "AB")

        def product() -> Array:
            scale = np.float32(scales[module])
            return scale * formats.widened(up.read()) @ formats.widened(down.read())

        return computed((up.shape[0], down.shape[1]), product)

    return {f"{module}.weight": update(module) for module in scales}


@dataclass(frozen=True)
class Output:
    """A tensor as it is to be written."""

    base: Tensor
    update: Tensor | None
    format: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return formats.dtype_of("float32" if self.format == "f32" else self.format)

    @property
    def nbytes(self) -> int:
        return math.prod(self.base.shape) // _block(self.dtype) * self.dtype.itemsize

    def _rows(self) -> Iterator[tuple[Array, Array | None]]:
        """Of the base, as it is stored, and of the update."""
        base = np.ascontiguousarray(self.base.read())
        base = base.reshape(-1, base.shape[-1])
        update = self.update.read().reshape(len(base), -1) if self.update else None
        count = max(_ELEMENTS_AT_ONCE // math.prod(self.base.shape[-1:]), 1)
        for rows in (slice(first, first + count) for first in range(0, len(base), count)):
            yield base[rows], None if update is None else update[rows]

    def _rounded(self, base: Array, update: Array | None) -> Array:
        if update is None and base.dtype == self.dtype:
            return base
        reals = formats.widened(base) if update is None else formats.widened(base) + update
        return (
            reals if self.format == "f32" else formats.narrowed(reals, formats.FORMATS[self.format])
        )

    def pieces(self) -> Iterator[Array]:
        return (self._rounded(*rows).reshape(-1) for rows in self._rows())


def surviving_share(outputs: dict[str, Output]) -> float:
    """How much of the updates is left after rounding: the change in the weights, projected on them.

    Rounding errors that have nothing to do with an update cancel out in this. What counts is that a
    weight which was already on the format's grid falls back to where it was.
    """
    kept = whole = 0.0
    for output in outputs.values():
        for base, update in output._rows() if output.update else ():
            assert update is not None
            change = formats.widened(output._rounded(base, update)) - formats.widened(base)
            kept, whole = (
                kept + float(np.vdot(change, update)),
                whole + float(np.vdot(update, update)),
            )
    return kept / whole if whole else 1.0
