"""Built-ins on trees and ranges, and those with which a def inspects and checks its arguments."""

from collections.abc import Callable
from itertools import pairwise

from mountain_goat.abi.requests import Param
from mountain_goat.diagnostics import counted
from mountain_goat.elaborate import checks, coerce, trees, values
from mountain_goat.elaborate.builtins.data import nested
from mountain_goat.elaborate.context import Context, Undecidable
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.patterns import as_record
from mountain_goat.elaborate.values import Figure, Function, Lines, Meaning, Range, Tensor, Text
from mountain_goat.ir.known import size_of, splat_of
from mountain_goat.ir.printing import show_size
from mountain_goat.ir.types import BOOL, INT, Value, element_of


def function_of(context: Context, name: str, meaning: Meaning) -> Function:
    if not isinstance(meaning, Function):
        help = f"pass the def by name, as in {name}(f{', tree)' if name == 'map' else ')(x)'}"
        raise context.error(f"{name} needs a function, not {describe(meaning)}", help)
    return meaning


def map_trees(context: Context, f: Meaning, tree: Meaning, *more: Meaning) -> Meaning:
    function = function_of(context, "map", f)

    def on_leaves(*leaves: Meaning) -> Meaning:
        return coerce.settled(context, context.call(function, leaves, {}))

    return trees.tree_map(context, on_leaves, (tree, *more))


def enumerate_items(context: Context, items: Meaning) -> Meaning:
    if isinstance(items, Lines) and not items.numbered:
        return Lines(items.path, numbered=True)
    given = trees.items(context, items, "enumerate")
    return tuple((context.builder.size(index), item) for index, item in enumerate(given))


def zip_items(context: Context, first: Meaning, *more: Meaning) -> Meaning:
    columns = [trees.items(context, meaning, "zip") for meaning in (first, *more)]
    lengths = [len(column) for column in columns]
    if len(set(lengths)) > 1:
        raise context.error(f"zip needs equal lengths, not {' and '.join(map(str, lengths))}")
    return tuple(zip(*columns))


def has(context: Context, record: Meaning, name: Meaning) -> Value:
    if not isinstance(name, Text) or name.constant is None:
        raise context.error(f"has needs a field's name as a plain string, not {describe(name)}")
    fields = as_record(record)
    return context.constant(isinstance(fields, dict) and name.constant in fields)


def fields(context: Context, record: Meaning) -> Meaning:
    names = as_record(record)
    return tuple(Text((name,)) for name in names) if isinstance(names, dict) else ()


def record(context: Context, paths: Meaning, items: Meaning) -> Meaning:
    names = [
        coerce.constant_string(context, x, "a field's path")
        for x in trees.items(context, paths, "record")
    ]
    given = trees.items(context, items, "record")
    if len(given) != len(names):
        counts = f"{counted(len(given), 'item')} for {counted(len(names), 'path')}"
        raise context.error(f"record needs an item for each path, but got {counts}")
    for a, b in pairwise(sorted(x.split(".") for x in names)):
        if b[: len(a)] == a:
            raise context.error(f"record's paths {'.'.join(a)} and {'.'.join(b)} overlap")
    return nested(context, dict(zip(names, given)))


def get(context: Context, record: Meaning, path: Meaning, default: Meaning) -> Meaning:
    if not isinstance(path, Text) or path.constant is None:
        raise context.error(f"get needs a field's path as a plain string, not {describe(path)}")
    for name in path.constant.split("."):
        parts = dict(values.children(as_record(record))) if values.is_tree(record) else {}
        record = parts.get(name)
    return default if record is None else record


def fold(context: Context, f: Meaning, first: Meaning, items: Meaning) -> Meaning:
    function, site = function_of(context, "fold", f), context.site
    for item in trees.within_limit(context, trees.items(context, items, "fold")):
        context.builder.site = site
        first = context.call(function, (first, item), {})
    return first


def make_range(
    context: Context, start: Meaning, stop: Meaning = None, step: Meaning = None
) -> Range:
    zero, one = context.builder.size(0), context.builder.size(1)
    given = (zero, start) if stop is None else (start, stop)
    step = one if step is None else step
    bounds = [coerce.scalar_int(context, x, "a range's bound") for x in (*given, step)]
    checks.require_that(context, bounds[2], "ne", 0, ["a range's step cannot be zero"])
    return Range(*bounds)


def unflatten(context: Context, tree: Meaning, items: Meaning) -> Meaning:
    given, count = trees.items(context, items, "unflatten"), len(values.leaves(tree))
    if len(given) != count:
        raise context.error(
            f"unflatten needs an item for each leaf, but got {counted(len(given), 'item')} "
            f"for {counted(count, 'leaf', 'leaves')}"
        )
    remaining = iter(given)
    result: Meaning = values.map_leaves(lambda _: next(remaining), tree)
    return result


def kind(context: Context, x: Meaning) -> Text:
    if values.is_tree(x):
        return Text(("tuple" if isinstance(x, tuple) else "record",))
    match coerce.concrete(context, x):
        case Tensor() as value:
            name = {INT: "int", BOOL: "bool"}.get(element_of(value), "real")
        case Text():
            name = "string"
        case None:
            name = "none"
        case _:
            name = "function" if isinstance(x, Function) else "other"
    return Text((name,))


def known_true(context: Context, condition: Meaning) -> Value:
    holds = coerce.condition(context, condition, "the argument of known_true")
    return context.constant(bool(splat_of(holds)))


def require(context: Context, condition: Meaning, message: Meaning, help: Meaning = None) -> None:
    holds = coerce.condition(context, condition, "what is required")
    if not isinstance(message, Text):
        raise context.error(f"the message of require must be a string, not {describe(message)}")
    advice = "" if help is None else coerce.constant_string(context, help, "the help of require")
    if (known := splat_of(holds)) is None:
        checks.check(context, holds, message, advice)
    elif not known:
        if context.defining and message.constant is None:
            raise Undecidable
        raise context.error("".join(map(_before_running, message.parts)), advice)


def _before_running(part: str | Param | Figure) -> str:
    """A part of a string, as well as it can be shown in a compile error."""
    if isinstance(part, str):
        return part
    if isinstance(part, Param):
        return part.name
    if (number := splat_of(part.value)) is not None:
        return str(number).lower() if isinstance(number, bool) else f"{number:g}"
    return show_size(size) if (size := size_of(part.value)) else describe(part.value)


def require_like(context: Context, x: Meaning, model: Meaning, message: Meaning) -> None:
    opening = coerce.constant_string(context, message, "the message of require_like")
    trees.conform(context, x, coerce.concrete(context, model), opening)


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    "map": map_trees,
    "leaves": lambda context, tree: tuple(values.leaves(tree)),
    "paths": lambda context, tree: tuple(Text((x,)) for x, _ in values.named_leaves(tree)),
    "enumerate": enumerate_items,
    "zip": zip_items,
    "describe": lambda context, x: Text((describe(x),)),
    **{
        f.__name__: f
        for f in (has, fields, get, fold, unflatten, kind, known_true, require, require_like)
    },
    "range": make_range,
    "record": record,
}
