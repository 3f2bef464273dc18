""".csv, .tsv and .txt: one matrix of reals. Any form that could be read two ways is an error."""

import os
from array import array
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from .csv_layout import find_table
from .csv_numbers import NumberReader, check_not_thousands
from .csv_rows import SAMPLE_SIZE, Row, split_rows
from .errors import ContentError, shape_text
from .stored import Array, Catalogue, StoredTensor

# Large tables are cached between the request for their shape and that for their values, since both
# need a full parse. Small ones are not: such a file can be rewritten without its stamp changing.
_parsed: dict[str, tuple[object, StoredTensor]] = {}
LARGE_BYTES = 1 << 20


def catalogue(stream: IO[bytes]) -> Catalogue:
    path, status = stream.name, os.fstat(stream.fileno())
    stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    known = _parsed.get(path)
    stored = known[1] if known and known[0] == stamp else _parse(path)
    if status.st_size >= LARGE_BYTES:
        _parsed[path] = stamp, stored
    return {"": lambda: stored}


def _open_text(path: str) -> IO[str]:
    # Numbers are ASCII, so a header in a legacy encoding may be garbled at no cost.
    return open(path, encoding="utf-8-sig", errors="replace")


def _parse(path: str, keep_index: bool = False) -> StoredTensor:
    with _open_text(path) as text:
        delimiter, rows = split_rows(text, is_csv=path.lower().endswith(".csv"))
        table = find_table(rows, delimiter, keep_index)
        reader = NumberReader(delimiter)
        sample = list(islice(table.rows, SAMPLE_SIZE))
        values = array("d", (value for row in sample for value in reader.read(row)))
        check_not_thousands(sample)
        data = b""
        if len(sample) == SAMPLE_SIZE and reader.mark and reader.mark != delimiter:
            data = _read_with_numpy(path, sample[0], table.width, delimiter, reader.mark)
        if not data.startswith(values.tobytes()):
            for row in table.rows:
                values.extend(reader.read(row))
            reader.finish()
            data = values.tobytes()

    def open_data() -> AbstractContextManager[IO[bytes]]:
        _parsed.pop(path, None)
        return nullcontext(BytesIO(data))

    height = len(data) // values.itemsize // table.width
    indexed = (height, table.width + table.index_width), partial(_parse, path, keep_index=True)
    return StoredTensor(
        np.dtype(np.float64),
        (height, table.width),
        open_data,
        notes=table.notes,
        indexed=indexed if sample[0].skipped else None,
    )


def _read_with_numpy(path: str, first: Row, width: int, delimiter: str, mark: str) -> bytes:
    """The fast path, through `np.loadtxt`. Empty if that fails, so that the error gets a row."""
    with _open_text(path) as text, suppress(ValueError):
        lines: Iterable[str] = islice(text, first.number - 1, None)
        if mark == ",":
            lines = (line.replace(".", "?").replace(",", ".") for line in lines)
        if width == 1:
            # NumPy skips an empty row, which here may be a missing value.
            lines = ("?" if line.isspace() else line for line in lines)
        matrix = np.loadtxt(
            lines,
            delimiter=None if delimiter == " " else delimiter,
            comments=None,
            converters=dict.fromkeys(range(first.skipped), len),
            ndmin=2,
        )
        return matrix[:, first.skipped :].tobytes()
    return b""


def write(path: Path, tensors: dict[str, Array], delimiter: str) -> None:
    tensor = tensors[""]
    if tensor.ndim > 2 or tensor.size == 0:
        limit = "has at most two axes" if tensor.ndim > 2 else "cannot record an empty shape"
        raise ContentError(
            f"a text file {limit}, and the tensor has shape {shape_text(tensor.shape)}; use .npy"
        )
    if tensor.dtype.kind == "b":
        tensor = tensor.astype(np.uint8)
    with path.open("w", encoding="ascii", newline="") as text:
        for row in tensor if tensor.ndim == 2 else tensor.reshape(-1, 1):
            # A NumPy scalar prints the fewest digits that tell it apart at its own width.
            text.write(delimiter.join(map(str, row)) + "\n")
