"""Looking names up, and advice on those that are unknown."""

from __future__ import annotations

from typing import TypeVar

from mountain_goat.diagnostics import did_you_mean
from mountain_goat.elaborate import places
from mountain_goat.elaborate.builtins import BUILTINS, CONSTANTS
from mountain_goat.elaborate.context import CascadedError, Context
from mountain_goat.elaborate.prelude import from_prelude, prelude_names
from mountain_goat.elaborate.suggestions import FOREIGN_NAMES
from mountain_goat.elaborate.values import FAILED, Meaning, Scope, Variable
from mountain_goat.syntax import tree

_T = TypeVar("_T")


def look_up(context: Context, node: tree.Name, scope: Scope) -> Meaning:
    holder = scope.with_value(node.name)
    if holder is None:
        return function_named(context, node, scope, "name")
    meaning = holder.values[node.name]
    if isinstance(meaning, Variable):
        return places.read(context, places.Place(node.name, variable(context, node, scope)))
    return unless_failed(meaning)


def unless_failed(meaning: _T) -> _T:
    if meaning is FAILED:
        raise CascadedError
    return meaning


def variable(context: Context, node: tree.Name, scope: Scope) -> Variable:
    context.at(node.span)
    name, holder = node.name, scope.with_value(node.name)
    if holder is None:
        help = did_you_mean(name, scope.variables()) or f"declare it: var {name} = ..."
        raise context.error(f"there is no var '{name}' to assign to", help)
    variable = unless_failed(holder.values[name])
    if not isinstance(variable, Variable):
        help = (
            f"declare it with var; to change a parameter, first write var {name} = {name}, "
            "or mark it var to change the caller's"
        )
        raise context.error(f"'{name}' is not a var, so it cannot be assigned to", help)
    if holder not in scope.body():
        help = f"pass it as an argument, marked var {name} on both sides if it is to change"
        raise context.error(f"a def cannot use the var '{name}' from outside it", help)
    return variable


def function_named(
    context: Context, node: tree.Name, scope: Scope, what: str = "function"
) -> Meaning:
    name = node.name
    if holder := scope.with_function(name):
        return unless_failed(holder.functions[name])
    if name in BUILTINS:
        return BUILTINS[name]
    context.at(node.span)
    if scope.with_value(name) and name not in prelude_names():
        return look_up(context, node, scope)
    if name in CONSTANTS:
        value = CONSTANTS[name]
        return None if value is None else context.constant(value)
    if name in prelude_names():
        return from_prelude(context, name)
    if any(link.callee == name for link in context.site.chain()) or name == context.defining:
        help = "write the repetition as a for or while loop"
        raise context.error(f"'{name}' cannot call itself: there is no recursion", help)
    help = (
        FOREIGN_NAMES.get(name)
        or ("it ended with the braces that hold it" if name in context.findings.ended else "")
        or did_you_mean(name, scope.names())
        or did_you_mean(name, [*BUILTINS, *prelude_names()] if what == "function" else CONSTANTS)
    )
    raise context.error(f"unknown {what} '{name}'", help)
