"""Branches and loops: from variables that change to regions that yield values.

`return` and `break` set a flag, and whatever follows runs in a branch on that flag. Where the flag
is a constant, which it nearly always is, nothing is left of this.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from mountain_goat import limits
from mountain_goat.diagnostics import CompileError
from mountain_goat.elaborate import trees
from mountain_goat.elaborate.context import Undecidable
from mountain_goat.elaborate.expressions import Expressions
from mountain_goat.elaborate.scopes import Variable
from mountain_goat.elaborate.values import (
    Flexible,
    Meaning,
    Number,
    Range,
    Tensor,
    map_leaves,
    refilled,
    tensors_in,
)
from mountain_goat.ir.blocks import Role
from mountain_goat.ir.control_ops import types_of
from mountain_goat.ir.known import uniform_of
from mountain_goat.ir.operation import Op
from mountain_goat.ir.types import Value, element_of, shape_of

Action = Callable[[], object]


@dataclass
class Frame:
    """The ways out of the def that is being elaborated."""

    returned: Variable
    broke: Variable
    result: Variable = field(default_factory=lambda: Variable(None))


class _Returns(Exception):
    """A loop turns out to return, so it must be built again, carrying a result like this one."""

    def __init__(self, result: Meaning) -> None:
        self.result = result


class Control(Expressions):
    frame: Frame

    def new_frame(self) -> Frame:
        return Frame(Variable(self.constant(False)), Variable(self.constant(False)))

    def in_turn(self, actions: Iterator[Action], variables: Callable[[], list[Variable]]) -> None:
        """Run `actions` up to a return or a break."""
        while True:
            for flag in (self.frame.returned, self.frame.broke):
                assert isinstance(flag.value, Tensor)
                known = uniform_of(flag.value)
                if known is None:
                    return self._unless(flag, actions, variables)
                if known:
                    return None
            action = next(actions, None)
            if action is None:
                return None
            action()

    def _unless(
        self, flag: Variable, actions: Iterator[Action], variables: Callable[[], list[Variable]]
    ) -> None:
        def stop() -> None:
            flag.value = self.constant(True)

        def carry_on() -> None:
            flag.value = self.constant(False)
            self.in_turn(iter(rest), variables)

        if rest := list(actions):
            self.branch(self.tensor(flag.value), (stop, carry_on), variables())

    def choose(self, condition: Value, sides: Sequence[Callable[[], Meaning]]) -> Meaning:
        chosen = Variable(None)
        actions = [lambda side=side: setattr(chosen, "value", side()) for side in sides]
        self.branch(condition, actions, [chosen])
        return chosen.value

    def branch(self, condition: Value, sides: Sequence[Action], variables: list[Variable]) -> None:
        """Run the first side if `condition` holds, and else the second."""
        if (known := uniform_of(condition)) is not None:
            sides[0 if known else 1]()
            return
        if self.builder.depth >= limits.BRANCH_DEPTH:
            help = "what follows an early return or a break counts as nested inside it"
            raise self.error(
                f"branches are nested deeper than the limit of {limits.BRANCH_DEPTH}", help
            )
        try:
            self._both_sides(condition, sides, variables)
        except CompileError:
            # At a call the condition may be a constant, and the faulty side dropped.
            if self.generic and _is_made_of_scalars(condition):
                raise Undecidable from None
            raise

    def _both_sides(
        self, condition: Value, sides: Sequence[Action], variables: list[Variable]
    ) -> None:
        builder, frame = self.builder, self.frame
        variables = [*variables, self.stream, frame.returned, frame.broke, frame.result]
        before = [variable.value for variable in variables]
        blocks, outcomes = [], []
        for side in sides:
            _restore(variables, before)
            with builder.region(Role.BRANCH) as block:
                side()
            blocks.append(block)
            outcomes.append([variable.value for variable in variables])
        _restore(variables, outcomes[0])
        changed = [i for i, (a, b) in enumerate(zip(*outcomes)) if a is not b]
        models = tuple(self._common(outcomes[0][i], outcomes[1][i]) for i in changed)
        yields = []
        for block, outcome in zip(blocks, outcomes):
            with builder.resumed(block):
                given = (self._as(model, outcome[i]) for i, model in zip(changed, models))
                yields.append(tensors_in(tuple(given)))
        merged = iter(builder.join(condition, blocks, list(zip(*yields))))
        for i, model in zip(changed, models):
            variables[i].value = refilled(model, merged)

    def _common(self, a: Meaning, b: Meaning) -> Meaning:
        """A meaning of the type that both `a` and `b` can take."""
        if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
            return {name: self._common(a[name], b[name]) for name in a}
        if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
            return tuple(map(self._common, a, b))
        if a is None or (isinstance(a, Flexible | Number) and isinstance(b, Tensor)):
            a, b = b, a
        if isinstance(a, Tensor) and isinstance(b, Flexible):
            return a
        a, b = self.solid(a), self.solid(b)
        widens = isinstance(a, Tensor) and not element_of(a).is_real
        return b if widens and isinstance(b, Tensor) and element_of(b).is_real else a

    def _as(self, model: Meaning, meaning: Meaning) -> Meaning:
        if meaning is None:  # This side has not returned yet, so its result is never read.
            blank: Meaning = map_leaves(
                lambda x: self.builder.like(0, x) if isinstance(x, Tensor) else x, model
            )
            return blank
        return trees.conform(self, meaning, model, "the two sides of this if give different types")

    def count(
        self, over: Range, body: Callable[[Value], object], variables: list[Variable], breaks: bool
    ) -> None:
        builder = self.builder
        extent = builder.apply("sub", over.stop, over.start)
        if uniform_of(over.step) != 1:
            backward = builder.apply("floordiv", builder.apply("neg", extent), over.step)
            extent = builder.apply("neg", backward)

        def at(trip: Value) -> None:
            body(builder.apply("add", over.start, builder.apply("mul", trip, over.step)))

        if not breaks:
            state = [*variables, self.stream]

            def iteration(trip: Value, values: Sequence[Value]) -> list[Value]:
                self._iterate(state, values, lambda: at(trip))
                return _flattened(state)

            _refill(state, builder.counted_loop(extent, _flattened(state), iteration))
            return
        trips = Variable(builder.size(0))

        def step() -> None:
            trip = self.tensor(trips.value)
            trips.value = builder.apply("add", trip, builder.size(1))
            at(trip)

        self.repeat(
            lambda: self.compare("lt", self.tensor(trips.value), extent), step, [*variables, trips]
        )

    def repeat(self, test: Callable[[], Value], body: Action, variables: list[Variable]) -> None:
        builder, frame = self.builder, self.frame
        state = [*variables, self.stream, frame.returned, frame.result]
        frame.result.value = self.solid(frame.result.value)
        before = [variable.value for variable in state]

        def iteration(values: Sequence[Value]) -> tuple[Value, list[Value]]:
            again = Variable(None)

            def attempt() -> None:
                # No trip starts after a return. Unless this one can return, the flag is no state.
                incoming, model = frame.returned.value, frame.result.value
                frame.returned.value = self.constant(False)
                passed = test()
                self.branch(passed, (body, lambda: None), variables)
                if frame.result.value is not model:
                    result = self.solid(frame.result.value)
                    if model is None or types_of(
                        tensors_in(self._common(model, result))
                    ) != types_of(tensors_in(model)):
                        raise _Returns(result)
                    frame.result.value = self._as(model, result)
                left = builder.apply(
                    "or", *tensors_in((self.frame.broke.value, frame.returned.value))
                )
                again.value = builder.apply("and", passed, builder.apply("not", left))
                if frame.returned.value is self.constant(False):
                    frame.returned.value = incoming

            self._iterate(state, values, attempt)
            return self.tensor(again.value), _flattened(state)

        try:
            _refill(state, builder.open_loop(_flattened(state), iteration))
        except _Returns as returns:
            _restore(state, before)
            frame.result.value = self._as(self._common(before[-1], returns.result), before[-1])
            self.repeat(test, body, variables)

    def _iterate(self, state: list[Variable], values: Sequence[Value], body: Action) -> None:
        outer, self.frame = self.frame, replace(self.frame, broke=Variable(self.constant(False)))
        _refill(state, values)
        try:
            body()
        finally:
            self.frame = outer


def _restore(variables: list[Variable], meanings: Sequence[Meaning]) -> None:
    for variable, meaning in zip(variables, meanings):
        variable.value = meaning


def _flattened(variables: list[Variable]) -> list[Value]:
    return tensors_in(tuple(variable.value for variable in variables))


def _refill(variables: list[Variable], values: Sequence[Value]) -> None:
    remaining = iter(values)
    for variable in variables:
        variable.value = refilled(variable.value, remaining)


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
