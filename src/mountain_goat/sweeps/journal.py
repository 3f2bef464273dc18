"""The finished runs of a sweep that has not itself finished, so that it can resume."""

import json
from contextlib import suppress
from pathlib import Path

from mountain_goat.sweeps.grids import Cell
from mountain_goat.sweeps.jobs import Outcome


class Journal:
    """One line of JSON for each run. Lines made by another program, or cut short, are ignored."""

    def __init__(self, path: Path, program: str) -> None:
        self._path, self._program = path, program
        self.outcomes: dict[Cell, Outcome] = {}
        with suppress(OSError), path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):
                    made_by, cell, figures = json.loads(line)
                    if made_by == program:
                        self.outcomes[tuple(map(tuple, cell))] = Outcome(figures)

    def add(self, cell: Cell, outcome: Outcome) -> None:
        """A failed run is not kept: its cause may have been mended by the time of resuming."""
        self.outcomes[cell] = outcome
        if not outcome.error:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a") as file:
                    file.write("\n" + json.dumps([self._program, cell, outcome.figures]))

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()
