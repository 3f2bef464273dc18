"""The language server: `Analysis` in the protocol's terms, on pygls."""

from __future__ import annotations

import asyncio
import gc
import logging
import os
import re
import sys
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from mountain_goat import __version__
from mountain_goat.diagnostics import CompileError, Diagnostic, Place, Source, Span
from mountain_goat.driver import pipeline
from mountain_goat.editor.analysis import Analysis
from mountain_goat.editor.formatting import formatted
from mountain_goat.elaborate.values import Function
from mountain_goat.files import hub
from mountain_goat.syntax.sources import LIBRARY, read_source, source_from_text

_DEBOUNCE = 0.01
"""Seconds to wait after an edit, so that edits which are already queued are analysed together."""
_IDLE = 0.5
"""Seconds without an edit, after which the slower checks are made."""
_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}

server = LanguageServer("mgc", __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
_analyses: dict[str, Analysis] = {}
_timers: dict[str, asyncio.TimerHandle] = {}


def serve() -> None:
    hub.may_download = False
    logging.disable(logging.WARNING)
    gc.freeze()  # Otherwise every collection would scan all the imported modules.
    # pygls closes what it writes to when it is told to exit.
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        server.start_io(sys.stdin.buffer, output)


class _Lines:
    """Converts between offsets and LSP positions, which count in the client's encoding."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines[:-1])]
        chosen = server.workspace.position_encoding
        self._codec, self._width = _UNITS[getattr(chosen, "value", chosen or "utf-16")]

    def offset(self, position: types.Position) -> int:
        if position.line >= len(self._lines):
            return self._starts[-1] + len(self._lines[-1])
        units = self._lines[position.line].encode(self._codec, "replace")
        before = units[: position.character * self._width].decode(self._codec, "ignore")
        return self._starts[position.line] + len(before)

    def position(self, offset: int) -> types.Position:
        line = bisect_right(self._starts, max(offset, 0)) - 1
        before = self._lines[line][: offset - self._starts[line]]
        return types.Position(line, len(before.encode(self._codec, "replace")) // self._width)

    def range(self, part: Span | Place) -> types.Range:
        return types.Range(self.position(part.start), self.position(part.end))


def _unsaved() -> dict[str, str]:
    documents = server.workspace.text_documents.values()
    return {path: each.source for each in documents if (path := to_fs_path(each.uri))}


def _source(uri: str) -> Source:
    text = server.workspace.get_text_document(uri).source
    return source_from_text(text, to_fs_path(uri) or "untitled.mg")


def _analyse(uri: str) -> Analysis:
    """Data files are looked for from the workspace's root, and failing that beside the program."""
    source = _source(uri)
    for folder in dict.fromkeys([server.workspace.root_path, os.path.dirname(source.path)]):
        with suppress(OSError):
            os.chdir(folder or ".")
        _analyses[uri] = Analysis(source, _unsaved())
        if not any("cannot read" in x.message for x in _analyses[uri].examination.diagnostics):
            break
    return _analyses[uri]


def _analysis(uri: str) -> Analysis:
    return _analyses.get(uri) or _analyse(uri)


def _at_cursor(params: Any) -> tuple[Analysis, _Lines, int]:
    analysis = _analysis(params.text_document.uri)
    lines = _Lines(analysis.source.text)
    return analysis, lines, lines.offset(params.position)


def _location(path: str, part: Span | Place) -> types.Location:
    """A diagnostic's place as an LSP location. Standard library paths are package-relative."""
    whole = (LIBRARY.parent / path if path.startswith("stdlib/") else Path(path)).absolute()
    text = ""
    with suppress(CompileError):
        text = read_source(str(whole), _unsaved()).text
    return types.Location(whole.as_uri(), _Lines(text).range(part))


def _to_lsp(found: Diagnostic, source: Source, lines: _Lines) -> types.Diagnostic:
    """A diagnostic for LSP. One from another file is shown at the call or import that led there."""
    notes = [(note.place, note.text) for note in found.notes]
    own = [x for x in (found.place, *(place for place, _ in notes)) if x and x.path == source.path]
    message = found.message + f"\nhelp: {found.help}" * bool(found.help)
    start = 0
    if found.place and found.place.path != source.path:
        message, notes = f"{found.place}: {message}", [(found.place, found.message), *notes]
        start = max(source.text.find(f"import {Path(found.place.path).stem}"), 0)
    return types.Diagnostic(
        lines.range(own[0] if own else Span(source, start, start + len("import"))),
        message,
        types.DiagnosticSeverity[found.severity.title()],
        source="mgc",
        related_information=[
            types.DiagnosticRelatedInformation(_location(x.path, x), text) for x, text in notes
        ],
    )


@pipeline.compiling()  # This puts off garbage collection until the answer is sent.
def _publish(uri: str, is_idle: bool = False) -> None:
    document = server.workspace.get_text_document(uri)
    source = Source("", "")
    try:
        analysis = _analysis(uri)
        source, found = analysis.source, analysis.examination.diagnostics
        if is_idle:
            analysis.examination.transform()
            if analysis.examination.diagnostics == found:
                return
            found = analysis.examination.diagnostics
        else:
            _schedule(uri, _IDLE, True)
    except CompileError as error:
        found = [error.diagnostic._replace(place=None)]
    except Exception as error:
        found = [Diagnostic(f"internal error: {error!r}; this is a bug in the compiler")]
    lines = _Lines(source.text)
    shown = [_to_lsp(each, source, lines) for each in found]
    server.text_document_publish_diagnostics(
        types.PublishDiagnosticsParams(uri, shown, document.version)
    )


def _schedule(uri: str, seconds: float, is_idle: bool = False) -> None:
    if uri in _timers:
        _timers[uri].cancel()
    _timers[uri] = asyncio.get_running_loop().call_later(seconds, _publish, uri, is_idle)


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def _changed(params: Any) -> None:
    """Any other open file that has imports may have changed its meaning too."""
    uri = params.text_document.uri
    for document in server.workspace.text_documents.values():  # Its keys are unquoted.
        if (other := document.uri) == uri or "import" in document.source:
            _analyses.pop(other, None)
            _schedule(other, _DEBOUNCE if other == uri else _IDLE)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(params: types.DidCloseTextDocumentParams) -> None:
    _analyses.pop(uri := params.text_document.uri, None)
    if timer := _timers.pop(uri, None):
        timer.cancel()
    _changed(params)
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))


