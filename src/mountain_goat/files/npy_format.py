"""NumPy's .npy: a header and one array. The members of an .npz are the same."""

import io
import math
import warnings
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as numpy_format

from mountain_goat.formats import BF16, dtype_of

from .errors import ContentError, parsing, shape_text, tensor_text
from .regular import size_of
from .stored import Array, Catalogue, OpenAt, StoredTensor, data_at, kind_of

# Version 3 differs from 2 only in allowing UTF-8, which no header of a numeric array needs.
HEADER_READERS = {
    (1, 0): numpy_format.read_array_header_1_0,
    (2, 0): numpy_format.read_array_header_2_0,
    (3, 0): numpy_format.read_array_header_2_0,
}
_LONGEST_HEADER = 10_240
"""NumPy refuses a longer one, but only after it has made room for all that the file claims."""


def catalogue(stream: IO[bytes]) -> Catalogue:
    return {"": partial(read_header, partial(data_at, stream), size_of(stream), "")}


def read_header(open_at: OpenAt, size: int, name: str) -> StoredTensor:
    """Describe the array in `size` bytes, which `open_at` reads from a given offset."""
    subject = tensor_text(name) if name else "the file"
    # NumPy warns of headers that Python 2 wrote, and then reads them correctly.
    with open_at(0) as stream, parsing(subject), warnings.catch_warnings(action="ignore"):
        version = numpy_format.read_magic(head := io.BytesIO(stream.read(_LONGEST_HEADER)))
        if version not in HEADER_READERS:
            raise ValueError(f"unknown .npy version {version}")
        shape, fortran_order, dtype = HEADER_READERS[version](head)
        if not all(type(length) is int and 0 <= length < 2**63 for length in shape):
            raise ValueError("its shape is impossible")
        offset = head.tell()
    # The format has no code for bfloat16, so NumPy records it as two opaque bytes.
    if dtype == np.dtype("V2"):
        dtype = dtype_of(BF16.name)
    # A pickle's length has nothing to do with its shape, so refuse it before comparing them.
    kind_of(dtype, name)
    needed = math.prod(shape) * dtype.itemsize
    if needed != size - offset:
        problem = "is cut short" if needed > size - offset else "goes on past its end"
        raise ContentError(
            f"{subject} {problem}: {size - offset} bytes follow a header "
            f"that promises {dtype.name} of shape {shape_text(shape)}"
        )
    return StoredTensor(dtype, shape, partial(open_at, offset), fortran_order)


def write(path: Path, tensors: dict[str, Array]) -> None:
    with path.open("wb") as stream:
        write_array(stream, tensors[""])


def write_array(stream: IO[bytes], tensor: Array) -> None:
    # NumPy's own writer reports a full disk as a count of items, without the cause.
    numpy_format.write_array_header_1_0(stream, numpy_format.header_data_from_array_1_0(tensor))
    stream.write(tensor.reshape(-1).view(np.uint8).data)
