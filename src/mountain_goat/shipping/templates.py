"""What a request prints, flattened to a list of pieces.

The form of a printed tree is known when building, so its names, brackets and line ends become
literals here, and the runtime formats only tensors. `runtime/formatting.py` is the original.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from mountain_goat.codegen.artifact import Operand
from mountain_goat.interface import Template
from mountain_goat.shipping.literals import braces, counted_string, listed

_FORMAT = re.compile(r"([<>]?)([+ ]?)(0?)(\d*)(?:\.(\d+))?([defg%]?)")


class Hole(NamedTuple):
    kind: str
    """As in `Piece` of `c/program.h`."""
    source: int | str
    """The position of an operand, or the name of a param."""
    spec: str = ""
    escaped: bool = False


Piece: TypeAlias = str | Hole
Printed: TypeAlias = Mapping[str, Any]


def text_pieces(template: Template, escaped: bool = False) -> Iterator[Piece]:
    for part in template:
        if isinstance(part, str):
            yield json.dumps(part)[1:-1] if escaped else part
        elif "param" in part:
            yield Hole("SETTING", part["param"], escaped=escaped)
        elif part["spec"] == "bytes":
            yield Hole("RAW", part["operand"], escaped=escaped)
        else:
            yield Hole("FIGURE", part["operand"], part["spec"])


def book_pieces(style: str, value: Printed, operands: Sequence[Operand]) -> Iterator[Piece]:
    for position, (name, leaf) in enumerate(_leaves(value)):
        if style == "report":
            yield f"{'  ' * bool(position)}{name}="
        elif name:
            has_rows = "operand" in leaf and operands[leaf["operand"]].shape
            yield name + (":\n" if has_rows else ": ")
        yield from text_pieces(leaf["text"]) if "text" in leaf else [Hole("BOOK", leaf["operand"])]
        yield "\n" * (style == "print")
    yield "\n" * (style == "report")


def json_pieces(value: Printed) -> Iterator[Piece]:
    [(kind, content)] = value.items()
    if kind == "operand":
        yield Hole("JSON", content)
    elif kind == "text":
        yield from ('"', *text_pieces(content, escaped=True), '"')
    else:
        is_record = kind == "record"
        yield "{" if is_record else "["
        for position, (name, item) in enumerate(_children(value)):
            yield ", " * bool(position) + f"{json.dumps(name)}: " * is_record
            yield from json_pieces(item)
        yield "}" if is_record else "]"


def _children(value: Printed) -> Iterable[tuple[object, Printed]]:
    return value["record"].items() if "record" in value else enumerate(value["tuple"])


def _leaves(value: Printed, name: str = "") -> Iterator[tuple[str, Printed]]:
    if "text" in value or "operand" in value:
        yield name, value
        return
    for key, item in _children(value):
        yield from _leaves(item, f"{name}.{key}" if name else str(key))


def template_in_c(pieces: Iterable[Piece], options: Mapping[str, int]) -> str:
    items = []
    for _, run in groupby(pieces, type):
        group = list(run)
        if text := "".join(piece for piece in group if isinstance(piece, str)):
            items.append(braces(kind="LITERAL", literal=counted_string(text)))
        items += [_hole_in_c(piece, options) for piece in group if isinstance(piece, Hole)]
    return listed("Piece", items)


def _hole_in_c(hole: Hole, options: Mapping[str, int]) -> str:
    parts = _FORMAT.fullmatch(hole.spec)
    assert parts, "the elaborator admits no other format"
    align, sign, zeros, width, precision, style = parts.groups()
    align, sign, style = (f"'{mark}'" if mark else "0" for mark in (align, sign, style))
    return braces(
        kind=hole.kind,
        index=options[hole.source] if isinstance(hole.source, str) else hole.source,
        format=braces(align, sign, len(zeros), int(width or 0), int(precision or -1), style),
        escaped=int(hole.escaped),
    )
