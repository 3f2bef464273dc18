""".gguf: typed metadata, a table of tensors with their last axis first, and then aligned data."""

import math
import struct
from collections import deque
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mountain_goat.formats import FORMATS, dtype_of, format_of

from .errors import ContentError, parsing, reporting, tensor_text
from .regular import open_at, open_regular, size_of, version_of
from .split_names import later_parts
from .stored import Array, Catalogue, OpenAt, StoredTensor, data_at, shape_in_elements

MAGIC, ALIGNMENT, STRING, ARRAY = b"GGUF", 32, 8, 9
NUMBERS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd"))
# Tensors are saved in this order of types, as built programs save them.
TYPES = {
    27: "int64", 28: "float64", 0: "float32", 30: "bf16", 1: "f16", 8: "q8_0", 2: "q4_0",
    3: "q4_1", 6: "q5_0", 7: "q5_1", 12: "q4_k", 13: "q5_k", 14: "q6_k",
    10: "q2_k", 11: "q3_k", 20: "iq4_nl", 23: "iq4_xs", 39: "mxfp4",
    24: "int8", 25: "int16", 26: "int32",
}  # fmt: skip

# These bound the memory that a lying header can take. `runtime/c/gguf.c` has the same.
MOST_HEADER_BYTES, MOST_ENTRIES, MOST_ITEMS, MOST_DEPTH, MOST_AXES = 1 << 26, 1 << 16, 1 << 22, 8, 4
SHORT_ARRAY, _WINDOW = 1024, 1 << 16


class Header(NamedTuple):
    data: bytes
    file_size: int
    metadata: dict[str, Any]
    tensors: dict[str, tuple[int, tuple[int, ...], int]]
    """The type, shape in elements and place in the file of each."""
    kinds: dict[str, tuple[int, ...]]
    """The type of each key of the metadata, and of an array's items."""


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


class _Reader:
    """Arrays of more than `longest` items are skipped, and read as None."""

    def __init__(self, stream: IO[bytes], longest: int) -> None:
        self.stream, self.longest, self.data, self.at = stream, longest, bytearray(), 0
        self.size = size_of(stream)

    def skip(self, count: int) -> None:
        self.at += count
        if self.at > len(self.data):
            _require(self.at <= self.size, "its header is cut short")
            _require(self.at <= MOST_HEADER_BYTES, "its header is too large")
            self.data += self.stream.read(self.at - len(self.data) + (1 << 18))

    def numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        start = self.at
        self.skip(count * struct.calcsize(code))
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def string(self, errors: str = "strict") -> str:
        self.skip(8)
        start = self.at
        self.skip(int.from_bytes(self.data[start - 8 : start], "little"))
        return self.data[start : self.at].decode(errors=errors)

    def skip_strings(self, count: int) -> None:
        """A vocabulary delays each start, so a window of strings is skipped at once. Their lengths
        are guessed to be wherever seven zeros follow a byte, for as long as the guesses link up."""
        while count:
            start = self.at
            self.skip(min(_WINDOW, self.size - start, MOST_HEADER_BYTES - start))
            window = np.frombuffer(self.data[start : self.at], np.uint8)
            pairs = window[1:-1] | window[2:]
            zeros = (pairs[:-5] | pairs[2:-3] | pairs[4:-1] | pairs[5:]) == 0
            guesses = np.flatnonzero(zeros & (window[:-7] != 0))[: count - 1]
            ends = np.concatenate(([0], guesses + 8 + window[guesses]))
            linked = int(np.argmin(np.append(guesses == ends[:-1], False)))
            self.at, count = start + int(ends[linked]), count - linked
            for _ in range(singly := min(count, 32)):
                self.skip(self.numbers("Q")[0])
            count -= singly

    def value(self, kind: int, depth: int = 0) -> Any:
        _require(kind <= max(NUMBERS), "its metadata has an unknown type")
        if kind != ARRAY:
            return (
                self.string("surrogateescape") if kind == STRING else self.numbers(NUMBERS[kind])[0]
            )
        (kind,), (count,) = self.numbers("I"), self.numbers("Q")
        _require(count <= MOST_ITEMS and depth < MOST_DEPTH, "its header is too large")
        keep = count <= self.longest
        if kind in NUMBERS and not keep:
            return self.skip(count * struct.calcsize(NUMBERS[kind]))
        if kind in NUMBERS:
            return list(self.numbers(NUMBERS[kind], count))
        if kind == STRING and not keep:
            return self.skip_strings(count)
        items = [self.value(kind, depth + 1) for _ in range(count)]
        return items if keep else None


