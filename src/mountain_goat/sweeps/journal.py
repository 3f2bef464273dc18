"""The finished runs of a sweep that has not itself finished, so that it can resume."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path

from mountain_goat.sweeps.claims import checksum
from mountain_goat.sweeps.grids import Cell
from mountain_goat.sweeps.jobs import Outcome, own_imports
from mountain_goat.syntax.sources import LIBRARY

_VERSION_1_COMPILER = bytes.fromhex(
    "3fa2d77def476239e18c6372097c3fb1634d8a1b3ccbc5f45a920ca1f5bb2297"
)


@dataclass(frozen=True)
class SweptProgram:
    """The program that a journal's figures came from."""

    text: str
    imports: Mapping[str, str]
    """The text of each imported file, by path."""
    precision: str | None
    optimised: bool

    def key(self) -> str:
        """A hash of only what the user wrote, so that it survives an upgrade or a move."""
        own = sorted(own_imports(self.imports))
        return _digest(b"", json.dumps([self.text, own, self.precision, self.optimised]))

    def version_1_key(self) -> str:
        """The key in a journal from 0.1.0, which also hashed its compiler and standard library."""
        library = json.loads(Path(__file__).with_name("version1_stdlib.json").read_bytes())
        imports = {
            path: library[Path(path).name] if Path(path).parent == LIBRARY else text
            for path, text in self.imports.items()
            if Path(path).parent != LIBRARY or Path(path).name in library
        }
        return _digest(_VERSION_1_COMPILER, self.text, imports, self.precision, self.optimised)

    def journal_in(self, folder: Path, axes: Mapping[str, list[str]]) -> Path:
        """The place for a journal that has no output file to lie beside."""
        old = folder / f"{_digest(_VERSION_1_COMPILER, self.version_1_key(), axes)}.partial"
        return old if os.path.exists(old) else folder / f"{_digest(b'', self.key(), axes)}.partial"


def _digest(start: bytes, *parts: object) -> str:
    """A hash that is stored in journals, so it must never change."""
    digest = hashlib.sha256(start)
    for part in parts:
        data = str(part).encode(errors="surrogatepass")
        digest.update(len(data).to_bytes(8) + data)
    return digest.hexdigest()


class Journal:
    """One line of JSON for each run: a key, its params, its figures, and its reports if it made
    several. If it used files, the key is in a list with its inputs and outputs. Lines made by
    another program or from other data, or cut short, are ignored."""

    def __init__(self, path: Path, program: SweptProgram, is_remote: bool = False) -> None:
        """If `is_remote`, a file that is missing here may be one that only the workers have."""

        def is_unchanged(name: str, was: str) -> bool:
            return checksum(name) == was or (is_remote and not checksum(name))

        self._path, self._key = path, program.key()
        keys = (self._key, program.version_1_key())
        self.outcomes: dict[Cell, Outcome] = {}
        with suppress(OSError), path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):
                    made_by, cell, figures, *reports = json.loads(line)
                    key, inputs, outputs = (made_by, {}, ()) if made_by in keys else made_by
                    if key in keys and all(starmap(is_unchanged, dict(inputs).items())):
                        outcome = Outcome(figures, "", reports or [figures], inputs, outputs)
                        self.outcomes[tuple(map(tuple, cell))] = outcome

    def add(self, cell: Cell, outcome: Outcome) -> None:
        """A failed run is not kept: its cause may have been mended by the time of resuming."""
        self.outcomes[cell] = outcome
        if not outcome.error:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a") as file:
                    reports = outcome.reports if len(outcome.reports) > 1 else ()
                    used = outcome.inputs, outcome.outputs
                    made_by = [self._key, *used] if any(used) else self._key
                    file.write("\n" + json.dumps([made_by, cell, outcome.figures, *reports]))

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()
