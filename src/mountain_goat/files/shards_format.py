""".safetensors.index.json: which of the .safetensors files beside it holds each tensor."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from . import safetensors_format
from .errors import ContentError, parsing, reporting
from .regular import open_regular, open_unchanging, version_of
from .stored import Array, Catalogue

SUFFIX = ".safetensors.index.json"


def catalogue(stream: IO[bytes]) -> Catalogue:
    with parsing("the file"):
        folder, shards = Path(stream.name).parent, json.load(stream)["weight_map"]
        paths = {name: str(folder / shard) for name, shard in shards.items()}
    held = {}
    for path in dict.fromkeys(paths.values()):
        with reporting("read the shard", path), open_regular(path) as shard:
            held[path] = safetensors_format.catalogue(
                shard, partial(_open_at, path, version_of(shard))
            )
    for name, path in paths.items():
        if name not in held[path]:
            raise ContentError(f"it places {name!r} in {path!r}, which has no such tensor")
    return {name: held[path][name] for name, path in paths.items()}


@contextmanager
def _open_at(path: str, version: object, offset: int) -> Iterator[IO[bytes]]:
    with open_unchanging(path, version) as stream:
        stream.seek(offset)
        yield stream


def write(path: Path, tensors: dict[str, Array]) -> None:
    raise ContentError("shards are only read; save one .safetensors file")
