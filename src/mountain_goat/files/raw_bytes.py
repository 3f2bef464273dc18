"""Any file as a vector of ints, one for each byte."""

from functools import partial

import numpy as np

from .errors import ContentError, reporting
from .regular import open_regular, open_unchanging, size_of
from .stored import Array, StoredTensor, data_at, fill


def byte_count(path: str) -> int:
    with reporting("read", path), open_regular(path) as stream:
        return size_of(stream)


def read_bytes_into(path: str, target: Array) -> None:
    """Fill a C-contiguous int array that has exactly as many elements as the file has bytes."""
    with reporting("read", path), open_unchanging(path) as stream:
        size = size_of(stream)
        if size != target.size:
            raise ContentError(f"it has {size} bytes, but the program expects {target.size}")
        fill(target, StoredTensor(np.dtype(np.uint8), (size,), partial(data_at, stream, 0)), "")
