"""What a loop notes on each trip, so that its backward pass can find the state again.

A variable that is only written in parts has just the overwritten parts noted. The backward pass
starts from its final value and undoes the writes, so writing a row costs a row there too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.copying import Copier
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import Op
from mountain_goat.ir.sizes import Size
from mountain_goat.ir.types import Value, element_of, shape_of


class History:
    """Each note is stacked on a new first axis. One that is never read back is dead code."""

    def __init__(self, loop: control.For, forward: Copier) -> None:
        self._loop, self._forward, self._builder = loop, forward, forward.builder
        block = loop.body.block
        self._writes = list(map(_writes_between, block.args[1:], control.yielded(block)))
        self._stacks: list[Value] = []
        self._final: list[Value] = []

    @property
    def writes(self) -> list[ops.Update]:
        return [write for each in self._writes for write in each]

    def record(self, trips: Size, overwritten: Mapping[Op, Value]) -> list[Value]:
        """Copy the loop, and give its results. Copying a write must add to `overwritten`."""
        builder, forward, loop = self._builder, self._forward, self._loop
        count = len(loop.initial)

        def body(counter: Value, both: Sequence[Value]) -> list[Value]:
            following = forward.block(loop.body.block, [counter, *both[:count]])
            notes = forward.all(self._notes(both[:count], overwritten))
            return following + [_put(builder, s, counter, n) for s, n in zip(both[count:], notes)]

        models = self._notes(loop.initial, {write: write.part for write in self.writes})
        blank = [builder.full(0, element_of(x), (trips, *shape_of(x))) for x in models]
        results = builder.counted_loop(
            forward[loop.trips], [*forward.all(loop.initial), *blank], body
        )
        self._final, self._stacks = results[:count], results[count:]
        return self._final

    def _notes(self, state: Sequence[Value], overwritten: Mapping[Op, Value]) -> Iterator[Value]:
        for value, writes in zip(state, self._writes):
            if not writes:
                yield value
            for write in writes:
                yield overwritten[write]
                yield from (start for start in write.starts if size_of(start) is None)

    @property
    def final(self) -> list[Value]:
        """The variables that the backward loop must carry, as they are when it starts."""
        return self.carried(self._final)

    def carried(self, state: Sequence[Value]) -> list[Value]:
        return [value for value, writes in zip(state, self._writes) if writes]

    def state_before(self, trip: Value, carried: Sequence[Value]) -> list[Value]:
        """The state at the start of `trip`, given the carried variables at its end."""
        builder, later, state = self._builder, iter(carried), []
        notes = (_get(builder, stack, trip) for stack in self._stacks)
        for writes in self._writes:
            value = next(later if writes else notes)
            for write in writes:
                part, places = next(notes), map(size_of, write.starts)
                starts = [next(notes) if at is None else builder.size(at) for at in places]
                value = builder.update(value, part, starts, write.steps.get_values())
            state.append(value)
        return state


def _writes_between(before: Value, after: Value) -> list[ops.Update]:
    """The writes that turn one into the other, last first; or none if it takes more than writes."""
    writes = []
    while isinstance(after.owner, ops.Update):
        writes.append(after.owner)
        after = after.owner.input
    return writes if after is before else []


def _put(builder: Builder, stack: Value, trip: Value, note: Value) -> Value:
    rank = len(shape_of(note))
    entry = builder.reshape(note, (1, *shape_of(note)))
    return builder.update(stack, entry, [trip, *[builder.size(0)] * rank], [1] * (rank + 1))


def _get(builder: Builder, stack: Value, trip: Value) -> Value:
    return builder.reshape(builder.slice_along(stack, 0, trip, 1), shape_of(stack)[1:])
