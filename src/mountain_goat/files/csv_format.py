""".csv: one matrix of reals. Any form that could be read two ways is an error."""

from array import array
from contextlib import nullcontext
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO

import numpy as np

from .csv_layout import find_table
from .csv_numbers import NumberReader
from .csv_rows import split_rows
from .errors import ContentError, shape_text
from .stored import Array, Catalogue, StoredTensor


def catalogue(stream: IO[bytes]) -> Catalogue:
    # Numbers are ASCII, so a header in a legacy encoding may be garbled at no cost.
    with TextIOWrapper(stream, encoding="utf-8-sig", errors="replace", newline="") as text:
        delimiter, rows = split_rows(text)
        width, rows = find_table(rows, delimiter)
        reader = NumberReader(delimiter)
        values = array("d")
        for row in rows:
            values.extend(reader.read(row))
        reader.finish()
    shape = (len(values) // width, width)
    stored = StoredTensor(np.dtype(np.float64), shape, lambda: nullcontext(BytesIO(values)))
    return {"": lambda: stored}


def write(path: Path, tensors: dict[str, Array]) -> None:
    tensor = tensors[""]
    if tensor.ndim > 2 or tensor.size == 0:
        limit = "has at most two axes" if tensor.ndim > 2 else "cannot record an empty shape"
        raise ContentError(
            f"a .csv file {limit}, and the tensor has shape {shape_text(tensor.shape)}; use .npy"
        )
    if tensor.dtype.kind == "b":
        tensor = tensor.astype(np.uint8)
    with path.open("w", encoding="ascii", newline="") as text:
        for row in tensor if tensor.ndim == 2 else tensor.reshape(-1, 1):
            # A NumPy scalar prints the fewest digits that tell it apart at its own width.
            text.write(",".join(map(str, row)) + "\n")
