"""Going on after an error, to find the others that do not follow from it."""

from __future__ import annotations

from collections.abc import Callable

from mountain_goat import limits
from mountain_goat.diagnostics import CompileError, UsageError
from mountain_goat.elaborate.context import CascadedError, Context, Inquiry
from mountain_goat.elaborate.values import FAILED, Scope
from mountain_goat.syntax import tree


def attempt(
    context: Context,
    inquiry: Inquiry,
    node: tree.Statement,
    scope: Scope,
    run: Callable[[], object],
) -> bool:
    """If the statement fails, all is as it was before, and its names are `FAILED`."""
    changed = scope.variables().values() if not isinstance(node, tree.Binding | tree.Def) else ()
    state = [(x, x.value) for x in (*changed, context.stream, *vars(context.exits).values())]
    file = context.file
    try:
        run()
        return True
    except UsageError:
        raise
    except CompileError as error:
        if not isinstance(error, CascadedError):
            inquiry.errors.append(error.diagnostic)
        is_refusal = not (isinstance(error, CascadedError) or error.diagnostic.place)
        if is_refusal or len(inquiry.errors) >= limits.ERRORS:
            context.work = limits.OPERATIONS
        # What follows an exit that failed might never have been reached.
        if _has_exit(node) or context.is_spent:
            raise CascadedError from None
    context.file = file
    for variable, value in state:
        variable.value = value
    for name in () if isinstance(node, tree.For) else tree.declared(node):
        scope.bind(name, FAILED)
    return False


def _has_exit(node: tree.Statement) -> bool:
    if isinstance(node, tree.If):
        return any(map(_has_exit, node.then + node.otherwise))
    if isinstance(node, tree.For | tree.While):
        return tree.RESULT in node.body.assigned
    return isinstance(node, tree.Return | tree.Jump)