def _parse(reader: _Reader) -> Header:
    _require(reader.numbers("s", 4)[0] == MAGIC, "it does not start as a .gguf file does")
    _require(reader.numbers("I")[0] in (2, 3), "it is not of version 2 or 3, little-endian")
    tensor_count, key_count = reader.numbers("Q", 2)
    _require(max(tensor_count, key_count) <= MOST_ENTRIES, "its header is too large")
    metadata: dict[str, Any] = {}
    kinds = {}
    for _ in range(key_count):
        key, at = reader.string(), reader.at
        _require(key not in metadata, f"its metadata has {key!r} twice")
        metadata[key] = reader.value(kind := reader.numbers("I")[0])
        kinds[key] = struct.unpack_from("<II" if kind == ARRAY else "<I", reader.data, at)
    alignment = metadata.get("general.alignment", ALIGNMENT)
    _require(type(alignment) is int and alignment > 0, "its alignment is impossible")
    table = []
    for _ in range(tensor_count):
        name, (rank,) = reader.string(), reader.numbers("I")
        _require(rank <= MOST_AXES, "a tensor's shape is impossible")
        shape, (code,) = reader.numbers("Q", rank)[::-1], reader.numbers("I")
        table.append((reader.numbers("Q")[0], all(shape), name, code, shape))
    tensors, start, end = {}, reader.at + -reader.at % alignment, 0
    for offset, _, name, code, shape in sorted(table):
        _require(name not in tensors, "two tensors have one name")
        _require(offset >= end and offset % alignment == 0, "its tensors overlap or are misaligned")
        size = (
            math.prod(_in_blocks(code, shape)) * dtype_of(TYPES[code]).itemsize
            if code in TYPES
            else 0
        )
        tensors[name], end = (code, shape, start + offset), offset + size
        if start + end > reader.size:
            raise ContentError("the file is cut short")
    metadata = {key: value for key, value in metadata.items() if value is not None}
    data = bytes(memoryview(reader.data)[: reader.at])
    return Header(data, reader.size, metadata, tensors, kinds)


def _in_blocks(code: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    block = FORMATS[TYPES[code]].block if TYPES[code] in FORMATS else 1
    _require(math.prod(shape[-1:]) % block == 0, "a tensor's shape is impossible")
    return shape[:-1] + tuple(size // block for size in shape[-1:])


def _read(stream: IO[bytes], longest: int = SHORT_ARRAY) -> Header:
    with parsing("the file"):
        return _parse(_Reader(stream, longest))


_recent: deque[Header] = deque(maxlen=4)


def header(stream: IO[bytes]) -> Header:
    """The header without its long arrays. Recent ones are cached, since parsing is slow."""
    for known in list(_recent):
        if known.file_size == size_of(stream) and stream.read(len(known.data)) == known.data:
            return known
        stream.seek(0)
    _recent.appendleft(parsed := _read(stream))
    return parsed


def metadata(stream: IO[bytes], whole: bool = False) -> dict[str, Any]:
    """With its long arrays, if `whole`."""
    return _first(_read(stream, MOST_ITEMS) if whole else header(stream)).metadata


def _first(found: Header) -> Header:
    if found.metadata.get("split.no"):
        raise ContentError("it is a later part of a split file; name the first")
    return found


def catalogue(stream: IO[bytes]) -> Catalogue:
    first, paths = _first(header(stream)), later_parts(stream.name)
    tensors = _tensors(first, partial(data_at, stream))
    count, total = first.metadata.get("split.count", 0), first.metadata.get("split.tensors.count")
    if count in (0, 1):
        return tensors
    if count != len(paths) + 1:
        ending = f"-00001-of-{count!s:0>5}.gguf"
        raise ContentError(f"it is the first of {count} parts, so its name must end in {ending}")
    for number, path in enumerate(paths, 1):
        with reporting("read the part", path), open_regular(path) as part:
            found = _read(part)
            place = [found.metadata.get(f"split.{x}") for x in ("no", "count", "tensors.count")]
            if place != [number, count, total] or tensors.keys() & found.tensors:
                raise ContentError(f"it is not part {number + 1} of the same split")
            tensors |= _tensors(found, partial(open_at, path, version_of(part)))
    if len(tensors) != total:
        raise ContentError(f"its parts hold {len(tensors)} tensors, and should hold {total}")
    return tensors


def _tensors(found: Header, open_from: OpenAt) -> Catalogue:
    def stored(name: str, code: int, shape: tuple[int, ...], offset: int) -> StoredTensor:
        if code not in TYPES:
            known = ", ".join(x.name.upper() for x in FORMATS.values() if x.coding)
            raise ContentError(
                f"{tensor_text(name)} has the unsupported GGUF type {code}; the block formats "
                f"that can be read are {known}"
            )
        open_data = partial(open_from, offset)
        return StoredTensor(dtype_of(TYPES[code]), _in_blocks(code, shape), open_data)

    return {name: partial(stored, name, *row) for name, row in found.tensors.items()}


def write(path: Path, tensors: dict[str, Array]) -> None:
    codes, rows = {element: code for code, element in TYPES.items()}, []
    for name, tensor in tensors.items():
        element = (format_of(tensor.dtype) or tensor.dtype).name
        if element not in codes or tensor.ndim > MOST_AXES or len(name.encode()) > 63:
            raise ContentError(
                f"{tensor_text(name)} does not fit a .gguf file, which holds reals and ints of "
                "up to 4 axes, under names of up to 63 bytes; use .safetensors"
            )
        rows.append((list(codes).index(element), name, codes[element]))
    rows.sort()
    table, offset = bytearray(MAGIC + struct.pack("<IQQ", 3, len(rows), 0)), 0
    for _, name, code in rows:
        tensor = tensors[name]
        sizes = shape_in_elements(tensor)[::-1]
        table += struct.pack("<Q", len(name.encode())) + name.encode()
        table += struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, code, offset)
        offset += tensor.nbytes + -tensor.nbytes % ALIGNMENT
    with path.open("wb") as stream:
        for part in (
            memoryview(table),
            *(tensors[name].reshape(-1).view("u1").data for _, name, _ in rows),
        ):
            stream.writelines((part, bytes(-len(part) % ALIGNMENT)))
