"""The steps of a plan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from mountain_goat.diagnostics import Site
from mountain_goat.ir.sizes import Shape
from mountain_goat.schedule.kernels import Kernel
from mountain_goat.schedule.views import Buffer, View

Place: TypeAlias = tuple[Buffer, int]
"""A buffer and an offset in elements."""


@dataclass(slots=True, eq=False)
class Node:
    """One operation on views. Fusion makes kernels of these."""

    operation: str
    shape: Shape
    """What it loops over. Its inputs all have this shape."""
    inputs: Sequence[View]
    target: View
    site: Site | None
    reduced: tuple[int, ...] = ()
    spacing: Shape = ()
    """For a fetch or a scatter, the stride of each index."""
    pinned: bool = False
    """Whether its target is not simply a buffer of its own, so that no reader can fuse with it."""
    partial: bool = False
    """Whether its target already holds something that matters."""


@dataclass(slots=True, eq=False)
class Launch:
    kernel: Kernel
    operands: list[Place]
    nodes: list[Node]
    apart: str = ""
    """Why it was not fused into what follows it."""


@dataclass(slots=True, eq=False)
class Copy:
    """A whole buffer to another. Nearly all of these go, when the two come to share memory."""

    target: Buffer
    source: Buffer


class Argument(NamedTuple):
    place: Place
    shape: Shape


@dataclass(slots=True, eq=False)
class Call:
    """A host request. A check makes it only if its first input is false."""

    request: dict[str, Any]
    inputs: list[Argument]
    outputs: list[Argument]


@dataclass(slots=True, eq=False)
class Repeat:
    """Run the body `limit` times with `counter` counting, or until it leaves `limit` false."""

    limit: Place
    counter: Buffer | None
    body: list[Step]
    site: Site | None


@dataclass(slots=True, eq=False)
class Choose:
    condition: Place
    then: list[Step]
    otherwise: list[Step]


Step: TypeAlias = Node | Launch | Copy | Call | Repeat | Choose
"""Nodes last until fusion, and copies until coalescing."""


def bodies(step: Step) -> tuple[list[Step], ...]:
    if isinstance(step, Repeat):
        return (step.body,)
    return (step.then, step.otherwise) if isinstance(step, Choose) else ()


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in bodies(step):
            yield from walk(body)


def touched(step: Step) -> list[Buffer]:
    """The buffers that a step itself reads or writes, apart from the steps inside it."""
    match step:
        case Launch():
            return [buffer for buffer, _ in step.operands]
        case Copy():
            return [step.source, step.target]
        case Call():
            return [argument.place[0] for argument in (*step.inputs, *step.outputs)]
        case Repeat():
            return [step.limit[0], *filter(None, [step.counter])]
        case Choose():
            return [step.condition[0]]
    raise AssertionError("a node has not been fused")


@dataclass
class Arena:
    """Where the temporaries are: those of static size packed together, and the rest in cells."""

    static_bytes: int
    offsets: dict[Buffer, int]
    cells: list[Buffer]
    """Each is the first buffer to use a region of run-time size."""
    cell_of: dict[Buffer, int]


@dataclass
class Plan:
    steps: list[Step]
    inputs: list[Buffer]
    outputs: list[Buffer]
    arena: Arena
