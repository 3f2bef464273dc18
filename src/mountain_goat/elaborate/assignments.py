"""`let` and `var`, and assigning to a var or a part of one."""

from __future__ import annotations

from functools import partial

from mountain_goat.elaborate import (
    arithmetic,
    coerce,
    expressions,
    members,
    modules,
    names,
    narrowing,
    places,
)
from mountain_goat.elaborate.annotations import resolve
from mountain_goat.elaborate.builtins import BUILTINS, data
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.matching import VALUE, Matcher
from mountain_goat.elaborate.patterns import Pattern, tensor_patterns
from mountain_goat.elaborate.values import Meaning, Scope, Text, Variable, map_leaves
from mountain_goat.syntax import tree


def bind(context: Context, node: tree.Binding, scope: Scope) -> None:
    if node.type:
        meaning = _typed(context, node, resolve(context, node.type, scope), scope)
    else:
        meaning = expressions.evaluate(context, node.value, scope)
    context.at(node.span)
    if node.keyword in ("const", "param"):
        meaning = modules.setting(context, node, meaning, scope)
    for name, part in members.destructure(context, node.pattern, meaning):
        if scope.is_block and any(name.name in s.values for s in list(scope.body())[1:]):
            context.at(name.span)
            raise context.error(
                f"this {node.keyword} would hide '{name.name}' only until the closing brace",
                f"to change it, declare it with var outside, and write {name.name} = ... here",
            )
        if isinstance(hidden := scope.values.get(name.name), Variable) and hidden.is_parameter:
            context.at(name.span)
            raise context.error(
                f"this {node.keyword} would hide the var parameter '{name.name}'",
                f"to change the caller's var, write {name.name} = ...; or choose another name",
            )
        if scope.is_block:
            context.findings.ended.add(name.name)
        part = coerce.concrete(context, part) if node.keyword == "var" else part
        scope.bind(name.name, narrowing.declare(part) if node.keyword == "var" else part)
        context.observe(name.span, part)


def _typed(context: Context, node: tree.Binding, pattern: Pattern, scope: Scope) -> Meaning:
    exact = all(not p.has_dots and None not in p.sizes for p in tensor_patterns(pattern))
    if exact and (path := _path_loaded(context, node.value, scope)):
        model = map_leaves(lambda p: context.builder.full(0, p.element, p.shape()), pattern)
        return data.load_like(context, path, model)
    meaning = expressions.evaluate(context, node.value, scope)
    context.at(node.span)
    name = node.pattern.name if isinstance(node.pattern, tree.Name) else "the value"
    return Matcher(context).fit(pattern, meaning, VALUE, name)


def _path_loaded(context: Context, node: tree.Expression, scope: Scope) -> Text | None:
    """The path, if `node` calls `load`, which can take its shapes from its destination."""
    match node:
        case tree.Call(callee=tree.Name() as name, arguments=[argument]) if not node.named:
            if names.function_named(context, name, scope) is BUILTINS["load"]:
                path = expressions.evaluate(context, argument, scope)
                context.at(node.span)
                text = data.path_of(context, path)
                return None if data.family_of(context, text) == ".json" else text
    return None


def assign(context: Context, node: tree.Assign, scope: Scope) -> None:
    def place_of(target: tree.Expression) -> places.Place:
        place = expressions.place(context, target, scope)
        context.at(node.span)
        return place

    single = len(node.targets) == 1
    if single and not node.operator and (path := _path_loaded(context, node.value, scope)):
        places.modify(context, place_of(node.targets[0]), partial(data.load_like, context, path))
        return
    # `x += f(var x)` reads x before the call changes it.
    before = {x: x.value for x in scope.variables().values()} if node.operator else {}
    meaning = expressions.evaluate(context, node.value, scope)
    changed = {x: value for x, value in before.items() if x.value is not value}
    context.at(node.span)

    def replacement(place: places.Place, given: Meaning, old: Meaning) -> Meaning:
        if place.variable in changed:
            old = places.part_of(context, changed[place.variable], place.path)
        return arithmetic.binary(context, node.operator, old, given) if node.operator else given

    parts = [meaning] if single else members.unpack(context, meaning, len(node.targets))
    for place, part in zip(map(place_of, node.targets), parts):
        places.modify(context, place, partial(replacement, place, part))
