"""Checks, made now if they can be and otherwise at run time, and the text that they show."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from mountain_goat.abi import requests
from mountain_goat.abi.requests import Param
from mountain_goat.diagnostics import Diagnostic, Note, diagnose
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.values import Figure, Tensor, Text
from mountain_goat.ir import control_ops, intervals, sizes
from mountain_goat.ir.known import size_of, splat_of
from mountain_goat.ir.operation import Op, site_of
from mountain_goat.ir.printing import show_size
from mountain_goat.ir.sizes import Provenance, Size
from mountain_goat.ir.types import Value, shape_of

Message = Sequence[str | Size | Value]
"""Text, with sizes and ints that may be known only at run time."""


_UNCERTAIN = (Provenance.OPAQUE, Provenance.VARYING)


def origin(context: Context, value: Value, axis: int) -> list[Note]:
    """A note on where one of the sizes of `value` came from."""
    size = shape_of(value)[axis]
    while isinstance(op := value.owner, Op) and not isinstance(op, control_ops.Host):
        holders = [x for x in op.operands if size in shape_of(x)]
        aligned = [x for x in holders if shape_of(x)[axis:][:1] == (size,)]
        if not holders:
            break
        value = (aligned or holders)[0]
    site = site_of(op) if isinstance(op, Op) else None
    span = site.user_span if site else context.findings.origins.get(value)
    text = f"the size {show_size(size)} comes from here"
    return [Note(span, text)] if span and span != context.site.span else []


def origins(context: Context, a: Value, a_axis: int, b: Value, b_axis: int) -> list[Note]:
    return origin(context, a, a_axis) + origin(context, b, b_axis)


def require(
    context: Context, condition: Value, message: Message, help: str = "", notes: Sequence[Note] = ()
) -> None:
    known = splat_of(condition)
    if known is None:
        check(context, condition, as_text(context, message), help, notes)
    elif not known:
        raise context.error(_shown(message), help, notes)


def _shown(message: Message) -> str:
    pieces = (size_of(x) if isinstance(x, Tensor) else x for x in message)
    return "".join(x if isinstance(x, str) else "?" if x is None else show_size(x) for x in pieces)


def require_that(
    context: Context, a: Size | Value, comparison: str, b: Size | Value, message: Message
) -> None:
    require(context, compare(context, comparison, a, b), message)


def require_equal(
    context: Context, a: Size, b: Size, message: Message, notes: Sequence[Note] = ()
) -> None:
    if differ(a, b):
        raise context.error(_shown(message), notes=notes)
    require(context, compare(context, "eq", a, b), message, notes=notes)


def differ(a: Size, b: Size) -> bool:
    """Whether it is known now that two sizes are not always equal."""
    gap = a - b
    if isinstance(gap, int):
        return gap != 0
    provenances = sizes.provenances(gap)
    return Provenance.VARIABLE in provenances and provenances.isdisjoint(_UNCERTAIN)


def compare(context: Context, comparison: str, a: Size | Value, b: Size | Value) -> Value:
    if isinstance(a, int) and isinstance(b, int):
        return context.constant(getattr(operator, comparison)(a, b))
    values = [x if isinstance(x, Tensor) else context.builder.size(x) for x in (a, b)]
    if intervals.always(comparison, *map(intervals.of_value, values)):
        return context.constant(True)
    return context.builder.apply(comparison, *values)


def check(
    context: Context, condition: Value, text: Text, help: str = "", notes: Sequence[Note] = ()
) -> None:
    operands = [condition]
    context.findings.checks.append(condition)
    request = requests.Check(encode(text, operands), failure(context, help, notes))
    context.builder.host(request, operands)


def failure(context: Context, help: str = "", notes: Sequence[Note] = ()) -> Diagnostic:
    """The diagnostic for a run-time failure of the current operation, without its message."""
    return diagnose(context.site, "", help, notes)


def as_text(context: Context, message: Message) -> Text:
    def part(piece: str | Size | Value) -> str | Figure:
        if isinstance(piece, str | int):
            return str(piece)
        return Figure(piece if isinstance(piece, Tensor) else context.builder.size(piece))

    return Text(tuple(map(part, message)))


def joined(context: Context, parts: Sequence[str | Param | Figure]) -> Text:
    context.spend(len(parts))
    return Text(tuple(parts))


def encode(text: Text, operands: list[Value]) -> requests.Template:
    """`text` as the host reads it. The tensors in it are added to `operands`."""

    def shown(figure: Figure) -> requests.Shown:
        operands.append(figure.value)
        if figure.tokenizer is not None:
            return requests.Decoded(len(operands) - 1, tokenizer=figure.tokenizer)
        return requests.Shown(len(operands) - 1, figure.spec)

    return requests.Template(tuple(shown(p) if isinstance(p, Figure) else p for p in text.parts))
