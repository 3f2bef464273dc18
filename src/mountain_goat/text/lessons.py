"""The tokens that teach a model the answers of a conversation.

Before each answer stands exactly the prompt that the server makes for the messages before it. The
answer is what the model must then write, up to the token that ends its turn. Answers share one
sequence for as long as the template leaves the earlier ones as they were written.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeAlias

from mountain_goat.files.errors import ContentError
from mountain_goat.text.chat_styles import MARK, SAID, ChatStyle
from mountain_goat.text.conversations import for_template
from mountain_goat.text.dialects import dialect_of
from mountain_goat.text.messages import Message
from mountain_goat.text.records import Dialogue
from mountain_goat.text.tokenizing import Json, Tokenizer

Parts: TypeAlias = list[str | int]
"""Text and the ids of special tokens in turn, with text first and last."""


class Lessons:
    def __init__(self, tokenizer: Tokenizer, style: ChatStyle) -> None:
        self._tokenizer, self._style = tokenizer, style
        self._dialect = dialect_of(style.template, tokenizer)
        self._stretch = lru_cache(maxsize=4096)(lambda *parts: tokenizer.encode(parts))
        self._eos = dict(style.template.tokens).get("eos_token", "")
        after = tokenizer.encode(self._split(style.after_answer))
        tags = {n for n in after if re.fullmatch(b"<.+>", tokenizer.decode([n]))}
        self._closing = next((n for n in after if n in tags or self._is_special(n)), None)
        """The token with which the template ends an answer, if it has one."""

    def of_text(self, text: str) -> list[int]:
        if self._eos and self._eos in text:
            raise ContentError(f"its 'text' spells out the token {self._eos}; use 'messages'")
        tokenizer = self._tokenizer
        return [*tokenizer.opening, *tokenizer.encode([text, *self._split(self._eos)])]

    def of_dialogue(self, dialogue: Dialogue) -> Iterator[tuple[list[int], list[bool]]]:
        """Sequences of tokens, and which of those are learned."""
        talk = dialogue.conversation
        messages, variables = for_template(self._style, self._tokenizer, talk)
        ids: list[int] = []
        learned: list[bool] = []
        for i in dialogue.learned:
            prompt, answer = self._exchange(messages[: i + 1], variables, talk.messages[i])
            if prompt[: len(ids)] != ids:
                yield ids, learned
                learned = []
            ids = prompt + answer
            learned += [False] * (len(prompt) - len(learned)) + [True] * len(answer)
        yield ids, learned

    def _exchange(
        self, messages: list[Json], variables: Json, answer: Message
    ) -> tuple[list[int], list[int]]:
        """The prompt for the last of the `messages`, which is the `answer`, and its tokens."""
        asked = self._parts(messages[:-1], True, variables)
        if not (prompt := self._encoded(asked)):
            raise ContentError("the prompt has no tokens")
        thought, said = self._divided(answer)
        written = _after(asked, self._parts(messages, False, variables))
        written = written or self._realigned(messages, variables)
        if not _shows(written, said):
            raise ContentError(f"the chat template leaves out the text of message {len(messages)}")
        written = self._with_reasoning(written, thought, prompt)
        if self._closing is None and self._eos:
            last = str(written[-1]).removesuffix(self._style.after_answer)
            written = _joined([*written[:-1], last], self._split(self._eos))

        ids = self._continuation(asked, prompt, written)
        ends = [i for i, n in enumerate(ids, 1) if n == self._closing]
        if answer.tool_calls and not ends:  # A call may end in a token of its own.
            ends = [i for i, n in enumerate(ids, 1) if self._is_special(n)]
        if not ids:
            raise ContentError(f"message {len(messages)} has no tokens to learn")
        return prompt, ids[: max(ends, default=None)]

    def _divided(self, answer: Message) -> tuple[str, str]:
        """Its reasoning, which may also be within its content, and the rest."""
        content, (start, end) = answer.for_template()["content"], self._dialect.thought
        if answer.reasoning_content or not end:
            return answer.reasoning_content or "", content
        thought, _, said = content.rpartition(end)
        return thought.strip().removeprefix(start), said

    def _realigned(self, messages: list[Json], variables: Json) -> Parts:
        """The answer, for a template that renders the prompt otherwise once an answer follows.

        It may move the system message, or prompt with an opening that it gives no past answer.
        """
        *earlier, question, answer = messages
        history = [*earlier, question | {"content": question["content"] + MARK}]

        def tail(*more: Json) -> Parts:
            return _cut(self._parts([*history, *more], not more, variables), MARK)[1]

        header = _cut(tail({"role": "assistant", "content": SAID}), SAID)[0]
        bare = {k: x for k, x in answer.items() if k != self._style.reasoning.field}
        if written := _after(tail(), tail(answer)) or _after(header, tail(bare)):
            return written
        raise ContentError(f"the chat template's prompt does not lead to message {len(messages)}")

    def _with_reasoning(self, written: Parts, thought: str, prompt: list[int]) -> Parts:
        """Some templates drop even the last answer's reasoning, or open it and never close it."""
        if not (thought or any(self._dialect.thought)):
            return written
        start, end = self._dialect.thought_after(self._tokenizer, prompt)
        spelt = (x if isinstance(x, str) else self._tokenizer.added[x]["content"] for x in written)
        if _shows(written, thought) and (start or end in "".join(spelt)):
            return written
        if not end:
            switch = self._style.switch
            advice = f"set {switch} in chat_template_kwargs" if switch else "leave that out"
            raise ContentError(f"the prompt has no place for an answer's reasoning; {advice}")
        opening = _joined(self._split(start and f"{start}\n"), [thought.strip()])
        closing = self._split(f"\n{end}" + "\n\n" * (end == "</think>"))
        return _joined(_joined(opening, closing), written)

    def _continuation(self, asked: Parts, prompt: list[int], written: Parts) -> list[int]:
        """The answer is tokenised with its prompt. If a token then spans the join, it is tokenised
        after some other text instead, since at the start of one it could gain a space."""
        for lead in asked, ["0"], ["\n"]:
            before = prompt if lead is asked else self._encoded([*lead])
            if (ids := self._encoded(_joined([*lead], written)))[: len(before)] == before:
                return ids[len(before) :]
        return self._tokenizer.encode(written)

    def _encoded(self, parts: Parts) -> list[int]:
        """As `ChatStyle.encode`. No token spans a special one, so what follows each is kept for
        the next answers, which would otherwise take time in the square of their number."""
        ids = [*self._style.opening(self._tokenizer), *self._stretch(parts[0])]
        for special, text in zip(parts[1::2], parts[2::2]):
            ids += self._stretch(special, text)
        return ids

    def _parts(self, messages: list[Json], prompts: bool, variables: Json) -> Parts:
        return self._style.template.parts(self._tokenizer, messages, prompts, **variables)

    def _split(self, constant: str) -> Parts:
        return list(self._tokenizer.split(constant))

    def _is_special(self, number: int) -> bool:
        return bool(self._tokenizer.added.get(number, {}).get("special"))


def _joined(first: Parts, second: Parts) -> Parts:
    return [*first[:-1], f"{first[-1]}{second[0]}", *second[1:]]


def _after(prefix: Parts, parts: Parts) -> Parts:
    """Empty if they do not start so."""
    n, last = len(prefix) - 1, str(prefix[-1])
    if parts[:n] == prefix[:n] and str(parts[n]).startswith(last):
        return [str(parts[n]).removeprefix(last), *parts[n + 1 :]]
    return []


def _cut(parts: Parts, mark: str) -> tuple[Parts, Parts]:
    for i, part in reversed(list(enumerate(parts))):
        if isinstance(part, str) and mark in part:
            before, _, after = part.rpartition(mark)
            return [*parts[:i], before], [after, *parts[i + 1 :]]
    raise ContentError("the chat template leaves out a message")


def _shows(parts: Parts, text: str) -> bool:
    return text.strip() in "".join(x for x in parts if isinstance(x, str))
