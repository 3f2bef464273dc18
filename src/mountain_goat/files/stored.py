"""A tensor as it lies in a file, and the copy from there into an array.

Data is read in blocks and never mapped, so filling an array costs one block of extra memory.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from io import BufferedIOBase
from typing import IO, Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from mountain_goat.formats import format_of, widened

from .errors import ContentError, LabelsError, tensor_text

Array = NDArray[Any]
NumberKind = Literal["real", "int", "bool"]

# Small enough for a block to stay in cache between its read and its conversion.
BLOCK_BYTES = 1 << 19


@dataclass(frozen=True)
class StoredTensor:
    dtype: np.dtype[Any]
    # As in an array of this dtype, the last axis counts blocks.
    shape: tuple[int, ...]
    open_data: Callable[[], AbstractContextManager[IO[bytes]]]
    fortran_order: bool = False
    # What the reader assumed, and the user should hear of.
    notes: tuple[str, ...] = ()
    # The shape of a table with the index columns that were left out, and that table.
    indexed: tuple[tuple[int, ...], Callable[[], "StoredTensor"]] | None = None


OpenAt = Callable[[int], AbstractContextManager[IO[bytes]]]

# Each tensor is looked at on demand, so one that nobody asks for cannot cause an error.
Catalogue = dict[str, Callable[[], StoredTensor]]


def kind_of(dtype: np.dtype[Any], name: str) -> NumberKind:
    if dtype.kind == "b":
        return "bool"
    if dtype.kind in "iu":
        return "int"
    # NumPy files most of the narrow reals of ml_dtypes under the kind "V", so go by name too.
    if dtype.kind == "f" or dtype.name.startswith("float") or format_of(dtype):
        return "real"
    if dtype.hasobject:
        raise LabelsError(f"{tensor_text(name)} holds pickled objects, which are never read")
    element = "string" if dtype.kind in "SU" else dtype.name
    error = LabelsError if dtype.kind in "SUM" else ContentError
    raise error(f"{tensor_text(name)} holds {element} values, not reals, ints or bools")


def shape_in_elements(tensor: Array | StoredTensor) -> tuple[int, ...]:
    narrow, shape = format_of(tensor.dtype), tensor.shape
    return (*shape[:-1], shape[-1] * narrow.block) if narrow and shape else shape


def data_at(stream: IO[bytes], offset: int) -> AbstractContextManager[IO[bytes]]:
    """An `open_data` that seeks in a shared stream, and leaves it open afterwards."""
    stream.seek(offset)
    return nullcontext(stream)


def fill(target: Array, stored: StoredTensor, name: str) -> None:
    """Convert the stored elements into `target`, which has as many."""
    count = math.prod(stored.shape)
    narrow = format_of(stored.dtype) if stored.dtype != target.dtype else None
    spread = narrow.block if narrow else 1
    step = BLOCK_BYTES // max(stored.dtype.itemsize, spread)
    elements = target.reshape(-1)
    destination = target.T.flat if stored.fortran_order else elements
    # A stored bool may be any byte, while compiled code counts on 0 or 1.
    is_bool = stored.dtype.kind == "b"
    is_direct = stored.dtype == target.dtype and not stored.fortran_order and not is_bool
    may_wrap = target.dtype.kind == "i" and stored.dtype.kind == "u"
    must_be_whole = target.dtype.kind in "biu" and stored.dtype.kind == "f"
    buffer = np.empty(min(step, count), np.uint8 if is_bool else stored.dtype)
    # Narrowing a huge real gives infinity, as it does in arithmetic, without NumPy's warning.
    with stored.open_data() as stream, np.errstate(all="ignore"):
        for start in range(0, count, step):
            stop = min(start + step, count)
            block = elements[start:stop] if is_direct else buffer[: stop - start]
            if cast(BufferedIOBase, stream).readinto(block.view(np.uint8).data) != block.nbytes:
                raise ContentError("the file is cut short")
            if may_wrap and block.max() > np.iinfo(target.dtype).max:
                raise ContentError(f"{tensor_text(name)} holds {block.max()}, too large for an int")
            if must_be_whole:
                _check_whole(block, target.dtype, name)
            if narrow:
                destination[start * spread : stop * spread] = widened(block)
            elif not is_direct:
                destination[start:stop] = block != 0 if is_bool else block


def _check_whole(reals: Array, dtype: np.dtype[Any], name: str) -> None:
    # From 2^53 on, a real may not be the number that was written.
    wrong = reals[(reals != reals.astype(dtype)) | (abs(reals) >= 2**53)]
    if wrong.size:
        raise ContentError(
            f"{tensor_text(name)} holds {wrong[0]}, but the program expects {kind_of(dtype, name)}s"
        )
