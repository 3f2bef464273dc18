"""Which of a program's files are baked in, and which it could not use once it is built."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mountain_goat import files
from mountain_goat.diagnostics import CompileError
from mountain_goat.interface import Interface
from mountain_goat.requests import Exists, FileRequest, Load, ReadBytes, Request, Save
from mountain_goat.runtime.formatting import Array

_CONVERSIONS = {".csv": ".npy", ".npz": ".safetensors"}
"""The formats that the C runtime lacks, and what stands in for each."""
_TYPES = {"real": np.float64, "int": np.int64, "bool": np.bool_}


class _Use(NamedTuple):
    request: FileRequest
    path: str | None
    """None where it is known only while running."""
    suffix: str

    def refusal(self, message: str, help: str) -> CompileError:
        return CompileError(self.request.failure._replace(message=message, help=help))


def embed(requests: Sequence[Request], interface: Interface, folder: Path) -> dict[str, Path]:
    """The content for each path that is known at start-up.

    A file that the program saves is its state rather than its data, and stays on the disk.
    """
    uses = list(_uses(requests, interface))
    saved = {
        os.path.abspath(use.path) for use in uses if isinstance(use.request, Save) and use.path
    }
    tested = {use.path for use in uses if isinstance(use.request, Exists)}
    contents: dict[str, Path] = {}
    for use in uses:
        if (
            not isinstance(use.request, Load | ReadBytes)
            or use.path is None
            or use.path in contents
        ):
            continue
        is_optional = use.path in tested and not os.path.exists(use.path)
        if is_optional or os.path.abspath(use.path) in saved:
            continue
        converts = isinstance(use.request, Load) and use.suffix in _CONVERSIONS
        try:
            files.byte_count(use.path)
            contents[use.path] = Path(use.path)
            if converts:
                contents[use.path] = folder / f"converted{len(contents)}{_CONVERSIONS[use.suffix]}"
                _convert(use.path, contents[use.path])
        except files.FileError as error:
            raise use.refusal(str(error), "--embed needs the file when building") from None
    for use in uses:
        actions = {type(other.request) for other in uses if other.path == use.path}
        if use.path in contents and use.suffix in _CONVERSIONS and {Load, ReadBytes} <= actions:
            raise use.refusal(
                f"{use.path!r} cannot be embedded both as numbers and as bytes", "read a copy of it"
            )
    return contents


def refuse_unusable(
    requests: Sequence[Request], interface: Interface, embedded: dict[str, Path], can_embed: bool
) -> None:
    """`can_embed` says whether to suggest `--embed`."""
    for use in _uses(requests, interface):
        if use.suffix not in _CONVERSIONS:
            continue
        help = f"use {_CONVERSIONS[use.suffix]}"
        if isinstance(use.request, Save):
            raise use.refusal(f"a built program cannot write {use.suffix} files", help)
        if isinstance(use.request, Load) and use.path not in embedded:
            if can_embed and use.path:
                help = f"bake the file in with --embed, or {help}"
            raise use.refusal(f"a built program cannot read {use.suffix} files while it runs", help)


def _uses(requests: Sequence[Request], interface: Interface) -> Iterator[_Use]:
    for request in requests:
        if isinstance(request, FileRequest):
            path = request.path.filled(interface.params())
            suffix = os.path.splitext(path)[1].lower()
            yield _Use(request, path if request.path.is_fixed else None, suffix)


def _convert(path: str, destination: Path) -> None:
    entries = files.describe(path).items()
    tensors: dict[str, Array] = {
        name: np.empty(entry.shape, _TYPES[entry.kind]) for name, entry in entries
    }
    files.read_into(path, tensors)
    files.write(str(destination), tensors)
