"""Warnings: faults in a def that would be errors if anything called it."""

from __future__ import annotations

from collections.abc import Iterator

from mountain_goat.diagnostics import CompileError, Diagnostic
from mountain_goat.elaborate import members, names
from mountain_goat.elaborate.context import CascadedError, Context
from mountain_goat.elaborate.values import Namespace, Scope
from mountain_goat.syntax import tree


def warnings(context: Context) -> Iterator[Diagnostic]:
    for node, closure in context.findings.defs.items():
        if not node.span.source.library:
            parts = list(tree.walk(node))
            own = {name for part in parts[1:] for name in tree.declared(part)}
            own.update(name for x in parts if isinstance(x, tree.Alias) for name in x.parameters)
            types = [part.name for part in parts if isinstance(part, tree.NamedType)]
            for part in parts:
                if isinstance(part, tree.Name | tree.Field) and part not in types:
                    context.defining = node.name
                    try:
                        _resolve(context, part, closure.scope, own)
                    except CascadedError:
                        pass
                    except CompileError as error:
                        yield error.diagnostic._replace(severity="warning")
                    context.defining = ""


def _resolve(context: Context, node: tree.Name | tree.Field, scope: Scope, own: set[str]) -> None:
    if isinstance(node, tree.Name):
        if node.name not in own:
            names.look_up(context, node, scope)
        return
    is_outer = isinstance(node.base, tree.Name) and node.base.name not in own
    if is_outer and isinstance(module := scope.values.get(node.base.span.text), Namespace):
        context.at(node.span)
        members.field(context, module, node.name)
