"""What a kernel computes, apart from where its operands are.

Kernels are values: two that compare equal share one piece of machine code.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from mountain_goat.ir.elementwise import PRIMITIVES
from mountain_goat.ir.sizes import Shape, Size
from mountain_goat.ir.types import Element

REDUCTIONS = ("sum", "max", "min", "dot")

DEEPEST_UNSTORED_PRODUCT = 1024
"""A deeper product is summed in blocks, so it needs a buffer even if only its epilogue reads it."""


class Form(enum.StrEnum):
    ROWS = enum.auto()
    """One pass per row, or one for each round of reductions along the last axis."""
    COLUMNS = enum.auto()
    """One reduction over the `reduced` axes that come just before the last."""
    PRODUCT = enum.auto()
    """A matrix product whose axes are the last two, and then the body on each of its elements."""
    SCATTER = enum.auto()
    """Like rows, but in order, since stores may collide."""
    CUMSUM = enum.auto()
    ARGSORT = enum.auto()


class Access(NamedTuple):
    """How a kernel steps through one operand."""

    operand: int | None
    """Its position among the launch's operands. None counts positions instead of reading."""
    element: Element
    offset: Size
    shifts: tuple[tuple[int, Size], ...]
    """Each the access of a rank-0 int, and the stride by which it adds to the offset."""


class Instruction(NamedTuple):
    """A primitive, a reduction, "literal", "load", "fetch" or "product"."""

    operation: str
    element: Element
    arguments: tuple[int, ...] = ()
    """Earlier instructions. For a fetch, its indices."""
    access: int = -1
    spacing: Shape = ()
    """For a fetch, the stride of each index."""
    literal: bytes = b""

    @property
    def cost(self) -> int:
        return PRIMITIVES[self.operation].cost if self.operation in PRIMITIVES else 1


class Store(NamedTuple):
    access: int
    value: int
    indices: tuple[int, ...] = ()
    spacing: Shape = ()
    adds: bool = False


class Factors(NamedTuple):
    """The operands of a product. Each steps along the summed axis by a stride of its own."""

    depth: Size
    left: int
    left_step: Size
    right: int
    right_step: Size
    result: int | None
    """None where only the epilogue reads the product."""


class Kernel(NamedTuple):
    form: Form
    shape: Shape
    accesses: tuple[Access, ...]
    strides: tuple[Shape, ...]
    """For each access, along each axis."""
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    reduced: int = 0
    factors: Factors | None = None

    @property
    def reduces(self) -> bool:
        return any(instruction.operation in REDUCTIONS for instruction in self.body)

    @property
    def written(self) -> list[int]:
        """The accesses through which it writes."""
        result = self.factors and self.factors.result
        return [store.access for store in self.stores] + ([] if result is None else [result])
