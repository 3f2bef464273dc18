"""Which of a program's files are baked in, and which it could not use once it is built."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
    ReadExamples,
    ReadJson,
    Request,
    Save,
    WriteFile,
)
from mountain_goat.diagnostics import CompileError, UsageError
from mountain_goat.environment.interface import Interface
from mountain_goat.ir.control_ops import Function, Host
from mountain_goat.ir.operation import walk
from mountain_goat.shipping.repacking import repack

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


class Content(NamedTuple):
    file: Path
    is_repacked: bool = False
    """Whether it is now a .safetensors, whatever its path says."""


def requests_of(functions: Iterable[Function]) -> list[Request]:
    return [op.request for function in functions for op in _hosts(function)]


def _hosts(function: Function) -> list[Host]:
    return [op for op in walk(function.body.block) if isinstance(op, Host)]


def embed(functions: Sequence[Function], interface: Interface, folder: Path) -> dict[str, Content]:
    """The content for each path that is known at start-up. The functions' loads change to match.

    A file that the program saves is its state rather than its data, and stays on the disk. So does
    an input of any size that a param's default names: that file is for whoever runs the program.
    """
    given = {option.name for option in interface.options if interface.given(option) is not None}
    uses = list(_uses(requests_of(functions), interface))
    saved = {_located(x.path) for x in uses if isinstance(x.request, Save | WriteFile) and x.path}
    tested = {use.path for use in uses if isinstance(use.request, Exists)}
    sized = interface.of_any_size()
    chosen: dict[str, _Use] = {}
    for use in uses:
        is_read = isinstance(use.request, Load | ReadBytes)
        if not is_read or use.path is None or use.path in chosen:
            continue
        is_optional = use.path in tested and not os.path.exists(files.expanded(use.path))
        params = {part.name for part in use.request.path.parts if isinstance(part, Param)}
        has_any_size = isinstance(use.request, ReadBytes) or use.request.path in sized
        is_users = has_any_size and bool(params) and given.isdisjoint(params)
        if not (is_optional or is_users or _located(use.path) in saved):
            chosen[use.path] = use
    for use in uses:
        if isinstance(use.request, Load) and any(use.request.formats) and use.suffix != ".gguf":
            is_constant = all(isinstance(part, str) for part in use.request.path.parts)
            if use.path not in chosen or not is_constant:
                raise _OtherWidths

    contents: dict[str, Content] = {}
    for path, use in chosen.items():
        own = [other.request for other in uses if other.path == path]
        is_loaded, is_raw = (any(isinstance(x, kind) for x in own) for kind in (Load, ReadBytes))
        if is_loaded and is_raw and use.suffix in _CONVERSIONS:
            message = f"{path!r} cannot be embedded both as numbers and as bytes"
            raise use.refusal(message, "read a copy of it")
        made = folder / f"repacked{len(contents)}.safetensors"
        try:
            files.byte_count(path)
            if is_raw or use.suffix in files.SOUNDS + files.PICTURES:
                for part in path, *(files.later_parts(path) if is_loaded else ()):
                    files.byte_count(part)
                    contents[part] = Content(Path(_located(part)))
                continue
            if _CONVERSIONS.get(use.suffix) == ".npy":
                _convert_table(path, made)
            else:
                wanted = [x for x in own if isinstance(x, Load)]
                loads = {
                    function: [x for x in _hosts(function) if x.request in wanted]
                    for function in functions
                }
                # A load whose path is computed while running might ask for anything.
                unknown = (x.suffix for x in uses if x.path is None and isinstance(x.request, Load))
                repack(path, loads, made, keeps_all=not {"", use.suffix}.isdisjoint(unknown))
            contents[path] = Content(made, is_repacked=True)
        except files.FileError as error:
            is_missing = not os.path.exists(files.expanded(path))
            help = "--embed needs the file when building" * is_missing
            raise use.refusal(str(error), help) from None
    return contents


def refuse_unusable(
    requests: Sequence[Request], interface: Interface, embedded: Collection[str], can_embed: bool
) -> None:
    """`can_embed` says whether to suggest `--embed`."""
    for use in _uses(requests, interface):
        if use.suffix == ".json" and isinstance(use.request, Save):
            raise use.refusal("a built program cannot write .json files", "use mgc run")
        if isinstance(use.request, ReadJson):
            raise use.refusal("a built program cannot take JSON apart", "use mgc run")
        if isinstance(use.request, ReadExamples):
            raise use.refusal("a built program cannot use read_examples", "use mgc run")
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


def _convert_table(path: str, destination: Path) -> None:
    tensors = {name: np.empty(x.shape, x.dtype) for name, x in files.describe(path).items()}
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
