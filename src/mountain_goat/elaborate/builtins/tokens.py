"""Tokenizers, chat templates, and the examples that are read with them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby

from mountain_goat import files
from mountain_goat.abi import requests
from mountain_goat.abi.requests import Template
from mountain_goat.diagnostics import UsageError
from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.builtins import constants, data
from mountain_goat.elaborate.builtins.text import filled, string_of
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import Figure, Meaning, Number, Plain, Text, Vocabulary
from mountain_goat.files.errors import ContentError, parsing, reporting
from mountain_goat.ir import sizes
from mountain_goat.ir.types import BOOL, INT, Type, Value, shape_of
from mountain_goat.text import tokenizer_settings
from mountain_goat.text.chat_pieces import Record, record_of
from mountain_goat.text.chat_styles import CONTINUATION, style_of
from mountain_goat.text.chat_templates import read_chat_template
from mountain_goat.text.tokenizing import read_tokenizer

_DEFAULT_LIMIT = Number.of(4096)


@contextmanager
def _reading(context: Context, path: Meaning) -> Iterator[str]:
    name = constants.consult(context, path)
    try:
        yield name
    except (files.FileError, UsageError) as error:
        raise context.error(str(error)) from None


def _beside(context: Context, path: Meaning, name: str) -> str | None:
    """The file of this name in the same folder, if there is one. On the hub, it is fetched."""
    given = checks.encode(string_of(context, path, "a path"), [])
    other = os.path.join(os.path.dirname(given.filled(context.interface.params())), name)
    files.fetched(other)
    context.interface.consult(Template((other,)))
    return other if os.path.exists(files.expanded(other)) else None


def tokenizer(context: Context, path: Meaning, lowercase: Meaning = None) -> Vocabulary:
    def settings(name: str) -> tokenizer_settings.Json:
        return files.read_json(other) if (other := _beside(context, path, name)) else {}

    known = context.interface.tokenizers
    lowers = coerce.flag(context, lowercase, "lowercase")
    with _reading(context, path) as name:
        if lowers and files.suffix_of(name) == ".gguf":
            raise context.error("the tokenizer of a .gguf does not take lowercase")
        if (key := f"{name} in lower case" if lowers else name) not in known:
            parse = partial(tokenizer_settings.definition, name, settings, lowers)
            known[key] = read_tokenizer(name, parse)
    return Vocabulary(key)


def _name_of(context: Context, meaning: Meaning, purpose: str) -> str:
    if not isinstance(meaning, Vocabulary):
        help = 'make one with tokenizer("tokenizer.json")'
        raise context.error(f"{purpose} needs a tokenizer, not {describe(meaning)}", help)
    return meaning.name


def encode(
    context: Context,
    tok: Meaning,
    string: Meaning,
    limit: Meaning = _DEFAULT_LIMIT,
    wrap: Meaning = None,
    truncate: Meaning = None,
    trim: Meaning = None,
) -> Value:
    builder, name = context.builder, _name_of(context, tok, "encode")
    found = context.interface.tokenizers[name]
    operands: list[Value] = []
    template = checks.encode(string_of(context, string, "encode"), operands)
    trims = coerce.flag(context, trim, "trim")
    parts: list[int | str | requests.Param | requests.Shown] = []
    for is_constant, run in groupby(template.parts, lambda part: type(part) is str):
        if is_constant:
            parts += found.split("".join(map(str, run)))
        else:
            parts += (x.strip() if trims and isinstance(x, Plain) else x for x in run)
    wraps = coerce.flag(context, wrap, "wrap", default=True)
    ends = (found.opening, found.closing) if wraps else ((), ())
    [most] = coerce.shape(context, [limit])
    request = requests.Encode(name, tuple(parts), *ends, trims)
    buffer, count = builder.host(request, operands, [Type(INT, (most,)), Type(INT)])
    if not coerce.flag(context, truncate, "truncate"):
        message: checks.Message = ["the text has ", count, " tokens, more than the limit of ", most]
        help = "raise the limit, or keep the start with truncate = true"
        checks.require(context, checks.compare(context, "le", count, most), message, help)
    return filled(context, buffer, builder.apply("minimum", count, builder.size(most)))


def decode(context: Context, tok: Meaning, ids: Meaning) -> Text:
    name, value = _name_of(context, tok, "decode"), coerce.ints(context, ids, "a token's id")
    if len(shape_of(value)) > 1:
        raise context.error(f"decode needs one id or a vector of them, not {describe(value)}")
    return Text((Figure(value, tokenizer=name),))


def chat_template(context: Context, path: Meaning, whole: Meaning = None) -> Meaning:
    def exists(other: str) -> bool:
        return (
            _beside(context, path, os.path.relpath(other, os.path.dirname(name) or os.curdir))
            is not None
        )

    def constant(part: "str | bool | Record") -> Meaning:
        if isinstance(part, dict):
            return {key: constant(x) for key, x in part.items()}
        return Text((part,)) if isinstance(part, str) else context.constant(part)

    is_whole = coerce.flag(context, whole, "whole")
    with _reading(context, path) as name, reporting("use", name), parsing("its chat template"):
        template = read_chat_template(name, exists, CONTINUATION * is_whole)
        if template is None:
            raise ContentError("it has no chat template")
        if not is_whole:
            now = context.interface.now
            return constant(record_of(style_of(template, now), now))
        context.interface.chats[name] = style = style_of(template)
        facts: Record = {"thinks": style.thinks, "continues": style.continues}
        return constant({"path": name, "after_answer": style.after_answer, **facts})


def _template_name(context: Context, template: Meaning, purpose: str) -> str:
    path = template.get("path") if isinstance(template, dict) else None
    if not (isinstance(path, Text) and (name := path.constant or "") in context.interface.chats):
        help = 'make one with chat_template("model.gguf", whole = true)'
        raise context.error(f"{purpose} needs a template, not {describe(template)}", help)
    return name


def encode_chat(
    context: Context,
    tok: Meaning,
    template: Meaning,
    messages: Meaning,
    limit: Meaning = _DEFAULT_LIMIT,
    think: Meaning = None,
) -> tuple[Value, Value]:
    name = _template_name(context, template, "encode_chat")
    said, builder = coerce.ints(context, messages, "a message's byte"), context.builder
    think = context.constant(context.interface.chats[name].thinks) if think is None else think
    if len(shape_of(said)) != 1:
        raise context.error(f"encode_chat needs a vector of bytes, not {describe(said)}")
    request = requests.EncodeChat(
        _name_of(context, tok, "encode_chat"), name, checks.failure(context)
    )
    [most] = coerce.shape(context, [limit])
    operands = [said, coerce.condition(context, think, "think")]
    buffer, count = builder.host(request, operands, [Type(INT, (most,)), Type(INT)])
    return filled(context, buffer, builder.apply("minimum", count, builder.size(most))), count


def read_examples(
    context: Context,
    path: Meaning,
    tok: Meaning,
    template: Meaning,
    limit: Meaning = _DEFAULT_LIMIT,
    truncate: Meaning = None,
    old_sum: Meaning = None,
) -> Meaning:
    text, interface = data.path_of(context, path), context.interface
    names = (
        _name_of(context, tok, "read_examples"),
        _template_name(context, template, "read_examples"),
    )
    request = partial(requests.ReadExamples, reader=names)
    if coerce.flag(context, old_sum, "old_sum"):
        return data.ask(context, text, partial(request, sums=True), outputs=[Type(INT)])[0]
    fixed = data.fixed(context, text, "this path", "build it from consts and params only")
    number = interface.readers.setdefault(names, len(interface.readers))
    tokens, examples = (
        (sizes.symbol(interface.length(f"{what}_{number}", fixed)),)
        for what in ("tokens", "examples")
    )
    types = {"ids": Type(INT, tokens), "learned": Type(BOOL, tokens), "count": Type(INT)}
    types |= dict.fromkeys(("starts", "lengths", "records"), Type(INT, examples))
    if shape_of(most := coerce.ints(context, limit, "the limit")):
        raise context.error(f"the limit must be one int, not {describe(most)}")
    cuts = context.constant(False) if truncate is None else truncate
    inputs = most, coerce.condition(context, cuts, "truncate")
    return dict(zip(types, data.ask(context, text, request, inputs, list(types.values()))))


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    function.__name__: function
    for function in (tokenizer, encode, decode, chat_template, encode_chat, read_examples)
}
