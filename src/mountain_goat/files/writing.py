"""Saving tensors, in any format."""

import numpy as np

from mountain_goat import formats

from . import hub, json_format
from .atomic import replacing
from .errors import ContentError, reporting
from .formats import can_hold, format_of
from .regular import expanded
from .stored import Array, kind_of


def write(path: str, tensors: dict[str, Array]) -> None:
    """Replace the file atomically. A lone tensor, as opposed to a tree, has the name ""."""
    with reporting("write", path):
        destination = _destination(path)
        is_json = json_format.JSON_TEXT in tensors
        writer = json_format.write if is_json else format_of(path, list(tensors) != [""]).write
        # The writers take an array's memory as it lies, without regard to strides.
        dense = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
        for name, tensor in dense.items():
            kind_of(tensor.dtype, name)
            if (narrow := formats.format_of(tensor.dtype)) and not can_hold(path, narrow.name):
                dense[name] = formats.widened(tensor)
        with replacing(destination) as temporary:
            writer(temporary, dense)


def write_bytes(path: str, content: bytes) -> None:
    with reporting("write", path), replacing(_destination(path)) as temporary:
        temporary.write_bytes(content)


def _destination(path: str) -> str:
    if path.startswith(hub.SCHEME):
        raise ContentError("files on the hub are only read")
    return expanded(path)
