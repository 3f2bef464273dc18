"""The steps of a plan."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from mountain_goat.diagnostics import Site
from mountain_goat.ir.sizes import Shape, Size
from mountain_goat.requests import Request
from mountain_goat.schedule.kernels import Kernel
from mountain_goat.schedule.nodes import Node
from mountain_goat.schedule.views import Buffer


class Address(NamedTuple):
    buffer: Buffer
    offset: int = 0
    """In elements."""


@dataclass(slots=True, eq=False)
class Launch:
    kernel: Kernel
    operands: list[Address]
    nodes: list[Node]
    apart: str = ""
    """Why it was not fused into what follows it."""


@dataclass(slots=True, eq=False)
class Copy:
    """A whole buffer to another. Nearly all of these go, when the two come to share memory."""

    target: Buffer
    source: Buffer


class Argument(NamedTuple):
    address: Address
    shape: Shape


@dataclass(slots=True, eq=False)
class Call:
    """A host request. A check makes it only if its first input is false."""

    request: Request
    inputs: list[Argument]
    outputs: list[Argument]


@dataclass(slots=True, eq=False)
class Bind:
    """From here on, a size that varies has the value of this int."""

    size: Size
    source: Address


@dataclass(slots=True, eq=False)
class Repeat:
    """Run the body `limit` times with `counter` counting, or until it leaves `limit` false."""

    limit: Address
    counter: Buffer | None
    body: list[Step]
    site: Site | None


@dataclass(slots=True, eq=False)
class Choose:
    condition: Address
    then: list[Step]
    otherwise: list[Step]


@dataclass(slots=True, eq=False)
class Tiled:
    """Run all the launches for one block and then for another, in any order and on any threads."""

    blocks: int
    body: list[Step]
    arena: Arena
    """Where its local buffers are."""


Step: TypeAlias = Node | Launch | Copy | Call | Bind | Repeat | Choose | Tiled
"""Nodes last until fusion, and copies until coalescing."""


def bodies(step: Step) -> tuple[list[Step], ...]:
    if isinstance(step, Repeat):
        return (step.body,)
    return (step.then, step.otherwise) if isinstance(step, Choose) else ()


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in (step.body,) if isinstance(step, Tiled) else bodies(step):
            yield from walk(body)


def touched(step: Step) -> list[Buffer]:
    """The buffers that a step itself reads or writes, apart from the steps inside it."""
    match step:
        case Launch():
            return [buffer for buffer, _ in step.operands]
        case Copy():
            return [step.source, step.target]
        case Call():
            return [argument.address.buffer for argument in (*step.inputs, *step.outputs)]
        case Tiled():  # Blocks are at different stages at once, so all are in use throughout.
            return [buffer for launch in step.body for buffer in touched(launch)]
        case Bind():
            return [step.source.buffer]
        case Repeat():
            return [step.limit.buffer, *filter(None, [step.counter])]
        case Choose():
            return [step.condition.buffer]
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
