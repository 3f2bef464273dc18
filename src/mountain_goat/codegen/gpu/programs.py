"""What every kernel starts with: its operands and sizes, and its place in the grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

from mountain_goat.codegen.gpu import scalars
from mountain_goat.codegen.gpu.builder import Function, Mask, Pointer, Type, Value, masked
from mountain_goat.ir import intervals
from mountain_goat.ir.sizes import Atom, Size, of_atom, product, terms, varying_in
from mountain_goat.ir.tensor_ops import identity
from mountain_goat.ir.types import BOOL, Element
from mountain_goat.schedule.gpu.tiles import upper_bound
from mountain_goat.schedule.kernels import Fold
from mountain_goat.schedule.machines import Gpu

WARP, MOST_WARPS = 32, 16


@dataclass(frozen=True)
class KernelConfig:
    """All that a kernel's code depends on, apart from what it computes."""

    chip: Gpu
    mixed: bool
    aligned: tuple[bool, ...]
    """For each operand, whether its address is a multiple of 16."""
    is_predicated: bool
    """If so, the predicate's address follows the operands."""


@dataclass
class Source:
    """A kernel, and how to launch it."""

    code: Function
    programs: Size = 1
    warps: int = 1
    stages: int = 1
    sizes: list[Size] = field(default_factory=list)
    """The sizes fixed at start-up that it reads, in their order at the end of its table."""
    tiling: str = ""
    operations: dict[bool, int] = field(default_factory=lambda: {False: 0, True: 0})
    """A bound on the FLOPs of one program's products, keyed by whether they use tensor cores."""


class Program:
    """One program of the grid. It returns at once if a check failed or its predicate is false."""

    def __init__(self, name: str, config: KernelConfig, extras: int = 0) -> None:
        """`extras` is how many plain numbers follow the addresses in the table."""
        self.config, self.chip = config, config.chip
        self.code = code = Function(name, ("status", "table"))
        self.source = Source(code)
        self.status = Pointer(code, "status", Type.I64)
        self.varying: dict[str, Value] = {}
        self.first_operand = 0
        self.first_program: Size = 0
        """These two are where its own start, in a launch of several kernels."""
        self._table = Pointer(code, "table", Type.I64).at(code.program(1, 65535))
        self._fixed = len(config.aligned) + config.is_predicated + extras
        self._entries = [self._entry(index) for index in range(self._fixed)]
        self.extras = self._entries[self._fixed - extras :]
        code.leave_if(self.status.load().differs(0))
        if config.is_predicated:
            predicate = Pointer.at_address(self._entries[len(config.aligned)], Type.U8)
            code.leave_if(predicate.load().equals(0))

    def _entry(self, index: int) -> Value:
        return self._table.at(self.code.programs(1) * index).load()

    def operand(self, index: int, type: Type) -> Pointer:
        index += self.first_operand
        return Pointer.at_address(self._entries[index], type, self.config.aligned[index])

    def bind(self, size: Size, value: Value) -> None:
        self.varying[str(size)] = value.most(0).least(intervals.of_size(size).high)

    def size(self, size: Size) -> Value:
        total = self.code.constant(0)
        for monomial, coefficient in terms(size):
            first = self.code.constant((coefficient + 2**63) % 2**64 - 2**63)
            total += reduce(Value.__mul__, map(self._atom, monomial), first)
        return total

    def _atom(self, atom: Atom) -> Value:
        if atom.function == "varying":
            return self.varying[atom.text]
        if not varying_in([size := of_atom(atom)]):
            if size not in self.source.sizes:
                self.source.sizes.append(size)
            entry = self._entry(self._fixed + self.source.sizes.index(size))
            return entry.within(*intervals.of_size(size))
        arguments = list(map(self.size, atom.arguments))
        if atom.function == "dynamic":
            return arguments[0]
        return scalars.RULES[atom.function](*arguments)

    def grid_position(self, counts: Sequence[Size]) -> list[Value]:
        """This program's indices in a grid of these extents. Run-time extents are launched at their
        upper bounds, and the surplus programs return."""
        total = product(counts)
        self.source.programs = self.first_program + total
        number = self.code.program(0) - self.size(self.first_program)
        number = number.within(0, (upper_bound(total) or 1 << 31) - 1)
        if varying_in([total]):
            self.code.leave_if(number >= self.size(total))
        return unravel(number, list(map(self.size, counts)))

    def choose_warps(self, elements: int, each: int = 8, most: int = MOST_WARPS) -> None:
        """Choose the warps for a tile of so many elements, so that each thread has about `each`."""
        self.source.warps = max(self.source.warps, min(most, elements // (WARP * each)))

    def sync_before_stores(self) -> None:
        """A barrier, since an in-place store could overwrite what another warp has yet to load."""
        if self.source.warps > 1:
            self.code.barrier()


def unravel(flat: Value, extents: Sequence[Value]) -> list[Value]:
    """The position along each axis of the `flat`-th element in row-major order."""
    indices: list[Value] = []
    for extent in reversed(extents[1:]):
        indices.insert(0, flat % extent.most(1))
        flat //= extent.most(1)
    return [flat, *indices] if extents else []


def identity_of(code: Function, kind: Fold, element: Element) -> Value:
    return code.constant(identity(kind, element), scalars.TYPES[element])


def reduce_axis(
    terms: Value, kind: Fold, element: Element, axis: int, count: int, mask: Mask
) -> Value:
    """Reduce along an axis of `count` lanes, and keep that axis with size 1."""
    terms = masked(terms, mask, identity_of(terms.code, kind, element))
    rank, is_sum = max(len(terms.tile), axis + 1), kind in (Fold.SUM, Fold.DOT)
    tile = terms.tile or (1,) * rank
    whole = terms.broadcast((*tile[:axis], count, *tile[axis + 1 :]))
    total = whole.reduced("sum" if is_sum else kind, axis)
    total = total + 0 if is_sum and element is not BOOL else total  # A sum is never -0.
    return total.expanded([i for i in range(rank) if i != axis], rank)
