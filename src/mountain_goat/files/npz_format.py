"""NumPy's .npz: a zip archive with one .npy member for each tensor."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from . import npy_format
from .errors import parsing
from .regular import size_of
from .stored import Array, Catalogue

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

# The most that deflate can shrink anything by.
DEFLATE_RATIO = 1032


def catalogue(stream: IO[bytes]) -> Catalogue:
    from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

    with parsing("the file"):
        archive = ZipFile(stream)
    # A caller allocates what a header claims, so cap the claim at what the archive can contain.
    limits = {ZIP_STORED: size_of(stream), ZIP_DEFLATED: size_of(stream) * DEFLATE_RATIO}
    tensors: Catalogue = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            name = member.filename.removesuffix(".npy")
            size = min(member.file_size, limits.get(member.compress_type, member.file_size))
            open_at = partial(_open_member, archive, member)
            tensors[name] = partial(npy_format.read_header, open_at, size, name)
    return tensors


@contextmanager
def _open_member(archive: "ZipFile", member: "ZipInfo", offset: int) -> Iterator[IO[bytes]]:
    with parsing(f"its member {member.filename!r}"), archive.open(member) as stream:
        # Read rather than seek: newer Pythons stop verifying the checksum after a seek.
        stream.read(offset)
        yield stream


def write(path: Path, tensors: dict[str, Array]) -> None:
    from zipfile import ZipFile

    # `numpy.savez` takes names as keywords, so it cannot save "file" or "allow_pickle".
    with ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy_format.write_array(stream, tensor)
