"""Built-ins on trees, ranges and functions. None leaves anything to run."""

from collections.abc import Callable

from mountain_goat.elaborate import checks, coerce, trees, values
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.patterns import as_record
from mountain_goat.elaborate.values import Function, Lines, Meaning, Range, Text
from mountain_goat.ir.known import uniform_of
from mountain_goat.ir.types import BOOL, Value, element_of


def function_of(context: Context, name: str, meaning: Meaning) -> Function:
    if not isinstance(meaning, Function):
        help = f"pass the def by name, as in {name}(f{', tree)' if name == 'map' else ')(x)'}"
        raise context.error(f"{name} needs a function, not {describe(meaning)}", help)
    return meaning


def map_trees(context: Context, f: Meaning, tree: Meaning, *more: Meaning) -> Meaning:
    function = function_of(context, "map", f)
    return trees.across(
        context,
        lambda *leaves: coerce.settled(context, context.call(function, leaves, {})),
        (tree, *more),
    )


def numbered(context: Context, items: Meaning) -> Meaning:
    if isinstance(items, Lines) and not items.numbered:
        return Lines(items.path, numbered=True)
    given = trees.items(context, items, "enumerate")
    return tuple((context.builder.size(index), item) for index, item in enumerate(given))


def paired(context: Context, first: Meaning, *more: Meaning) -> Meaning:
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


def get(context: Context, record: Meaning, path: Meaning, default: Meaning) -> Meaning:
    if not isinstance(path, Text) or path.constant is None:
        raise context.error(f"get needs a field's path as a plain string, not {describe(path)}")
    for name in path.constant.split("."):
        record = (
            dict(values.children(as_record(record))).get(name) if values.is_tree(record) else None
        )
    return default if record is None else record


def fold(context: Context, f: Meaning, first: Meaning, items: Meaning) -> Meaning:
    function, site = function_of(context, "fold", f), context.site
    for item in trees.paced(context, trees.items(context, items, "fold")):
        context.builder.site = site
        first = context.call(function, (first, item), {})
    return first


def counting(context: Context, start: Meaning, stop: Meaning = None, step: Meaning = None) -> Range:
    zero, one = context.builder.size(0), context.builder.size(1)
    given = (zero, start) if stop is None else (start, stop)
    bounds = [
        coerce.scalar_int(context, x, "a range's bound")
        for x in (*given, one if step is None else step)
    ]
    checks.require(
        context, checks.compare(context, "ne", bounds[2], 0), ["a range's step cannot be zero"]
    )
    return Range(*bounds)


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    "map": map_trees,
    "leaves": lambda context, tree: tuple(values.leaves(tree)),
    "enumerate": numbered,
    "zip": paired,
    "has": has,
    "get": get,
    "fold": fold,
    "_refilled": lambda context, tree, items: values.refilled(
        coerce.solid(context, tree), iter(items)
    ),
    "_like": lambda context, x, model, why: trees.conform(context, x, model, why.constant),
    "_tensor": lambda context, x, name: coerce.tensor(context, x, purpose=name.constant),
    "_whole": lambda context, x, what: coerce.scalar_int(context, x, what.constant),
    "_surely": lambda context, x: context.constant(bool(uniform_of(coerce.tensor(context, x)))),
    "_is_real": lambda context, x: context.constant(element_of(coerce.tensor(context, x)).is_real),
    "_is_bool": lambda context, x: context.constant(element_of(coerce.tensor(context, x)) is BOOL),
    "range": counting,
}
