"""Text to tokens, and a cursor over them.

A token is just its text: the first character tells its kind, and no word is reserved. Brackets are
matched here, so that an unclosed one is reported where it opens, and so that line ends inside
`(` and `[` never reach the parser.
"""

import re
import unicodedata

from mountain_goat import limits
from mountain_goat.diagnostics import CompileError, Source, Span, refusal

END = "\n"
"""Ends each statement. The empty token ends the file."""

FAULT = "\0"

_NEW_STATEMENT = re.compile(r"\s*(}|(let|var|const|param|def|print|return|while|assert) +[^ =])")
_TOKEN = re.compile(
    r"""[^\S\n]*(?:\#.*)?(?:
      ( [^\W\d]\w*
      | (?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?
      | => | (?:\*\*|//|[-+*/%@<>=])=? (?<!-)| ->? | != | \.\.\. | [,:.?]
      | "(?:[^"\\\n]|\\.)*" )
    | ([(\[{]) | ([)\]}]) | (\n) | (.) | \Z)""",
    re.VERBOSE,
)
_PLAIN, _OPENER, _CLOSER, _LINE_END = 1, 2, 3, 4
_CLOSES = {")": "(", "]": "[", "}": "{"}
_ADVICE = {
    "'\u2018\u2019\u201c\u201d\u201e": 'strings are written in straight double quotes, "so"',
    "\u2212\u2013\u2014": "write a plain minus, -",
    "\u00d7\u00b7": "write * to multiply, or x between the sizes of a type",
    "^": "a power is written **",
    ";": "write one statement a line",
    "&|!~": "the logical operators are and, or and not",
    "\0": "save the file as UTF-8 text",
}
_HABITS = {
    "elif": "write else if",
    "for": "a comprehension goes in parentheses, and stack((f(i) for i in range(4))) is a tensor",
}
"""Help for the ways of other languages, by the token that was not expected."""
_HABITS_BEFORE = {
    "f": 'every string can hold values, as in "{x}", with no f before it',
    "lambda": "there is no lambda: write x => x + 1, or (a, b) => a + b",
}
"""The same, by the token before it."""


class Cursor:
    """The tokens of `source.text[start:end]`, and a position among them. If it `recovers`, what
    cannot be read becomes a `FAULT`, with its error in `faults`."""

    def __init__(
        self, source: Source, start: int = 0, end: int | None = None, recovers: bool = False
    ) -> None:
        self.source = source
        self.faults: dict[int, CompileError] | None = {} if recovers else None
        end = len(source.text) if end is None else end
        self.tokens, self.ends = _tokenise(source, start, end, self.faults)
        self.position = 0
        self.token = self.tokens[0]

    def advance(self) -> str:
        token = self.token
        self.position += 1
        self.token = self.tokens[self.position]
        return token

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.advance()
        return True

    def expect(self, token: str, purpose: str = "") -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'{' ' if purpose else ''}{purpose}")

    def identifier(self, what: str = "a name") -> str:
        if not is_name(self.token):
            raise self.unexpected(what)
        return self.advance()

    @property
    def next_token(self) -> str:
        return self.tokens[self.position + 1]

    @property
    def start(self) -> int:
        """Where the current token starts."""
        return self.ends[self.position] - len(self.token)

    def span_from(self, start: int) -> Span:
        return Span(self.source, start, self.ends[self.position - 1])

    def here(self) -> Span:
        return Span(self.source, self.start, self.ends[self.position])

    def unexpected(self, wanted: str, help: str = "") -> CompileError:
        found = {END: "the end of the line", "": "the end of the file"}.get(self.token)
        before = self.tokens[self.position - 1]
        if before != "f" or self.token.startswith('"'):
            help = help or _HABITS_BEFORE.get(before, "")
        help = help or _HABITS.get(self.token, "")
        return refusal(self.here(), f"expected {wanted}, found {found or repr(self.token)}", help)


def is_name(token: str) -> bool:
    return token[:1].isalpha() or token[:1] == "_"


def _tokenise(
    source: Source, start: int, end: int, faults: dict[int, CompileError] | None
) -> tuple[list[str], list[int]]:
    tokens: list[str] = []
    ends: list[int] = []
    open_brackets: list[Span] = []

    def fail(error: CompileError, stop: int) -> None:
        if faults is None:
            raise error
        faults[len(tokens)] = error
        tokens.append(FAULT)
        ends.append(stop)

    def never_closed(stop: int) -> None:
        opener = open_brackets.pop()
        fail(refusal(opener, f"this '{opener.text}' is never closed"), stop)

    for match in _TOKEN.finditer(source.text, start, end):
        kind = match.lastindex
        if kind is None:
            break
        token, stop = match[kind], match.end()
        if kind == _PLAIN:
            pass
        elif kind == _LINE_END:
            is_over = faults is not None and _NEW_STATEMENT.match(source.text, stop)
            while is_over and open_brackets and open_brackets[-1].text != "{":
                never_closed(stop)
            if open_brackets and open_brackets[-1].text != "{":
                continue
        elif kind == _OPENER:
            open_brackets.append(Span(source, stop - 1, stop))
            if len(open_brackets) > limits.NESTING:
                raise too_deep(open_brackets[-1])
        elif kind == _CLOSER:
            if not open_brackets:
                fail(refusal(Span(source, stop - 1, stop), f"this '{token}' closes nothing"), stop)
                continue
            if (opener := open_brackets[-1]).text != _CLOSES[token]:
                line = Span(source, stop - 1, stop).line
                message = f"this '{opener.text}' is closed by '{token}' on line {line}"
                fail(refusal(opener, message), stop)
                if opener.text == "{":
                    continue
            open_brackets.pop()
            while token == "}" and opener.text != "{" and open_brackets:
                opener = open_brackets.pop()
        else:
            fail(_stray(Span(source, stop - 1, stop)), stop)
            continue
        tokens.append(token)
        ends.append(stop)
    while open_brackets:
        never_closed(end)
    return [*tokens, END, "", ""], [*ends, end + 1, end, end]


def too_deep(span: Span) -> CompileError:
    message = f"this is nested deeper than the limit of {limits.NESTING}"
    return refusal(span, message, "name some of the inner parts with let")


def _stray(span: Span) -> CompileError:
    character = span.text
    if character == '"':
        return refusal(span, "this string is not closed on its line")
    if "\udc80" <= character <= "\udcff":
        return refusal(span, "the file is not UTF-8 text", "save it with the UTF-8 encoding")
    name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
    shown = f"'{character}' ({name})" if character.isprintable() else name
    advice = next((text for group, text in _ADVICE.items() if character in group), "")
    return refusal(span, f"unexpected character {shown}", advice)
