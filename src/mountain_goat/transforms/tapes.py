"""The tape: what a loop records on each trip, so that its backward pass can recover the state.

For a variable that is only updated in parts, also inside branches and inner loops, the tape holds
just the overwritten parts. The backward pass starts from the final value and undoes the writes, so
writing a row costs a row there too. An entry that is never read back is dead code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from xdsl.ir import OpResult

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.cloning import Cloner, narrow_state
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import Op
from mountain_goat.ir.sizes import Size
from mountain_goat.ir.types import BOOL, INT, Type, Value, shape_of, type_of


@dataclass(eq=False)
class _Write:
    """An update; a branch, with the writes on each side; or a loop, with those of one trip."""

    op: ops.Update | control.If | control.For
    inner: Sequence[list[_Write]] = ()

    @property
    def types(self) -> list[Type]:
        """The types of its entries on the tape, with each run-time size at its bound."""
        inner = [type for writes in self.inner for type in _types(writes)]
        if isinstance(self.op, control.If):
            return [Type(BOOL), *inner]
        if isinstance(self.op, control.For):
            room = sizes.bound_of(_trips(self.op))
            return [Type(INT), *(Type(element, (room, *shape)) for element, shape, _ in inner)]
        element, shape, _ = type_of(self.op.part)
        count = sum(map(_varies, shape)) + sum(map(_moves, self.op.starts))
        return [Type(element, tuple(map(sizes.bound_of, shape))), *[Type(INT)] * count]


class Recorder(Cloner):
    """A cloner that also records what the watched writes overwrite."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._writes: dict[Value, list[_Write]] = {}
        self._watched: dict[Op, list[_Write]] = {}
        self._entries: dict[_Write, list[Value]] = {}

    def watch(self, before: Value, after: Value) -> list[_Write]:
        """The writes from `before` to `after`, last first. Empty if anything else changes it."""
        if before not in self._writes:
            writes, origin = _writes_to(after, before.owner)
            self._writes[before] = worklist = writes if origin is before else []
            while worklist:
                write, *worklist = worklist
                self._watched.setdefault(write.op, []).append(write)
                worklist += chain(*write.inner)
        return self._writes[before]

    def entries(self, writes: list[_Write]) -> list[Value]:
        return [entry for write in writes for entry in self._entries[write]]

    def operation(self, op: Op) -> Sequence[Value]:
        if op not in self._watched:
            return super().operation(op)
        if isinstance(op, control.If):
            return self._branch(op)
        if isinstance(op, control.For):
            return self.loop(op, [], list)[0]
        assert isinstance(op, ops.Update)
        # Read just ahead of the write, which can then still happen in place.
        builder, shape = self.builder, shape_of(self[op.part])
        old = builder.slice(self[op.input], self.all(op.starts), op.steps.get_values(), shape)
        extents = [builder.size(new) for new, was in zip(shape, shape_of(op.part)) if _varies(was)]
        for write in self._watched[op]:
            padded = builder.put(builder.zeros(write.types[0]), old)
            self._entries[write] = [padded, *extents, *self.all(filter(_moves, op.starts))]
        return super().operation(op)

    def _branch(self, op: control.If) -> Sequence[Value]:
        builder, watched = self.builder, self._watched[op]

        def take(taken: int) -> list[Value]:
            gives = self.block(op.regions[taken].block)
            for side, writes in (pair for write in watched for pair in enumerate(write.inner)):
                blanks = (builder.zeros(type) for type in _types(writes))
                gives += self.entries(writes) if side == taken else blanks
            return gives

        joined = iter(builder.branch(self[op.condition], partial(take, 0), partial(take, 1)))
        results = list(islice(joined, len(op.outputs)))
        self._keep(op, self[op.condition], joined)
        return results

    def loop(
        self, op: control.For, types: list[Type], more: Callable[[], list[Value]]
    ) -> tuple[list[Value], list[Value]]:
        """Clone a loop. Gives its results, and a stack of each entry that `more` gives."""
        builder, count, watched = self.builder, len(op.initial), self._watched.get(op, [])
        trips = sizes.maximum(size_of(self[op.trips]) or 0, 0)
        stacks = [Type(element, (trips, *shape)) for element, shape, _ in types]
        stacks += (type for write in watched for type in write.types[1:])

        def body(counter: Value, both: Sequence[Value]) -> list[Value]:
            following = self.block(op.body.block, [counter, *both[:count]])
            entries = more() + [entry for write in watched for entry in self.entries(*write.inner)]
            return following + [builder.put(s, n, counter) for s, n in zip(both[count:], entries)]

        blanks = (builder.zeros(type) for type in stacks)
        results = builder.for_loop(
            self[op.trips], [*self.all(op.initial), *blanks], body, narrow_state(op)
        )
        self._keep(op, self[op.trips], iter(results[count + len(types) :]))
        return results[:count], results[count : count + len(types)]

    def _keep(self, op: Op, first: Value, rest: Iterator[Value]) -> None:
        for write in self._watched.get(op, ()):
            self._entries[write] = [first, *islice(rest, len(write.types) - 1)]


