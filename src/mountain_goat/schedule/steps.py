"""The steps of a plan."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias

from mountain_goat.abi.requests import Request
from mountain_goat.diagnostics import Site
from mountain_goat.ir.sizes import Shape, Size, of_atom, varying_in
from mountain_goat.schedule.kernels import Kernel
from mountain_goat.schedule.nodes import Gather, Node, Scatter
from mountain_goat.schedule.views import Buffer, Storage


class Address(NamedTuple):
    buffer: Buffer
    offset: int = 0
    """In elements."""


@dataclass(slots=True, eq=False)
class Launch:
    kernel: Kernel
    operands: list[Address]
    nodes: list[Node]
    why_unfused: str = ""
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
class Loop:
    """Run the body `limit` times with `counter` counting, or until it leaves `limit` false."""

    limit: Address
    counter: Buffer | None
    body: list[Step]
    site: Site | None
    why_unfused: str = ""
    """If it stands for a table, why that is not one kernel."""


class Subroutine(NamedTuple):
    body: list[Step]
    pointers: list[Buffer]
    """Inputs and outputs with no memory of their own. Each trip says where they are."""


@dataclass(slots=True, eq=False)
class ForEach:
    """A loop over a tuple. Each trip runs a subroutine, with an address for each pointer."""

    subroutines: list[Subroutine]
    trips: list[tuple[int, list[Address]]]
    reads: list[Buffer]
    """The buffers that it reads through pointers."""
    writes: list[Buffer]
    site: Site | None


@dataclass(slots=True, eq=False)
class Branch:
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


@dataclass(slots=True, eq=False)
class Parallel:
    """A table: run the body for each value of `counter`, in any order, on local buffers. To the
    steps around it, it is one kernel. A GPU's keeps its nodes, since it is compiled whole."""

    count: Size
    limit: Address
    """Where `count` is in memory."""
    counter: Buffer
    body: list[Step]
    reads: list[Buffer]
    writes: list[Buffer]
    sizes: list[Size]
    """The run-time sizes that it uses and that are bound outside it."""
    site: Site | None
    arena: Arena | None = None


class Share(NamedTuple):
    """One of the unlike kernels that divide a launch's programs among them."""

    kernel: Kernel
    bounds: Shape
    operands: int


@dataclass(slots=True, eq=False)
class Dispatch:
    """One launch on a GPU, for one or more members."""

    members: list[Launch | Parallel | Call]
    operands: list[list[Address]]
    """For each member. Last come its sizes that vary."""
    predicate: Address | None
    """Nothing is done if this is false."""
    kernel: Kernel | None = None
    """The kernel that the members share, if they are launches."""
    bounds: Shape = ()
    """The bound of each of the kernel's run-time sizes."""
    shares: tuple[Share, ...] = ()
    """For each member, if their kernels differ. Their operands are then joined in one list."""


@dataclass(slots=True, eq=False)
class Stage:
    """Put a host scalar at this position in the next graph's mailbox."""

    source: Address
    position: int


@dataclass(slots=True, eq=False)
class Graph:
    """Send the mailbox to the GPU, and queue the dispatches. The host does not wait."""

    body: list[Step]
    mailbox: Buffer


@dataclass(slots=True, eq=False)
class Download:
    """Wait for a number from the GPU."""

    target: Address
    source: Address


Step: TypeAlias = (
    Node | Launch | Copy | Call | Bind | Loop | ForEach | Branch | Tiled | Parallel
    | Dispatch | Stage | Graph | Download
)  # fmt: skip
"""Nodes last until fusion, and copies until coalescing."""


def bodies(step: Step) -> tuple[list[Step], ...]:
    if isinstance(step, Loop | Graph):
        return (step.body,)
    if isinstance(step, ForEach):
        return tuple(each.body for each in step.subroutines)
    return (step.then, step.otherwise) if isinstance(step, Branch) else ()


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in (step.body,) if isinstance(step, Tiled | Parallel) else bodies(step):
            yield from walk(body)


def outline(steps: list[Step]) -> Iterator[Step]:
    """As `walk`, but not inside what runs as one kernel."""
    for step in steps:
        yield step
        for body in bodies(step):
            yield from outline(body)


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
        case Parallel() | ForEach():
            return [*step.reads, *step.writes]
        case Dispatch():
            addresses = (*chain(*step.operands), *filter(None, [step.predicate]))
            return [address.buffer for address in addresses]
        case Graph():
            return [step.mailbox]
        case Download():
            return [step.source.buffer, step.target.buffer]
        case Bind() | Stage():
            return [step.source.buffer]
        case Loop():
            return [step.limit.buffer, *filter(None, [step.counter])]
        case Branch():
            return [step.condition.buffer]
        case Node():
            return [buffer for view in (step.target, *step.inputs) for buffer in view.buffers()]


def inputs_of(
    body: list[Step], count: Size, written: list[Buffer]
) -> tuple[list[Buffer], list[Size]]:
    """The buffers and the sizes that vary that a table's nodes take from outside."""
    steps, sizes = list(walk(body)), [count]
    for step in steps:
        if isinstance(step, Node):
            sizes += (size for view in (step.target, *step.inputs) for size in view.sizes())
            sizes += step.work.spacing if isinstance(step.work, Gather | Scatter) else ()
    used = dict.fromkeys(buffer for step in steps for buffer in touched(step))
    sizes += (size for buffer in used if buffer.storage is Storage.LOCAL for size in buffer.shape)
    outer = (x for x in used if x.in_memory and x.storage is not Storage.LOCAL)
    bound = {step.size for step in steps if isinstance(step, Bind)}
    varying = (size for size in map(of_atom, varying_in(sizes)) if size not in bound)
    return [buffer for buffer in outer if buffer not in written], list(varying)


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
