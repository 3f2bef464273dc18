"""Telling an answer's reasoning and tool calls from its content, while it is being written."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from mountain_goat.text.chat_styles import ChatStyle
from mountain_goat.text.dialects import ANALYSIS, BARE, dialect_of
from mountain_goat.text.stops import held_back
from mountain_goat.text.tokenizing import Json, Tokenizer


class ToolCall(NamedTuple):
    name: str
    arguments: str
    """As JSON."""


class Piece(NamedTuple):
    content: str = ""
    reasoning: str = ""
    call: ToolCall | None = None


class AnswerReader:
    """A state machine. Each state is a method that takes what it can of the text that is held, and
    gives the next state, or None to wait for more."""

    def __init__(
        self, style: ChatStyle, tokenizer: Tokenizer, prompt: Sequence[int], tools: Sequence[Json]
    ) -> None:
        """The prompt may already have begun the reasoning. With no `tools`, nothing is a call."""
        dialect = dialect_of(style.template, tokenizer)
        self.silent = dialect.silent
        """Tokens that must not be fed. Their spellings, made of other tokens, are plain text."""
        self._schemas = {x["function"]["name"]: x["function"].get("parameters", {}) for x in tools}
        self._syntax = dialect.syntax if tools else None
        self._start, self._end = dialect.thought_after(tokenizer, prompt)
        self._held, self._tried, self._is_last = "", 0, False
        self._pieces: list[Piece] = []
        self._strips = bool(self._end and not self._start)
        """Whether white space that comes next only sets a part off from the last."""
        self._has_content, self._gap = False, ""
        self._state: _State = self._reasoning if self._strips else self._opening
        if dialect.thought == ANALYSIS:
            self._state, self._end = self._header, "<|end|>"

    def feed(self, text: str) -> list[Piece]:
        """The text has special tokens spelt out."""
        self._held, self._pieces = self._held + text, []
        while state := self._state():
            self._state, self._tried = state, 0
        return [x for x in self._pieces if x != Piece()]

    def finish(self) -> list[Piece]:
        self._is_last = True
        return self.feed("")

    def _take(self, count: int) -> str:
        taken, self._held = self._held[:count], self._held[count:]
        return taken

    def _until(self, mark: str, trims: bool = True) -> tuple[str, bool]:
        """Takes the text that is sure to come before the mark, and gives whether that is next."""
        if self._strips:
            self._held = self._held.lstrip()
        at = self._held.find(mark) if mark else -1
        if at >= 0:
            text = self._take(at)
            kept = text.rstrip() if trims else text
            self._gap = text[len(kept) :]
            return kept, True
        sure = self._held
        if mark and not self._is_last:
            sure = sure[: len(sure) - held_back(sure, [mark])]
            sure = sure.rstrip() if trims else sure
        self._strips &= not sure
        return self._take(len(sure)), False

    def _say(self, content: str) -> None:
        self._pieces.append(Piece(content))
        self._has_content |= bool(content)
        self._strips &= not content

    def _opening(self) -> _State | None:
        text = self._held.lstrip()
        if self._start and text.startswith(self._start):
            self._held, self._strips = text.removeprefix(self._start), True
            return self._reasoning
        may_open = self._start and self._start.startswith(text) and not self._is_last
        return None if may_open else self._content

    def _reasoning(self) -> _State | None:
        text, has_ended = self._until(self._end)
        self._pieces.append(Piece(reasoning=text))
        if not has_ended:
            return None
        self._take(len(self._end))
        self._strips = True
        return self._header if self._start == ANALYSIS[0] else self._content

    def _content(self) -> _State | None:
        if self._syntax is BARE and not self._has_content:
            text, keys = "".join(self._held[:256].split()), ('{"name"', '{"type":"function"')
            if text.startswith(keys):
                return self._call
            if any(x.startswith(text) for x in keys) and not self._is_last:
                return None
        text, is_call = self._until(self._syntax.start if self._syntax else "")
        self._say(text)
        return self._call if is_call else None

    def _call(self) -> _State | None:
        """An argument may contain the call's `end`, so each is tried until one makes it whole."""
        assert self._syntax
        start, end = self._syntax.start, self._syntax.end
        ends = re.compile(re.escape(end) or r"(?<=[]}])")
        for found in ends.finditer(self._held, self._tried):
            if self._called(self._held[len(start) : found.start()]):
                self._take(found.end())
                self._strips = True
                return self._content
        self._tried = max(len(self._held) - len(end) + 1, 0)
        if not self._is_last:
            return None
        following = self._held.find(start, 1) if start else -1
        self._say(self._gap + self._take(following if following > 0 else len(self._held)))
        return self._content

    def _called(self, text: str) -> bool:
        """Gives whether the text is whole calls, of tools that were offered."""
        try:
            calls = self._syntax.parse(text, self._schemas) if self._syntax else []
            if not all(name in self._schemas and isinstance(x, dict) for name, x in calls):
                return False
            self._pieces += [Piece(call=ToolCall(name, _dumped(x))) for name, x in calls]
        except (ValueError, TypeError, AttributeError, RecursionError):
            return False
        return bool(calls)

    def _header(self) -> _State | None:
        """Harmony's answer is several messages, and the header of each says what it is."""
        self._held = self._held.removeprefix(self._end)
        header, is_whole, _ = self._held.partition("<|message|>")
        if not is_whole:
            if self._is_last and ("to=" in header or "<|" not in header):
                self._say(self._take(len(header)))
            return None
        if "to=" in header:
            return self._addressed
        self._take(len(header + is_whole))
        self._strips = "analysis" in header
        return self._reasoning if self._strips else self._message

    def _message(self) -> _State | None:
        text, has_ended = self._until(self._end, trims=False)
        self._say(text)
        return self._header if has_ended else None

    def _addressed(self) -> _State | None:
        text, has_ended, _ = self._held.partition(self._end)
        if not (has_ended or self._is_last):
            return None
        if not self._called(self._take(len(text))):
            self._say(text.removeprefix("<|start|>assistant"))
        return self._header


def _dumped(arguments: Json) -> str:
    """Raises `ValueError` for what JSON in UTF-8 cannot hold: infinity, or half of a surrogate."""
    return json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode().decode()


_State: TypeAlias = Callable[[], "_State | None"]
