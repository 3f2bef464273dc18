"""`let` and `var`, and assigning to a var or a part of one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from mountain_goat.elaborate import (
    arithmetic,
    coerce,
    expressions,
    indexing,
    members,
    modules,
    names,
    narrowing,
    trees,
)
from mountain_goat.elaborate.annotations import resolve
from mountain_goat.elaborate.builtins import BUILTINS, data
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.matching import VALUE, Matcher
from mountain_goat.elaborate.patterns import Pattern, as_record, build, tensor_patterns, tuple_like
from mountain_goat.elaborate.values import Meaning, Scope, Text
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
        if scope.is_block:
            context.notebook.ended.add(name.name)
        part = coerce.solid(context, part) if node.keyword == "var" else part
        scope.bind(name.name, narrowing.declare(context, part) if node.keyword == "var" else part)
        context.observe(name.span, part)


def _typed(context: Context, node: tree.Binding, pattern: Pattern, scope: Scope) -> Meaning:
    exact = all(not p.has_dots and None not in p.sizes for p in tensor_patterns(pattern))
    if exact and (path := _path_loaded(context, node.value, scope)):
        model = build(pattern, lambda p: context.builder.full(0, p.element, p.shape()))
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
    single = len(node.targets) == 1
    if single and not node.operator and (path := _path_loaded(context, node.value, scope)):
        _modify(context, node, node.targets[0], scope, partial(data.load_like, context, path))
        return
    meaning = expressions.evaluate(context, node.value, scope)
    context.at(node.span)

    def replacement(given: Meaning, old: Meaning) -> Meaning:
        return arithmetic.binary(context, node.operator, old, given) if node.operator else given

    parts = [meaning] if single else members.unpack(context, meaning, len(node.targets))
    for target, part in zip(node.targets, parts):
        _modify(context, node, target, scope, partial(replacement, part))


def _modify(
    context: Context,
    node: tree.Assign,
    target: tree.Expression,
    scope: Scope,
    change: Callable[[Meaning], Meaning],
) -> None:
    """Replace the part of a var that `target` names with what `change` makes of it."""
    if isinstance(target, tree.Name):
        variable = names.variable(context, target, scope)
        context.at(node.span)
        opening = f"the var '{target.name}' must keep its type and shape"
        old = narrowing.read(context, variable)
        context.observe(target.span, old)
        narrowing.write(context, variable, trees.conform(context, change(old), old, opening))
        return
    assert isinstance(target, tree.Field | tree.Index)
    items = expressions.subscripts(context, target, scope) if isinstance(target, tree.Index) else []

    def within(base: Meaning) -> Meaning:
        if isinstance(target, tree.Field):
            new = change(members.field(context, base, target.name))
            changed = {**as_record(base), target.name: new}
            return tuple_like(base, changed.values()) if isinstance(base, tuple) else changed
        new = change(members.index(context, base, items))
        if isinstance(base, dict):
            return {**base, members.position(context, base, items): new}
        if isinstance(base, tuple):
            parts, at = list(base), members.position(context, base, items)
            parts[at] = (
                members.unpack(context, new, len(base[at])) if isinstance(at, slice) else new
            )
            return tuple(parts)
        return indexing.write(context, coerce.tensor(context, base), items, new)

    _modify(context, node, target.base, scope, within)
