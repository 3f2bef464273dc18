"""Values that stay in compiled memory from one call to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from mountain_goat import formats
from mountain_goat.diagnostics import UsageError, counted
from mountain_goat.elaborate.values import leaves, map_leaves
from mountain_goat.ir.types import Array, Element, Narrowness
from mountain_goat.runtime.dlpack import CudaArray

_turns = threading.Condition()
_CHANGING = -1


class Home(NamedTuple):
    """How a module's code wants its tensors."""

    real: Element
    is_gpu: bool
    band: int
    """Of quantised tensors. Zero for the interpreter, to which all tensors are wide."""


class Cell:
    """One tensor of a `Kept`. Any number of calls may read it at once, or one may change it."""

    __slots__ = ("copies", "is_spoilt", "narrow", "shape", "users")

    def __init__(
        self,
        memory: Array | CudaArray,
        home: Home | None,
        shape: tuple[int, ...],
        narrow: Narrowness | None,
    ) -> None:
        self.copies = {home: memory}
        """The first is the original. Modules of another precision or device get their own."""
        self.shape, self.narrow = shape, narrow
        self.users, self.is_spoilt = 0, False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of its NumPy copy."""
        home, memory = next(iter(self.copies.items()))
        return np.dtype(home.real if home else np.float32) if self.narrow else memory.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        home, memory = next(iter(self.copies.items()))
        array = np.asarray(memory)
        if self.narrow and (home is None or home.band):
            format = self.narrow.format
            if format.coding and home:
                array = formats.unbanded(array, format._replace(band=home.band))
            array = formats.widened(array).ravel()[: np.prod(self.shape, dtype=int)]
        return np.array(array.reshape(self.shape), dtype or self.dtype, order="C")

    def __int__(self) -> int:
        return int(np.asarray(self))

    def copy_for(self, home: Home) -> Array | CudaArray:
        array = np.asarray(self)
        array = array.astype(
            {"b": bool, "i": np.int64, "u": np.int64}.get(array.dtype.kind, home.real)
        )
        if self.narrow and home.band:
            if self.narrow.format.coding:
                return self._blocks_for(home)
            array = formats.narrowed(array, self.narrow.format)
        return CudaArray.holding(array) if home.is_gpu else array

    def _blocks_for(self, home: Home) -> Array | CudaArray:
        first, memory = next(iter(self.copies.items()))
        if first is None or (first.is_gpu, first.band) != (home.is_gpu, home.band):
            raise UsageError(
                "this Kept is quantised for a module with another device or other settings",
                "make it with a def of this module, or pass kept.get()",
            )
        return memory if home.is_gpu else np.array(memory)


@contextmanager
def borrowed(
    arguments: Sequence[Any], lent: Sequence[int], home: Home | None
) -> Iterator[list[Any]]:
    """Wait for the cells among the arguments, of which those at the positions `lent` will change.
    Gives the arguments with each cell's memory in its place, if there is a `home` for that."""
    changing = {arguments[index] for index in lent}
    if len(changing) < len(lent):
        raise UsageError("the same Kept is given to two var parameters", "make another with keep")
    read = {x for x in arguments if type(x) is Cell} - changing
    with _turns:
        _turns.wait_for(
            lambda: all(x.users == 0 for x in changing) and all(x.users != _CHANGING for x in read)
        )
        if any(cell.is_spoilt for cell in (*changing, *read)):
            raise UsageError(
                "a call that was changing this Kept failed, so it may be half changed",
                "make it again, or go back to a copy from kept.get()",
            )
        for cell in read:
            cell.users += 1
        for cell in changing:
            cell.users = _CHANGING
    try:
        given = [_memory(x, home) if home and type(x) is Cell else x for x in arguments]
        if home and changing:
            # An ordinary argument keeps the value that it was read with.
            for index in {
                i for i, x in enumerate(arguments) if type(x) is Cell and x in changing
            } - {*lent}:
                given[index] = arguments[index].copy_for(home)
            for cell in changing:
                cell.copies, cell.is_spoilt = {home: cell.copies[home]}, True
        yield given
        for cell in changing:
            cell.is_spoilt = False
    finally:
        with _turns:
            for cell in read:
                cell.users -= 1
            for cell in changing:
                cell.users = 0
            _turns.notify_all()


def _memory(cell: Cell, home: Home) -> Array | CudaArray:
    memory = cell.copies.get(home)
    return cell.copies.setdefault(home, cell.copy_for(home)) if memory is None else memory


class Kept:
    """A value in compiled memory, in its own formats and on its device. Give it to a def in place
    of that value. The items and fields of a kept tuple or record are `Kept`s in the same memory."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self.cells: list[Any] = [x for x in leaves(value) if isinstance(x, Cell)]
        self._flags = [x for x in self.cells if not x.shape and x.dtype.kind == "b"]
        self._forms: dict[tuple[bool, ...], tuple[Hashable, list[Any]]] = {}

    def get(self) -> Any:
        """Its value, as NumPy copies."""
        with borrowed(self.cells, (), None):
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

    def __repr__(self) -> str:
        return f"<Mountain Goat Kept of {counted(len(self.cells), 'tensor')}>"
