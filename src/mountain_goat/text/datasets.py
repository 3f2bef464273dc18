"""A file of training data as tokens, and those as examples that fit a context."""

from __future__ import annotations

import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mountain_goat.files.errors import ContentError, FileError
from mountain_goat.text import record_files
from mountain_goat.text.chat_pieces import record_of
from mountain_goat.text.chat_styles import ChatStyle
from mountain_goat.text.lessons import Lessons
from mountain_goat.text.records import understood
from mountain_goat.text.tokenizing import Tokenizer

_MOST_NOTES = 10


class _Sequence(NamedTuple):
    start: int
    length: int
    record: int
    line: int
    is_text: bool


class Example(NamedTuple):
    start: int
    length: int
    record: int


class Dataset:
    def __init__(self, path: str, tokenizer: Tokenizer, style: ChatStyle) -> None:
        self.path, self._tokenizer, self._style = path, tokenizer, style
        self.ids, self.learned = array("i"), bytearray()
        self._sequences: list[_Sequence] = []
        if record_files.is_plain(path):
            ids = tokenizer.encode([record_files.plain_text(path)])
            self._add([*tokenizer.opening, *ids, *tokenizer.closing], None, 0, 1)
        else:
            self._add_records()
        self.room = len(self.ids), sum(x.length // 2 if x.is_text else 1 for x in self._sequences)
        """How many tokens there are, and the most examples that they can make."""

    def _add_records(self) -> None:
        lessons = Lessons(self._tokenizer, self._style)
        for number, (line, record) in enumerate(record_files.records(self.path)):
            with record_files.blaming(self.path, line):
                if isinstance(found := understood(record), str):
                    self._add(lessons.of_text(found), None, number, line)
                else:
                    for ids, learned in lessons.of_dialogue(found):
                        self._add(ids, learned, number, line)

    def _add(self, ids: list[int], learned: Sequence[bool] | None, record: int, line: int) -> None:
        """All of a text is learned."""
        self._sequences.append(_Sequence(len(self.ids), len(ids), record, line, learned is None))
        self.ids.extend(ids)
        self.learned.extend(learned or b"\1" * len(ids))

    def examples(self, context: int, may_cut: bool) -> tuple[list[Example], list[str]]:
        """Also gives notes on what was cut. A text is divided instead, and loses nothing."""
        if context < 2:
            raise FileError(f"an example needs at least 2 tokens, and the limit is {context}")
        long = [x for x in self._sequences if x.length > context and not x.is_text]
        if long and not may_cut:
            _, length, _, line, _ = max(long, key=lambda x: x.length)
            raise FileError(
                f"{self.path}:{line}: the longest conversation has {length} tokens; "
                f"give context={length} to fit them all, or context={context} to cut them"
            )
        if record_files.is_plain(self.path):  # In ten at least, so that a tenth can be held out.
            stretches = _stretches(self._sequences[0], min(context, max(len(self.ids) // 10, 32)))
            return [x._replace(record=i) for i, x in enumerate(stretches)], []
        examples, notes = list[Example](), []
        for sequence in self._sequences:
            start, length, record, line, is_text = sequence
            if is_text:
                examples += _stretches(sequence, context)
                continue
            fate = f"left out, as no answer starts in {context} tokens"
            if any(self.learned[start : start + min(length, context)]):
                examples.append(Example(start, min(length, context), record))
                fate = f"cut to the context of {context} tokens"
            if length > context:
                notes.append(f"{self.path}:{line}: note: {fate}; it needs context={length}")
        if (more := len(notes) - _MOST_NOTES) > 1:
            notes[_MOST_NOTES:] = [f"{self.path}: note: {more} more are cut or left out"]
        return examples, notes

    def old_sum(self) -> int:
        """The checksum in a checkpoint of version 0.1, which tokenised each turn apart."""
        ids: list[int] = []
        with suppress(ContentError, KeyError, TypeError, AttributeError):  # It took no such data.
            for parts in self._old_turns():
                ids += self._tokenizer.encode(parts)
        return int(np.array(ids, np.int64) @ np.arange(len(ids)))

    def _old_turns(self) -> Iterator[list[str | int]]:
        if record_files.is_plain(self.path):
            yield [record_files.plain_text(self.path)]
            return
        form: Any = record_of(self._style, time.strftime)
        form |= {"before_assistant": "", "after_assistant": form["after_answer"]}
        split = self._tokenizer.split
        for _, record in record_files.records(self.path):
            if record["messages"][0]["role"] != "system":
                yield [*split(form["start"])]
            for role, text in ((x["role"], x["content"]) for x in record["messages"]):
                said = str.strip(text) if form["trims"] else str(text)
                yield [*split(form[f"before_{role}"]), said, *split(form[f"after_{role}"])]


def _stretches(text: _Sequence, each: int) -> list[Example]:
    end = text.start + text.length
    return [Example(x, min(each, end - x), text.record) for x in range(text.start, end - 1, each)]
