"""The parts of a record, a tuple, a module or a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from mountain_goat.diagnostics import did_you_mean
from mountain_goat.elaborate import coerce, indexing
from mountain_goat.elaborate.builtins import BUILTINS
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.patterns import as_record
from mountain_goat.elaborate.prelude import prelude_names
from mountain_goat.elaborate.suggestions import FOREIGN_NAMES
from mountain_goat.elaborate.values import Flexible, Meaning, Namespace, Number, Scope, Tensor, Text
from mountain_goat.ir.known import size_of
from mountain_goat.ir.types import shape_of
from mountain_goat.syntax import tree


def field(context: Context, base: Meaning, name: str) -> Meaning:
    record: Meaning = as_record(base)
    if isinstance(record, dict):
        if name in record:
            return record[name]
        help = did_you_mean(name, record) or f"its fields are {', '.join(record)}"
        raise context.error(f"this record has no field '{name}'", help)
    if isinstance(base, Namespace):
        if name in (public := base.public):
            return public[name]
        help = did_you_mean(name, public) or FOREIGN_NAMES.get(name, "")
        raise context.error(f"the module {base.name} offers no '{name}'", help)
    help = FOREIGN_NAMES.get(f".{name}") or (
        f"write {name}(x)" if name in (*BUILTINS, *prelude_names()) else ""
    )
    raise context.error(f"{describe(base)} has no field '{name}'", help)


def index(context: Context, base: Meaning, items: list[indexing.Item]) -> Meaning:
    if isinstance(base, tuple):
        part: Meaning = base[position(context, base, items)]
        return part
    if isinstance(base, dict):
        return field(context, base, position(context, base, items))
    picked = indexing.read(context, coerce.tensor(context, base, purpose="indexing"), items)
    if isinstance(base, Flexible) and not shape_of(picked) and len(items) == base.whole.ndim:
        at = [
            size_of(coerce.ints(context, x, "an index"))
            for x in items
            if isinstance(x, Number | Tensor)
        ]
        if len(at) == len(items) and all(isinstance(i, int) for i in at):
            return Flexible(picked, np.asarray(base.whole[tuple(np.array(at))]))
    return picked


def position(
    context: Context, base: tuple[Meaning, ...] | dict[str, Meaning], items: list[indexing.Item]
) -> Any:
    """The key that `items` name in a tuple or a record."""
    item = items[0] if len(items) == 1 else ...
    if isinstance(item, indexing.Slice) and isinstance(base, tuple):
        start, stop, step = (x and coerce.constant_int(context, x, "a tuple's bound") for x in item)
        if step != 0 and all(abs(x or 0) <= len(base) for x in (start, stop)):
            return slice(start, stop, step)
        raise context.error(f"this slice does not fit {describe(base)}")
    if isinstance(item, Text) and isinstance(base, dict) and item.constant is not None:
        return item.constant
    if not isinstance(item, Number | Tensor):
        raise context.error(f"{describe(base)} takes one constant index")
    if not (context.defining or isinstance(size_of(coerce.ints(context, item, "an index")), int)):
        help = "in `for i, item in enumerate(t)`, i is a constant"
        raise context.error("a tuple's index must be a constant", help)
    index = coerce.constant_int(context, item, "a tuple's index")
    if isinstance(base, dict):
        return str(index)
    if not -len(base) <= index < len(base):
        raise context.error(f"index {index} is out of range for {describe(base)}")
    return index


def destructure(
    context: Context, pattern: tree.Pattern, meaning: Meaning
) -> list[tuple[tree.Name, Meaning]]:
    if isinstance(pattern, tree.Name):
        return [(pattern, meaning)]
    parts = unpack(context, meaning, len(pattern))
    return [
        pair for inner, part in zip(pattern, parts) for pair in destructure(context, inner, part)
    ]


def scope_with(context: Context, pattern: tree.Pattern, item: Meaning, outer: Scope) -> Scope:
    """The scope of one trip of a loop or a comprehension, with `pattern` bound to `item`."""
    scope = Scope(outer, is_block=True)
    for name, part in destructure(context, pattern, item):
        scope.bind(name.name, part)
        context.observe(name.span, part)
    return scope


def unpack(context: Context, meaning: Meaning, count: int) -> tuple[Meaning, ...]:
    if not isinstance(meaning, tuple) or len(meaning) != count:
        raise context.error(f"cannot take {describe(meaning)} apart into {count} names")
    return meaning
