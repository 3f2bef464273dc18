"""A chat template as the constant text between its messages, for where there is no Jinja."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from mountain_goat.files.errors import ContentError
from mountain_goat.text.chat_styles import MARK, SAID, THOUGHT, ChatStyle
from mountain_goat.text.chat_templates import TemplateError

_REFUSAL = "its chat template does not just put fixed text round each message"
_SPACES = " \t\r\n"

Record: TypeAlias = "dict[str, str | bool | Record]"


class Frames(NamedTuple):
    """The text on either side of each message."""

    start: str
    before_system: str
    after_system: str
    before_answer: str
    after_answer: str
    prompt: str


class Pieces(NamedTuple):
    """`runtime/c/chat.c` renders these as `text` does."""

    frames: Frames
    trims: tuple[tuple[bool, bool], ...]
    """Whether it strips the start and the end of the system message, of a question, of an answer,
    and of what follows reasoning."""
    end: str
    """An earlier answer keeps only what follows the last of these, less any leading `skips`."""
    skips: str
    commands: tuple[list[str], ...] = ()
    """What means more to the template than the pieces say, such as `/no_think`: in a question or
    a system message, and in what is kept of an answer."""

    def text(self, system: str, turns: Sequence[str]) -> str:
        frames = self.frames
        text = frames.start
        if system:
            text = frames.before_system + self._kept(system, 0) + frames.after_system
        for question, answer in zip(turns[::2], turns[1::2]):
            text += self._kept(question, 1) + frames.before_answer
            text += self._kept(answer, 2) + frames.after_answer
        return text + self._kept(turns[-1], 1) + frames.prompt

    def _kept(self, message: str, role: int) -> str:
        if role == 2 and self.end and self.end in message:
            message, role = message.rpartition(self.end)[2].lstrip(self.skips), 3
        message = message.lstrip() if self.trims[role][0] else message
        return message.rstrip() if self.trims[role][1] else message


def pieces_of(style: ChatStyle, think: bool, now: Callable[[str], str] = time.strftime) -> Pieces:
    def render(system: str, *turns: str) -> str:
        messages = style.messages(system, turns)
        return style.template.render(messages, True, now, **style.variables(think))

    def around(system: str, *turns: str) -> list[str]:
        found = render(system, *turns).split(MARK)
        if len(found) != bool(system) + len(turns) + 1:
            raise ContentError(_REFUSAL)
        return found

    def agrees(system: str, *turns: str) -> bool:
        with suppress(TemplateError):
            return render(system, *turns) == pieces.text(system, turns)
        return False

    start, *others = around("", MARK, MARK, MARK)
    system, end = MARK * style.takes_system, style.reasoning.end
    before_system, after_system = around(MARK, MARK)[:2] if system else ("", "")
    frames = Frames(start, before_system, after_system, *others)
    thought, spaced = (style.reasoning.start + THOUGHT + end) * bool(end), f"\v{SAID}\v"
    probes = (spaced * bool(system), MARK), ("", spaced), ("", MARK, spaced, MARK)
    texts = (render(*x) for x in (*probes, ("", MARK, thought + spaced, MARK)))
    trims = tuple((spaced[:2] not in x, spaced[1:] not in x) for x in texts)
    plain = render("", MARK, thought + SAID, MARK)
    skips = "".join(x for x in _SPACES if render("", MARK, thought + x + SAID, MARK) == plain)
    pieces = Pieces(frames, trims, end, skips * bool(end))

    first, *said = (f' Message <{n}> & "more".\n\nIt\'s {n}. \n' for n in range(8))
    said[3] = thought + said[3]
    if not all(agrees(x, *said[:n]) for x in ("", first * style.takes_system) for n in (1, 7)):
        raise ContentError(_REFUSAL)
    strings = style.template.strings
    in_questions = [x for x in strings if not agrees(x * style.takes_system, x, SAID, x)]
    in_answers = [x for x in strings if not agrees("", MARK, SAID + x + SAID, MARK)]
    return pieces._replace(commands=(in_questions, in_answers))


def record_of(style: ChatStyle, now: Callable[[str], str]) -> Record:
    """What `chat_template` gives, in which every question has the same text before it."""
    pieces = pieces_of(style, style.thinks, now)
    if pieces.commands[1] and not pieces.end:
        raise ContentError("its chat template rewrites earlier answers in an unknown way")
    opening, before_system, joint, after_user, between, prompt = pieces.frames
    before_user = between.removeprefix(style.after_answer)
    if not between.startswith(style.after_answer):  # Some templates always end in a prompt.
        endings = (between[i:] for i in range(len(between) + 1))
        before_user = next(x for x in endings if opening.endswith(x) and joint.endswith(x))
    is_alike = opening.endswith(before_user) and joint.endswith(before_user)
    is_alike &= prompt.startswith(after_user) if pieces.end else prompt == after_user
    trims = {x for both in pieces.trims[: 2 if pieces.end else 3] for x in both}
    if not (is_alike and style.takes_system and len(trims) == 1):
        raise ContentError(_REFUSAL)
    record: Record = {
        "start": opening.removesuffix(before_user),
        "before_system": before_system,
        "after_system": joint.removesuffix(before_user),
        "before_user": before_user,
        "after_user": after_user,
        "after_answer": between.removesuffix(before_user),
        "trims": trims.pop(),
    }
    if pieces.end:
        rest: Record = {"end": pieces.end, "skips": pieces.skips, "trims": pieces.trims[3][1]}
        record["reasoning"] = {"start": prompt.removeprefix(after_user), **rest}
    return record
