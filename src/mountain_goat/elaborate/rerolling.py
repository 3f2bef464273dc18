"""Finding the loop in an unrolled program.

The core language has no loops, so generated programs repeat one stretch of `let`s many times over,
each time under new names. Such a stretch is elaborated once, as the body of a real loop, and every
later stage is spared the rest. Whatever could tell the difference makes it stay as it is written.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from xdsl.ir import Block

from mountain_goat.diagnostics import CompileError
from mountain_goat.elaborate import expressions
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.values import Scope, Tensor
from mountain_goat.ir.control_ops import Host, types_of
from mountain_goat.ir.operation import walk
from mountain_goat.ir.types import Value, element_of, shape_of
from mountain_goat.syntax import tree

_FEWEST_LINES = 100
_FEWEST_TRIPS = 3
_PERIODS_TRIED = 16


class _Line(NamedTuple):
    name: str
    value: tree.Expression
    form: int
    """Equal for lines that differ only in the names of values."""
    reads: list[int]
    """The line that defined each name it reads."""


class _Run(NamedTuple):
    period: int
    trips: int
    carried: list[int]
    """The lines, counted from the start of a trip, that the next trip reads."""


class _CannotRoll(Exception):
    pass


def execute_rerolled(context: Context, statements: Sequence[tree.Statement], scope: Scope) -> None:
    if len(statements) < _FEWEST_LINES:
        return context.execute(statements, scope)
    finder, position = _RepeatFinder(statements), 0
    while position < len(statements):
        run, skip = finder.run_at(position)
        if run and _roll(context, finder.lines, position, run, scope):
            position += run.period * run.trips
        else:
            context.execute(statements[position : position + skip], scope)
            position += skip


class _RepeatFinder:
    def __init__(self, statements: Sequence[tree.Statement]) -> None:
        self.lines: dict[int, _Line] = {}
        self.last_use: dict[int, int] = {}
        self.next_alike: dict[int, int] = {}
        defined: dict[str, int] = {}
        forms: dict[Hashable, int] = {}
        latest: dict[int, int] = {}
        for index, node in enumerate(statements):
            names: list[str] = []
            line = _plain_let(node, names)
            if line is None:
                names = [part.name for part in tree.walk(node) if isinstance(part, tree.Name)]
            # A name that no plain line defined gets a negative number of its own.
            reads = [defined.setdefault(name, -1 - len(defined)) for name in names]
            self.last_use.update(dict.fromkeys(reads, index))
            if line:
                name, value, shape = line
                form = forms.setdefault(shape, len(forms))
                self.lines[index] = _Line(name, value, form, reads)
                self.next_alike[latest.get(form, -1)] = index
                defined[name] = latest[form] = index

    def run_at(self, start: int) -> tuple[_Run | None, int]:
        """The repeating run that starts here, if any, and how many lines to skip otherwise."""
        skip, alike = 1, self.next_alike.get(start)
        for _ in range(_PERIODS_TRIED):
            if alike is None:
                break
            period = alike - start
            matched, carried = self._repeats(start, period)
            # The last repeat is left as written, for the lines that follow to read.
            trips = matched // period
            if trips >= _FEWEST_TRIPS and trips * period >= _FEWEST_LINES:
                return _Run(period, trips, carried), trips * period // 2
            skip, alike = max(skip, matched // 2), self.next_alike.get(alike)
        return None, skip

    def _repeats(self, start: int, period: int) -> tuple[int, list[int]]:
        """How many lines from `start` are repeated `period` lines on, and which are carried."""
        moves: list[list[int]] = []
        carried: set[int] = set()
        index = start
        while (line := self.lines.get(index)) and (echo := self.lines.get(index + period)):
            trip, offset = divmod(index - start, period)
            steps = [after - before for before, after in zip(line.reads, echo.reads)]
            read_late = self.last_use.get(index, 0) >= start + (trip + 2) * period
            if line.form != echo.form or read_late or (trip and steps != moves[offset]):
                break
            if not trip:
                pairs = list(zip(line.reads, steps))
                earliest = max(start - period, 0)
                if not all(
                    r < start if s == 0 else s == period and r >= earliest for r, s in pairs
                ):
                    break
                moves.append(steps)
                carried.update(r - start + period for r, step in pairs if step and r < start)
            index += 1
        # A line of the last trip is read after the loop, and so must be one that it carries.
        trips = (index - start) // period
        last = start + (trips - 1) * period
        dropped = (last + i for i in range(period) if i not in carried)
        leaks = (self.last_use.get(line, 0) >= last + period for line in dropped)
        return (0 if trips and any(leaks) else index - start), sorted(carried)


def _plain_let(
    node: tree.Statement, names: list[str]
) -> tuple[str, tree.Expression, Hashable] | None:
    def form(part: tree.Expression) -> Hashable:
        if isinstance(part, tree.Name):
            names.append(part.name)
            return None
        if isinstance(part, tree.Chain):
            return (form(part.first), *[(symbol, form(operand)) for symbol, operand in part.rest])
        if isinstance(part, tree.Call) and isinstance(part.callee, tree.Name) and not part.named:
            return (part.callee.name, *map(form, part.arguments))
        if isinstance(part, tree.Number):
            return repr(part.value)
        if isinstance(part, tree.Unary):
            return (part.operator, form(part.operand))
        if isinstance(part, tree.Bracket):
            return ("[", *map(form, part.items))
        raise _CannotRoll

    match node:
        case tree.Binding(keyword="let", pattern=tree.Name(name=name), type=None, value=value):
            try:
                return name, value, form(value)
            except _CannotRoll:
                pass
    return None


def _roll(context: Context, lines: dict[int, _Line], start: int, run: _Run, scope: Scope) -> bool:
    """Elaborate the run as a loop, unless it has effects, or its values change type."""
    before = [lines[start - run.period + offset].name for offset in run.carried]
    # Ints and rank-0 values may be constants or sizes, which a loop would hide.
    tensors = [value for name in before if isinstance(value := scope.values[name], Tensor)]
    initial = [value for value in tensors if shape_of(value) and element_of(value).is_real]
    names = (lines[index].name for index in range(start, start + run.period * run.trips))
    if len(initial) < len(before) or any(name in scope.functions for name in names):
        return False
    stream = context.stream.value

    def body(counter: Value, state: Sequence[Value]) -> list[Value]:
        inner = Scope(scope, is_block=True, values=dict(zip(before, state)))
        results = []
        for line in (lines[index] for index in range(start, start + run.period)):
            results.append(expressions.evaluate(context, line.value, inner))
            inner.bind(line.name, results[-1])
        following = [
            value for offset in run.carried if isinstance(value := results[offset], Tensor)
        ]
        block = counter.owner
        assert isinstance(block, Block)
        draws = context.stream.value is not stream
        has_effects = draws or any(isinstance(op, Host) for op in walk(block))
        if has_effects or types_of(following) != types_of(state):
            raise _CannotRoll
        return following

    try:
        context.at(lines[start].value.span)
        final = context.builder.for_loop(context.builder.size(run.trips), initial, body)
    except (_CannotRoll, CompileError):
        context.stream.value = stream
        return False
    last = start + run.period * (run.trips - 1)
    for index in range(start, last + run.period):
        scope.values.pop(lines[index].name, None)  # No later line reads an older one of its name.
    scope.values.update(
        (lines[last + offset].name, value) for offset, value in zip(run.carried, final)
    )
    return True
