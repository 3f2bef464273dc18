"""Calls. Each is inlined, once its arguments have bound the size variables."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from mountain_goat import limits
from mountain_goat.diagnostics import Note, Site, counted, did_you_mean
from mountain_goat.elaborate import coerce, expressions
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.matching import ARGUMENT, RESULT, Matcher
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.patterns import size_names
from mountain_goat.elaborate.values import (
    Builtin,
    Closure,
    Derived,
    Meaning,
    Reference,
    Scope,
    Variable,
)
from mountain_goat.ir.known import size_of, splat_of
from mountain_goat.syntax import tree


class _Signature(NamedTuple):
    positional: list[str]
    named_only: list[str]
    required: int
    variadic: bool


def call(
    context: Context, function: Meaning, arguments: Sequence[Meaning], named: Mapping[str, Meaning]
) -> Meaning:
    context.spend()
    if isinstance(function, Builtin | Derived):
        _refuse_vars(context, function, [*arguments, *named.values()])
    if isinstance(function, Builtin):
        signature = _builtin_signature(function)
        if function.name == "report":
            return function.function(context, arguments, named)
        if named or len(arguments) != signature.required:
            _match_arguments(context, function.name, signature, arguments, named)
        return function.function(context, *arguments, **named)
    if isinstance(function, Derived):
        return function.call(arguments, named)
    if not isinstance(function, Closure):
        raise context.error(f"{describe(function)} cannot be called", "multiplication is written *")
    node = function.definition
    names = [parameter.name for parameter in node.parameters]
    if named or len(arguments) != len(names) or names[-1:] == ["keep"]:
        needed = [i + 1 for i, p in enumerate(node.parameters) if p.default is None]
        # In the prelude as in the other built-ins: NumPy's second argument is not always the axis.
        count = len(names) - 2 * (node.span.source.library and names[1:] == ["axis", "keep"])
        signature = _Signature(names[:count], names[count:], max(needed, default=0), False)
        notes = [Note(node.span, f"{node.name} is defined here")]
        _match_arguments(context, node.name, signature, arguments, named, notes)
    caller = context.site._replace(callee=node.name)
    if len(caller.chain()) > limits.CALL_DEPTH:
        raise context.error(f"calls are nested deeper than the limit of {limits.CALL_DEPTH}")
    given = {**dict(zip(names, arguments)), **named}
    _match_vars(context, node, given)
    return inline(context, function, given, caller)


def _refuse_vars(context: Context, function: Builtin | Derived, given: list[Meaning]) -> None:
    name = function.name if isinstance(function, Builtin) else "this function"
    for each in given:
        if isinstance(each, Reference):
            raise context.error(f"{name} changes none of its arguments", "leave out var")
        if isinstance(each, Closure) and any(p.is_var for p in each.definition.parameters):
            raise context.error(
                f"{each.definition.name} has a var parameter, so it cannot be given to {name}",
                "call it from a def that declares the var and returns what is wanted",
            )


def _match_vars(context: Context, node: tree.Def, given: Mapping[str, Meaning]) -> None:
    for parameter in node.parameters:
        if parameter.is_var != isinstance(given.get(parameter.name), Reference):
            name, notes = parameter.name, [Note(parameter.span, "the parameter is here")]
            if parameter.is_var:
                help = f"write var before the argument, as in {node.name}(var {name})"
                raise context.error(f"{node.name} changes '{name}', so it needs a var", help, notes)
            help = f"leave out var here, or write var {name} in the def"
            raise context.error(f"'{name}' is not a var parameter of {node.name}", help, notes)


def _match_arguments(
    context: Context,
    name: str,
    signature: _Signature,
    arguments: Sequence[Meaning],
    named: Mapping[str, Meaning],
    notes: Sequence[Note] = (),
) -> None:
    positional, named_only, required, variadic = signature
    for key in named:
        if key not in positional + named_only:
            known = ", ".join(positional + named_only)
            help = did_you_mean(key, positional + named_only) or (known and f"it has {known}")
            raise context.error(f"{name} has no parameter '{key}'", help, notes)
        if key in positional[: len(arguments)]:
            raise context.error(f"{name} is given '{key}' twice", notes=notes)
    missing = [key for key in positional[len(arguments) : required] if key not in named]
    if not missing and (variadic or len(arguments) <= len(positional)):
        return
    takes = counted(len(positional), "argument")
    if variadic or required < len(positional):
        takes = f"at least {counted(required, 'argument')}" if missing else f"at most {takes}"
    help = f"'{missing[0]}' is missing" if missing else ""
    if named_only and not missing:
        help = f"give {' and '.join(named_only[:2])} by name, as in {name}(x, {named_only[0]} = 0)"
        if name in ("max", "min"):
            help = f"{name}imum(a, b) compares two values; {name} reduces one, so {help}"
    raise context.error(f"{name} takes {takes}, got {len(arguments) + len(named)}", help, notes)


def inline(
    context: Context, closure: Closure, given: dict[str, Meaning], caller: Site | None
) -> Meaning:
    node, site = closure.definition, context.builder.site
    scope = Scope(closure.scope)
    references = {name: x for name, x in given.items() if isinstance(x, Reference)}
    given |= {name: x.value for name, x in references.items()}
    for parameter in node.parameters:
        if parameter.name not in given:
            assert parameter.default
            with _inside(context, caller):
                given[parameter.name] = expressions.evaluate(context, parameter.default, scope)
        scope.values[parameter.name] = given[parameter.name]
    matcher = _bind_sizes(context, closure, given, scope)
    for parameter, pattern in zip(node.parameters, closure.patterns):
        name, meaning = parameter.name, given[parameter.name]
        if pattern is None:
            meaning = coerce.settled(context, meaning)
        else:
            meaning = matcher.fit(pattern, meaning, ARGUMENT, name)
        context.observe(parameter.span, meaning, caller)
        if name in references:
            scope.values[name] = _variable(references[name], meaning)
        else:
            scope.values[name] = scope.functions[name] = meaning
    for name in sorted(closure.variables - scope.values.keys()):
        message = f"the size '{name}' cannot be worked out from the arguments of {node.name}"
        help = "each size variable must stand alone, or as in 2 * n + 1, in some type"
        raise context.error(message, help)
    with _inside(context, caller):
        context.execute(node.body, scope)
        result = context.exits.result.value
        context.at(node.span)
        promised = result is not None or closure.result is not None
        if promised and not splat_of(coerce.tensor(context, context.exits.returned.value)):
            raise context.error(f"{node.name} can reach its end without returning a value")
        if closure.result is not None:
            result = matcher.fit(closure.result, result, RESULT, "the result")
    context.builder.site = site
    return result


def _variable(reference: Reference, fitted: Meaning) -> Variable:
    """A var parameter. Its written type may see the argument with other sizes, such as `?`."""
    variable = reference.variable
    if fitted is not reference.value:
        variable.value, variable.window = fitted, ()
    return variable


def _bind_sizes(
    context: Context, closure: Closure, given: dict[str, Meaning], scope: Scope
) -> Matcher:
    matcher = Matcher(context, closure.variables)
    if not closure.variables:
        return matcher
    sizing = size_names([*closure.patterns, closure.result]) & closure.variables
    for parameter in closure.definition.parameters:
        meaning = given[parameter.name]
        if parameter.name in closure.variables and coerce.is_scalar_int(meaning):
            value = coerce.tensor(context, meaning, whole=True)
            if parameter.name in sizing or size_of(value) is not None:
                purpose = f"{closure.definition.name} uses '{parameter.name}' as a size, so it"
                matcher.bound[parameter.name] = coerce.size(context, value, purpose)
    for parameter, pattern in zip(closure.definition.parameters, closure.patterns):
        if pattern is not None:
            matcher.infer(pattern, given[parameter.name])
    matcher.solve()
    for name, size in matcher.bound.items():
        scope.values[name] = context.builder.size(size)
    return matcher


@contextmanager
def _inside(context: Context, caller: Site | None) -> Iterator[None]:
    outer = context.caller, context.exits, context.builder.site
    context.caller, context.exits = caller, context.new_exits()
    try:
        yield
    finally:
        context.caller, context.exits, context.builder.site = outer


@cache
def _builtin_signature(builtin: Builtin) -> _Signature:
    parameters = list(inspect.signature(builtin.function).parameters.values())[1:]
    positional = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    return _Signature(
        [p.name for p in positional],
        [p.name for p in parameters if p.kind is p.KEYWORD_ONLY],
        sum(p.default is p.empty for p in positional),
        any(p.kind is p.VAR_POSITIONAL for p in parameters),
    )