class Tape:
    """The tape of one loop. Making it clones the loop, with the recording added."""

    def __init__(self, loop: control.For, forward: Recorder) -> None:
        self._builder = forward.builder
        state, following = control.carried(loop)
        self._writes = list(map(forward.watch, state, following))
        pairs = list(zip(state, self._writes))
        types = [t for x, writes in pairs for t in _types(writes) or [forward.type_of(x)]]
        self.results, self._stacks = forward.loop(
            loop, types, lambda: [n for x, ws in pairs for n in forward.entries(ws) or [forward[x]]]
        )

    @property
    def final(self) -> list[Value]:
        """The variables that the backward loop must carry, as they are when it starts."""
        return self.carried(self.results)

    def carried(self, state: Sequence[Value]) -> list[Value]:
        return [value for value, writes in zip(state, self._writes) if writes]

    def state_before(self, trip: Value, carried: Sequence[Value]) -> list[Value]:
        """The state at the start of `trip`, given the carried variables at its end."""
        builder, later = self._builder, iter(carried)
        entries = (builder.item(stack, trip) for stack in self._stacks)
        return [_undo(builder, ws, next(later if ws else entries), entries) for ws in self._writes]


def _writes_to(value: Value, block: object) -> tuple[list[_Write], Value]:
    """The writes in `block` that lead to `value`, last first, and what they start from."""
    writes: list[_Write] = []
    while isinstance(value, OpResult) and (op := value.op).parent is block:
        if isinstance(op, ops.Update):
            write, origin = _Write(op), op.operands[0]
        elif isinstance(op, control.If):
            (then, origin), (otherwise, other) = (
                _writes_to(control.yielded(r.block)[value.index], r.block) for r in op.regions
            )
            if origin is not other:
                break
            write = _Write(op, (then, otherwise))
        elif isinstance(op, control.For) and size_of(op.trips) is not None:
            state, following = control.carried(op)
            inner, start = _writes_to(following[value.index], op.body.block)
            if start is not state[value.index]:
                break
            write, origin = _Write(op, (inner,)), op.initial[value.index]
        else:
            break
        writes.append(write)
        value = origin
    return writes, value


def _undo(builder: Builder, writes: list[_Write], value: Value, entries: Iterator[Value]) -> Value:
    for write in writes:
        op, first = write.op, next(entries)
        if isinstance(op, ops.Update):
            shape = tuple(
                builder.vary(next(entries), sizes.bound_of(n)) if _varies(n) else n
                for n in shape_of(op.part)
            )
            part = builder.slice(first, [builder.size(0)] * len(shape), [1] * len(shape), shape)
            starts = [
                next(entries) if _moves(x) else builder.size(size_of(x) or 0) for x in op.starts
            ]
            value = builder.update(value, part, starts, op.steps.get_values())
            continue
        inner = list(islice(entries, len(write.types) - 1))
        undo = _undo_branch if isinstance(op, control.If) else _undo_loop
        value = undo(builder, write, value, first, inner)
    return value


def _undo_branch(
    builder: Builder, write: _Write, value: Value, condition: Value, entries: list[Value]
) -> Value:
    def side(writes: list[_Write]) -> list[Value]:
        return [_undo(builder, writes, value, remaining)]

    remaining = iter(entries)
    return builder.branch(condition, *(partial(side, writes) for writes in write.inner))[0]


def _undo_loop(
    builder: Builder, write: _Write, value: Value, trips: Value, stacks: list[Value]
) -> Value:
    def body(done: Value, state: Sequence[Value]) -> list[Value]:
        trip = builder.apply("sub", builder.apply("sub", trips, builder.size(1)), done)
        return [_undo(builder, write.inner[0], state[0], (builder.item(s, trip) for s in stacks))]

    return builder.for_loop(trips, [value], body)[0]


def _types(writes: list[_Write]) -> list[Type]:
    return [type for write in writes for type in write.types]


def _trips(loop: control.For) -> Size:
    return sizes.maximum(size_of(loop.trips) or 0, 0)


def _varies(size: Size) -> bool:
    return bool(sizes.varying_in([size]))


def _moves(start: Value) -> bool:
    return (size := size_of(start)) is None or _varies(size)
