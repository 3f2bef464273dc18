"""One answer as it is written: from the engine's tokens to what its reader is told."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mountain_goat.models.draws import Token
from mountain_goat.models.guides import Guide
from mountain_goat.text.answers import AnswerReader, Piece
from mountain_goat.text.stops import Stops
from mountain_goat.text.tokenizing import Json, Tokenizer


@dataclass
class Delta:
    """What is new in one choice. Calls and log probabilities are in OpenAI's shape."""

    index: int
    content: str = ""
    reasoning: str = ""
    tool_calls: list[Json] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)
    finish_reason: str | None = None
    """A choice's last delta has one."""


Emit: TypeAlias = Callable[[Delta | Exception], None]
"""It is called on the engine's thread, so it must not wait. An exception also ends its choice."""


def as_message(deltas: Sequence[Delta]) -> Json:
    """All of one choice."""
    content, reasoning = "".join(x.content for x in deltas), "".join(x.reasoning for x in deltas)
    calls = [
        {k: v for k, v in call.items() if k != "index"} for x in deltas for call in x.tool_calls
    ]
    message = {"role": "assistant", "content": content or (None if calls else "")}
    others = {"reasoning_content": reasoning, "tool_calls": calls}
    return message | {name: x for name, x in others.items() if x}


@dataclass
class Choice:
    """The engine's `Listener`."""

    index: int
    emit: Emit
    tokenizer: Tokenizer
    ends: frozenset[int]
    stops: Stops
    guide: Guide
    reader: AnswerReader | None
    """None for a completion, all of which is content."""
    continues: bool
    """Whether the first token keeps the space that SentencePiece puts before it."""
    has_logprobs: bool
    most_calls: float
    _calls: int = 0
    _has_ended: bool = False

    def allowed(self) -> NDArray[np.bool_] | None:
        return self.guide.allowed()

    def take(self, token: Token) -> bool:
        if token.id in self.ends:
            self._has_ended = True
            return False
        self.guide.accept(token.id)
        data = b""
        if not (self.reader and token.id in self.reader.silent):
            data, self.continues = self.tokenizer.decode([token.id], self.continues), True
        delta = self._delta(self.stops.feed(data))
        if self.has_logprobs:
            others = [self._logprob(*each) for each in token.alternatives]
            delta.logprobs.append(self._logprob(token.id, token.logprob) | {"top_logprobs": others})
        if delta != Delta(self.index):
            self.emit(delta)
        self._has_ended = self.stops.has_stopped or self._calls >= self.most_calls
        return not self._has_ended

    def end(self, error: Exception | None) -> None:
        if error:
            self.emit(error)
            return
        delta = self._delta(self.stops.feed(b"", is_last=True), is_last=True)
        is_cut = not (self._has_ended or self.stops.has_stopped)
        delta.finish_reason = "length" if is_cut else "tool_calls" if self._calls else "stop"
        self.emit(delta)

    def _delta(self, text: str, is_last: bool = False) -> Delta:
        pieces, delta = [Piece(text)], Delta(self.index)
        if self.reader:
            pieces = self.reader.feed(text) + (self.reader.finish() if is_last else [])
        for content, reasoning, call in pieces:
            delta.content += content
            delta.reasoning += reasoning
            if call and self._calls < self.most_calls:
                # Mistral's templates insist on ids of nine letters and digits.
                made = {"index": self._calls, "id": secrets.token_hex(5)[:9], "type": "function"}
                delta.tool_calls.append({**made, "function": call._asdict()})
                self._calls += 1
        return delta

    def _logprob(self, token: int, logprob: float) -> Json:
        data = self.tokenizer.decode([token], continues=True)
        text = data.decode(errors="backslashreplace")
        return {"token": text, "logprob": max(logprob, -9999.0), "bytes": list(data)}
