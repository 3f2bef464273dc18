"""Listing a file's tensors, and filling arrays from them, in any format."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mountain_goat import formats

from . import gguf_format, media_formats, safetensors_format, sound_reading
from .errors import ContentError, LabelsError, reporting, shape_text, tensor_text
from .formats import PICTURES, SOUNDS, Format, format_of, suffix_of
from .regular import open_regular, open_unchanging
from .stored import Array, Catalogue, NumberKind, StoredTensor, fill, kind_of, shape_in_elements

# A kind may fill a target of its own kind or of a later one.
WIDENING: tuple[NumberKind, ...] = ("bool", "int", "real")

# NumPy's limits for an array of eight-byte elements.
MOST_AXES = 64
MOST_ELEMENTS = 2**60 - 1


@dataclass(frozen=True)
class Entry:
    kind: NumberKind
    shape: tuple[int, ...]
    """In elements."""
    format: str = ""
    """The narrow format that it is stored in, if any."""
    dtype: np.dtype[Any] | None = field(default=None, compare=False, repr=False)


def describe(path: str) -> dict[str, Entry]:
    """The file's tensors by dotted name, sorted with `h.2` before `h.10`. A lone one is ""."""
    with reporting("read", path):
        file_format = format_of(path, named=False)
        with open_regular(path) as stream:
            catalogue = file_format.catalogue(stream)
            names, entries = _in_order(catalogue), {}
            for name in names:
                with suppress(LabelsError):
                    entries[name] = _entry(catalogue[name](), name)
            # Labels with no numbers beside them are an error after all.
            return entries or {name: _entry(catalogue[name](), name) for name in names}


@contextmanager
def opened(path: str) -> Iterator[Catalogue]:
    """The file's tensors, to read one at a time."""
    with reporting("read", path), open_unchanging(path) as stream:
        yield format_of(path, named=False).catalogue(stream)


def layout(path: str) -> str:
    """What compiled code assumes about a file. The compile cache compares it between runs."""
    suffix = suffix_of(path)
    return suffix if suffix in SOUNDS + PICTURES else repr(describe(path))


def measures(path: str) -> dict[str, int]:
    """The sizes of a sound or a picture."""
    if suffix_of(path) in PICTURES:
        return dict(zip(("height", "width"), describe(path)[""].shape))
    with reporting("read", path), open_regular(path) as stream:
        catalogue, rate = media_formats.sound(stream), np.empty((), np.int64)
        fill(rate, catalogue["rate"](), "rate")
        return dict(zip(("frames", "channels"), catalogue["samples"]().shape), rate=int(rate))


def read_sound(path: str) -> tuple[Array, int]:
    """The samples by frame and channel, and the rate. The contents tell the format."""
    with reporting("read", path), open_unchanging(path) as stream:
        rate, stored = sound_reading.opened(stream)
        fill(samples := np.empty(stored.shape, np.float32), stored, "samples")
        return samples, rate


def metadata(path: str) -> dict[str, Any]:
    """By dotted key, without arrays of more than `gguf_format.SHORT_ARRAY` items."""
    with reporting("read", path), open_unchanging(path) as stream:
        if suffix_of(path) == ".gguf":
            return gguf_format.metadata(stream)
        if suffix_of(path) != ".safetensors":
            raise ContentError("only .gguf and .safetensors files have metadata")
        return safetensors_format.read_header(stream)[1].get(safetensors_format.METADATA) or {}


def gguf_metadata(path: str) -> dict[str, Any]:
    """By dotted key, with every array as a list. Bytes that are not UTF-8 become surrogates."""
    with reporting("read", path), open_unchanging(path) as stream:
        return gguf_format.metadata(stream, whole=True)


def read_into(path: str, targets: dict[str, Array]) -> list[str]:
    """Fill C-contiguous arrays from the tensors of the same names, ignoring any others.

    Names, shapes and recorded kinds are all checked before the first array is touched.
    Gives notes for the user on whatever had to be assumed.
    """
    assert all(target.flags.c_contiguous for target in targets.values())
    with reporting("read", path):
        file_format = format_of(path, named=any(targets))
        with open_unchanging(path) as stream:
            catalogue = file_format.catalogue(stream)
            sources = {}
            for name, target in targets.items():
                if name not in catalogue:
                    raise ContentError(_missing(name, catalogue, targets))
                sources[name] = catalogue[name]()
                indexed = sources[name].indexed
                if indexed and target.shape in _shapes(indexed[0], file_format):
                    sources[name] = indexed[1]()
                _check_fit(_entry(sources[name], name), target, name, file_format)
            for name, target in targets.items():
                fill(target, sources[name], name)
    return [f"in {path!r}, {note}" for source in sources.values() for note in source.notes]


def _in_order(names: Iterable[str]) -> list[str]:
    def padded(name: str) -> tuple[str, str]:
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name

    return sorted(names, key=padded)


def _entry(stored: StoredTensor, name: str) -> Entry:
    # The file's length bounds most shapes, but one axis of 0 lets the others claim anything.
    shape, narrow = shape_in_elements(stored), formats.format_of(stored.dtype)
    if len(shape) > MOST_AXES or math.prod(filter(None, shape)) > MOST_ELEMENTS:
        raise ContentError(f"{tensor_text(name)} claims the impossible shape {shape_text(shape)}")
    return Entry(kind_of(stored.dtype, name), shape, narrow.name if narrow else "", stored.dtype)


def _shapes(shape: tuple[int, ...], file_format: Format) -> set[tuple[int, ...]]:
    """The shapes of target that a tensor of this stored shape can load into."""
    if file_format.records_types or 1 not in shape:
        return {shape}
    count = math.prod(shape)
    return {shape, (count,), ()} if count == 1 else {shape, (count,)}


def _check_fit(entry: Entry, target: Array, name: str, file_format: Format) -> None:
    shape, narrow = shape_in_elements(target), formats.format_of(target.dtype)
    if narrow and narrow.name != entry.format:
        raise ContentError(
            f"{tensor_text(name)} is not {narrow.name} in the file, "
            "as it was when the program was compiled"
        )
    if shape not in _shapes(entry.shape, file_format):
        raise ContentError(
            f"{tensor_text(name)} has shape {shape_text(entry.shape)} in the file, "
            f"but the program expects {shape_text(shape)}"
        )
    expected = kind_of(target.dtype, name)
    if file_format.records_types and WIDENING.index(entry.kind) > WIDENING.index(expected):
        raise ContentError(
            f"{tensor_text(name)} holds {entry.kind}s in the file, "
            f"but the program expects {expected}s"
        )


def _missing(name: str, catalogue: Catalogue, wanted: Iterable[str]) -> str:
    from difflib import get_close_matches

    names = _in_order(catalogue)
    if names == [""]:
        return f"it holds one unnamed tensor, not a tree with {name!r}"
    listing = ", ".join(map(repr, names[:6])) + (", ..." if len(names) > 6 else "")
    if not name:
        return f"it holds a tree ({listing or 'empty'}), but the program expects one tensor"
    # Do not suggest a name that the program also asks for.
    spare = _in_order(set(names).difference(wanted))
    prefixed = [other for other in spare if other.endswith(f".{name}")]
    if guesses := prefixed or get_close_matches(name, spare, n=1):
        return f"it has no tensor {name!r}; did you mean {guesses[0]!r}?"
    return f"it has no tensor {name!r}; it holds {listing or 'none'}"
