"""Which of a program's files are baked in, and which it could not use once it is built."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from mountain_goat import files
from mountain_goat.abi.requests import (
    Exists,
    FileRequest,
    Load,
    Param,
    ReadBytes,
    ReadJson,
    Request,
    Save,
    WriteFile,
)
from mountain_goat.diagnostics import CompileError, UsageError
from mountain_goat.environment.interface import Interface
from mountain_goat.runtime.formatting import Array

_CONVERSIONS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), ".npy"),
    **dict.fromkeys((".npz", ".safetensors.index.json"), ".safetensors"),
}
"""The formats that the C runtime lacks, and what to use for each instead."""
_T = TypeVar("_T")


class _Use(NamedTuple):
    request: FileRequest
    path: str | None
    """None where it is known only while running."""
    suffix: str

    def refusal(self, message: str, help: str) -> CompileError:
        return CompileError(self.request.failure._replace(message=message, help=help))


def embed(requests: Sequence[Request], interface: Interface, folder: Path) -> dict[str, Path]:
    """The content for each path that is known at start-up.

    A file that the program saves is its state rather than its data, and stays on the disk. So does
    an input of any size that a param's default names: that file is for whoever runs the program.
    """
    given = {option.name for option in interface.options if interface.given(option) is not None}
    uses = list(_uses(requests, interface))
    saved = {_located(x.path) for x in uses if isinstance(x.request, Save | WriteFile) and x.path}
    tested = {use.path for use in uses if isinstance(use.request, Exists)}
    sized = interface.of_any_size()
    contents: dict[str, Path] = {}
    for use in uses:
        is_read = isinstance(use.request, Load | ReadBytes)
        if not is_read or use.path is None or use.path in contents:
            continue
        is_optional = use.path in tested and not os.path.exists(files.expanded(use.path))
        params = {part.name for part in use.request.path.parts if isinstance(part, Param)}
        has_any_size = isinstance(use.request, ReadBytes) or use.request.path in sized
        is_users = has_any_size and bool(params) and given.isdisjoint(params)
        if is_optional or is_users or _located(use.path) in saved:
            continue
        converts = isinstance(use.request, Load) and use.suffix in _CONVERSIONS
        try:
            parts = files.later_parts(use.path) if isinstance(use.request, Load) else []
            for path in use.path, *parts:
                files.byte_count(path)
                contents[path] = Path(_located(path))
            if converts:
                contents[use.path] = folder / f"converted{len(contents)}.safetensors"
                _convert(use.path, contents[use.path])
        except files.FileError as error:
            raise use.refusal(str(error), "--embed needs the file when building") from None
    for use in uses:
        actions = {type(other.request) for other in uses if other.path == use.path}
        if use.path in contents and use.suffix in _CONVERSIONS and {Load, ReadBytes} <= actions:
            raise use.refusal(
                f"{use.path!r} cannot be embedded both as numbers and as bytes", "read a copy of it"
            )
        if isinstance(use.request, Load) and any(use.request.formats) and use.suffix != ".gguf":
            is_constant = all(isinstance(part, str) for part in use.request.path.parts)
            if use.path not in contents or not is_constant:
                raise _OtherWidths
    return contents


def refuse_unusable(
    requests: Sequence[Request], interface: Interface, embedded: dict[str, Path], can_embed: bool
) -> None:
    """`can_embed` says whether to suggest `--embed`."""
    for use in _uses(requests, interface):
        if use.suffix == ".json" and isinstance(use.request, Save):
            raise use.refusal("a built program cannot write .json files", "use mgc run")
        if isinstance(use.request, ReadJson):
            raise use.refusal("a built program cannot take JSON apart", "use mgc run")
        if use.suffix in files.PICTURES and isinstance(use.request, Load):
            raise use.refusal("a built program cannot read pictures", "save the pixels as .npy")
        if use.suffix in files.COMPRESSED_SOUNDS and isinstance(use.request, Load):
            raise use.refusal("a built program cannot read compressed sound", "convert it to .wav")
        if use.suffix not in _CONVERSIONS:
            continue
        help = f"use {_CONVERSIONS[use.suffix]}"
        if isinstance(use.request, Save):
            raise use.refusal(f"a built program cannot write {use.suffix} files", help)
        if isinstance(use.request, Load) and use.path not in embedded:
            if can_embed and use.path:
                help = f"bake the file in with --embed, or {help}"
            raise use.refusal(f"a built program cannot read {use.suffix} files while it runs", help)


def refuse_replacing(outputs: Iterable[Path], interface: Interface) -> None:
    for output in outputs:
        if interface.reads(output, or_writes=True):
            raise UsageError(f"{output} is a file that the program uses", "name another with -o")


class _OtherWidths(Exception):
    """A load compiled for a file's 16-bit format might be given another file at run time."""


def keeping_widths(build: Callable[[bool], _T], embeds: bool) -> _T:
    """Build with loads that keep 16-bit tensors narrow, or without if that proves unsafe."""
    try:
        return build(embeds)
    except _OtherWidths:
        return build(False)


def _uses(requests: Sequence[Request], interface: Interface) -> Iterator[_Use]:
    for request in requests:
        if isinstance(request, FileRequest):
            path = request.path.filled(interface.params())
            suffix = files.suffix_of(path)
            yield _Use(request, path if request.path.is_fixed else None, suffix)


def _located(path: str) -> str:
    return os.path.realpath(files.expanded(path))


def _convert(path: str, destination: Path) -> None:
    entries = files.describe(path).items()
    tensors: dict[str, Array] = {}
    for name, entry in entries:
        # Each keeps its width, so that the built file is no larger than its weights.
        dtype = np.dtype(entry.dtype).newbyteorder("=")
        tensors[name] = np.empty(entry.shape, dtype if dtype.itemsize <= 8 else np.float64)
    notes = files.read_into(path, tensors)
    for note in notes:
        print(f"mgc: note: {note}", file=sys.stderr)
    # A CSV may have index columns. The program's shape decides, so embed both readings.
    for extra in (1, 2) if notes else ():
        with suppress(files.FileError):
            wider = np.empty(np.add(tensors[""].shape, (0, extra)))
            files.read_into(path, {"": wider})
            tensors["indexed"] = wider
    files.write(str(destination), tensors)
