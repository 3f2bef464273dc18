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


class Fingerprint(NamedTuple):
    path: Template
    size: int
    """-1 for a file that was looked for and missing."""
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
        if not file.is_file():
            yield Fingerprint(path, -1, 0, 0)
            continue
        with file.open("rb") as stream:
            is_gguf = file.suffix.lower() == ".gguf"
            content = gguf_format.header(stream).data if is_gguf else stream.read()
        yield Fingerprint(path, file.stat().st_size, len(content), zlib.crc32(content))
