"""Long statements of written source, broken into lines. The formatter then indents them."""

from __future__ import annotations

import re

WIDTH = 100
_INDENT = 2
_JOINTS = "(?<=,) ", " (?=or )", " (?=and )", " (?=[<>=!]=? )", " (?=[-+] )", " (?=[*/@%]+ )"
"""The spaces where a line may end, from the loosest."""


def wrapped(statement: str, depth: int) -> list[str]:
    """`depth` is how many braces it lies in."""
    width = WIDTH - _INDENT * depth
    if len(statement) <= width:
        return [statement]
    outline = _outline(statement)
    if statement.startswith("assert ") and (end := outline.find(", ") + 1):
        return [*wrapped(statement[:end], depth), statement[end + 1 :]]
    # A line can end only inside brackets.
    if head := re.match(r"(return|assert|.*? =) (?=.* )", outline):
        rest = statement[head.end() :].removesuffix(",")
        statement = f"{statement[: head.end()]}({rest}){statement[head.end() + len(rest) :]}"
    return _opened(statement, width)


def _outline(text: str) -> str:
    """The text with all that is in a string or in brackets blotted out."""
    depth, kept = 0, []
    for x in re.sub(r'"(?:\\.|[^"\\])*"', lambda string: "_" * len(string[0]), text):
        depth -= x in ")]"
        kept.append("_" if depth else x)
        depth += x in "(["
    return "".join(kept)


def _opened(text: str, width: int) -> list[str]:
    """With what is in its longest brackets on lines of its own."""
    insides = [x.span() for x in re.finditer(r"(?<=[(\[])_+(?=[)\]])", _outline(text))]
    if len(text) <= width or not insides:
        return [text]
    start, end = max(insides, key=lambda span: span[1] - span[0])
    *before, last = _opened(text[: start - 1], width - 1)
    first, *after = _opened(text[end + 1 :], width - 1)
    inside = _filled(text[start:end], width - _INDENT)
    return [*before, last + text[start - 1], *inside, text[end] + first, *after]


def _filled(text: str, width: int) -> list[str]:
    outline = _outline(text)
    joint = next((x for x in _JOINTS if re.search(x, outline)), None)
    if len(text) <= width or not joint:
        return _opened(text, width)
    cuts = [x.start() for x in re.finditer(joint, outline)]
    cut = max((x for x in cuts if x <= width), default=cuts[0])
    return [*_filled(text[:cut], width), *_filled(text[cut + 1 :], width)]
