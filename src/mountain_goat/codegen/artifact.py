"""A compiled function: everything that running it needs, and nothing of the compiler."""

from dataclasses import dataclass
from typing import NamedTuple

from mountain_goat.diagnostics import Place
from mountain_goat.requests import Request


class Operand(NamedTuple):
    """A tensor that the host reads or fills. The address and the sizes are words."""

    address: int
    element: str
    """Or a narrow format. The last axis then counts its blocks."""
    shape: tuple[int, ...]


class HostCall(NamedTuple):
    request: Request
    operands: list[Operand]
    inputs: int
    """How many of the operands the host reads. It fills the rest."""


class Hog(NamedTuple):
    """One of the largest tensors, to name when memory runs out."""

    place: Place
    element: str
    shape: tuple[int, ...]


@dataclass
class Artifact:
    objects: list[bytes]
    """The kernels with `prepare`, and last the runner."""
    image: bytes
    slots: int
    symbols: dict[str, int]
    """The slot of each size symbol."""
    inputs: list[int]
    outputs: list[int]
    calls: list[HostCall]
    loops: list[str]
    """Where each labelled loop is. Labels count from 1."""
    hogs: list[Hog]
    ptx: bytes = b""
    """The kernels, if they are for a GPU."""
