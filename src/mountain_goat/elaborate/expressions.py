"""Evaluating expressions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from mountain_goat.abi.requests import Param
from mountain_goat.elaborate import (
    arithmetic,
    checks,
    coerce,
    control,
    indexing,
    layers,
    members,
    names,
    places,
    trees,
)
from mountain_goat.elaborate.builtins.shapes import stack
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.patterns import as_record
from mountain_goat.elaborate.values import (
    Builtin,
    Closure,
    Figure,
    Flexible,
    Meaning,
    Namespace,
    Number,
    Plain,
    Scope,
    Text,
    Variable,
)
from mountain_goat.ir.known import constant_of
from mountain_goat.ir.types import BOOL, INT, element_of, shape_of
from mountain_goat.syntax import tree

_Repeating = tree.Comprehension | tree.RepeatedType
_WIDTH = re.compile(r"[<>]?[1-9][0-9]{0,2}")
_FORMAT = re.compile(r"[<>]?[+ ]?0?[0-9]{0,3}(\.[0-9]{1,2})?[defg%]?")


def evaluate(context: Context, node: tree.Expression, scope: Scope) -> Meaning:
    meaning = _evaluate(context, node, scope)
    if context.inquiry:
        context.observe(node.span, meaning)
    return meaning


def _evaluate(context: Context, node: tree.Expression, scope: Scope) -> Meaning:
    match node:
        case tree.Name():
            return names.look_up(context, node, scope)
        case tree.Chain():
            value = evaluate(context, node.first, scope)
            for symbol, operand in node.rest:
                right = evaluate(context, operand, scope)
                so_far = node.span._replace(end=operand.span.end) if node.rest[1:2] else node.span
                context.at(so_far)
                value = arithmetic.binary(context, symbol, value, right)
            return value
        case tree.Call():
            return _call(context, node, scope)
        case tree.Number():
            return Number.of(node.value)
        case tree.Unary():
            value = evaluate(context, node.operand, scope)
            context.at(node.span)
            return arithmetic.apply(context, "neg" if node.operator == "-" else "not", value)
        case tree.Bracket():
            return _bracket(context, node, scope)
        case tree.Field():
            base = evaluate(context, node.base, scope)
            context.at(node.span)
            return members.field(context, base, node.name)
        case tree.Index() if holder := scope.with_item(node):
            item = holder.current_items[node]
            if isinstance(item, Variable):
                return places.read(context, place(context, node, scope))
            return item
        case tree.Index():
            base, items = evaluate(context, node.base, scope), subscripts(context, node, scope)
            return members.index(context, base, items)
        case tree.Tuple():
            return tuple(member(context, item, scope) for item in node.items)
        case tree.Record():
            return {name: member(context, item, scope) for name, item in node.fields.items()}
        case tree.Spreading():
            return _spreading(context, node, scope)
        case tree.Spread() | tree.VarArgument():
            context.at(node.span)
            word = "..." if isinstance(node, tree.Spread) else "var"
            raise context.error(f"{word} cannot stand here", "it begins an entry of its own")
        case tree.Comprehension():
            return _comprehension(context, node, scope)
        case tree.Conditional():
            test = evaluate(context, node.condition, scope)
            context.at(node.span)
            sides = [partial(evaluate, context, x, scope) for x in (node.then, node.otherwise)]
            condition = coerce.condition(context, test, "a condition")
            return control.choose(context, condition, sides, scope)
        case tree.Def():
            seen, untyped = scope.capture(node.mentions.names), len(node.parameters)
            return Closure(
                node, seen, [None] * untyped, None, frozenset(), seen.inlined_length_of(node)
            )
        case tree.String():
            pieces = [piece for part in node.parts for piece in _piece(context, part, scope)]
            return checks.joined(context, pieces)


def member(context: Context, node: tree.Expression, scope: Scope) -> Meaning:
    meaning = evaluate(context, node, scope)
    context.at(node.span)
    context.spend(_tree_size(meaning))
    return coerce.settled(context, meaning)


def _comprehension(context: Context, node: tree.Comprehension, scope: Scope) -> Meaning:
    items, item = _items(context, node, scope), partial(member, context, node.item)
    results = layers.rolled(context, node, scope, items, item)
    return tuple(map(item, _scopes(context, node, scope, items)) if results is None else results)


def rounds(context: Context, node: tree.RepeatedType, scope: Scope) -> Iterator[Scope]:
    """A scope for each item that a comprehension of types goes over."""
    return _scopes(context, node, scope, _items(context, node, scope))


def _items(context: Context, node: _Repeating, scope: Scope) -> Sequence[Meaning]:
    over = evaluate(context, node.over, scope)
    context.at(node.over.span)
    return trees.items(context, over, "a comprehension")


def _scopes(
    context: Context, node: _Repeating, scope: Scope, items: Sequence[Meaning]
) -> Iterator[Scope]:
    for item in trees.within_limit(context, items):
        yield members.scope_with(context, node.pattern, item, scope)


def evaluate_function(context: Context, node: tree.Expression, scope: Scope) -> Meaning:
    """Evaluate `node` where a function is wanted, passing over a value of the same name."""
    if isinstance(node, tree.Name):
        return names.function_named(context, node, scope)
    if not isinstance(node, tree.Field):
        return evaluate(context, node, scope)
    base = evaluate(context, node.base, scope)
    context.at(node.span)
    if isinstance(base, Namespace) and node.name[0] != "_" and node.name in base.scope.functions:
        return base.scope.functions[node.name]
    return members.field(context, base, node.name)


def _call(context: Context, node: tree.Call, scope: Scope) -> Meaning:
    callee = evaluate_function(context, node.callee, scope)
    context.observe(node.callee.span, callee)
    arguments: list[Meaning] = []
    outer = len(context.borrows)

    def given(argument: tree.Expression) -> Meaning:
        if not isinstance(argument, tree.VarArgument):
            return evaluate(context, argument, scope)
        target = place(context, argument.target, scope)
        context.at(argument.span)
        borrow = places.Borrow(context, target)
        if any(borrow.may_overlap(context, other) for other in context.borrows):
            message = f"this part of '{target.name}' might overlap an earlier var argument"
            raise context.error(message, "pass the whole var once, or one of the two without var")
        context.borrows.append(borrow)
        return borrow.reference

    try:
        for argument in node.arguments:
            if isinstance(argument, tree.Spread):
                spread = evaluate(context, argument.value, scope)
                arguments += _spread_items(context, argument, spread)
            elif _wants_function(callee, len(arguments)):
                arguments.append(evaluate_function(context, argument, scope))
            else:
                arguments.append(given(argument))
        named = {name: given(argument) for name, argument in node.named.items()}
        context.at(node.span)
        result = context.call(callee, arguments, named)
        for borrow in context.borrows[outer:]:
            borrow.write_back(context)
    finally:
        del context.borrows[outer:]
    return result


def place(context: Context, node: tree.Expression, scope: Scope) -> places.Place:
    """The var, or the part of one, that `node` names."""
    if isinstance(node, tree.Name):
        whole = places.Place(node.name, names.variable(context, node, scope))
        if context.inquiry:
            context.observe(node.span, places.read(context, whole))
        return whole
    assert isinstance(node, tree.Field | tree.Index)
    base = place(context, node.base, scope)
    if (holder := scope.with_item(node)) and isinstance(
        item := holder.current_items[node], Variable
    ):
        return places.Place(base.name, item)
    step = node.name if isinstance(node, tree.Field) else subscripts(context, node, scope)
    return base._replace(steps=[*base.steps, step])


def _spreading(context: Context, node: tree.Spreading, scope: Scope) -> Meaning:
    values = [
        member(context, item.value if isinstance(item, tree.Spread) else item, scope)
        for item in node.items
    ]
    entries = list(zip(node.items, values))
    spreads_a_record = any(isinstance(x, tree.Spread) and isinstance(v, dict) for x, v in entries)
    if not (node.fields or spreads_a_record):
        return tuple(part for entry in entries for part in _spread_items(context, *entry))
    record: dict[str, Meaning] = {}
    for item, value in entries:
        context.at(item.span)
        if not isinstance(item, tree.Spread):
            raise context.error("name every field of a record, or none to make a tuple")
        if not isinstance(fields := {} if value == () else as_record(value), dict):
            raise context.error(f"only a record can be spread into a record, not {describe(value)}")
        record |= fields
    return record | {name: member(context, item, scope) for name, item in node.fields.items()}


def _spread_items(context: Context, node: tree.Expression, value: Meaning) -> Sequence[Meaning]:
    context.at(node.span)
    return trees.items(context, value, "...") if isinstance(node, tree.Spread) else [value]


def subscripts(context: Context, node: tree.Index, scope: Scope) -> list[indexing.Item]:
    items: list[indexing.Item] = []
    for item in node.items:
        if isinstance(item, tree.Slice):
            parts = item.start, item.stop, item.step
            items.append(
                indexing.Slice(*(evaluate(context, x, scope) if x else None for x in parts))
            )
        else:
            items.append(... if isinstance(item, tree.Dots) else evaluate(context, item, scope))
    context.at(node.span)
    return items


def _bracket(context: Context, node: tree.Bracket, scope: Scope) -> Meaning:
    entries: list[Meaning] = []
    shape = _entries(context, node, scope, entries)
    context.at(node.span)
    coerce.bounded(context, shape)
    numbers = [entry for entry in entries if isinstance(entry, Number)]
    if len(numbers) == len(entries):
        with np.errstate(over="ignore"):
            array = np.array([number.real for number in numbers], context.real)
        real = context.builder.constant(array.reshape(shape))
        wholes = [number.whole for number in numbers]
        if all(whole is not None and -(2**63) <= whole < 2**63 for whole in wholes):
            return Flexible(real, np.array(wholes, np.int64).reshape(shape))
        return real
    stacked = stack(context, tuple(entries))
    value = context.builder.reshape(stacked, coerce.bounded(context, shape + shape_of(stacked)[1:]))
    arrays = [constant_of(coerce.tensor(context, x, element_of(value) is INT)) for x in entries]
    if all(array is not None and not array.shape for array in arrays):
        return context.builder.constant(np.array(arrays, element_of(value)).reshape(shape))
    return value


def _entries(
    context: Context, node: tree.Bracket, scope: Scope, into: list[Meaning]
) -> tuple[int, ...]:
    """Collect the innermost entries of nested brackets, and give the shape they are laid in."""
    rows = [item for item in node.items if isinstance(item, tree.Bracket)]
    if len(rows) < len(node.items) or not rows:
        into += [_entry(context, item, scope) for item in node.items]
        return (len(node.items),)
    shapes = [_entries(context, row, scope, into) for row in rows]
    for row, shape in zip(rows, shapes):
        if shape != shapes[0]:
            context.at(row.span)
            lengths = " and ".join("x".join(map(str, each)) for each in (shapes[0], shape))
            raise context.error("matrix rows have different lengths", f"they are {lengths}")
    return (len(rows), *shapes[0])


def _entry(context: Context, node: tree.Expression, scope: Scope) -> Meaning:
    # Literals can hold a great many signed numbers, which have no need of general arithmetic.
    match node:
        case tree.Unary(operator="-", operand=tree.Number(value=value)):
            number = Number.of(value)
            return Number(-number.real, number.whole and -number.whole)
    return evaluate(context, node, scope)


def _piece(context: Context, part: str | tree.Hole, scope: Scope) -> Sequence[str | Param | Figure]:
    if isinstance(part, str):
        return [part]
    meaning, spec = evaluate(context, part.value, scope), part.spec
    context.at(part.value.span)
    if isinstance(meaning, Text) and not spec:
        return meaning.parts
    if isinstance(meaning, Text) and meaning.constant is not None and _WIDTH.fullmatch(spec):
        kind = Plain if any(isinstance(x, Plain) for x in meaning.parts) else str
        return [kind(format(meaning.constant, spec))]
    value = coerce.as_written(context, meaning, "a format" if spec else "a string's {...}")
    if not _FORMAT.fullmatch(spec) or re.search(r"\..*d", spec):
        raise context.error(f"unknown format '{spec}'", "some formats are .4f, 8.2e, 5d and .1%")
    if spec.endswith("d"):
        value = coerce.ints(context, value, "a value with the format d")
    elif spec and (element_of(value) is BOOL or "." in spec or spec[-1] in "efg%"):
        value = coerce.reals(context, value)
    known = constant_of(value)
    if known is not None and element_of(value) is INT and not known.shape:
        return [format(int(known), spec)]
    return [Figure(value, spec)]


def _tree_size(meaning: Meaning) -> int:
    if isinstance(meaning, dict):
        meaning = tuple(meaning.values())
    return 1 + sum(map(_tree_size, meaning)) if isinstance(meaning, tuple) else 1


def _wants_function(callee: Meaning, position: int) -> bool:
    if isinstance(callee, Closure):
        parameters = callee.definition.parameters
        called = callee.definition.mentions.calls
        return position < len(parameters) and called.get(parameters[position].name, 0) > 0
    return isinstance(callee, Builtin) and position < tree.FUNCTIONS_TAKEN.get(callee.name, 0)
