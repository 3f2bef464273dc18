"""Strings while running: their bytes, lines, JSON and the terminal; and the clock."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mountain_goat import limits
from mountain_goat.abi import requests
from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.builtins import constants, data, output
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.indexing import check_range
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import Figure, Lines, Meaning, Text
from mountain_goat.ir import sizes
from mountain_goat.ir.types import BOOL, INT, Type, Value, shape_of, type_of

_JSON = Text(("the JSON text",))


def string_of(context: Context, meaning: Meaning, purpose: str) -> Text:
    if not isinstance(meaning, Text):
        raise context.error(f"{purpose} needs a string, not {describe(meaning)}")
    return meaning


def to_bytes(context: Context, string: Meaning) -> Value:
    string = string_of(context, string, "bytes")
    match string.parts:
        case [Figure(value, "bytes")] if len(type_of(value).shape) == 1:
            return value
    if string.constant is None:
        return _bytes_of(context, string)
    encoded = string.constant.encode(errors="surrogateescape")
    return context.builder.constant(np.array(list(encoded), np.int64))


def _bytes_of(context: Context, text: Text) -> Value:
    builder = context.builder
    operands: list[Value] = []
    template = checks.encode(text, operands)
    request, most = requests.TextBytes(template), limits.LINE_BYTES
    if template.is_fixed:
        size = sizes.symbol(context.interface.length("text", template))
        return builder.host(request, operands, [Type(INT, (size,)), Type(INT)])[0]
    room, count = builder.host(request, operands, [Type(INT, (most,)), Type(INT)])
    fits = checks.compare(context, "le", count, most)
    checks.require(context, fits, ["the string is longer than a line may be"])
    return filled(context, room, count)


def to_text(context: Context, ids: Meaning) -> Text:
    value = coerce.ints(context, ids, "a byte")
    check_range(context, value, 256, "byte")
    return Text((Figure(value, "bytes"),))


def lines(context: Context, path: Meaning = None) -> Lines:
    return Lines(None if path is None else data.path_of(context, path))


def read_input(context: Context, prompt: Meaning) -> tuple[Text, Value]:
    shown = to_bytes(context, string_of(context, prompt, "input"))
    buffer, length, _ = read_line(context, Lines(None), context.builder.size(0), shown)
    size = context.builder.apply("maximum", length, context.builder.size(0))
    line = Text((Figure(filled(context, buffer, size), "bytes"),))
    return line, checks.compare(context, "ge", length, 0)


def read_line(
    context: Context, source: Lines, offset: Value, *prompt: Value
) -> tuple[Value, Value, Value]:
    """A buffer holding the line, its length (-1 at the end of the input), and the next offset."""
    operands = list(prompt)
    request: requests.Request = requests.ReadInput(checks.failure(context))
    if source.path:
        path = checks.encode(source.path, operands)
        context.interface.paths.setdefault(path, False)
        request = requests.ReadLine(path, checks.failure(context))
    outputs = [Type(INT, (limits.LINE_BYTES,)), Type(INT), Type(INT)]
    buffer, length, following = context.builder.host(request, [*operands, offset], outputs)
    return buffer, length, following


def filled(context: Context, buffer: Value, length: Value) -> Value:
    builder = context.builder
    size = builder.vary(length, sizes.bound_of(shape_of(buffer)[0]))
    return builder.slice_along(buffer, 0, builder.size(0), size)


def line_count(context: Context, source: Lines) -> Value:
    if source.path is None:
        raise context.error("standard input has no length until it ends", "count in the loop")
    path = data.fixed(context, source.path, "this path", "build it from consts and params only")
    name = context.interface.length("lines", path)
    read_line(context, source, context.builder.size(0))  # Reports a missing file.
    return context.builder.size(sizes.symbol(name))


def write_file(context: Context, path: Meaning, string: Meaning) -> None:
    constants.record_writing(context)
    content = string_of(context, string, "write_file")
    data.ask(context, string_of(context, path, "write_file"), requests.WriteFile, text=content)


def _from_json(context: Context, outputs: list[Type], *strings: Meaning) -> Sequence[Value]:
    text, name, origin = (string_of(context, each, "reading JSON") for each in strings)
    request = partial(requests.ReadJson, is_list=len(outputs) == 1)
    return data.ask(context, origin, request, (), outputs, text=text, name=name)


def json_count(context: Context, json: Meaning, name: Meaning, origin: Meaning = _JSON) -> Value:
    return _from_json(context, [Type(INT)], json, name, origin)[0]


def json_string(context: Context, json: Meaning, name: Meaning, origin: Meaning = _JSON) -> Text:
    outputs = [Type(INT, (limits.LINE_BYTES,)), Type(INT)]
    buffer, length = _from_json(context, outputs, json, name, origin)
    return Text((Figure(filled(context, buffer, length), "bytes"),))


def clock(context: Context) -> Value:
    return context.builder.host(requests.Clock(), (), [Type(context.real)])[0]


def interrupted(context: Context) -> Value:
    return context.builder.host(requests.Interrupted(), (), [Type(BOOL)])[0]


def write_error(context: Context, string: Meaning) -> None:
    output.show(context, "error", string_of(context, string, "write_error"))


def is_terminal(context: Context, stream: Meaning) -> Value:
    number = coerce.constant_int(context, stream, "a stream")
    if number not in range(3):
        raise context.error(f"there is no stream {number}", "0 is input, 1 output and 2 errors")
    return context.builder.host(requests.IsTerminal(number), (), [Type(BOOL)])[0]


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    function.__name__: function
    for function in (
        lines, write_file, json_count, json_string, clock, interrupted, write_error, is_terminal,
    )
}  # fmt: skip
FUNCTIONS |= {"bytes": to_bytes, "text": to_text, "input": read_input}
