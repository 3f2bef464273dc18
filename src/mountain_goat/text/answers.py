"""Telling an answer's reasoning and tool calls from its content, while it is being written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mountain_goat.text.chat_styles import ChatStyle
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
    def __init__(
        self, style: ChatStyle, tokenizer: Tokenizer, prompt: Sequence[int], tools: Sequence[Json]
    ) -> None:
        """The prompt may already have begun the reasoning. With no `tools`, nothing is a call."""

    def feed(self, text: str) -> list[Piece]:
        """The text has special tokens spelt out."""
        return [Piece(text)]

    def finish(self) -> list[Piece]:
        return []
