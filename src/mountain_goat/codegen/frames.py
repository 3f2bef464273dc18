"""The frame as generated code sees it: an array of slots that hold sizes and addresses.

A word of the step table names a slot and an offset to add to it. See `abi/step_table.py`.
"""

from __future__ import annotations

from mountain_goat.abi.step_table import SLOT_BITS, Slot
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.indices import least, most
from mountain_goat.codegen.llvm_types import I8, I64, PTR
from mountain_goat.codegen.scalars import divide
from mountain_goat.ir.sizes import Atom, Size, of_atom, terms
from mountain_goat.schedule.kernels import BLOCK


class Slots:
    """Hands out the slots of a frame."""

    def __init__(self, reserved: int = len(Slot)) -> None:
        self.count = reserved
        self.symbols: dict[str, int] = {}

    def new(self) -> int:
        self.count += 1
        return self.count - 1

    def symbol(self, name: str) -> int:
        if name not in self.symbols:
            self.symbols[name] = self.new()
        return self.symbols[name]


class Frame:
    def __init__(
        self, address: Value, slots: Slots | None = None, given: Value | None = None
    ) -> None:
        """`given` points to the words for the kernel's run-time sizes."""
        self._given = given
        self.block: Value | None = None
        self.address = address
        self._slots = slots

    def __getitem__(self, slot: Index) -> Value:
        return self.address.at(slot).load()

    def __setitem__(self, slot: Index, value: Index) -> None:
        self.address.at(slot).store(value)

    def pointer(self, slot: Index) -> Value:
        return self.address.at(slot).load(PTR)

    def number(self, word: Value) -> Value:
        slot, offset = _parts(word)
        return self[slot] + offset

    def place(self, word: Value) -> Value:
        slot, offset = _parts(word)
        return self.pointer(slot).at(offset, I8)

    def size(self, size: Size) -> Index:
        total: Index = 0
        for monomial, coefficient in terms(size):
            term: Index = coefficient
            for atom in monomial:
                term = term * self._atom(atom)
            total = total + term
        return total

    def _atom(self, atom: Atom) -> Index:
        assert self._slots
        if atom.function == "varying":
            number = atom.arguments[0]
            assert self._given is not None and isinstance(number, int)
            return self.number(self._given.at(number).load())
        if self.block is not None and of_atom(atom) == BLOCK:
            return self.block
        if not atom.function:
            return self[self._slots.symbol(atom.text)]
        arguments = [self.size(argument) for argument in atom.arguments]
        if atom.function == "dynamic":
            return self.address.code.index(arguments[0])
        if atom.function == "floordiv":
            return divide(*map(self.address.code.index, arguments))[0]
        return (least if atom.function == "minimum" else most)(*arguments)


def _parts(word: Value) -> tuple[Value, Value]:
    """A word's slot and offset. The offset is signed, since a reversed row starts at `n - 1`."""
    return word & (1 << SLOT_BITS) - 1, word.binary("ashr", "", word, SLOT_BITS)


KERNEL_PARAMETERS = (PTR, PTR, I64, I64, PTR)
"""The frame, the words for its operands, the range of units to compute, and scratch memory."""
