"""Branches and loops: from variables that change to regions that yield values.

`return`, `break` and `continue` set a flag, and whatever follows runs in a branch on that flag.
Where the flag is a constant, which it nearly always is, nothing is left of this.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from mountain_goat import limits
from mountain_goat.diagnostics import CompileError
from mountain_goat.elaborate import checks, coerce, trees
from mountain_goat.elaborate.context import Context, Undecidable
from mountain_goat.elaborate.narrowing import kept_by
from mountain_goat.elaborate.values import (
    Flexible,
    Meaning,
    Number,
    Range,
    Scope,
    Tensor,
    Variable,
    replace_tensors,
    tensors_in,
)
from mountain_goat.ir import intervals, sizes
from mountain_goat.ir.blocks import Role
from mountain_goat.ir.control_ops import types_of
from mountain_goat.ir.known import splat_of
from mountain_goat.ir.operation import Op
from mountain_goat.ir.types import Type, Value, element_of, shape_of

Action = Callable[[], object]


class _Returns(Exception):
    """Raised when a loop's body returns, so that the loop is rebuilt to carry such a result."""

    def __init__(self, result: Meaning) -> None:
        self.result = result


def run_until_exit(
    context: Context, actions: Iterator[Action], variables: Callable[[], list[Variable]]
) -> None:
    """Run `actions` up to a return, a break or a continue."""
    while True:
        for flag in (context.exits.returned, context.exits.broke, context.exits.continued):
            assert isinstance(flag.value, Tensor)
            known = splat_of(flag.value)
            if known is None:
                return _unless(context, flag, actions, variables)
            if known:
                return None
        action = next(actions, None)
        if action is None:
            return None
        action()


def _unless(
    context: Context,
    flag: Variable,
    actions: Iterator[Action],
    variables: Callable[[], list[Variable]],
) -> None:
    def stop() -> None:
        flag.value = context.constant(True)

    def carry_on() -> None:
        flag.value = context.constant(False)
        run_until_exit(context, iter(rest), variables)

    if rest := list(actions):
        branch(context, coerce.tensor(context, flag.value), (stop, carry_on), variables())


def choose(
    context: Context, condition: Value, sides: Sequence[Callable[[], Meaning]], scope: Scope
) -> Meaning:
    chosen = Variable(None)
    actions = [lambda side=side: setattr(chosen, "value", side()) for side in sides]
    branch(context, condition, actions, [chosen, *scope.variables().values()])
    return chosen.value


def branch(
    context: Context, condition: Value, sides: Sequence[Action], variables: list[Variable]
) -> None:
    """Run the first side if `condition` holds, and else the second."""
    if (known := splat_of(condition)) is not None:
        sides[0 if known else 1]()
        return
    if context.builder.depth >= limits.BRANCH_DEPTH:
        help = "what follows an early return or a break counts as nested inside it"
        raise context.error(
            f"branches are nested deeper than the limit of {limits.BRANCH_DEPTH}", help
        )
    errors = context.inquiry.errors if context.inquiry else []
    known_errors = len(errors)
    try:
        _both_sides(context, condition, sides, variables)
    except CompileError:
        # At a call the condition may be a constant, and the faulty side dropped.
        if context.defining and _is_made_of_scalars(condition):
            del errors[known_errors:]
            raise Undecidable from None
        raise


def _both_sides(
    context: Context, condition: Value, sides: Sequence[Action], variables: list[Variable]
) -> None:
    builder, exits = context.builder, context.exits
    variables = [*variables, context.stream, *vars(exits).values()]
    before = [variable.value for variable in variables]
    blocks, outcomes = [], []
    for side in sides:
        restore(variables, before)
        with builder.region(Role.BRANCH) as block:
            side()
        blocks.append(block)
        outcomes.append([variable.value for variable in variables])
    restore(variables, outcomes[0])
    changed = [i for i, (a, b) in enumerate(zip(*outcomes)) if a is not b]
    models = tuple(_common(context, outcomes[0][i], outcomes[1][i]) for i in changed)
    require_visible(context, models)
    yields = []
    for block, outcome in zip(blocks, outcomes):
        with builder.resumed(block):
            given = (_as(context, model, outcome[i]) for i, model in zip(changed, models))
            yields.append(tensors_in(tuple(given)))
    merged = iter(builder.join(condition, blocks, list(zip(*yields))))
    for i, model in zip(changed, models):
        variables[i].value = replace_tensors(model, merged)


def require_visible(context: Context, meaning: Meaning, place: str = "branch or loop") -> None:
    extents = (size for value in tensors_in(meaning) for size in shape_of(value))
    if any(context.builder.varied(sizes.of_atom(x)) is None for x in sizes.varying_in(extents)):
        message = f"a tensor whose size varies cannot leave the {place} that cut it"
        raise context.error(message, "work out the length there, and take the slice outside")


