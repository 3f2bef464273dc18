"""A strided matrix in memory, as the CPU's products address it."""

from __future__ import annotations

from typing import NamedTuple

from mountain_goat.codegen import memory
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.indices import dot
from mountain_goat.codegen.llvm_types import LlvmType
from mountain_goat.codegen.memory import Lanes
from mountain_goat.formats import Format


class Matrix(NamedTuple):
    start: Value
    type: LlvmType
    down: Index
    across: Index
    """The strides from row to row and from column to column, in elements."""
    format: Format | None = None
    """If it has one, it is widened as it is loaded, and cannot be stored to."""

    def at(self, row: Index, column: Index) -> Matrix:
        offset = dot([row, column], [self.down, self.across])
        return self._replace(start=self.start.at(offset, memory.stored_as(self.type, self.format)))

    def load(self, column: Index, lanes: Lanes) -> Value:
        offset = dot([column], [self.across])
        value = memory.load_narrow(self.start, self.type, self.format, offset, self.across, lanes)
        return value.splat(lanes.width)

    def store(self, column: Index, lanes: Lanes, value: Value) -> None:
        memory.store(self.start, value, dot([column], [self.across]), self.across, lanes)

    @property
    def transposed(self) -> Matrix:
        return self._replace(down=self.across, across=self.down)

    @property
    def suffix(self) -> str:
        """For the name of a subroutine that reads it."""
        return f".{self.format.name}" if self.format else ""
