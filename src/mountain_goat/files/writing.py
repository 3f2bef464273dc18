"""Saving tensors, in any format."""

import numpy as np

from mountain_goat import formats

from .atomic import replacing
from .errors import reporting
from .formats import can_hold, format_of
from .regular import expanded
from .stored import Array, kind_of


def write(path: str, tensors: dict[str, Array]) -> None:
    """Replace the file atomically. A lone tensor, as opposed to a tree, has the name ""."""
    with reporting("write", path):
        file_format = format_of(path, named=list(tensors) != [""])
        # The writers take an array's memory as it lies, without regard to strides.
        dense = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
        for name, tensor in dense.items():
            kind_of(tensor.dtype, name)
            if (narrow := formats.format_of(tensor.dtype)) and not can_hold(path, narrow.name):
                dense[name] = formats.widened(tensor)
        with replacing(expanded(path)) as temporary:
            file_format.write(temporary, dense)
