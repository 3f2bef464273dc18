"""Nodes: single operations on views, which fusion makes kernels of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from mountain_goat.diagnostics import Site
from mountain_goat.formats import ROUNDED_FACTOR, Format
from mountain_goat.ir.sizes import Shape
from mountain_goat.schedule.kernels import Fold, Form
from mountain_goat.schedule.views import View


@dataclass(frozen=True, slots=True)
class Map:
    primitive: str


@dataclass(frozen=True, slots=True)
class Round:
    format: Format


@dataclass(frozen=True, slots=True)
class Move:
    adds: bool = False


@dataclass(frozen=True, slots=True)
class Reduce:
    kind: Fold
    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Multiply:
    """A matrix product. Both factors are broadcast to all the node's axes."""

    axis: int
    """The axis that is summed."""
    may_round: bool = False
    one_pass: bool = False
    """Whether each result stays in a register, however deep the sum."""


@dataclass(frozen=True, slots=True)
class Gather:
    """Its inputs are a table's first entry, and then indices with these strides."""

    spacing: Shape


@dataclass(frozen=True, slots=True)
class Scatter:
    """Its inputs are the updates, and then indices with these strides."""

    spacing: Shape
    adds: bool


@dataclass(frozen=True, slots=True)
class Dedicated:
    """Work along whole dense rows that has a form of kernel to itself, such as a sort."""

    form: Form


Work: TypeAlias = Map | Round | Move | Reduce | Multiply | Gather | Scatter | Dedicated


@dataclass(slots=True, eq=False)
class Node:
    work: Work
    shape: Shape
    """What it loops over. Its inputs all have this shape."""
    inputs: Sequence[View]
    target: View
    site: Site | None
    pinned: bool = False
    """Whether it writes through a view of some other buffer, so that no reader can fuse with it."""
    partial: bool = False
    """Whether it writes only part of its target, whose other contents stay live."""
    parts: int = 1
    """How many parts its reduction is split into."""
    prologue: Sequence[Node] = ()
    """Nodes that only it reads, and that run in its kernel, whichever that is."""

    @property
    def reduced(self) -> tuple[int, ...]:
        return reduced_by(self.work)

    @property
    def has_blocks(self) -> bool:
        """Whether it multiplies quantised blocks."""
        return isinstance(self.work, Multiply) and self.inputs[0].buffer.format is ROUNDED_FACTOR

    @property
    def name(self) -> str:
        match self.work:
            case Map(name) | Reduce(name) | Dedicated(name):
                return name
            case Round(format):
                return format.name
            case Move(adds):
                return "accumulate" if adds else "copy"
            case Multiply():
                return "product"
            case Gather():
                return "fetch"
            case Scatter(adds=adds):
                return "scatter-add" if adds else "scatter-set"


def reduced_by(work: Work) -> tuple[int, ...]:
    return work.axes if type(work) is Reduce else (work.axis,) if type(work) is Multiply else ()
