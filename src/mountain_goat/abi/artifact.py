"""A compiled function: everything that running it needs, and nothing of the compiler."""

from dataclasses import dataclass
from typing import NamedTuple

from mountain_goat.abi.requests import Request
from mountain_goat.diagnostics import Place


class Operand(NamedTuple):
    """A tensor that the host reads or fills. The address and the sizes are step-table words."""

    address: int
    element: str
    """A dtype or a narrow format. For a quantised one, the last axis counts blocks."""
    shape: tuple[int, ...]
    on_device: bool = False


class HostCall(NamedTuple):
    request: Request
    operands: list[Operand]
    inputs: int
    """How many of the operands the host reads. It fills the rest."""
    in_table: bool = False
    """Whether it is a check in a GPU's `tabulate`, which leaves its operands in the status."""


class LargeTensor(NamedTuple):
    """One of the largest tensors, to name when memory runs out."""

    place: Place
    element: str
    shape: tuple[int, ...]


class Binary(NamedTuple):
    """A kernel for a GPU."""

    name: str
    cubin: bytes
    warps: int
    shared_bytes: int
    ptx: str = ""


class GpuLaunch(NamedTuple):
    kernel: int
    programs: int
    """The size of the grid, as a step-table word."""
    members: int
    start: int
    """Where its operands start in the table of operands."""


class GpuPart(NamedTuple):
    kernels: list[Binary]
    """The first is `put`, which copies the host's scalars to the device."""
    graphs: list[list[GpuLaunch]]
    operands: list[int]
    """Step-table words. The device gets a table of their resolved values."""
    constants_at: int
    """The offset of the constants in the image."""
    host_bytes: int


@dataclass
class Artifact:
    objects: list[bytes]
    """Object code: the kernels and `prepare`, and last the runner."""
    image: bytes
    slots: int
    symbols: dict[str, int]
    """The slot of each size symbol."""
    inputs: list[int]
    outputs: list[int]
    calls: list[HostCall]
    loops: list[str]
    """Where each labelled loop is. Labels count from 1."""
    largest_tensors: list[LargeTensor]
    gpu: GpuPart | None = None
