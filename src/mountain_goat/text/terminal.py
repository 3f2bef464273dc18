"""Reading a line from a terminal, with editing. What is pasted stays in one piece."""

import codecs
import os
import termios
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from mountain_goat.files.errors import ContentError, reporting
from mountain_goat.limits import LINE_BYTES

_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_CONTROLS = {
    "A": "\x10", "B": "\x0e", "C": "\x06", "D": "\x02", "H": "\x01", "F": "\x05",
    "1~": "\x01", "7~": "\x01", "4~": "\x05", "8~": "\x05",
}  # fmt: skip
"""The control key that does the same as each arrow, Home and End."""


def read_typed(prompt: str, history: list[str]) -> bytes | None:
    """Read a line and add it to the `history`. None if the input has ended."""
    with reporting("read", "standard input"):
        with _cbreak() as screen:
            line = _Editor(screen, prompt, history).run()
        if line is None:
            return None
        history += [line] * bool(line)
        if len(typed := line.encode(errors="surrogateescape")) > LINE_BYTES:
            raise ContentError(f"a line is longer than the limit of {LINE_BYTES} bytes")
        return typed


@contextmanager
def _cbreak() -> Iterator[int]:
    """Turn on cbreak mode and bracketed paste. Gives a descriptor that writes to the terminal."""
    screen = os.open(os.ttyname(0), os.O_WRONLY | os.O_NOCTTY)
    before, modes = termios.tcgetattr(0), termios.tcgetattr(0)
    modes[0] &= ~termios.ICRNL
    modes[3] &= ~(termios.ICANON | termios.ECHO)
    modes[6][termios.VMIN], modes[6][termios.VTIME] = 1, 0
    try:
        termios.tcsetattr(0, termios.TCSANOW, modes)
        os.write(screen, b"\x1b[?2004h")
        yield screen
    finally:
        os.write(screen, b"\x1b[?2004l\n")
        termios.tcsetattr(0, termios.TCSANOW, before)
        os.close(screen)


def _keys() -> Iterator[str]:
    """Characters and escape sequences, read bytewise so that later input is left for others."""
    key = ""
    for character in codecs.iterdecode(
        iter(lambda: os.read(0, 1), b""), "utf-8", "surrogateescape"
    ):
        key += character
        is_open = key[:2] == "\x1b[" and " " <= key[-1] < "@"
        if not is_open and key not in ("\x1b", "\x1b[", "\x1bO"):
            yield key
            key = ""


def _is_text(key: str) -> bool:
    return key in "\t\n" or (key >= " " and key != "\x7f")


class _Editor:
    def __init__(self, screen: int, prompt: str, history: list[str]) -> None:
        self.screen, self.prompt = screen, prompt
        self.lines, self.chosen = [*history, ""], len(history)
        self.left = self.right = ""
        """What lies on each side of the cursor."""

    def run(self) -> str | None:
        self._write(self.prompt)
        for key in (keys := _keys()):
            before = self.left
            # A Ctrl-D that was typed ahead arrives as a NUL.
            if key in "\x04\0" and not self.left + self.right:
                break
            if key in "\r\n":
                self._write(self.right)
                return self.left + self.right
            if key == _PASTE_START:
                pasted = "".join(
                    x for x in iter(lambda: next(keys, _PASTE_END), _PASTE_END) if len(x) == 1
                )
                self.left += "".join(
                    filter(_is_text, pasted.replace("\r\n", "\n").replace("\r", "\n"))
                )
            elif _is_text(key):
                self.left += key
            else:
                self._edit(_CONTROLS.get(key[2:], key))
            if (
                not self.right
                and len(self.left) > len(before)
                and (key == _PASTE_START or _is_text(key))
            ):
                self._write(self.left[len(before) :])
            else:
                whole = f"{self._back_over(before)}\x1b[J{self.prompt}{self.left}{self.right}"
                self._write(
                    whole + self._back_over(self.left + self.right) + self.prompt + self.left
                )
        return None

    def _edit(self, key: str) -> None:
        left, right = self.left, self.right
        match key:
            case "\x01":
                left, right = "", left + right
            case "\x05":
                left, right = left + right, ""
            case "\x02":
                left, right = left[:-1], left[-1:] + right
            case "\x06":
                left, right = left + right[:1], right[1:]
            case "\x7f" | "\b":
                left = left[:-1]
            case "\x04" | "\x1b[3~":
                right = right[1:]
            case "\x15":
                left = ""
            case "\x0b":
                right = ""
            case "\x17":
                left = left[: left.rstrip(" ").rfind(" ") + 1]
            case "\x10" | "\x0e":
                wanted = self.chosen + (1 if key == "\x0e" else -1)
                if 0 <= wanted < len(self.lines):
                    self.lines[self.chosen], self.chosen = left + right, wanted
                    left, right = self.lines[wanted], ""
        self.left, self.right = left, right

    def _back_over(self, text: str) -> str:
        """The escape codes that move the cursor from the end of `text` to the prompt's start."""
        columns, row, column = os.get_terminal_size(0).columns or 80, 0, 0
        for character in self.prompt + text:
            is_wide = unicodedata.east_asian_width(character) in "WF"
            width = 0 if character == "\n" or unicodedata.combining(character) else 1 + is_wide
            if character == "\n" or column + width > columns:
                row, column = row + 1, 0
            column += width
        return "\r" + "\x1b[A" * row

    def _write(self, text: str) -> None:
        with open(self.screen, "wb", closefd=False) as screen:
            screen.write(text.replace("\t", " ").encode(errors="surrogateescape"))
