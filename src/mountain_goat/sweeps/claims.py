"""The files that a run of a sweep uses: which data it saw, and which outputs are its alone."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from mountain_goat import files
from mountain_goat.abi import requests
from mountain_goat.diagnostics import RunError
from mountain_goat.environment.interface import Interface
from mountain_goat.runtime import formatting
from mountain_goat.runtime.console import Console
from mountain_goat.runtime.host import Host
from mountain_goat.sweeps.grids import Cell


def checksum(path: str) -> str:
    """Of the file's content, or empty if there is none to read."""
    return _checksum(files.expanded(path), files.stamp(path))


@cache
def _checksum(path: str, _stamp: object) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Claims:
    """Which run wrote each file. All the workers on a machine share them, as links in a folder."""

    def __init__(self, sweep: str) -> None:
        self.folder = Path(tempfile.gettempdir(), f"mountain-goat-{sweep}")

    @contextmanager
    def held(self, earlier: Mapping[Cell, Sequence[str]]) -> Iterator[None]:
        """For the length of a sweep, starting with the files that its `earlier` runs wrote."""
        try:
            for cell, paths in earlier.items():
                for path in paths:
                    self.allows(cell, path, writes=True)
            yield
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def allows(self, cell: Cell, path: str, writes: bool) -> bool:
        link, owner = self.folder / _hash(os.path.realpath(files.expanded(path))), _hash(repr(cell))
        if writes:
            self.folder.mkdir(0o700, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(owner)
        return not link.is_symlink() or os.readlink(link) == owner


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


class SweepHost(Host):
    def __init__(self, interface: Interface, console: Console, cell: Cell, claims: Claims) -> None:
        super().__init__(interface, console)
        self._cell, self._claims = cell, claims
        self.inputs: dict[str, str] = {}
        """The checksum of each file that the run read, and did not write."""
        self.outputs: set[str] = set()

    def begin(self) -> None:
        """Claim the files that are sure to be saved, so that a clash wastes no work."""
        interface = self.interface
        for path in interface.paths_at([*interface.consulted, *dict(interface.layouts)]):
            self._use(path, writes=False)
        for template, _, _ in interface.destinations:
            if template.is_fixed:
                self._use(template.filled(self.params), writes=True)

    def serve(self, request: requests.Request, operands: Sequence[formatting.Array]) -> None:
        if isinstance(request, requests.Save | requests.WriteFile):
            self._use(formatting.text(request.path, operands, self.sources), writes=True)
        elif isinstance(request, requests.Load | requests.ReadBytes):
            name = formatting.text(request.path, operands, self.sources)
            if name not in self.inputs:
                for path in self.interface.paths_at([requests.Template((name,))]):
                    self._use(path, writes=False)
        super().serve(request, operands)

    def _use(self, path: str, writes: bool) -> None:
        if not self._claims.allows(self._cell, path, writes):
            raise RunError(f"another run saves {path}; put the swept settings in its name")
        if writes:
            self.outputs.add(path)
            self.inputs.pop(path, None)
        elif path not in self.outputs and path not in self.inputs:
            self.inputs[path] = checksum(path)
