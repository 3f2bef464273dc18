"""Working on several trees at once."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeVar

from mountain_goat import limits
from mountain_goat.diagnostics import did_you_mean
from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.patterns import tuple_like
from mountain_goat.elaborate.values import Flexible, Meaning, Range, Tensor, is_tree
from mountain_goat.ir.types import INT, Value, shape_of, type_of

_T = TypeVar("_T")
_EXPENSIVE = limits.OPERATIONS // 50


def tree_map(
    context: Context, function: Callable[..., Meaning], meanings: Sequence[Meaning]
) -> Meaning:
    """Apply `function` leaf by leaf to like trees. A rank-0 value stands in for any tree."""
    site = context.builder.site

    def visit(parts: Sequence[Meaning], path: str) -> Meaning:
        model = next((part for part in parts if is_tree(part)), None)
        if model is None:
            context.builder.site = site
            return function(*parts)
        for part in parts:
            if is_tree(part) or _has_axes(part):
                require_like(context, model, part, "these trees differ", path)

        def part_at(key: Any, suffix: str) -> Meaning:
            return visit(
                [p[key] if isinstance(p, tuple | dict) else p for p in parts], path + suffix
            )

        if isinstance(model, dict):
            return {name: part_at(name, f".{name}") for name in model}
        assert isinstance(model, tuple)
        return tuple_like(model, (part_at(i, f"[{i}]") for i in range(len(model))))

    return visit(meanings, "")


def _has_axes(meaning: Meaning) -> bool:
    return bool(shape_of(meaning)) if isinstance(meaning, Tensor) else isinstance(meaning, Flexible)


def require_like(context: Context, model: Meaning, other: Meaning, opening: str, path: str) -> None:
    """Refuse `other` unless it has the same fields or length as `model`."""
    help = ""
    if isinstance(model, dict) and isinstance(other, dict):
        if model.keys() == other.keys():
            return
        extra = [name for name in other if name not in model]
        missing = [name for name in model if name not in other]
        help = did_you_mean(extra[0], missing) if extra else ""
    elif isinstance(model, tuple) and isinstance(other, tuple) and len(model) == len(other):
        orders = [x._fields for x in (model, other) if hasattr(x, "_fields")]
        if len(set(orders)) < 2:
            return
        help = f"their items are named {' and '.join(map(str, orders))}, and match by position"
    elif isinstance(other, tuple) and not isinstance(model, tuple):
        help = "to take a tuple apart, give a name for each item, as in a, b = f(x)"
    where = f" at {path}" if path else ""
    raise context.error(f"{opening}{where}: {describe(model)}, and {describe(other)}", help)


def conform(
    context: Context, meaning: Meaning, model: Meaning, opening: str, path: str = ""
) -> Meaning:
    """`meaning` with exactly the type of `model`, down to the order of fields."""
    if is_tree(model) or is_tree(meaning):
        require_like(context, model, meaning, opening, path)
    if isinstance(model, dict) and isinstance(meaning, dict):
        return {n: conform(context, meaning[n], model[n], opening, f"{path}.{n}") for n in model}
    if isinstance(model, tuple) and isinstance(meaning, tuple):
        pairs = enumerate(zip(meaning, model))
        items = (conform(context, a, b, opening, f"{path}[{i}]") for i, (a, b) in pairs)
        return tuple_like(model, items)
    if not isinstance(model, Tensor):
        if meaning != model:
            raise context.error(
                f"{opening}: {describe(model)} cannot change while the program runs"
            )
        return meaning
    return _conform_tensor(context, meaning, model, f"{opening}{' at ' * bool(path)}{path}")


def _conform_tensor(context: Context, meaning: Meaning, model: Value, opening: str) -> Value:
    wanted = type_of(model)
    value = coerce.tensor(context, meaning, wanted.element is INT)
    if wanted.element.is_real:
        value = coerce.reals(context, value)
    found = type_of(value)
    if found[:2] == wanted[:2]:
        return value
    complaint = f"{opening}: {describe(model)}, and then {describe(value)}"
    if found.element is not wanted.element:
        help = "for reals, start it from 0.0 rather than 0; or convert with int(x)"
        raise context.error(complaint, help if wanted.element is INT else "")
    if len(found.shape) != len(wanted.shape):
        raise context.error(complaint)
    for axis, (a, b) in enumerate(zip(wanted.shape, found.shape)):
        if a != b:
            notes = checks.origins(context, model, axis, value, axis)
            message = [f"{complaint} (sizes ", a, " and ", b, ")"]
            checks.require_equal(context, a, b, message, notes=notes)
    return context.builder.reshape(value, wanted.shape)


def items(context: Context, meaning: Meaning, purpose: str) -> Sequence[Meaning]:
    """What a comprehension or an unrolled loop goes over."""
    if isinstance(meaning, tuple):
        return meaning
    if isinstance(meaning, dict) and all(name.isdigit() for name in meaning):
        return list(meaning.values())
    if isinstance(meaning, Range):
        bounds = (meaning.start, meaning.stop, meaning.step)
        start, stop, step = (
            coerce.constant_int(context, x, f"a range in {purpose}") for x in bounds
        )
        if (stop - start) // step > limits.TREE_LEAVES:
            raise context.error(
                f"{purpose} over this range is past the limit of {limits.TREE_LEAVES:,} items",
                "make a tensor with arange, or loop with for",
            )
        return [context.builder.size(index) for index in range(start, stop, step)]
    help = "go over a tensor's rows with `for i in range(size(x, 0))`"
    if isinstance(meaning, dict):
        help = "leaves(r) gives a record's tensors as a tuple"
    raise context.error(f"{purpose} needs a tuple or a range, not {describe(meaning)}", help)


def within_limit(context: Context, rounds: Sequence[_T]) -> Iterator[_T]:
    """Yield the rounds of an unrolled loop. Once they are expensive and not getting cheaper, the
    rest count against the limit on operations too, so that a hopeless program is refused early."""
    marks, site = [(context.work, context.builder.count)], context.builder.site
    for done, round in enumerate(rounds, 1):
        yield round
        marks.append((context.work, context.builder.count))
        if done > 3 and sum(marks[-1]) - sum(marks[0]) > _EXPENSIVE:
            trends = ([b - a for a, b in pairwise(counts)] for counts in zip(*marks[-4:]))
            steady = sum(costs[0] for costs in trends if costs == sorted(costs))
            context.builder.site = site
            context.spend(0, foreseen=steady * (len(rounds) - done))
