"""A matrix in memory, as the products of both back ends address it."""

from __future__ import annotations

from typing import NamedTuple

from mountain_goat.codegen import memory
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.indices import dot
from mountain_goat.codegen.llvm_types import LlvmType
from mountain_goat.codegen.memory import Lanes


class Matrix(NamedTuple):
    start: Value
    type: LlvmType
    down: Index
    across: Index

    def at(self, row: Index, column: Index) -> Matrix:
        offset = dot([row, column], [self.down, self.across])
        return self._replace(start=self.start.at(offset, self.type))

    def load(self, column: Index, lanes: Lanes) -> Value:
        offset = dot([column], [self.across])
        return memory.load(self.start, self.type, offset, self.across, lanes).splat(lanes.width)

    def store(self, column: Index, lanes: Lanes, value: Value) -> None:
        memory.store(self.start, value, column, 1, lanes)

    @property
    def transposed(self) -> Matrix:
        return Matrix(self.start, self.type, self.across, self.down)
