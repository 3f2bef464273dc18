"""What a long run needs around it: a progress bar, a file of its reports, and a plot of them."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from mountain_goat.abi.settings import Scalar
from mountain_goat.runtime.console import Console
from mountain_goat.runtime.formatting import as_report

if TYPE_CHECKING:
    from mountain_goat.cli.metrics import Metrics
    from mountain_goat.cli.progress import Bar

_BAR_DELAY = 1.0
"""Seconds that a loop runs before it gets a bar."""


class Watcher(Console):
    """The console of `mgc run`. It imports Rich and matplotlib only if they are needed."""

    def __init__(
        self, as_json: bool, metrics: str | None, plot: str | None, log: str | None = None
    ) -> None:
        super().__init__(as_json)
        self._metrics: Metrics | None = None
        if metrics or plot:
            from mountain_goat.cli import metrics as module

            self._metrics = module.Metrics(metrics, plot, log)
        self._on_terminal = sys.stderr.isatty()
        self._bar: Bar | None = None
        self._loop: tuple[str | None, int, float] = (None, 0, 0.0)
        """The loop last seen, and its count and the time when it was first seen."""
        self._figures = ""
        self._mid_line = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """However the run ends, the bar goes and the reports so far are kept."""
        with ExitStack() as endings:
            if self._metrics:
                endings.callback(self._metrics.finish)
            endings.callback(self._hide)
            endings.callback(self.finish)
            yield

    def write(self, text: str) -> None:
        if sys.stdout.isatty() and text:
            self._hide()
            self._mid_line = not text.endswith("\n")
        super().write(text)

    def write_error(self, text: str) -> None:
        if text:
            self._hide()
            self._mid_line = not text.endswith("\n")
        super().write_error(text)

    def report(self, figures: dict[str, Scalar]) -> None:
        self._figures = as_report(figures)
        if self._metrics:
            self._metrics.add(figures)
        super().report(figures)

    def resume(self) -> None:
        if self._metrics:
            self._metrics.resume()

    def progress(self, loop: str | None, done: int, trips: int) -> None:
        # Text that is streaming onto the line shows its own progress.
        if not self._on_terminal or self._mid_line:
            return
        now = time.monotonic()
        if loop != self._loop[0] or done < self._loop[1]:
            self._hide()
            self._loop = loop, done, now
        _, done_before, then = self._loop
        if loop and now - then >= _BAR_DELAY:
            from mountain_goat.cli.progress import Bar

            self._bar = self._bar or Bar()
            self._bar.show(done, trips, (done - done_before) / (now - then), self._figures)

    def _hide(self) -> None:
        if self._bar:
            self._bar.hide()
