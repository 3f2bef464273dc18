"""What a chat template does with answers, found by rendering it with markers for messages."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from mountain_goat.files.errors import ContentError
from mountain_goat.text.chat_templates import ChatTemplate, TemplateError
from mountain_goat.text.tokenizing import Json, Tokenizer

MARK, THOUGHT, SAID = "\ue000Mark\ue001", "\ue002", "\ue003"
_SWITCHES = "enable_thinking", "thinking"
_REASONING_FIELDS = "reasoning_content", "thinking", "reasoning"
CONTINUATION = "{% for m in messages %}{{ m.content ~ '\n' * (m.role != 'user') }}{% endfor %}"
"""For a model that has no template, and so only continues a text."""


class Reasoning(NamedTuple):
    """How a model's reasoning is told from the rest of its answer."""

    end: str = ""
    """Such as `</think>`. Empty if the template knows of no reasoning."""
    field: str = ""
    """Where in a message the template wants it. Empty if it finds it in the content itself."""
    lead: str = ""
    """What goes before an answer that has none."""
    start: str = ""
    """An opening tag, if the template looks for that too."""


@dataclass(frozen=True)
class ChatStyle:
    template: ChatTemplate
    reasoning: Reasoning
    switch: str
    """The variable that turns reasoning on and off, if there is one."""
    thinks: bool
    """Whether the model reasons if that is left alone."""
    takes_system: bool
    after_answer: str

    @property
    def continues(self) -> bool:
        return self.template.sources == (("default", CONTINUATION),)

    def variables(self, think: bool) -> Json:
        if think != self.thinks and not self.switch:
            raise TemplateError("its chat template has no switch for thinking")
        return {} if think == self.thinks else {self.switch: think}

    def messages(self, system: str, turns: Sequence[str]) -> list[Json]:
        """`turns` are questions, with the answers between them as the model wrote those."""
        if system and not self.takes_system:
            raise TemplateError("its chat template takes no system message")
        first = [{"role": "system", "content": system}] if system else []
        return first + [self._answer(x) if i % 2 else _user(x) for i, x in enumerate(turns)]

    def _answer(self, written: str) -> Json:
        end, field, lead, _ = self.reasoning
        thought, _, said = written.rpartition(end) if field else ("", "", written)
        message = _assistant(said.lstrip() if thought else said.removeprefix(lead))
        return {**message, field: thought} if thought else message

    def encode(self, tokenizer: Tokenizer, messages: Sequence[Json], **variables: Any) -> list[int]:
        parts = self.template.parts(tokenizer, messages, **variables)
        return [*self.opening(tokenizer), *tokenizer.encode(parts)]

    def opening(self, tokenizer: Tokenizer) -> tuple[int, ...]:
        """A model's own template writes these itself."""
        return tokenizer.opening if self.continues else ()


def _user(content: str) -> Json:
    return {"role": "user", "content": content}


def _assistant(content: str, **others: str) -> Json:
    return {"role": "assistant", "content": content, **others}


def style_of(template: ChatTemplate, now: Callable[[str], str] = time.strftime) -> ChatStyle:
    def render(*messages: Json, prompts: bool = True, **variables: Any) -> str:
        return template.render(messages, prompts, now, **variables)

    def attempt(*messages: Json, prompts: bool = True, **variables: Any) -> str:
        with suppress(TemplateError):
            return render(*messages, prompts=prompts, **variables)
        return ""

    question = _user(MARK)
    prompt = render(question)
    if prompt == render(_user(SAID)):
        raise ContentError("its chat template leaves out what the user says")
    reasoning = _in_content(template.strings, attempt) or _in_a_field(prompt, attempt)
    switch, thinks = "", bool(reasoning.end)
    for name in reversed(_SWITCHES):
        off, on = (attempt(question, **{name: x}) for x in (False, True))
        if off and on and off != on:
            switch, thinks = name, prompt != off
    takes_system = SAID in attempt({"role": "system", "content": SAID}, question)
    after_answer = attempt(question, _assistant(SAID), prompts=False).partition(SAID)[2]
    return ChatStyle(template, reasoning, switch, thinks, takes_system, after_answer)


def _in_content(strings: Sequence[str], render: Callable[..., str]) -> Reasoning | None:
    """Each literal is tried as the tag at which the template cuts earlier answers."""

    def rest(start: str, end: str) -> str:
        text = render(_user(MARK), _assistant(start + THOUGHT + end + SAID), _user(MARK))
        return text if SAID in text and THOUGHT not in text else ""

    for end in sorted({x.strip() for x in strings}, key=lambda x: (len(x), x)):
        if rest("".join(x for x in strings if end not in x), end):
            cuts = [(len(text), x) for x in ("", *strings) if (text := rest(x, end))]
            return Reasoning(end, start=min(cuts, default=(0, ""))[1])
    return None


def _in_a_field(prompt: str, render: Callable[..., str]) -> Reasoning:
    def answered(**reasoning: str) -> str:
        return render(_user(MARK), _assistant(SAID, **reasoning), prompts=False)

    for field in _REASONING_FIELDS:
        end, is_there, _ = answered(**{field: THOUGHT}).partition(THOUGHT)[2].partition(SAID)
        if is_there and end.strip():
            before = answered().partition(SAID)[0]
            lead = before.removeprefix(prompt) if before.startswith(prompt) else ""
            return Reasoning(end.strip(), field, lead)
    return Reasoning()
