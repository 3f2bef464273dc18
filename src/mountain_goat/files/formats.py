"""The table of formats, chosen by a path's suffix."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from mountain_goat.formats import BF16, F16, WRITABLE

from . import (
    csv_format,
    gguf_format,
    media_formats,
    npy_format,
    npz_format,
    safetensors_format,
    shards_format,
)
from .errors import ContentError, reporting
from .stored import Array, Catalogue


@dataclass(frozen=True)
class Format:
    catalogue: Callable[[IO[bytes]], Catalogue]
    write: Callable[[Path, dict[str, Array]], None]
    holds_trees: bool
    # False for text, where a single row or column can load as a vector, a single cell as a scalar,
    # and whole numbers as ints.
    records_types: bool = True


def _table(delimiter: str) -> Format:
    write = partial(csv_format.write, delimiter=delimiter)
    return Format(csv_format.catalogue, write, holds_trees=False, records_types=False)


_RARE_SOUNDS = (
    ".opus", ".oga", ".mp2", ".aiff", ".aif", ".aifc", ".caf", ".au", ".snd", ".w64", ".rf64",
    ".wavex", ".sph", ".nist", ".voc", ".avr", ".htk", ".svx", ".8svx", ".iff", ".mpc", ".paf",
    ".pvf", ".sds", ".sf", ".ircam", ".wve", ".xi",
)  # fmt: skip
"""The rest of what libsndfile reads. Messages do not list them."""
COMPRESSED_SOUNDS = ".flac", ".mp3", ".ogg", *_RARE_SOUNDS
SOUNDS = ".wav", *COMPRESSED_SOUNDS
PICTURES = ".png", ".jpg", ".jpeg"
FORMATS = {
    ".npy": Format(npy_format.catalogue, npy_format.write, holds_trees=False),
    ".csv": _table(","),
    ".tsv": _table("\t"),
    ".txt": _table(" "),
    ".npz": Format(npz_format.catalogue, npz_format.write, holds_trees=True),
    ".safetensors": Format(
        safetensors_format.catalogue, safetensors_format.write, holds_trees=True
    ),
    shards_format.SUFFIX: Format(shards_format.catalogue, shards_format.write, holds_trees=True),
    ".gguf": Format(gguf_format.catalogue, gguf_format.write, holds_trees=True),
    **dict.fromkeys(SOUNDS, Format(media_formats.sound, media_formats.write, True)),
    **dict.fromkeys(PICTURES, Format(media_formats.picture, media_formats.write, False)),
}

PICKLE_SUFFIXES = {".pt", ".pth", ".pkl", ".pickle", ".ckpt"}
_NARROW_HELD = {".gguf": WRITABLE, ".safetensors": (BF16, F16)}


def suffix_of(path: str) -> str:
    name = path.lower()
    is_index = name.endswith(shards_format.SUFFIX)
    return shards_format.SUFFIX if is_index else os.path.splitext(name)[1]


def family_of(path: str) -> str:
    """The suffix if `load` and `save` compile differently for it, or else empty."""
    suffix = suffix_of(path)
    return suffix if suffix in (".json", shards_format.SUFFIX, *_NARROW_HELD) else ""


def format_of(path: str, named: bool) -> Format:
    suffix = suffix_of(path)
    if suffix in PICKLE_SUFFIXES:
        raise ContentError(f"a {suffix} file is a pickle, which is never read; use .safetensors")
    if suffix not in FORMATS:
        problem = f"the suffix {suffix!r} is unknown" if suffix else "the name has no suffix"
        usual = (each for each in FORMATS if each not in _RARE_SOUNDS)
        raise ContentError(f"{problem}; the formats are {', '.join(usual)}")
    if named and not FORMATS[suffix].holds_trees:
        raise ContentError(f"a {suffix} file holds one tensor; for a tree use .safetensors or .npz")
    return FORMATS[suffix]


def can_hold(path: str, format_name: str) -> bool:
    """Whether saving to `path` keeps this narrow format."""
    return any(each.name == format_name for each in _NARROW_HELD.get(suffix_of(path), ()))


def check_format(path: str, named: bool, action: str = "use") -> None:
    """Raise unless the suffix is known and, if `named`, its format can hold a tree."""
    with reporting(action, path):
        format_of(path, named)
