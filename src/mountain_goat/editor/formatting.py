"""The formatter behind `mgc fmt`.

Where an expression breaks its lines is the writer's choice. All else follows from the tokens: the
spaces, the indentation, the places of braces and of comments, and the runs of blank lines.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import dropwhile, groupby
from operator import not_

from mountain_goat.diagnostics import Source
from mountain_goat.syntax import tree
from mountain_goat.syntax.lexer import END, Cursor
from mountain_goat.syntax.parser import COMPACT_SIZES, KEYWORDS, parse

_WORDS = (*KEYWORDS, "and", "or", "not", "in", "else")
_PLAIN = {tree.Name, tree.Number, tree.Unary}
"""Slice bounds that need no spaces around their colon."""
_INDENT = 2


@dataclass
class _Token:
    text: str
    start: int
    before: list[str]
    """For each line that ends between the last token and this one, its comment or nothing."""
    is_operand: bool = False
    """Whether an operand ends with it."""
    is_tight: bool = False
    """Whether no space goes before it."""


@dataclass
class _Line:
    indent: int
    code: str = ""
    comment: str = ""


def formatted(source: Source) -> str:
    nodes = list(tree.walk(parse(source)))
    tokens = _tokens(source)
    _space(tokens, nodes, source.text)
    _place_braces(tokens)
    text = []
    for is_run, run in groupby(_lines(tokens), lambda line: bool(line.code and line.comment)):
        lines = [(" " * line.indent + line.code, line.comment) for line in run]
        column = max(len(code) for code, _ in lines) + 2 if is_run else 0
        text += [(code.ljust(column) + comment).rstrip() for code, comment in lines]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(text).strip("\n") + "\n").lstrip("\n")


def _tokens(source: Source) -> list[_Token]:
    """The tokens with their comments. An empty token at the end holds the last comments."""
    cursor, tokens, done = Cursor(source), [], 0
    for text, end in zip(cursor.tokens[:-1], cursor.ends):
        if text != END:
            gap = source.text[done : end - len(text)] + "\n" * (not text)
            tokens.append(_Token(text, end - len(text), [x.strip() for x in gap.split("\n")[:-1]]))
            done = end
    return tokens


def _space(tokens: list[_Token], nodes: list[object], text: str) -> None:
    named = (tree.Name, tree.Def, tree.Alias, tree.Parameter)
    names = {x.span.start for x in nodes if isinstance(x, named)}
    slices = [x for x in nodes if isinstance(x, tree.Slice) and x.start and x.stop]
    spaced = {x.span.start for x in slices if not {type(x.start), type(x.stop)} <= _PLAIN}
    spreads = {x.span.start for x in nodes if isinstance(x, tree.Spread)}
    joined = {at for x in COMPACT_SIZES.finditer(text) for at in range(x.start() + 1, x.end())}
    brackets = [["", False]]
    """Each open bracket, and whether its current slice has spaces around its colons."""
    last, glues = _Token("", 0, []), False
    for token in tokens:
        word, inside = token.text, brackets[-1]
        if last.text in ("[", ","):
            inside[1] = token.start in spaced
        is_slicing = word == ":" and inside[0] == "["
        is_word = word in _WORDS and token.start not in names and last.text != "."
        token.is_operand = bool(re.match(r'[\w")\]?]|\.[\d.]', word)) and not is_word
        token.is_tight = (
            glues
            or token.start in joined
            or word in (",", ")", "]")
            or (word in ("(", "[", "?") and last.is_operand)
            or (word == "." and not last.text[:1].isdigit())
            or (word == ":" and not (inside[1] if last.text != "," else True))
            or (last.text, word) == ("{", "}")
        )
        is_prefix = (word == "-" and not last.is_operand) or token.start in spreads
        glues = word in ("(", "[", ".") or is_prefix or (is_slicing and not inside[1])
        if word in ("(", "[", "{"):
            brackets.append([word, False])
        elif word in (")", "]", "}"):
            brackets.pop()
        last = token


def _place_braces(tokens: list[_Token]) -> None:
    """A block is on one line, or else its braces end and start lines."""
    opened: list[int] = []
    for index, token in enumerate(tokens):
        follows = token.text == "{" or (token.text == "else" and tokens[index - 1].text == "}")
        if follows and not any(token.before):
            token.before = []
        if token.text == "{":
            opened.append(index)
        elif token.text == "}":
            inside = tokens[opened.pop() + 1 : index + 1]
            if any(each.before for each in inside):
                first = inside[0].before or [""]
                inside[0].before = [first[0], *dropwhile(not_, first[1:])]
                last = token.before or [""]
                token.before = [last[0], *reversed([*dropwhile(not_, reversed(last[1:]))])]


def _lines(tokens: list[_Token]) -> list[_Line]:
    lines, last = [_Line(0)], ""
    levels = [(0, 0, "{")]
    """For each open bracket: the indent of the lines in it, that of its closer, and itself."""
    for token, following in zip(tokens, [*tokens[1:], tokens[-1]]):
        inner, outer, bracket = levels[-1]
        if token.before:
            inner += _INDENT * (last == "," and bracket == "{")  # An assertion's message.
            lines[-1].comment = token.before[0]
            lines += [_Line(inner, "", comment) for comment in token.before[1:]]
            lines.append(_Line(outer if token.text in (")", "]", "}") else inner))
        line = lines[-1]
        line.code += " " * bool(line.code and not token.is_tight) + token.text
        if token.text == "{":
            levels.append((inner + _INDENT, inner, "{"))
        elif token.text in ("(", "["):
            indent = line.indent + (_INDENT if following.before else len(line.code))
            levels.append((indent, line.indent, token.text))
        elif token.text in (")", "]", "}"):
            levels.pop()
        last = token.text
    return lines
