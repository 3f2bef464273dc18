"""Places in source text, the errors that point at them, and the one way they are rendered."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

_EXCERPT_WIDTH = 110
_CALLS_SHOWN = 8


class Source:
    """One file's text, with its line ends already normalised."""

    def __init__(self, path: str, text: str, library: bool = False) -> None:
        self.path = path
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


class MountainGoatError(Exception):
    """Any fault in a user's program or data. `str()` is the full report."""


class CompileError(MountainGoatError):
    """The program was refused before anything ran."""


class RunError(MountainGoatError):
    """The program stopped while running."""


class UsageError(CompileError):
    """A bad command line, setting or program path: a fault with no place in the source."""


def refusal(
    where: Site | Span, message: str, help: str = "", notes: Sequence[Note] = ()
) -> CompileError:
    site = where if isinstance(where, Site) else Site(where)
    before, after = surroundings(site, help, notes)
    return CompileError(before + message + after)


def surroundings(site: Site, help: str = "", notes: Sequence[Note] = ()) -> tuple[str, str]:
    """The text before and after a message. Run-time errors fill the gap once they have figures."""
    first = site.user_span
    lines = ["", *_excerpt(first)]
    if first is not site.span:
        lines += [f"{site.span}: note: found here, in the standard library", *_excerpt(site.span)]
    for span in dict.fromkeys(note.span for note in notes):
        texts = dict.fromkeys(note.text for note in notes if note.span == span)
        lines += [*(f"{span}: note: {text}" for text in texts), *_excerpt(span)]
    calls = site.chain()[1:]
    if len(calls) > _CALLS_SHOWN:
        calls = [*calls[: _CALLS_SHOWN - 1], calls[-1]]
    lines += [f"{call.span}: note: in this call of {call.callee}" for call in calls]
    if help:
        lines.append(f"help: {help}")
    return f"{first}: error: ", "\n".join(lines)


def _excerpt(span: Span) -> list[str]:
    text = span.source.text
    line_start = text.rfind("\n", 0, span.start) + 1
    line_end = text.find("\n", span.start)
    line_end = len(text) if line_end < 0 else line_end
    start = line_start
    if min(span.end, line_end) - start > _EXCERPT_WIDTH:
        start = max(start, span.start - _EXCERPT_WIDTH // 3)
    end = min(line_end, start + _EXCERPT_WIDTH)
    lead = "..." if start > line_start else ""
    shown = "".join(c if c.isprintable() else " " for c in text[start:end])
    marks = " " * (len(lead) + span.start - start) + "^" * max(1, min(span.end, end) - span.start)
    number = str(span.line)
    return [
        f"  {number} | {lead}{shown}{'...' if end < line_end else ''}",
        f"  {' ' * len(number)} | {marks}",
    ]


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(name, list(candidates), n=1)
    return f"did you mean '{close[0]}'?" if close else ""


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"
