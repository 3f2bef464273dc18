"""Files of tensors and of bytes, which are read and written while running."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from mountain_goat import files
from mountain_goat.abi import requests
from mountain_goat.abi.requests import Template
from mountain_goat.elaborate import checks, coerce, narrowing
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import (
    Meaning,
    Text,
    children,
    is_tree,
    named_leaves,
    replace_tensors,
)
from mountain_goat.formats import FORMATS
from mountain_goat.ir import sizes
from mountain_goat.ir.types import BOOL, INT, Narrowness, Origin, Type, Value, type_of


@contextmanager
def refusing(context: Context) -> Iterator[None]:
    try:
        yield
    except files.FileError as error:
        raise context.error(str(error)) from None


def path_of(context: Context, meaning: Meaning) -> Text:
    """A file on the hub is fetched now, and a constant path to it becomes a local one."""
    if not isinstance(meaning, Text):
        raise context.error(f"a path must be a string, not {describe(meaning)}")
    template = checks.encode(meaning, [])
    with refusing(context):
        if template.is_fixed and files.fetched(template.filled(context.interface.params())):
            local = files.expanded(context.interface.consult(template))
            return Text((local,)) if meaning.constant else meaning
    return meaning


def family_of(context: Context, path: Text) -> str:
    template, interface = checks.encode(path, []), context.interface
    interface.families[template] = files.family_of(template.filled(interface.params()))
    return interface.families[template]


def ask(
    context: Context,
    path: Text,
    request: Callable[..., requests.Request],
    inputs: Iterable[Value] = (),
    outputs: Sequence[Type] = (),
    **texts: Text,
) -> Sequence[Value]:
    operands: list[Value] = []
    first, *rest = (checks.encode(text, operands) for text in (path, *texts.values()))
    made = request(first, checks.failure(context), **dict(zip(texts, rest)))
    writes = isinstance(made, requests.Save | requests.WriteFile)
    context.interface.paths[first] = writes or context.interface.paths.get(first, False)
    return context.builder.host(made, [*operands, *inputs], outputs)


def fixed(context: Context, text: Text, purpose: str, help: str) -> Template:
    template = checks.encode(text, [])
    if not template.is_fixed:
        raise context.error(f"{purpose} must be known when the program starts", help)
    return template


def load(context: Context, path: Meaning) -> Meaning:
    text = path_of(context, path)
    if text in context.findings.saved:
        return load_like(context, text, context.findings.saved[text])
    help = "state the shapes, as in let w: Model = load(path), or assign to a var"
    template = fixed(context, text, "a path that shapes are read from", help)
    name = template.filled(context.interface.params())
    if (suffix := files.suffix_of(name)) in files.SOUNDS + files.PICTURES:
        return _load_media(context, text, template, suffix)
    try:
        entries = files.describe(name)
    except files.FileError as error:
        help = f"check the path; or, if the file is made later, {help}"
        is_missing = not os.path.exists(files.expanded(name))
        raise context.error(str(error), help if is_missing else "") from None
    context.interface.layouts.append((template, repr(entries)))
    elements = {"real": context.real, "int": INT, "bool": BOOL}
    types = [Type(elements[e.kind], coerce.bounded(context, e.shape)) for e in entries.values()]
    # Elsewhere the file may have another width by the time that it is read.
    is_as_found = context.builder.depth == 0 and not context.findings.has_saved
    keeps = suffix.startswith(".safetensors") and context.interface.keeps_widths and is_as_found
    is_gguf = suffix == ".gguf"
    formats = tuple(e.format for e in entries.values()) if keeps or is_gguf else ()
    request = partial(requests.Load, names=tuple(entries), formats=formats)
    for index, each in enumerate(formats):
        if each:
            narrow = Narrowness(FORMATS[each], Origin.GGUF if is_gguf else Origin.STORED)
            types[index] = types[index]._replace(narrow=narrow)
    values = ask(context, text, request, outputs=types)
    return nested(context, dict(zip(entries, values)))


def _load_media(context: Context, path: Text, template: Template, suffix: str) -> Meaning:
    def measure(what: str) -> sizes.Size:
        return sizes.symbol(context.interface.length(what, template))

    context.interface.layouts.append((template, suffix))
    if suffix in files.PICTURES:
        pixels = Type(INT, (measure("height"), measure("width"), 3))
        return ask(context, path, partial(requests.Load, names=("",)), outputs=[pixels])[0]
    sound = Type(context.real, (measure("frames"), measure("channels")))
    [samples] = ask(context, path, partial(requests.Load, names=("samples",)), outputs=[sound])
    return {"rate": context.builder.size(measure("rate")), "samples": samples}


def load_like(context: Context, path: Text, model: Meaning) -> Meaning:
    tensors = _named_tensors(context, path, model)
    types = [type_of(value).wide for value in tensors.values()]
    request = partial(requests.Load, names=tuple(tensors), beyond=tuple(_names_past_end(model)))
    return replace_tensors(model, iter(ask(context, path, request, outputs=types)))


def _names_past_end(model: Meaning, path: str = "") -> Iterator[str]:
    """The name that one more item would have, for each tuple. A file with such a name holds a
    different model, whereas one with extra fields only holds more than is wanted."""
    if isinstance(model, tuple):
        yield f"{path}{len(model)}"
    for name, child in children(model) if is_tree(model) else ():
        yield from _names_past_end(child, f"{path}{name}.")


def nested(context: Context, flat: Mapping[str, Meaning]) -> Meaning:
    if "" in flat:
        if len(flat) > 1:
            raise context.error("in this file a tensor with no name lies beside others")
        return flat[""]
    groups: dict[str, dict[str, Meaning]] = {}
    for name, value in flat.items():
        first, _, rest = name.partition(".")
        # Beside the tensor `weight`, `weight.absmax` is one field, so both keep their names.
        if first in flat:
            first, rest = name, ""
        groups.setdefault(first, {})[rest] = value
    record = {name: nested(context, group) for name, group in groups.items()}
    numbers = [str(index) for index in range(len(record))]
    return tuple(record[n] for n in numbers) if record.keys() == set(numbers) else record


def _named_tensors(context: Context, path: Text, meaning: Meaning) -> dict[str, Value]:
    if path.constant is not None:
        with refusing(context):
            files.check_format(path.constant, named=is_tree(meaning))
    return {
        name: coerce.tensor(context, leaf, purpose="a file") for name, leaf in named_leaves(meaning)
    }


def save(context: Context, path: Meaning, value: Meaning) -> None:
    text, solid = path_of(context, path), coerce.concrete(context, value)
    tensors = _named_tensors(context, text, solid)
    template = checks.encode(text, [])
    name = template.filled(context.interface.params())
    formats = map(narrowing.asked_format, tensors.values())
    kept = tuple(x.name if x and files.can_hold(name, x.name) else "" for x in formats)
    ask(context, text, partial(requests.Save, names=tuple(tensors), formats=kept), tensors.values())
    if context.builder.depth == 0:
        context.findings.saved[text] = solid
        if template.is_fixed:
            failure = checks.failure(context)
            context.interface.destinations.append((template, is_tree(solid), failure))


def exists(context: Context, path: Meaning) -> Value:
    return ask(context, path_of(context, path), requests.Exists, outputs=[Type(BOOL)])[0]


def read_bytes(context: Context, path: Meaning) -> Value:
    text, help = path_of(context, path), "build it from consts and string params only"
    template = fixed(context, text, "a string whose length is a size", help)
    size = sizes.symbol(context.interface.length("file", template))
    return ask(context, text, requests.ReadBytes, outputs=[Type(INT, (size,))])[0]


FUNCTIONS: dict[str, Callable[..., Meaning]] = {"exists": exists, "read_bytes": read_bytes}