@server.feature(types.TEXT_DOCUMENT_HOVER)
def _hover(params: types.HoverParams) -> types.Hover | None:
    analysis, lines, offset = _at_cursor(params)
    if not (found := analysis.hover(offset)):
        return None
    span, shown, comment = found
    # Indented, each line is code to Markdown, so nothing in a comment or a name can act as markup.
    text = "".join(f"    {line}\n" for line in f"{shown}\n\n{comment}".strip().splitlines())
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), lines.range(span))


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
def _hints(params: types.InlayHintParams) -> list[types.InlayHint]:
    analysis = _analysis(params.text_document.uri)
    lines = _Lines(analysis.source.text)
    found = analysis.hints(lines.offset(params.range.start), lines.offset(params.range.end))
    return [
        types.InlayHint(lines.position(at), f": {x}", types.InlayHintKind.Type) for at, x in found
    ]


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def _definition(params: types.DefinitionParams) -> types.Location | None:
    analysis, lines, offset = _at_cursor(params)
    if not (span := analysis.definition(offset)):
        return None
    if span.source is analysis.source:
        return types.Location(params.text_document.uri, lines.range(span))
    return _location(span.source.location, span)


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=["."]))
def _completions(params: types.CompletionParams) -> list[types.CompletionItem]:
    analysis, _, offset = _at_cursor(params)
    kinds = types.CompletionItemKind
    return [
        types.CompletionItem(
            name,
            kind=kinds.Function if isinstance(meaning, Function) else kinds.Variable,
            detail=None if meaning is None else analysis.shown(meaning),
        )
        for name, meaning in analysis.completions(offset).items()
    ]


@server.feature(
    types.TEXT_DOCUMENT_SIGNATURE_HELP, types.SignatureHelpOptions(trigger_characters=["(", ","])
)
def _signature(params: types.SignatureHelpParams) -> types.SignatureHelp | None:
    analysis, _, offset = _at_cursor(params)
    if not (found := analysis.call_at(offset)):
        return None
    label, names, index = found
    starts = (re.search(rf"(?:\(|, )({re.escape(name)})(?=[:,) ])", label) for name in names)
    parameters = [types.ParameterInformation(x.span(1)) for x in starts if x]
    return types.SignatureHelp([types.SignatureInformation(label, None, parameters)], 0, index)


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def _format(params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    with suppress(CompileError), pipeline.compiling():
        source = _source(params.text_document.uri)
        whole = _Lines(source.text).range(Span(source, 0, len(source.text)))
        return [types.TextEdit(whole, text)] if (text := formatted(source)) != source.text else []
    return []
