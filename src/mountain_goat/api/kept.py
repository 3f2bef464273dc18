"""Values that stay in compiled memory from one call to the next."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, TypeVar
from weakref import WeakSet

import numpy as np

from mountain_goat import formats
from mountain_goat.diagnostics import UsageError, counted
from mountain_goat.elaborate.values import leaves, map_leaves
from mountain_goat.ir.types import Array, Element, Narrowness
from mountain_goat.runtime.dlpack import CudaArray
from mountain_goat.runtime.memory import Resident, pages

_T = TypeVar("_T")
_lock = threading.Condition()
_running: list[tuple[Sequence[Any], set[Cell]]] = []
"""The arguments of each call that has cells among them, and the cells that it changes."""
_poisoned: WeakSet[Cell] = WeakSet()


def _forget_other_threads() -> None:
    """After a fork, their calls never end, and what they were changing stays half changed."""
    _poisoned.update(cell for _, changing in _running for cell in changing)
    _running.clear()
    _lock.release()


os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads
)


class Home(NamedTuple):
    """The precision, device and layout in which a module's code wants its tensors."""

    real: Element
    is_gpu: bool
    band: int
    """How many quantised rows are interleaved. Zero for the interpreter, where all are wide."""


class Cell:
    """One tensor of a `Kept`. Any number of calls may read it at once, or one may change it."""

    def __init__(
        self,
        memory: Array | CudaArray,
        home: Home | None,
        shape: tuple[int, ...],
        narrow: Narrowness | None,
    ) -> None:
        self.memory, self.home, self.shape, self.narrow = memory, home, shape, narrow
        self.copies: dict[Home, Array | CudaArray] = {}
        """Copies for modules of another precision or device."""
        self.changes = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of its NumPy copy."""
        if self.narrow:
            return np.dtype(self.home.real if self.home else np.float32)
        return self.memory.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        home, array = self.home, np.asarray(self.memory)
        if self.narrow and (home is None or home.band):
            format = self.narrow.format
            if format.coding and home:
                array = formats.unbanded(array, format._replace(band=home.band))
            array = formats.widened(array).ravel()[: np.prod(self.shape, dtype=int)]
        return np.array(array.reshape(self.shape), dtype or self.dtype, order="C")

    def __int__(self) -> int:
        return int(np.asarray(self))

    def copy(self) -> Cell:
        """Blocks never change, so a quantised one shares its memory."""
        if self.narrow and self.narrow.format.coding:
            return Cell(self.memory, self.home, self.shape, self.narrow)
        memory = self.copy_for(self.home) if self.home else np.array(self.memory)
        return Cell(memory, self.home, self.shape, self.narrow)

    def memory_for(self, home: Home) -> Array | CudaArray:
        if home == self.home:
            return self.memory
        if home not in self.copies:
            self.copies.setdefault(home, self.copy_for(home))  # Another thread may come first.
        return self.copies[home]

    def copy_for(self, home: Home) -> Array | CudaArray:
        if self.narrow and self.narrow.format.coding and home.band:
            return self._blocks_for(home)
        array = np.asarray(self)
        dtype = {"b": bool, "i": np.int64, "u": np.int64}.get(array.dtype.kind, home.real)
        array = array.astype(dtype)
        if self.narrow and home.band:
            array = formats.narrowed(array, self.narrow.format)
        return CudaArray.holding(array) if home.is_gpu else array

    def _blocks_for(self, home: Home) -> Array | CudaArray:
        first, memory = self.home, self.memory
        if first is None or (first.is_gpu, first.band) != (home.is_gpu, home.band):
            raise UsageError(
                "this Kept is quantised for a module with another device or other settings",
                "make it with a def of this module, or pass kept.get()",
            )
        return memory if home.is_gpu else np.array(memory)


@contextmanager
def locked(arguments: Sequence[Any], changing: set[Cell]) -> Iterator[None]:
    """A readers-writer lock on the cells among `arguments`, of which `changing` are written."""

    def cells(given: Sequence[Any]) -> Iterator[Cell]:
        return (x for x in given if type(x) is Cell)

    def is_free() -> bool:
        return all(
            changing.isdisjoint(cells(others)) and theirs.isdisjoint(cells(arguments))
            for others, theirs in _running
        )

    call = arguments, changing
    with _lock:
        _lock.wait_for(is_free)
        if _poisoned and not _poisoned.isdisjoint(cells(arguments)):
            raise UsageError(
                "a call that was changing this Kept failed, so it may be half changed",
                "make it again, or go back to a copy from kept.get()",
            )
        _running.append(call)
    try:
        yield
    finally:
        with _lock:
            _running[:] = [each for each in _running if each is not call]
            _lock.notify_all()


def call_on_cells(
    run: Callable[[list[Any]], _T], arguments: list[Any], lent: Sequence[int], home: Home
) -> _T:
    """Run with each cell's memory in its place. Those at the positions `lent` may change."""
    changing = {arguments[index] for index in lent}
    if len(changing) < len(lent):
        raise UsageError("the same Kept is given to two var parameters", "make another with keep")
    with locked(arguments, changing):
        given = [
            x if type(x) is not Cell else x.memory if x.home is home else x.memory_for(home)
            for x in arguments
        ]
        if len(set(map(id, arguments))) < len(arguments):
            # An ordinary argument keeps the value that it was read with.
            for index, x in enumerate(arguments):
                if type(x) is Cell and x in changing and index not in lent:
                    given[index] = x.copy_for(home)
        for index in lent:
            cell = arguments[index]
            cell.memory, cell.home, cell.copies = given[index], home, {}
            cell.changes += 1
        try:
            return run(given)
        except BaseException:
            _poisoned.update(changing)
            raise


