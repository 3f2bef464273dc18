"""`--metrics` and `--plot`: keeping a run's reports."""

import json
import sys

from mountain_goat import files
from mountain_goat.abi.settings import Scalar
from mountain_goat.cli import plots, tables
from mountain_goat.cli.outputs import check_output


class Metrics:
    """Writes each report at once, so that the file can be followed, and survives a kill."""

    def __init__(self, path: str | None, plot: str | None, log: str | None) -> None:
        if path:
            check_output("--metrics", path, (".csv", ".jsonl"))
        if plot:
            plots.check_plot(plot)
        self._path, self._plot, self._log = path, plot, log
        self._rows: list[dict[str, Scalar]] = []
        self._columns: list[str] = []

    def add(self, figures: dict[str, Scalar]) -> None:
        self._rows.append(figures)
        known = len(self._columns)
        self._columns += [name for name in figures if name not in self._columns]
        if not self._path:
            return
        if self._path.lower().endswith(".jsonl"):
            self._write(self._path, json.dumps(figures) + "\n", afresh=not known)
        elif len(self._columns) > known:
            self._write(self._path, tables.csv_text(self._rows), afresh=True)
        else:
            line = tables.csv_line([figures.get(name, "") for name in self._columns])
            self._write(self._path, line, afresh=False)

    def _write(self, path: str, text: str, afresh: bool) -> None:
        data = text.encode(errors="surrogateescape")
        try:
            if afresh:
                with files.replacing(path) as temporary:
                    temporary.write_bytes(data)
            else:
                with open(path, "ab") as file:
                    file.write(data)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None

    def finish(self) -> None:
        if not self._rows:
            note = "the program reported nothing, so no file was written"
            print(f"mgc: note: {note}", file=sys.stderr)
        elif self._plot:
            plots.draw_reports([("", self._rows)], self._plot, self._log)
