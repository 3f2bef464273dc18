"""Executing statements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from mountain_goat.elaborate import (
    assignments,
    checks,
    coerce,
    control,
    definitions,
    expressions,
    layers,
    members,
    modules,
    trees,
)
from mountain_goat.elaborate.builtins import output, text
from mountain_goat.elaborate.context import CascadedError, Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.recovery import attempt
from mountain_goat.elaborate.values import (
    Figure,
    Lines,
    Meaning,
    NamedType,
    Range,
    Scope,
    Text,
    Variable,
    tensors_in,
)
from mountain_goat.ir.known import splat_of
from mountain_goat.ir.types import Value
from mountain_goat.syntax import tree


def execute(context: Context, statements: Sequence[tree.Statement], scope: Scope) -> None:
    """Errors inside a call end it, since they are often guards for what follows."""
    actions: Iterator[control.Action] = (partial(_statement, context, x, scope) for x in statements)
    passed: list[bool] = []
    if (inquiry := context.inquiry) and not context.caller and context.file is context.main:

        def recovering(node: tree.Statement, run: control.Action) -> control.Action:
            return lambda: passed.append(attempt(context, inquiry, node, scope, run))

        actions = map(recovering, statements, actions)
    control.run_until_exit(context, actions, lambda: list(scope.variables().values()))
    if not all(passed) and scope is not context.main.scope:
        raise CascadedError


def _statement(context: Context, node: tree.Statement, scope: Scope) -> None:
    match node:
        case tree.Binding():
            assignments.bind(context, node, scope)
        case tree.Return():
            meaning = expressions.evaluate(context, node.value, scope)
            context.at(node.span)
            _return(context, meaning)
        case tree.Assign():
            assignments.assign(context, node, scope)
        case tree.Def():
            definitions.define(context, node, scope)
        case tree.Alias():
            scope.types[node.name] = NamedType(node, scope.capture(node.mentions.names))
        case tree.Output():
            with _for_output(context, scope):
                meaning = expressions.evaluate(context, node.value, scope)
                context.at(node.span)
                output.show(context, node.keyword, meaning)
        case tree.Assert():
            _assert(context, node, scope)
        case tree.Evaluate(call=tree.Call(callee=tree.Name(name="require"))):
            _evaluate(context, node.call, scope)  # Like an assert, it guards what follows.
        case tree.Evaluate():
            with _for_output(context, scope):
                _evaluate(context, node.call, scope)
        case tree.If():
            sides = [partial(_block, context, side, scope) for side in (node.then, node.otherwise)]
            condition = _test(context, node, scope)
            control.branch(context, condition, sides, list(scope.variables().values()))
        case tree.For():
            _for(context, node, scope)
        case tree.While():
            context.at(node.span)
            body = partial(_block, context, node.body.statements, scope)
            variables = scope.variables_named(node.body.assigned)
            control.repeat(context, partial(_test, context, node, scope), body, variables)
        case tree.Jump():
            flag = context.exits.broke if node.keyword == "break" else context.exits.continued
            flag.value = context.constant(True)
        case tree.Import() | tree.Precision():
            modules.declare(context, node, scope)
        case tree.Broken():
            raise CascadedError


@contextmanager
def _for_output(context: Context, scope: Scope) -> Iterator[None]:
    """A statement's checks guard only its output, unless it changes a var or seeds the stream."""

    def state() -> list[Meaning]:
        return [tensors_in(context.stream.value)[0], *(x.value for x in variables)]

    findings, variables = context.findings, scope.variables().values()
    before, outer, findings.checks = state(), findings.checks, []
    try:
        yield
    finally:
        has_changed = any(map(operator.is_not, before, state()))
        findings.checks = outer + findings.checks if has_changed else outer


def _block(context: Context, statements: Sequence[tree.Statement], scope: Scope) -> None:
    execute(context, statements, Scope(scope, is_block=True))


def _test(context: Context, node: tree.If | tree.While, scope: Scope) -> Value:
    meaning = expressions.evaluate(context, node.condition, scope)
    context.at(node.span)
    return coerce.condition(context, meaning, "a condition")


def _return(context: Context, meaning: Meaning) -> None:
    if not context.caller and not context.defining:
        raise context.error("return is outside any def")
    context.exits.result.value, context.exits.returned.value = meaning, context.constant(True)


def _assert(context: Context, node: tree.Assert, scope: Scope) -> None:
    meaning = expressions.evaluate(context, node.condition, scope)
    context.at(node.span)
    condition = coerce.condition(context, meaning, "what is asserted")
    if splat_of(condition):
        return
    message: Meaning = Text((f"assertion failed: {node.condition.span.text}",))
    if node.message:
        message = expressions.evaluate(context, node.message, scope)
    context.at(node.span)
    if not isinstance(message, Text):
        raise context.error(f"an assertion's message must be a string, not {describe(message)}")
    checks.check(context, condition, message)


def _evaluate(context: Context, call: tree.Call, scope: Scope) -> None:
    meaning = expressions.evaluate(context, call, scope)
    if meaning is not None:
        context.at(call.span)
        help = (
            "name the result with let, assign it, or print it; only a var argument changes in place"
        )
        raise context.error(f"this call gives {describe(meaning)}, which is not used", help)


def _for(context: Context, node: tree.For, scope: Scope) -> None:
    over = expressions.evaluate(context, node.over, scope)
    context.at(node.span)

    def trip(inner: Scope) -> None:
        execute(context, node.body.statements, inner)
        context.exits.continued.value = context.constant(False)

    def body(item: Meaning) -> None:
        context.at(node.span)
        context.spend()
        trip(members.scope_with(context, node.pattern, item, scope))

    if isinstance(over, Range):
        control.count(
            context, over, body, scope.variables_named(node.body.assigned), node.body.breaks
        )
        return
    if isinstance(over, Lines):
        _for_lines(context, over, body, scope.variables_named(node.body.assigned))
        return
    items = trees.items(context, over, "for")
    if layers.rolled(context, node, scope, items, trip) is not None:
        return
    unrolled = items if node.body.breaks else trees.within_limit(context, items)
    rounds = (partial(body, item) for item in unrolled)
    control.run_until_exit(context, rounds, lambda: list(scope.variables().values()))
    context.exits.broke.value = context.constant(False)


def _for_lines(
    context: Context, over: Lines, body: Callable[[Meaning], None], variables: list[Variable]
) -> None:
    builder, site = context.builder, context.site
    place = Variable((builder.size(0), builder.size(0)))
    """The offset of the next line, and its number."""
    read: list[Value] = []

    def test() -> Value:
        builder.site = site
        read[:] = text.read_line(context, over, tensors_in(place.value)[0])
        return checks.compare(context, "ge", read[1], 0)

    def step() -> None:
        (room, length, following), number = read, tensors_in(place.value)[1]
        place.value = following, builder.apply("add", number, builder.size(1))
        line = Text((Figure(text.filled(context, room, length), "bytes"),))
        body((number, line) if over.numbered else line)

    control.repeat(context, test, step, [*variables, place])
