"""A one-line progress bar on the terminal."""

import time
from datetime import timedelta

from rich.console import Console
from rich.control import Control
from rich.progress_bar import ProgressBar
from rich.segment import ControlType
from rich.table import Table
from rich.text import Text

_SECONDS_BETWEEN_DRAWINGS = 0.1
_ERASE = Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))


class Bar:
    """Redraws only when called. Rich's own refresh thread would compete with the program's."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._drawn_at: float | None = None

    def show(self, done: int, total: int, rate: float, remark: str = "") -> None:
        now = time.monotonic()
        if self._drawn_at and now - self._drawn_at < _SECONDS_BETWEEN_DRAWINGS:
            return
        left = timedelta(seconds=round(min((total - done) / rate, 1e9))) if rate else "?"
        speed = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
        text = Text(f" {done:,}/{total:,}  {speed}/s  {left} left  {remark}", no_wrap=True)
        line = Table.grid()
        line.add_row(ProgressBar(total, done, width=20), text)
        options = self._console.options.update_width(self._console.width - 1)
        segments = self._console.render_lines(line, options, pad=False)[0]
        self._console.control(_ERASE)
        self._console.print(Text.assemble(*((s.text, s.style or "") for s in segments)), end="")
        self._drawn_at = now

    def hide(self) -> None:
        if self._drawn_at:
            self._console.control(_ERASE)
            self._drawn_at = None
