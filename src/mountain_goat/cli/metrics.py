"""`--metrics` and `--plot`: keeping a run's reports."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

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
        # Read now, since a program may report before it turns out to be resuming.
        self._old = Path(path).read_bytes() if path and os.path.isfile(path) else b""
        self._earlier: list[dict[str, Scalar]] = []

    def resume(self) -> None:
        """Keep the reports that the file held, ahead of this run's."""
        if self._path and self._old:
            text = self._old.decode("utf-8-sig", "surrogateescape")
            self._earlier = _json_rows(text) if _is_json(self._path) else tables.csv_rows(text)
            self._old = b""
            if self._rows:
                self._rewrite(self._path)

    def add(self, figures: dict[str, Scalar]) -> None:
        self._rows.append(figures)
        if not self._path:
            return
        is_json = _is_json(self._path)
        if len(self._rows) == 1 or not (is_json or figures.keys() <= set(self._columns)):
            self._rewrite(self._path)
        elif is_json:
            self._write(self._path, json.dumps(figures) + "\n", afresh=False)
        else:
            line = tables.csv_line([figures.get(name, "") for name in self._columns])
            self._write(self._path, line, afresh=False)

    def _rewrite(self, path: str) -> None:
        rows = self._earlier + self._rows
        self._columns = tables.columns(rows)
        lines = (json.dumps(row) + "\n" for row in rows)
        self._write(path, "".join(lines) if _is_json(path) else tables.csv_text(rows), afresh=True)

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
            plots.draw_reports([("", self._earlier + self._rows)], self._plot, self._log)


def _is_json(path: str) -> bool:
    return path.lower().endswith(".jsonl")


def _json_rows(text: str) -> list[dict[str, Scalar]]:
    rows = []
    for line in text.split("\n"):
        with suppress(ValueError):  # A kill may have cut the last line short.
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict)]
