"""Sounds and pictures, through their libraries. Their sizes are found when a program starts."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, NoReturn

import numpy as np

from mountain_goat.diagnostics import extra

from . import sound_reading
from .errors import ContentError, parsing
from .stored import Array, Catalogue, StoredTensor


def sound(stream: IO[bytes]) -> Catalogue:
    rate, samples = sound_reading.opened(stream)
    return {"rate": _holding(np.array(rate)), "samples": lambda: samples}


def picture(stream: IO[bytes]) -> Catalogue:
    images, operations = extra("PIL.Image"), extra("PIL.ImageOps")
    stream = io.BytesIO(stream.read())  # Reading a file makes room for all that a chunk claims.
    with parsing("the file"), warnings.catch_warnings(action="ignore"):
        try:
            upright = operations.exif_transpose(images.open(stream, formats=("PNG", "JPEG")))
        except images.UnidentifiedImageError:
            raise ContentError("it is not a PNG or JPEG picture") from None
        if upright.mode.startswith("I"):  # Converting 16 bits of grey would clip them.
            upright = images.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return {"": _holding(np.asarray(upright.convert("RGB")))}


def write(path: Path, tensors: dict[str, Array]) -> NoReturn:
    raise ContentError("sounds and pictures are only read")


def _holding(x: Array) -> Callable[[], StoredTensor]:
    return lambda: StoredTensor(x.dtype, x.shape, lambda: io.BytesIO(x.tobytes()))
