"""Tensors in files: .npy, .npz, .safetensors, .gguf, tables of text, sounds, pictures and bytes.

Whatever a file holds and however the system fails, the only exception raised is `FileError`
(`replacing` alone lets `OSError` through, and a missing library is a `UsageError`).
"""

from .atomic import replacing
from .errors import FileError, visible
from .formats import (
    COMPRESSED_SOUNDS,
    PICTURES,
    SOUNDS,
    can_hold,
    check_format,
    family_of,
    suffix_of,
)
from .json_format import HOLE, JSON_TEXT, part_of_json, read_json
from .raw_bytes import byte_count, read_bytes_into
from .reading import (
    Entry,
    describe,
    gguf_metadata,
    layout,
    measures,
    metadata,
    opened,
    read_into,
    read_sound,
)
from .regular import expanded, fetched, stamp, stand_ins
from .split_names import later_parts
from .writing import write, write_bytes

__all__ = [
    "COMPRESSED_SOUNDS",
    "HOLE",
    "JSON_TEXT",
    "PICTURES",
    "SOUNDS",
    "Entry",
    "FileError",
    "byte_count",
    "can_hold",
    "check_format",
    "describe",
    "expanded",
    "family_of",
    "fetched",
    "gguf_metadata",
    "later_parts",
    "layout",
    "measures",
    "metadata",
    "opened",
    "part_of_json",
    "read_bytes_into",
    "read_into",
    "read_json",
    "read_sound",
    "replacing",
    "stamp",
    "stand_ins",
    "suffix_of",
    "visible",
    "write",
    "write_bytes",
]
