"""Tensors in files: .npy, .npz, .safetensors, .csv and raw bytes.

Whatever a file holds and however the system fails, the only exception raised is `FileError`
(`replacing` alone lets `OSError` through). Nothing here imports the rest of the project.
"""

from .atomic import replacing
from .errors import FileError
from .formats import check_format
from .raw_bytes import byte_count, read_bytes_into
from .reading import Entry, describe, read_into
from .writing import write

__all__ = [
    "Entry",
    "FileError",
    "byte_count",
    "check_format",
    "describe",
    "read_bytes_into",
    "read_into",
    "replacing",
    "write",
]
