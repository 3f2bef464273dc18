"""Defs, each checked where it is written if its types allow."""

from __future__ import annotations

from contextlib import suppress

from mountain_goat import limits
from mountain_goat.elaborate import calls
from mountain_goat.elaborate.annotations import resolve
from mountain_goat.elaborate.context import Context, Undecidable
from mountain_goat.elaborate.messages import show_tree
from mountain_goat.elaborate.patterns import Pattern, show_pattern, tensor_patterns
from mountain_goat.elaborate.values import (
    Closure,
    Flexible,
    Reference,
    Scope,
    Tensor,
    Variable,
    map_leaves,
)
from mountain_goat.ir import sizes
from mountain_goat.ir.known import size_of
from mountain_goat.ir.sizes import Provenance
from mountain_goat.ir.types import Type
from mountain_goat.syntax import tree


def define(context: Context, node: tree.Def, scope: Scope) -> None:
    captured = scope.capture(node.mentions.names)
    context.at(node.span)
    inlined_length = captured.inlined_length_of(node)
    if inlined_length > limits.INLINED_TOKENS:
        raise context.error(
            f"with its calls written out, {node.name} is longer than the limit of "
            f"{limits.INLINED_TOKENS:,} tokens",
            "name a repeated call with let, or repeat it with a for loop",
        )
    variables = _size_variables(node, captured)
    generic = Scope(captured)
    with context.builder.scratch():
        for name in variables:
            generic.bind(name, context.builder.size(sizes.symbol(name, Provenance.VARIABLE)))
        patterns = [resolve(context, p.type, generic) if p.type else None for p in node.parameters]
        result = resolve(context, node.result, generic) if node.result else None
    closure = Closure(node, captured, patterns, result, variables, inlined_length)
    context.observe(node.span, closure)
    if is_fully_typed(closure) and inlined_length - node.length <= limits.CHECKED_TOKENS:
        _check_for_all_sizes(context, closure)
    scope.functions[node.name] = closure
    if scope is context.file.scope:
        context.findings.defs[node] = closure


def _size_variables(node: tree.Def, scope: Scope) -> frozenset[str]:
    """The names in the parameters' types that do not already stand for a size."""
    parameters = {parameter.name for parameter in node.parameters}

    def is_size(name: str) -> bool:
        meaning = scope.values.get(name)
        if isinstance(meaning, Tensor):
            return size_of(meaning) is not None
        return meaning is not None and not isinstance(meaning, Variable | Flexible)

    mentioned = (name for parameter in node.parameters for name in parameter.size_names)
    variables = {name for name in mentioned if name in parameters or not is_size(name)}
    return frozenset(variables | {p.name for p in node.parameters if _is_plain_int(p)})


def _check_for_all_sizes(context: Context, closure: Closure) -> None:
    patterns = [pattern for pattern in closure.patterns if pattern is not None]
    leaves = [leaf for pattern in patterns for leaf in tensor_patterns(pattern)]
    outer = context.defining, context.stream.value
    context.defining = closure.definition.name
    types = [Type(leaf.element, leaf.shape()) for leaf in leaves]
    try:
        with suppress(Undecidable), context.builder.scratch(types) as block:
            context.findings.origins.update(zip(block.args, (leaf.span for leaf in leaves)))
            unused = iter(block.args)
            given = {}
            for parameter, pattern in zip(closure.definition.parameters, patterns):
                name = parameter.name
                given[name] = map_leaves(lambda _: next(unused), pattern)
                if _is_plain_int(parameter):
                    given[name] = context.builder.size(sizes.symbol(name, Provenance.VARIABLE))
                if parameter.is_var:
                    given[name] = Reference(given[name], Variable(given[name], is_parameter=True))
            result = calls.inline(context, closure, given, context.caller)
            context.findings.inferred[closure.definition] = result
    finally:
        context.defining, context.stream.value = outer


def is_fully_typed(closure: Closure) -> bool:
    """Whether every parameter has a stated rank."""

    def is_ranked(pattern: Pattern | None) -> bool:
        return pattern is not None and not any(p.has_dots for p in tensor_patterns(pattern))

    return all(map(is_ranked, closure.patterns))


def _is_plain_int(parameter: tree.Parameter) -> bool:
    written = parameter.type
    if parameter.is_var or not isinstance(written, tree.NamedType):
        return False
    return written.name.name == "int" and not written.sizes


def signature(context: Context, closure: Closure) -> str:
    node = closure.definition
    parameters = [
        "var " * parameter.is_var
        + parameter.name
        + ("" if pattern is None else f": {show_pattern(pattern)}")
        + (f" = {parameter.default.span.text}" if parameter.default else "")
        for parameter, pattern in zip(node.parameters, closure.patterns)
    ]
    result = ""
    if closure.result is not None:
        result = f" -> {show_pattern(closure.result)}"
    elif context.findings.inferred.get(node) is not None:
        result = f" -> {show_tree(context.findings.inferred[node])}"
    return f"def {node.name}({', '.join(parameters)}){result}"
