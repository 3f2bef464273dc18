"""Places in source text, the errors that point at them, and the one way they are rendered."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

_EXCERPT_WIDTH = 110
_CALLS_SHOWN = 8


class Source:
    """One file's text, with its line ends already normalised. Messages call it `path`."""

    def __init__(self, path: str, text: str, library: bool = False, location: str = "") -> None:
        self.path, self.location = path, location or path
        self.text = text
        self.library = library


class Span(NamedTuple):
    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def __str__(self) -> str:
        return f"{self.source.path}:{self.line}"


class Site(NamedTuple):
    """A span, and the chain of calls that led to it."""

    span: Span
    caller: Site | None = None
    callee: str = ""
    """The def that is called at this span, when the site is a link in a chain."""
    derivative: bool = False
    tentative: bool = False
    """Whether `vmap` computes it speculatively, also for items that do not take its branch."""

    def chain(self) -> list[Site]:
        """This site and its callers, innermost first."""
        links = [self]
        while caller := links[-1].caller:
            links.append(caller)
        return links

    @property
    def user_span(self) -> Span:
        """The innermost place that is outside the standard library."""
        spans = (link.span for link in self.chain() if not link.span.source.library)
        return next(spans, self.span)


class Note(NamedTuple):
    span: Span
    text: str


class Place(NamedTuple):
    """A span with its source line copied out, so that it can be stored without the source."""

    path: str
    line: int
    column: int
    start: int
    end: int
    """Offsets in the file's text."""
    excerpt: str
    """The line, or as much of it as fits."""
    marked: tuple[int, int]
    """Where the span starts in the excerpt, and its width there."""

    @staticmethod
    def of(span: Span) -> Place:
        text = span.source.text
        line_start = text.rfind("\n", 0, span.start) + 1
        line_end = text.find("\n", span.start)
        line_end = len(text) if line_end < 0 else line_end
        start = line_start
        if min(span.end, line_end) - start > _EXCERPT_WIDTH:
            start = max(start, span.start - _EXCERPT_WIDTH // 3)
        end = min(line_end, start + _EXCERPT_WIDTH)
        lead, trail = "..." * (start > line_start), "..." * (end < line_end)
        if not (shown := text[start:end]).isprintable():
            shown = "".join(c if c.isprintable() else " " for c in shown)
        marked = len(lead) + span.start - start, max(1, min(span.end, end) - span.start)
        position = span.line, span.start - line_start + 1
        return Place(span.source.path, *position, *span[1:], lead + shown + trail, marked)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class PlacedNote(NamedTuple):
    """A `Note` whose span has been resolved to a `Place`."""

    place: Place
    text: str
    quoted: bool = True


class Diagnostic(NamedTuple):
    """An error or a warning. One made for a run-time check has no message until that fails."""

    message: str
    place: Place | None = None
    notes: tuple[PlacedNote, ...] = ()
    help: str = ""
    severity: Literal["error", "warning"] = "error"
    quoted: bool = True
    """Whether to show the source line."""

    def saying(self, message: str) -> Diagnostic:
        return self._replace(message=message)

    def as_json(self) -> dict[str, object]:
        def located(place: Place | None) -> dict[str, object]:
            return {"path": place.path, "line": place.line, "column": place.column} if place else {}

        notes = [{"message": note.text, **located(note.place)} for note in self.notes]
        opening = {"severity": self.severity, "message": self.message}
        return {**opening, **located(self.place), "notes": notes, "help": self.help}

    def surroundings(self) -> tuple[str, str]:
        """The text before and after the message."""
        lines = ["", *(_quotation(self.place) if self.place and self.quoted else ())]
        for (place, quoted), group in groupby(self.notes, lambda note: (note.place, note.quoted)):
            lines += [f"{place}: note: {note.text}" for note in group]
            lines += _quotation(place) if quoted else ()
        lines += [f"help: {self.help}"] if self.help else ()
        return f"{self.place}: {self.severity}: " if self.place else "", "\n".join(lines)

    def __str__(self) -> str:
        return self.message.join(self.surroundings())


def _quotation(place: Place) -> list[str]:
    number, (column, width) = str(place.line), place.marked
    return [f"  {number} | {place.excerpt}", f"  {' ' * len(number)} | {' ' * column}{'^' * width}"]


def diagnose(
    where: Site | Span, message: str = "", help: str = "", notes: Sequence[Note] = ()
) -> Diagnostic:
    """A diagnostic at the user's own line, with the chain of calls that led there."""
    site = where if isinstance(where, Site) else Site(where)
    first, placed = site.user_span, []
    if first is not site.span:
        placed.append(PlacedNote(Place.of(site.span), "found here, in the standard library"))
    for span in dict.fromkeys(note.span for note in notes):
        texts = dict.fromkeys(note.text for note in notes if note.span == span)
        placed += [PlacedNote(Place.of(span), text) for text in texts]
    calls = site.chain()[1:]
    if len(calls) > _CALLS_SHOWN:
        calls = [*calls[: _CALLS_SHOWN - 1], calls[-1]]
    placed += [PlacedNote(Place.of(x.span), f"in this call of {x.callee}", False) for x in calls]
    return Diagnostic(message, Place.of(first), tuple(placed), help)


class MountainGoatError(Exception):
    """Any fault in a user's program or data. `str()` is the full report."""

    def __init__(self, problem: Diagnostic | str = "", help: str = "") -> None:
        self.diagnostic = Diagnostic(problem, help=help) if isinstance(problem, str) else problem
        super().__init__(str(self.diagnostic))


class CompileError(MountainGoatError):
    """The program was refused before anything ran."""


class RunError(MountainGoatError):
    """The program stopped while running."""


class UsageError(CompileError):
    """A bad command line, setting or program path: a fault with no place in the source."""


def refusal(
    where: Site | Span, message: str, help: str = "", notes: Sequence[Note] = ()
) -> CompileError:
    return CompileError(diagnose(where, message, help, notes))


def extra(package: str, group: str = "models") -> Any:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(package)
    except ImportError:
        message = f"this needs the Python package {package}: pip install 'mountain-goat[{group}]'"
        raise UsageError(message) from None


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    import difflib

    def is_close(other: str) -> bool:
        """At most one typo for every four letters, or else one is a long prefix of the other."""
        a, b = sorted((name.lower(), other.lower()), key=len)
        blocks = difflib.SequenceMatcher(None, a, b).get_matching_blocks()
        typos = len(b) - sum(block.size for block in blocks)
        return typos <= min(len(a) - 1, max(1, len(b) // 4)) or (len(a) > 3 and b.startswith(a))

    close = filter(is_close, difflib.get_close_matches(name, list(candidates)))
    return next((f"did you mean '{other}'?" for other in close), "")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"
