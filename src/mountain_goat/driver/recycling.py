"""Results in the memory of earlier ones.

The C library gives large blocks back to the system, so a def that is called in a loop would take a
page fault for each page of each result.
"""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from mountain_goat.ir.types import Array
from mountain_goat.schedule.arena import ALIGNMENT

ArraySpec = tuple[tuple[int, ...], np.dtype[Any]]


class Recycler(threading.local):
    """Every view of an array refers to its block, so a block that only this refers to is free."""

    def __init__(self) -> None:
        self._blocks: dict[int, tuple[Array, int]] = {-1: _block(0)}
        self._when_free = self._references(-1)

    def _references(self, position: int) -> int:
        return sys.getrefcount(self._blocks[position][0])

    def arrays(self, specs: Sequence[ArraySpec]) -> list[Array]:
        return [self._array(position, *spec) for position, spec in enumerate(specs)]

    def _array(self, position: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        is_free = position in self._blocks and self._references(position) == self._when_free
        if not (is_free and size <= len(self._blocks[position][0]) - ALIGNMENT <= 2 * size):
            self._blocks[position] = _block(size)
        return np.ndarray(shape, dtype, *self._blocks[position])


def _block(size: int) -> tuple[Array, int]:
    """Memory, and its first aligned offset."""
    block = np.empty(size + ALIGNMENT, np.uint8)
    return block, -block.ctypes.data % ALIGNMENT
