""".safetensors.index.json: which of the .safetensors files beside it holds each tensor."""

import json
from functools import partial
from pathlib import Path
from typing import IO

from . import safetensors_format
from .errors import ContentError, parsing, reporting
from .regular import open_at, open_regular, version_of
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
                shard, partial(open_at, path, version_of(shard))
            )
    for name, path in paths.items():
        if name not in held[path]:
            raise ContentError(f"it places {name!r} in {path!r}, which has no such tensor")
    return {name: held[path][name] for name, path in paths.items()}


def write(path: Path, tensors: dict[str, Array]) -> None:
    raise ContentError("shards are only read; save one .safetensors file")
