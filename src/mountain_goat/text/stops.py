"""An answer's bytes, as whole characters up to the first stop string."""

from __future__ import annotations

import codecs
from collections.abc import Sequence


def held_back(text: str, marks: Sequence[str]) -> int:
    """How many of the last characters could be the start of one of the `marks`."""
    counts = range(min(len(text), max(map(len, marks), default=0)), 0, -1)
    return next((n for n in counts if any(x.startswith(text[-n:]) for x in marks)), 0)


class Stops:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self._held = stops, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.has_stopped = False

    def feed(self, data: bytes, is_last: bool = False) -> str:
        """Gives the text that is now sure to come before any stop."""
        text = "" if self.has_stopped else self._held + self._decoder.decode(data, is_last)
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.has_stopped = True
            return text[: min(found)]
        sure = len(text) - (0 if is_last else held_back(text, self._stops))
        self._held = text[sure:]
        return text[:sure]
