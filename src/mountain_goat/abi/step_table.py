"""The agreement between generated code and whatever runs it.

A *frame* is an array of 64-bit slots that holds all of one call's state. It starts with the slots
named in `Slot`, and goes on with size symbols, arguments, results and what `prepare` derives.

A *word* in the step table names a slot and an offset, and stands for their sum. That covers an
address in the arena, a constant, an argument, a plain number and a run-time size alike.

    int64 prepare(frame)    fill in the derived slots; give the arena's size, or -1 if it is absurd
    int64 run(frame)        run the steps; give DONE, or whatever else the host answered
    int64 host(frame)       serve frame[REQUEST], and answer DONE to go on
    void  kernel(frame, words, begin, end, scratch)     do the units from begin up to end
"""

import enum
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

SLOT_BITS = 18
DONE = 1
POLL = -1
"""The request made every so often, so that the host can show progress or stop the run."""

GPU_FAULT = -2
"""The request made when a check has failed on the GPU, or the driver has refused a call."""

STAGED_AT_ONCE = 32
"""How many scalars one launch of `put(status, mailbox, count, numbers...)` copies to a GPU."""
STATUS_WORDS = 64
"""A GPU's status is zero until a check fails. Then the low half of its first word is that request
plus one. A table's kernel leaves that in the second word, and its figures in the low halves of the
rest."""
DRIVER_CALLS = ("cuLaunchKernel", "cuGraphLaunch", "cuMemcpyDtoHAsync", "cuStreamSynchronize")
"""The CUDA driver calls that the native runner makes itself."""

POOL_WORDS = 8192
POOL_THREADS = 0
"""A pool is this many zeroed, 64-byte aligned words, with its number of threads in the first."""


SCRATCH_BLOCK, SCRATCH_LOCALS, SCRATCH_HEADER_WORDS = 0, 1, 8
"""A thread's scratch starts with the number of the block it works on, and that block's memory."""


class Slot(enum.IntEnum):
    ZERO = 0
    # Set by the caller:
    ARENA = enum.auto()
    IMAGE = enum.auto()
    """The step table, followed by the constants."""
    HOST = enum.auto()
    POOL = enum.auto()
    THREADS = enum.auto()
    PROFILE = enum.auto()
    """Null, or a counter of clock ticks for each word of the table, and one more for the whole."""
    # Set by `prepare`:
    FRAME = enum.auto()
    """Its own address, so that a word can point at a slot."""
    KERNELS = enum.auto()
    TABLE_WORDS = enum.auto()
    SLOTS = enum.auto()
    """The number of slots in the frame."""
    SCRATCH = enum.auto()
    SCRATCH_BYTES = enum.auto()
    """The size of each thread's scratch."""
    LOCALS = enum.auto()
    """Where in a thread's scratch its local buffers start."""
    # Set while running:
    REQUEST = enum.auto()
    FUEL = enum.auto()
    LOOP = enum.auto()
    """The label of the outermost counted loop that is running, or 0."""
    LOOP_DONE = enum.auto()
    LOOP_TRIPS = enum.auto()
    OWNER = enum.auto()
    """While a table is filled, each thread has a copy of the frame. This is the original."""
    ANSWER = enum.auto()
    """The host's last answer while the threads fill a table."""
    FAILED_INDEX = enum.auto()
    """The least index at which a check has failed."""


class GpuSlot(enum.IntEnum):
    """The slots that follow `Slot` in a program for a GPU, where `ARENA` is on the device."""

    HOST_ARENA = len(Slot)
    CONSTANTS = enum.auto()
    """The device's copy of the constants."""
    STATUS = enum.auto()
    STREAM = enum.auto()
    PUT = enum.auto()
    DRIVER = enum.auto()
    """The addresses of `DRIVER_CALLS`."""
    GRAPHS = enum.auto()
    FAILURE = enum.auto()
    """The host's copy of the status's first word."""
    REFUSAL = enum.auto()
    """The error code of the driver call that failed."""
    COPIES = enum.auto()
    """While C serves a request, where it has the copies of the device's operands."""
    STAGED = enum.auto()
    """The first of the slots that hold scalars on their way to a mailbox."""


_Word = TypeVar("_Word")
HEADER_WORDS = 2
"""A record starts with its tag and its length. A launch's tag is its kernel's number."""


class Launch(NamedTuple, Generic[_Word]):
    """Its operands follow, and then its sizes that vary. Units and work are for their bounds."""

    units: _Word
    work: _Word


class Tiled(NamedTuple, Generic[_Word]):
    """The launches of one block follow. `work` is that of them all."""

    blocks: _Word
    work: _Word
    launches: _Word


class Parallel(NamedTuple, Generic[_Word]):
    """Its body follows. The slots from `first_local` up to `end_local` point into the memory of
    the first thread, and each other thread moves them to its own."""

    entries: _Word
    counter: _Word
    work: _Word
    first_local: _Word
    end_local: _Word


class Replay(NamedTuple, Generic[_Word]):
    """Send the staged scalars to the mailbox, and launch a CUDA graph."""

    graph: _Word
    mailbox: _Word
    staged: _Word
    work: _Word


class Download(NamedTuple, Generic[_Word]):
    target: _Word
    source: _Word
    bytes: _Word


class Call(NamedTuple, Generic[_Word]):
    request: _Word


class Check(NamedTuple, Generic[_Word]):
    request: _Word
    condition: _Word


class Bind(NamedTuple, Generic[_Word]):
    source: _Word
    slot: _Word


class For(NamedTuple, Generic[_Word]):
    """Its body follows."""

    trips: _Word
    counter: _Word
    label: _Word


class While(NamedTuple, Generic[_Word]):
    """Its body follows."""

    flag: _Word


class Subroutine(NamedTuple, Generic[_Word]):
    """Its body follows, and is passed over until it is invoked."""


class Invoke(NamedTuple, Generic[_Word]):
    """Run the subroutine at that position in the table. The words that follow are the addresses
    that it works on, which first go into the slots from `first_slot` on."""

    subroutine: _Word
    first_slot: _Word


class If(NamedTuple, Generic[_Word]):
    """Both sides follow."""

    condition: _Word
    first_length: _Word


Record: TypeAlias = (
    Launch[_Word]
    | Call[_Word]
    | Check[_Word]
    | Bind[_Word]
    | Tiled[_Word]
    | Parallel[_Word]
    | Replay[_Word]
    | Download[_Word]
    | For[_Word]
    | While[_Word]
    | If[_Word]
    | Subroutine[_Word]
    | Invoke[_Word]
)
TAGS: dict[type[Record[Any]], int] = {
    Call: -1,
    Check: -2,
    For: -3,
    While: -4,
    If: -5,
    Bind: -6,
    Tiled: -7,
    Parallel: -8,
    Replay: -9,
    Download: -10,
    Subroutine: -11,
    Invoke: -12,
}


def position(kind: type[Record[Any]], field: str | None = None) -> int:
    """Where in a record a field is, or else what follows the fields."""
    return HEADER_WORDS + (kind._fields.index(field) if field else len(kind._fields))


def word(slot: int, offset: int = 0) -> int:
    return offset << SLOT_BITS | slot


def resolve(frame: "memoryview[int]", word: int) -> int:
    return frame[word & ((1 << SLOT_BITS) - 1)] + (word >> SLOT_BITS)
