"""Sounds and pictures, through their libraries. Their sizes are found when a program starts."""

import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, NoReturn

import numpy as np

from mountain_goat.diagnostics import extra

from .errors import ContentError, parsing
from .stored import Array, Catalogue, StoredTensor

_STREAMED = 0x7FFF0000
"""A writer that cannot go back to the header puts a size at least this large there."""


def sound(stream: IO[bytes]) -> Catalogue:
    library = extra("soundfile")
    try:
        with library.SoundFile(stream.fileno(), closefd=False) as file:
            claimed = re.search(r"^data : (\d+) \(should be", file.extra_info, re.MULTILINE)
            if claimed and int(claimed[1]) < _STREAMED:
                raise ContentError("the file is cut short")
            return _holding(rate=np.array(file.samplerate), samples=file.read(always_2d=True))
    except library.LibsndfileError as error:
        cause = error.error_string.rstrip(".").lower()
        raise ContentError(f"the file is damaged or in another format ({cause})") from None


def picture(stream: IO[bytes]) -> Catalogue:
    images, operations = extra("PIL.Image"), extra("PIL.ImageOps")
    with parsing("the file"), warnings.catch_warnings(action="ignore"):
        try:
            upright = operations.exif_transpose(images.open(stream, formats=("PNG", "JPEG")))
        except images.UnidentifiedImageError:
            raise ContentError("it is not a PNG or JPEG picture") from None
        if upright.mode.startswith("I"):  # Converting 16 bits of grey would clip them.
            upright = images.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return _holding(**{"": np.asarray(upright.convert("RGB"))})


def write(path: Path, tensors: dict[str, Array]) -> NoReturn:
    raise ContentError("sounds and pictures are only read")


def _holding(**arrays: Array) -> Catalogue:
    def entry(x: Array) -> Callable[[], StoredTensor]:
        return lambda: StoredTensor(x.dtype, x.shape, lambda: io.BytesIO(x.tobytes()))

    return {name: entry(array) for name, array in arrays.items()}
