"""Checksums of the files that a built program's constants came from, such as a config.json.

The program refuses to start if one has changed, since the weights beside it may no longer match.
"""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mountain_goat import files
from mountain_goat.abi.requests import Load, Request, Template
from mountain_goat.environment.interface import Interface
from mountain_goat.files import gguf_format

_DESCRIPTIONS = (".json", ".jinja", ".txt", ".gguf")
_MISSING, _PRESENT = -1, -2


class Fingerprint(NamedTuple):
    path: Template
    size: int
    """Or, of a file that was only looked for, `_MISSING` or `_PRESENT`."""
    length: int
    """How many bytes, from the start, the checksum covers."""
    crc: int


def fingerprints(
    requests: Sequence[Request], interface: Interface, embedded: Collection[str]
) -> Iterator[Fingerprint]:
    """Each file that gave constants and lies beside or below one that is loaded while running."""
    params = interface.params()
    paths = {each.path for each in requests if isinstance(each, Load)} - interface.of_any_size()
    loaded = {path.filled(params) for path in paths}
    folders = {Path(files.expanded(x)).absolute().parent for x in loaded if x not in embedded}
    for template in interface.consulted:
        file = Path(files.expanded(template.filled(params))).absolute()
        if file.suffix.lower() not in _DESCRIPTIONS or folders.isdisjoint(file.parents):
            continue
        path = template if template.has_params else Template((files.expanded(template.filled({})),))
        yield _of_content(path, file) if file.is_file() else Fingerprint(path, _MISSING, 0, 0)


def chosen_by_params(interface: Interface) -> Iterator[Fingerprint]:
    """Each file that was read or looked for while compiling, and that a param may now replace."""
    for path in (x for x in interface.consulted if x.has_params):
        file = Path(files.expanded(path.filled(interface.params())))
        if path in interface.parsed and file.is_file():
            yield _of_content(path, file)
        else:
            yield Fingerprint(path, _PRESENT if file.exists() else _MISSING, 0, 0)


def _of_content(path: Template, file: Path) -> Fingerprint:
    """Of a file of tensors, only the header gives constants."""
    with file.open("rb") as stream:
        if file.suffix.lower() == ".gguf":
            content = gguf_format.header(stream).data
        elif file.suffix.lower() == ".safetensors":
            content = (start := stream.read(8)) + stream.read(int.from_bytes(start, "little"))
        else:
            content = stream.read()
    return Fingerprint(path, file.stat().st_size, len(content), zlib.crc32(content))
