"""A chat template as a built program keeps it: the `ChatPieces` of `runtime/c/program.h`."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from mountain_goat.diagnostics import UsageError
from mountain_goat.files.errors import ContentError
from mountain_goat.shipping.literals import braces, counted_string, listed, string
from mountain_goat.shipping.templates import Hole, Piece
from mountain_goat.text.chat_pieces import pieces_of
from mountain_goat.text.chat_styles import ChatStyle
from mountain_goat.text.tokenizing import Tokenizer


def chat_in_c(
    path: str, style: ChatStyle, tokenizer: Tokenizer, in_c: Callable[[Iterable[Piece]], str]
) -> str:
    def frame(text: str, opens: bool) -> str:
        parts = (*style.opening(tokenizer)[: None if opens else 0], *tokenizer.split(text))
        return in_c(Hole("TOKEN", x) if isinstance(x, int) else x for x in parts)

    def thinking(think: bool) -> str:
        if think != style.thinks and not style.switch:
            return "NULL"
        frames, trims, end, skips, commands = pieces_of(style, think)
        return "&(const ChatPieces)" + braces(
            braces(*(frame(text, i < 2) for i, text in enumerate(frames))),
            braces(*(braces(*map(int, both)) for both in trims)),
            int(style.takes_system),
            counted_string(end),
            string(skips),
            braces(*(listed("Bytes", map(counted_string, each)) for each in commands)),
        )

    try:
        return braces(thinking(False), thinking(True))
    except ContentError as error:
        help = "a built program has no Jinja; mgc run renders the template whole"
        raise UsageError(f"cannot build with {path!r}: {error}", help) from None
