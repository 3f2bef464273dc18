"""What a kernel computes, apart from where its operands are.

Kernels are values: two that compare equal share one piece of machine code.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, TypeAlias

from mountain_goat.formats import Format
from mountain_goat.ir.elementwise import PRIMITIVES
from mountain_goat.ir.sizes import (
    Polynomial,
    Provenance,
    Shape,
    Size,
    bound_of,
    of_atom,
    substitute,
    symbol,
    varying,
    varying_in,
)
from mountain_goat.ir.types import Element

BLOCK = symbol("block", Provenance.LOCAL)
"""In the offsets of a kernel that runs block by block, the block's number."""

SHORT_SORT = 32
"""A CPU finds the order of so short a row by counting."""
DEEPEST_UNSTORED_PRODUCT = 1024
"""A deeper product is summed in blocks, so it needs a buffer even if only its epilogue reads it."""
SMALL_SQUARE, _FEWEST_TRANSPOSED = 4, 4096


def crosswise_axis(shape: Shape, strides: Shape) -> int | None:
    """The earlier axis along which an operand is contiguous, if a CPU should go through it in
    squares, and transpose those in registers."""
    *across, along = strides or [0]
    bounds = [size for size in map(bound_of, shape) if isinstance(size, int)]
    if 1 not in across or len(bounds) < len(shape):
        return None
    rows, columns, count = bounds[across.index(1)], bounds[-1], math.prod(bounds)
    overlaps = isinstance(along, int) and abs(along) < min(rows, SMALL_SQUARE)
    has_squares = all(side == 2 or side >= SMALL_SQUARE for side in (rows, columns))
    is_large = count >= _FEWEST_TRANSPOSED and rows * columns >= 2 * SMALL_SQUARE**2
    return across.index(1) if has_squares and is_large and not overlaps else None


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
    SORT = enum.auto()
    MERGE = enum.auto()
    """From keys, their order within runs, and the width of a run, to the order in wider runs."""
    SEGMENT_SUM = enum.auto()
    """A scatter, from rows of updates, their places, and the order that sorts those."""
    SEGMENT_LAST = enum.auto()
    NARROW = enum.auto()
    """From rows of reals to rows of blocks. This and the next three loop over rows and blocks."""
    WIDEN = enum.auto()
    """From the blocks that its second operand numbers, to reals. The first operand's stride from
    row to row is that of its buffer."""
    REPACK = enum.auto()
    """As `WIDEN`, but it copies the blocks instead of dequantising them."""
    INTERLEAVE = enum.auto()
    """From rows of blocks to bands of them, in place."""


class Fold(enum.StrEnum):
    SUM = enum.auto()
    MAX = enum.auto()
    MIN = enum.auto()
    DOT = enum.auto()
    """The sum of the products of two arguments."""


class Access(NamedTuple):
    """How a kernel steps through one operand."""

    operand: int | None
    """Its position among the launch's operands. None counts positions instead of reading."""
    element: Element
    offset: Size
    shifts: tuple[tuple[int, Size], ...]
    """Each the access of a rank-0 int, and the stride by which it adds to the offset."""
    format: Format | None = None
    local: bool = False
    """Whether the operand is in the memory of the block that is running."""

    @property
    def is_blocks(self) -> bool:
        return bool(self.format and self.format.block > 1)


@dataclass(frozen=True, slots=True)
class Immediate:
    element: Element
    bits: bytes
    arguments: ClassVar[tuple[int, ...]] = ()


@dataclass(frozen=True, slots=True)
class Read:
    element: Element
    access: int
    arguments: tuple[int, ...] = ()
    """Indices that move it further, as in a gather."""
    spacing: Shape = ()
    """The stride of each index."""


@dataclass(frozen=True, slots=True)
class Apply:
    element: Element
    primitive: str
    arguments: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Rounding:
    element: Element
    format: Format
    arguments: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Reduction:
    element: Element
    kind: Fold
    arguments: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Product:
    """An element of the kernel's matrix product."""

    element: Element
    arguments: ClassVar[tuple[int, ...]] = ()


Instruction: TypeAlias = Immediate | Read | Apply | Rounding | Reduction | Product
"""The `arguments` of each are the positions of earlier instructions."""


def cost_of(*instructions: Instruction) -> int:
    return sum(PRIMITIVES[x.primitive].cost if isinstance(x, Apply) else 1 for x in instructions)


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
    may_round: bool = False
    """Whether the factors may be rounded to bf16."""


class Kernel(NamedTuple):
    form: Form
    shape: Shape
    accesses: tuple[Access, ...]
    strides: tuple[Shape, ...]
    """The stride of each access along each axis."""
    body: tuple[Instruction, ...]
    stores: tuple[Store, ...]
    reduced: int = 0
    factors: Factors | None = None
    parts: int = 1
    """How many parts its reduction is split into. Their results follow one another in memory."""

    @property
    def reduces(self) -> bool:
        return any(isinstance(instruction, Reduction) for instruction in self.body)

    @property
    def varies(self) -> list[bool]:
        """For each instruction, whether it can differ along the last axis."""
        found: list[bool] = []
        for each in self.body:
            moves = isinstance(each, Read) and self.strides[each.access][-1] != 0
            follows = not isinstance(each, Reduction) and any(found[i] for i in each.arguments)
            found.append(moves or follows or isinstance(each, Product))
        return found

    @property
    def rounds(self) -> list[int]:
        """For each instruction, how many rounds of reductions must end before it is known."""
        found: list[int] = []
        for each in self.body:
            ready = max((found[i] for i in each.arguments), default=0)
            found.append(ready + isinstance(each, Reduction))
        return found

    def is_along_row(self, store: Store) -> bool:
        """Whether it happens at each element, as opposed to once for the row."""
        return (
            self.strides[store.access][-1] != 0 or bool(store.indices) or self.varies[store.value]
        )

    @property
    def has_blocks(self) -> bool:
        return any(access.is_blocks for access in self.accesses)

    @property
    def written(self) -> list[int]:
        """The accesses through which it writes."""
        result = self.factors and self.factors.result
        return [store.access for store in self.stores] + ([] if result is None else [result])


@lru_cache(maxsize=1024)
def generalised(kernel: Kernel) -> tuple[Kernel, Shape]:
    """The kernel with its run-time sizes renumbered from 0, and the originals. Kernels that differ
    only in those sizes then share their code."""
    names: dict[str, Size] = {}
    given: list[Size] = []

    def renamed(part: Any) -> Any:
        if isinstance(part, Polynomial):
            for atom in varying_in([part]):
                if atom.text not in names:
                    names[atom.text] = varying(len(given), atom.arguments[1])
                    given.append(of_atom(atom))
            return substitute(part, names)
        if isinstance(part, Read):
            return replace(part, spacing=renamed(part.spacing))
        if isinstance(part, tuple):
            return tuple.__new__(type(part), map(renamed, part))
        return part

    return renamed(kernel), tuple(given)
