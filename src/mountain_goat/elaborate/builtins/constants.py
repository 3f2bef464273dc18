"""What a program learns while it is compiled: JSON, files' headers, and whether it can go on.

`load` and `save` start here, since a .json file is a tree of constants rather than of tensors.
"""

import json
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mountain_goat import files
from mountain_goat.abi import requests
from mountain_goat.diagnostics import CompileError
from mountain_goat.elaborate import coerce
from mountain_goat.elaborate.builtins import data
from mountain_goat.elaborate.context import Context, Undecidable
from mountain_goat.elaborate.values import Figure, Meaning, Number, Text, map_leaves
from mountain_goat.ir.known import splat_of
from mountain_goat.ir.types import Value


def consult(context: Context, path: Meaning, parses: bool = True) -> str:
    """The name of a file that is read while compiling, which the compile cache then watches."""
    purpose, help = "a path that is used while compiling", "build it from consts and params only"
    return context.interface.consult(
        data.fixed(context, data.path_of(context, path), purpose, help), parses
    )


def _constant(context: Context, found: Any) -> Meaning:
    context.spend()
    match found:
        case dict():
            return {key: _constant(context, item) for key, item in found.items()}
        case list():
            return tuple(_constant(context, item) for item in found)
        case str():
            return Text((found.encode(errors="replace").decode(),))
        case bool():
            return context.constant(found)
        case int() if abs(found) < 2**63:
            return context.builder.size(found)
    return None if found is None else Number.of(found)


def load(context: Context, path: Meaning) -> Meaning:
    if not isinstance(path, Text) or data.family_of(context, path) != ".json":
        return data.load(context, path)
    if path in context.findings.saved:
        return context.findings.saved[path]
    with data.refusing(context):
        return _constant(context, files.read_json(consult(context, path)))


def record_writing(context: Context) -> None:
    context.findings.has_saved = True
    context.interface.program = context.main.source.location


def save(context: Context, path: Meaning, value: Meaning) -> None:
    record_writing(context)
    if isinstance(path, Text) and (path.constant or "").startswith("hf://"):
        raise context.error(f"cannot write {path.constant!r}: files on the hub are only read")
    if not isinstance(path, Text) or data.family_of(context, path) != ".json":
        return data.save(context, path, value)
    tensors: list[Value] = []
    # Stands in for each tensor. No string holds it: it is neither a character nor an escaped byte.
    mark = "\ud800"

    def plain(leaf: Meaning) -> object:
        if isinstance(leaf, Number):
            return leaf.real if leaf.whole is None else leaf.whole
        if isinstance(leaf, Text):
            return coerce.constant_string(context, leaf, "a string in a .json file")
        if leaf is not None:
            tensors.append(coerce.tensor(context, leaf, whole=True, purpose="a file"))
        return None if leaf is None else mark

    text = json.dumps(map_leaves(plain, value), indent=2).replace(json.dumps(mark), files.HOLE)
    encoded = context.builder.constant(np.array(list(text.encode()), np.int64))
    names = files.JSON_TEXT, *map(str, range(len(tensors)))
    data.ask(context, path, partial(requests.Save, names=names), [encoded, *tensors])
    if context.builder.depth == 0:
        context.findings.saved[path] = value


def metadata(context: Context, path: Meaning) -> Meaning:
    with data.refusing(context):
        flat = files.metadata(consult(context, path))
    return data.nested(context, {k: _constant(context, v) for k, v in flat.items()}) or {}


def found(context: Context, path: Meaning, complaint: Meaning = None) -> Value:
    """If the hub gives no answer, the error opens with the `complaint`, as one of `refuse`."""
    try:
        name = consult(context, path, parses=False)
    except CompileError as error:
        if complaint is None:
            raise
        opening = coerce.constant_string(context, complaint, "a complaint")
        refuse(context, Text((f"{opening}, and {error.diagnostic.message}",)))
    return context.constant(os.path.exists(files.expanded(name)))


def starts_with(context: Context, string: Meaning, opening: Meaning) -> Value:
    text = partial(coerce.constant_string, context, purpose="an argument of starts_with")
    return context.constant(text(string).startswith(text(opening)))


def ends_with(context: Context, string: Meaning, ending: Meaning) -> Value:
    text = partial(coerce.constant_string, context, purpose="an argument of ends_with")
    return context.constant(text(string).endswith(text(ending)))


def refuse(context: Context, message: Meaning) -> None:
    """A compile error with no place in the source, since the fault is in the program's input."""
    if context.defining:
        raise Undecidable
    if isinstance(message, Text):
        message = Text(tuple(map(_spelled, message.parts)))
    raise CompileError(
        files.visible(coerce.constant_string(context, message, "the message of refuse"))
    )


def _spelled(part: str | requests.Param | Figure) -> str | requests.Param | Figure:
    if not isinstance(part, Figure) or part.spec == "bytes":
        return part
    known = splat_of(part.value)
    return part if known is None else format(known, part.spec or "g")


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    function.__name__: function
    for function in (load, save, metadata, found, starts_with, ends_with, refuse)
}
