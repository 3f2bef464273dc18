"""What a request prints, flattened to a list of pieces.

The form of a printed tree is known when building, so its names, brackets and line ends become
literals here, and the runtime formats only tensors. `runtime/formatting.py` is the original.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

from mountain_goat.abi.artifact import Operand
from mountain_goat.abi.requests import (
    Decoded,
    Encode,
    Param,
    Printed,
    Shown,
    Template,
    printed_leaves,
)
from mountain_goat.files import visible
from mountain_goat.shipping.literals import braces, counted_string, listed

_FORMAT = re.compile(r"([<>]?)([+ ]?)(0?)(\d*)(?:\.(\d+))?([defg%]?)")


class Hole(NamedTuple):
    kind: str
    """As in `Piece` of `runtime/c/program.h`."""
    source: int | str
    """The position of an operand, the id of a token, or the name of a param."""
    spec: str = ""
    escaped: bool = False
    tokenizer: str | None = None


Piece: TypeAlias = str | Hole
Tables: TypeAlias = Callable[[str], str]
"""From the name of a tokenizer to that of its tables in C."""


def text_pieces(template: Template, escaped: bool = False) -> Iterator[Piece]:
    for part in template.parts:
        match part:
            case str():
                yield json.dumps(part)[1:-1] if escaped else part
            case Param(name):
                yield Hole("SETTING", name, escaped=escaped)
            case Decoded(operand, tokenizer=name):
                yield Hole("DECODED", operand, escaped=escaped, tokenizer=name)
            case Shown(operand, "bytes"):
                yield Hole("RAW", operand, escaped=escaped)
            case Shown(operand, spec):
                yield Hole("FIGURE", operand, spec)


def encoded_pieces(request: Encode) -> Iterator[Piece]:
    for part in (*request.opening, *request.parts, *request.closing):
        if isinstance(part, int):
            yield Hole("TOKEN", part)
        else:
            yield from text_pieces(Template((part,)))


def book_pieces(style: str, value: Printed, operands: Sequence[Operand]) -> Iterator[Piece]:
    for position, (name, leaf) in enumerate(printed_leaves(value)):
        if style == "report":
            yield f"{'  ' * bool(position)}{visible(name)}="
        elif name:
            has_rows = isinstance(leaf, Shown) and operands[leaf.operand].shape
            yield visible(name) + (":\n" if has_rows else ": ")
        yield from [Hole("BOOK", leaf.operand)] if isinstance(leaf, Shown) else text_pieces(leaf)
        yield "\n" * (style == "print")
    yield "\n" * (style == "report")


def json_pieces(value: Printed) -> Iterator[Piece]:
    if isinstance(value, Shown):
        yield Hole("JSON", value.operand)
    elif isinstance(value, Template):
        yield from ('"', *text_pieces(value, escaped=True), '"')
    else:
        is_record = isinstance(value, dict)
        yield "{" if is_record else "["
        children = value.items() if isinstance(value, dict) else enumerate(value)
        for position, (name, item) in enumerate(children):
            yield ", " * bool(position) + f"{json.dumps(name)}: " * is_record
            yield from json_pieces(item)
        yield "}" if is_record else "]"


def template_in_c(pieces: Iterable[Piece], options: Mapping[str, int], tables: Tables) -> str:
    items = []
    for _, run in groupby(pieces, type):
        group = list(run)
        if text := "".join(piece for piece in group if isinstance(piece, str)):
            items.append(braces(kind="LITERAL", literal=counted_string(text)))
        items += [_hole_in_c(piece, options, tables) for piece in group if isinstance(piece, Hole)]
    return listed("Piece", items)


def _hole_in_c(hole: Hole, options: Mapping[str, int], tables: Tables) -> str:
    parts = _FORMAT.fullmatch(hole.spec)
    assert parts, "the elaborator admits no other format"
    align, sign, zeros, width, precision, style = parts.groups()
    align, sign, style = (f"'{mark}'" if mark else "0" for mark in (align, sign, style))
    return braces(
        kind=hole.kind,
        index=options[hole.source] if isinstance(hole.source, str) else hole.source,
        format=braces(align, sign, len(zeros), int(width or 0), int(precision or -1), style),
        escaped=int(hole.escaped),
        tokenizer="NULL" if hole.tokenizer is None else tables(hole.tokenizer),
    )