def _common(context: Context, a: Meaning, b: Meaning) -> Meaning:
    """Unify the types of `a` and `b`, and give a meaning of that type."""
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        return {name: _common(context, a[name], b[name]) for name in a}
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return tuple(map(partial(_common, context), a, b))
    if a is None or (isinstance(a, Flexible | Number) and isinstance(b, Tensor)):
        a, b = b, a
    if isinstance(a, Tensor) and isinstance(b, Flexible):
        return a
    a, b = coerce.concrete(context, a), coerce.concrete(context, b)
    widens = isinstance(a, Tensor) and not element_of(a).is_real
    return b if widens and isinstance(b, Tensor) and element_of(b).is_real else a


def _as(context: Context, model: Meaning, meaning: Meaning) -> Meaning:
    if meaning is None:  # This side has not returned yet, so its result is never read.
        return replace_tensors(model, (context.builder.like(0, x) for x in tensors_in(model)))
    return trees.conform(context, meaning, model, "the two sides of this if give different types")


def count(
    context: Context,
    over: Range,
    body: Callable[[Value], object],
    variables: list[Variable],
    breaks: bool,
) -> None:
    builder = context.builder
    extent = builder.apply("sub", over.stop, over.start)
    if splat_of(over.step) != 1:
        backward = builder.apply("floordiv", builder.apply("neg", extent), over.step)
        extent = builder.apply("neg", backward)

    def at(trip: Value) -> None:
        value = builder.apply("add", over.start, builder.apply("mul", trip, over.step))
        if intervals.of_value(over.step).low > 0:
            intervals.counts(value, *map(intervals.of_value, (over.start, over.stop)))
        body(value)

    if not breaks:
        state = [*variables, context.stream]

        def iteration(trip: Value, values: Sequence[Value]) -> list[Value]:
            iterate(context, state, values, lambda: at(trip))
            return flattened(state)

        refill(state, builder.for_loop(extent, flattened(state), iteration, kept_by(state)))
        return
    trips = Variable(builder.size(0))

    def step() -> None:
        trip = coerce.tensor(context, trips.value)
        trips.value = builder.apply("add", trip, builder.size(1))
        at(trip)

    def has_more() -> Value:
        return checks.compare(context, "lt", coerce.tensor(context, trips.value), extent)

    repeat(context, has_more, step, [*variables, trips])


def repeat(
    context: Context, test: Callable[[], Value], body: Action, variables: list[Variable]
) -> None:
    builder, exits = context.builder, context.exits
    state = [*variables, context.stream, exits.returned, exits.result]
    exits.result.value = coerce.concrete(context, exits.result.value)
    before = [variable.value for variable in state]

    def iteration(values: Sequence[Value]) -> tuple[Value, list[Value]]:
        again = Variable(None)

        def attempt() -> None:
            # No trip starts after a return, so the flag is loop state only if this one can return.
            incoming, model = exits.returned.value, exits.result.value
            exits.returned.value = context.constant(False)
            passed = test()
            branch(context, passed, (body, lambda: None), variables)
            if exits.result.value is not model:
                result = coerce.concrete(context, exits.result.value)
                if model is None or _types_in(_common(context, model, result)) != _types_in(model):
                    raise _Returns(result)
                exits.result.value = _as(context, model, result)
            flags = tensors_in((context.exits.broke.value, exits.returned.value))
            left = builder.apply("or", *flags)
            again.value = builder.apply("and", passed, builder.apply("not", left))
            if exits.returned.value is context.constant(False):
                exits.returned.value = incoming

        iterate(context, state, values, attempt)
        return coerce.tensor(context, again.value), flattened(state)

    try:
        refill(state, builder.while_loop(flattened(state), iteration, kept_by(state)))
    except _Returns as returns:
        restore(state, before)
        require_visible(context, returns.result)
        exits.result.value = _as(context, _common(context, before[-1], returns.result), before[-1])
        repeat(context, test, body, variables)


def _types_in(meaning: Meaning) -> list[Type]:
    return types_of(tensors_in(meaning))


def iterate(context: Context, state: list[Variable], values: Sequence[Value], body: Action) -> None:
    outer = context.exits
    context.exits = replace(context.new_exits(), returned=outer.returned, result=outer.result)
    refill(state, values)
    try:
        body()
    finally:
        context.exits = outer


def restore(variables: list[Variable], meanings: Sequence[Meaning]) -> None:
    for variable, meaning in zip(variables, meanings):
        variable.value = meaning


def flattened(variables: list[Variable]) -> list[Value]:
    return tensors_in(tuple(variable.value for variable in variables))


def refill(variables: list[Variable], values: Sequence[Value]) -> None:
    remaining = iter(values)
    for variable in variables:
        variable.value = replace_tensors(variable.value, remaining)


def _is_made_of_scalars(value: Value) -> bool:
    seen, waiting = set(), [value]
    while waiting:
        value = waiting.pop()
        if shape_of(value):
            return False
        if value not in seen and isinstance(op := value.owner, Op):
            seen.add(value)
            waiting += op.operands
    return True
