""".safetensors: a JSON header of names, types, shapes and offsets, then the data.

The library validates files, but does not fetch their data: it would hold a whole tensor in memory
even to give a slice of it, and it cannot hand 8-bit reals to NumPy. Nor does it write them: it
would go through a temporary file of its own, which a killed save would leave behind for good.
"""

import json
import math
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mountain_goat.formats import BF16, FORMATS, dtype_of, format_of

from .errors import ContentError, parsing, tensor_text
from .stored import Array, Catalogue, OpenAt, StoredTensor, data_at

METADATA = "__metadata__"
LENGTH_BYTES = 8

NUMPY_TYPES: dict[str, DTypeLike] = {
    "BOOL": "?",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    "C64": "<c8",
    "BF16": dtype_of(BF16.name),
}
BYTE_REALS = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def read_header(stream: IO[bytes]) -> tuple[int, dict[str, Any]]:
    from safetensors import safe_open

    # Opening checks that types, shapes and offsets agree and cover the file exactly.
    with parsing("the file"), safe_open(stream.name, framework="numpy"):
        length = int.from_bytes(stream.read(LENGTH_BYTES), "little")
        return length, json.loads(stream.read(length))


def catalogue(stream: IO[bytes], open_at: OpenAt | None = None) -> Catalogue:
    length, header = read_header(stream)
    return {
        name: partial(
            _stored, open_at or partial(data_at, stream), LENGTH_BYTES + length, name, fields
        )
        for name, fields in header.items()
        if name != METADATA
    }


def _stored(open_at: OpenAt, data_start: int, name: str, fields: dict[str, Any]) -> StoredTensor:
    with parsing("the file"):
        open_data = partial(open_at, data_start + fields["data_offsets"][0])
        return StoredTensor(_dtype(fields["dtype"], name), tuple(fields["shape"]), open_data)


def _dtype(code: str, name: str) -> np.dtype[Any]:
    if code in NUMPY_TYPES:
        return np.dtype(NUMPY_TYPES[code])
    if code not in BYTE_REALS:
        raise ContentError(
            f"{tensor_text(name)} has the unsupported type {code}; save it with 8 bits or more"
        )
    import ml_dtypes

    narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, BYTE_REALS[code]))
    return narrow


class Pending(NamedTuple):
    """A tensor that is made only as it is written."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    pieces: Callable[[], Iterable[Array]]


def write(path: Path, tensors: dict[str, Array]) -> None:
    write_pending(path, {n: Pending(x.dtype, x.shape, [x].copy) for n, x in tensors.items()})


def write_pending(path: Path, tensors: dict[str, Pending]) -> None:
    """Blocks are written under their format's name, which only a built program reads."""
    if METADATA in tensors:
        raise ContentError(f"the format reserves the name {METADATA!r}")
    codes = {name: name for name in FORMATS} | {name: code for code, name in BYTE_REALS.items()}
    codes |= {_name_of(np.dtype(dtype)): code for code, dtype in NUMPY_TYPES.items()}
    # The library's order, in which the widest come first so that all are aligned.
    names = sorted(
        tensors, key=lambda n: (-tensors[n].dtype.itemsize, tensors[n].dtype.kind == "f", n)
    )
    header, end = {}, 0
    for name in names:
        dtype, shape, _ = tensors[name]
        span = end, (end := end + dtype.itemsize * math.prod(shape))
        header[name] = {"dtype": codes[_name_of(dtype)], "shape": shape, "data_offsets": span}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % LENGTH_BYTES)
    with path.open("wb") as stream:
        stream.write(len(text).to_bytes(LENGTH_BYTES, "little") + text)
        pieces = (piece for name in names for piece in tensors[name].pieces())
        stream.writelines(piece.reshape(-1).view(np.uint8).data for piece in pieces)


def _name_of(dtype: np.dtype[Any]) -> str:
    return (format_of(dtype) or dtype).name
