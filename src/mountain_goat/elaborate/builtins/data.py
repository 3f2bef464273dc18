"""Files and text."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from mountain_goat import files
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.indexing import check_range
from mountain_goat.elaborate.values import (
    Figure,
    Meaning,
    Text,
    children,
    describe,
    is_tree,
    named_leaves,
    refilled,
)
from mountain_goat.interface import fill_in
from mountain_goat.ir import control_ops, sizes
from mountain_goat.ir.types import BOOL, INT, Type, Value, type_of


def path_of(context: Context, meaning: Meaning) -> Text:
    if not isinstance(meaning, Text):
        raise context.error(f"a path must be a string, not {describe(meaning)}")
    return meaning


def _read(
    context: Context, what: str, text: Text, types: list[Type], **more: object
) -> list[Value]:
    operands: list[Value] = []
    details = {
        "what": what,
        "text": context.encode(text, operands),
        "place": context.place(),
        **more,
    }
    return list(context.builder.host(control_ops.Read, details, operands, types))


def _fixed(context: Context, text: Text, purpose: str, help: str) -> list[Any]:
    """`text` as a template that can be filled in before the program starts."""
    operands: list[Value] = []
    template = context.encode(text, operands)
    if operands:
        raise context.error(f"{purpose} must be known when the program starts", help)
    return template


def load(context: Context, path: Meaning) -> Meaning:
    text = path_of(context, path)
    if text in context.saved:
        return load_like(context, text, context.saved[text])
    help = "state the shapes, as in let w: Model = load(path), or assign to a var"
    template = _fixed(context, text, "a path that shapes are read from", help)
    name = fill_in(template, context.interface.params())
    try:
        entries = files.describe(name)
    except files.FileError as error:
        help = f"check the path; or, if the file is made later, {help}"
        raise context.error(str(error), "" if os.path.exists(name) else help) from None
    context.interface.layouts.append((template, repr(entries)))
    elements = {"real": context.real, "int": INT, "bool": BOOL}
    types = [Type(elements[e.kind], context.bounded(e.shape)) for e in entries.values()]
    values = _read(context, "tensors", text, types, names=list(entries))
    return _nested(context, dict(zip(entries, values)))


def load_like(context: Context, path: Text, model: Meaning) -> Meaning:
    tensors = _named_tensors(context, path, model)
    types = [type_of(value) for value in tensors.values()]
    values = _read(
        context, "tensors", path, types, names=list(tensors), beyond=list(_beyond(model))
    )
    return refilled(model, iter(values))


def _beyond(model: Meaning, path: str = "") -> Iterator[str]:
    """The name of the item after the last in each tuple. A file that has one holds another model,
    where one with extra fields merely holds more than is wanted."""
    if isinstance(model, tuple):
        yield f"{path}{len(model)}"
    for name, child in children(model) if is_tree(model) else ():
        yield from _beyond(child, f"{path}{name}.")


def _nested(context: Context, flat: Mapping[str, Value], path: str = "") -> Meaning:
    if "" in flat:
        if len(flat) > 1:
            raise context.error(f"in this file '{path[:-1]}' names both a tensor and a group")
        return flat[""]
    groups: dict[str, dict[str, Value]] = {}
    for name, value in flat.items():
        first, _, rest = name.partition(".")
        groups.setdefault(first, {})[rest] = value
    record = {name: _nested(context, group, f"{path}{name}.") for name, group in groups.items()}
    numbers = [str(index) for index in range(len(record))]
    return tuple(record[n] for n in numbers) if record.keys() == set(numbers) else record


def _named_tensors(context: Context, path: Text, meaning: Meaning) -> dict[str, Value]:
    if path.constant is not None:
        try:
            files.check_format(path.constant, named=is_tree(meaning))
        except files.FileError as error:
            raise context.error(str(error)) from None
    return {name: context.tensor(leaf, purpose="a file") for name, leaf in named_leaves(meaning)}


def save(context: Context, path: Meaning, value: Meaning) -> None:
    text, solid = path_of(context, path), context.solid(value)
    tensors = _named_tensors(context, text, solid)
    operands: list[Value] = []
    details = {
        "text": context.encode(text, operands),
        "names": list(tensors),
        "place": context.place(),
    }
    context.builder.host(control_ops.Save, details, [*operands, *tensors.values()])
    if context.builder.depth == 0:
        context.saved[text] = solid


def exists(context: Context, path: Meaning) -> Value:
    return _read(context, "exists", path_of(context, path), [Type(BOOL)])[0]


def _bytes_of(context: Context, what: str, text: Text) -> Value:
    help = "build it from consts and string params only"
    source = what, _fixed(context, text, "a string whose length is a size", help)
    lengths = context.interface.lengths
    name = next((n for n in lengths if lengths[n] == source), f"{what}_length_{len(lengths)}")
    lengths[name] = source
    return _read(context, what, text, [Type(INT, (sizes.symbol(name),))])[0]


def read_bytes(context: Context, path: Meaning) -> Value:
    return _bytes_of(context, "file", path_of(context, path))


def to_bytes(context: Context, string: Meaning) -> Value:
    if not isinstance(string, Text):
        raise context.error(f"bytes needs a string, not {describe(string)}")
    if string.constant is None:
        return _bytes_of(context, "text", string)
    encoded = string.constant.encode(errors="surrogateescape")
    return context.builder.constant(np.array(list(encoded), np.int64))


def to_text(context: Context, ids: Meaning) -> Text:
    value = context.ints(ids, "a byte")
    check_range(context, value, 256, "byte")
    return Text((Figure(value, "bytes"),))


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    **{function.__name__: function for function in (load, save, exists, read_bytes)},
    "bytes": to_bytes,
    "text": to_text,
}
