"""How the pool's threads fill a table: each walks the body's records with a frame of its own.

They cannot call the host. One that meets a failed check only notes the index, and the caller then
does that entry again, so the message is always that of the first index to fail.
"""

from mountain_goat.abi import step_table
from mountain_goat.abi.step_table import DONE, POLL, Slot
from mountain_goat.codegen.builder import Function, Module, Value
from mountain_goat.codegen.frames import KERNEL_PARAMETERS, Frame
from mountain_goat.codegen.llvm_types import I8, I64, PTR


def define_tables(module: Module) -> None:
    _define_poll(module.function("table.poll", None, (PTR,)))
    _define_host(module.function("table.host", I64, (PTR,)))
    _define_entries(module.function("table", None, KERNEL_PARAMETERS))


def _shared(frame: Frame, slot: Slot) -> Value:
    return frame.address.at(slot).load(volatile=True)


def _define_poll(code: Function) -> None:
    owner = Frame(code.arguments[0])
    with code.when(owner[Slot.ANSWER].equals(DONE)):
        owner[Slot.REQUEST] = POLL
        owner[Slot.ANSWER] = code.call(owner.pointer(Slot.HOST), I64, owner.address)
    code.leave()


def _define_host(code: Function) -> None:
    """The host callback in each thread's frame. It forwards polls, and fails any other request."""
    frame = Frame(code.arguments[0])
    owner = Frame(frame.pointer(Slot.OWNER))
    with code.when(frame[Slot.REQUEST].differs(POLL)):
        code.leave(DONE + 1)
    with code.when(frame[Slot.SCRATCH].equals(owner[Slot.SCRATCH])):
        code.invoke("table.poll", owner.address)
    # A thread's own FAILED_INDEX is the index it is at. It stops if an earlier one has failed.
    is_needless = _shared(owner, Slot.FAILED_INDEX) < frame[Slot.FAILED_INDEX]
    code.leave(is_needless.select(DONE + 1, _shared(owner, Slot.ANSWER)))


def _define_entries(code: Function) -> None:
    """A kernel whose units are the entries, and whose words are the table's record."""
    address, record, begin, end, scratch = code.arguments
    owner = Frame(address)
    frame = Frame(scratch.at(owner[Slot.LOCALS], I8))

    def field(name: str) -> Value:
        return record.at(step_table.position(step_table.Parallel, name)).load()

    for slot in code.loop(0, owner[Slot.SLOTS]):
        frame[slot] = owner[slot]
    distance = scratch.cast("ptrtoint", "i64") - owner[Slot.SCRATCH]
    for slot in code.loop(field("first_local"), field("end_local")):
        frame[slot] = owner[slot] + distance
    frame[Slot.SCRATCH], frame[Slot.THREADS] = scratch, 1
    frame[Slot.HOST] = code.address_of("table.host")
    frame[Slot.PROFILE] = distance.equals(0).select(owner[Slot.PROFILE], 0)
    body = record.at(step_table.position(step_table.Parallel)), record.at(record.at(1).load())
    for index in code.loop(begin, end):
        is_stopped = _shared(owner, Slot.ANSWER).differs(DONE)
        with code.when(is_stopped | (_shared(owner, Slot.FAILED_INDEX) < index)):
            code.leave()
        frame[Slot.FAILED_INDEX] = index
        frame.place(field("counter")).store(index)
        with code.when(code.call("steps", I64, frame.address, *body).differs(DONE)):
            place = owner.address.at(Slot.FAILED_INDEX)
            code.emit(I64, f"atomicrmw min {place}, {code.index(index)} seq_cst")
    code.leave()
