"""One run of a sweep, wherever it happens."""

from __future__ import annotations

import os
import tempfile
import threading
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from mountain_goat import files
from mountain_goat.abi.settings import Scalar
from mountain_goat.diagnostics import MountainGoatError, Source
from mountain_goat.driver.programs import Options, compile_program, new_workspace
from mountain_goat.runtime.console import SilentConsole
from mountain_goat.runtime.native import Native
from mountain_goat.sweeps.claims import Claims, SweepHost
from mountain_goat.sweeps.grids import Cell, settings_for
from mountain_goat.syntax.sources import LIBRARY

_POINTS = 200
_COMPILING = threading.Lock()
"""A Dask worker runs cells on threads, and the compiler is not thread-safe. Taking turns also lets
all but the first find their code in the cache."""


class Outcome(NamedTuple):
    figures: dict[str, Scalar]
    """The last value reported under each name."""
    error: str = ""
    reports: Sequence[dict[str, Scalar]] = ()
    """For drawing curves. If there were many, the later ones are thinned out."""
    inputs: Mapping[str, str] = {}
    """The checksum of each file that it read."""
    outputs: Sequence[str] = ()


@dataclass(frozen=True)
class Job:
    """All that a worker needs. It compiles for its own processor, through its own cache."""

    path: str
    text: str
    imports: tuple[tuple[str, str], ...] | None
    """The name and text of each file that it imports, for a worker that cannot see them."""
    precision: str | None
    optimise: bool
    threads: int
    device: str = "cpu"
    sweep: str = field(default_factory=lambda: os.urandom(16).hex())
    """A name for the `Claims` of its runs."""


class _Collector(SilentConsole):
    def __init__(self) -> None:
        super().__init__()
        self.figures: dict[str, Scalar] = {}
        self._kinds: dict[tuple[str, ...], list[tuple[int, dict[str, Scalar]]]] = {}
        self._counts: Counter[tuple[str, ...]] = Counter()

    @property
    def reports(self) -> list[dict[str, Scalar]]:
        return [figures for _, figures in sorted(chain(*self._kinds.values()))]

    def report(self, figures: dict[str, Scalar]) -> None:
        """Each set of names is thinned separately, so that rare reports survive."""
        self.figures.update(figures)
        kept, seen = self._kinds.setdefault(tuple(figures), []), self._counts[tuple(figures)]
        if seen % (1 + seen // _POINTS) == 0:
            kept.append((self._counts.total(), figures))
        self._counts[tuple(figures)] += 1


def own_imports(sources: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """The name and text of each imported file that is not in the standard library."""
    paths = {Path(path): text for path, text in sources.items()}
    return tuple((path.name, text) for path, text in paths.items() if LIBRARY not in path.parents)


@lru_cache(maxsize=8)
def _unpacked(imports: tuple[tuple[str, str], ...]) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="mountain-goat-")
    for name, text in imports:
        Path(folder.name, name).write_text(text, "utf-8", "surrogateescape")
    return folder


def missing_files(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not os.path.exists(files.expanded(path))]


@dataclass(eq=False)
class DataFiles:
    """Data files, by the paths that a program knows them under."""

    contents: dict[str, bytes]

    @cached_property
    def copies(self) -> dict[str, str]:
        """Write the missing files, and map each path to its copy. Files from one folder stay
        together, since a safetensors index names its shards relative to itself."""
        self._folder = tempfile.TemporaryDirectory(prefix="mountain-goat-")
        places: dict[str, str] = {}
        for path in missing_files(list(self.contents)):
            folder, name = os.path.split(path)
            place = Path(self._folder.name, f"{zlib.crc32(os.fsencode(folder))}", name)
            place.parent.mkdir(exist_ok=True)
            place.write_bytes(self.contents[path])
            places |= {path: str(place), folder: str(place.parent)}
        return places


def run_cell(job: Job, cell: Cell, data_files: DataFiles | None = None) -> Outcome:
    path, collector = job.path, _Collector()
    files.stand_ins.set({})
    try:
        with _COMPILING:
            files.stand_ins.set(data_files.copies if data_files else {})
            if job.imports is not None:
                path = str(Path(_unpacked(job.imports).name, Path(path).name))
            options = Options(settings_for(cell), job.precision, job.optimise, device=job.device)
            compiled = compile_program(Source(path, job.text), options)
            compiled.interface.check_destinations()
            host = SweepHost(compiled.interface, collector, cell, Claims(job.sweep))
            workspace = new_workspace(Native(compiled.artifact), host, job.threads)
        host.begin()
        workspace.run()
    except MountainGoatError as error:
        place, cause = error.diagnostic.place, error.diagnostic.message.partition("\n")[0]
        return Outcome(collector.figures, f"{Path(str(place)).name}: {cause}" if place else cause)
    return Outcome(collector.figures, "", collector.reports, host.inputs, sorted(host.outputs))