class Kept:
    """A value in compiled memory, in its own formats and on its device. Give it to a def in place
    of that value. The items and fields of a kept tuple or record are `Kept`s in the same memory."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self.cells: list[Any] = [x for x in leaves(value) if isinstance(x, Cell)]
        self._flags = [x for x in self.cells if not x.shape and x.dtype.kind == "b"]
        self._forms: dict[tuple[bool, ...], tuple[Hashable, list[Any]]] = {}

    @staticmethod
    def of(tree: Any) -> Kept:
        """One `Kept` from a tuple or record of them, in the same memory."""
        return Kept(map_leaves(lambda x: x._value, tree))

    def zeros(self, count: int) -> Kept:
        """A stack of `count` tensors like this one, all zero. On a CPU, they take no memory until
        they are written."""
        [cell] = self.cells
        shape, dtype = (count, *cell.shape), cell.memory.dtype
        array = Resident(shape, dtype, pages(math.prod(shape) * dtype.itemsize))
        array.address = array.ctypes.data
        memory = CudaArray.holding(array) if isinstance(cell.memory, CudaArray) else array
        return Kept(Cell(memory, cell.home, shape, cell.narrow))

    def get(self) -> Any:
        """Its value, as NumPy copies."""
        with locked(self.cells, set()):
            return map_leaves(
                lambda x: np.asarray(x)[()] if isinstance(x, Cell) else x, self._value
            )

    def flattened(
        self, flatten: Callable[[Any, list[Any]], Hashable], is_lent: bool
    ) -> tuple[Hashable, list[Any]]:
        """What `flatten` gives and collects for its value, which is worked out only once. Unless
        it may change, a single bool is a constant, as one of Python's is."""
        flags = {} if is_lent else {cell: bool(np.asarray(cell)) for cell in self._flags}
        if (key := tuple(flags.values())) not in self._forms:
            arrays: list[Any] = []
            value = map_leaves(lambda x: flags.get(x, x), self._value)
            self._forms[key] = flatten(value, arrays), arrays
        return self._forms[key]

    def _parts(self) -> Any:
        if not isinstance(self._value, tuple | dict):
            raise TypeError("only a kept tuple or record has parts; kept.get() gives NumPy copies")
        return self._value

    def __getitem__(self, key: int | slice | str) -> Kept:
        return Kept(self._parts()[key])

    def __iter__(self) -> Iterator[Any]:
        parts = self._parts()
        return iter(parts) if isinstance(parts, dict) else map(Kept, parts)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.get(), dtype)

    def __bool__(self) -> bool:
        return bool(self.get())

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Kept cannot be pickled or copied: use kept.get(), or mountain_goat.keep")

    def __repr__(self) -> str:
        return f"<Mountain Goat Kept of {counted(len(self.cells), 'tensor')}>"
