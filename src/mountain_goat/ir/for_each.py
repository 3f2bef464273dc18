"""Building `mg.for_each`, the loop over a tuple.

A *column* has one value for each trip that a body serves. Only what differs from trip to trip
becomes an operand or a result: the body simply captures the rest.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice

from mountain_goat.ir import narrowness
from mountain_goat.ir.blocks import BlockBuilder, Role, block_of, state_types, substitute_arguments
from mountain_goat.ir.control_ops import ForEach
from mountain_goat.ir.operation import SizeAttr, integers
from mountain_goat.ir.types import Narrowness, Type, Value, type_of

Columns = Sequence[Sequence[Value]]
Trip = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]
"""Builds a body: from the state and the items, to the next state followed by the results."""


def build_for_each(
    builder: BlockBuilder,
    order: Sequence[int],
    initial: Sequence[Value],
    trips: Iterable[tuple[Columns, Trip]],
    narrow: Sequence[Narrowness | None] = (),
) -> tuple[list[Value], list[Columns]]:
    """Trip i runs body `order[i]`. Gives the final state, and each body's columns of results."""
    types, bodies = state_types(initial, narrow), []
    with ExitStack() as undo:
        for columns, trip in trips:
            bodies.append(body := _Body(builder, types, columns, trip))
            undo.callback(body.block.drop_all_references)
        undo.pop_all()

    carried = [i for i in range(len(initial)) if any(body.changes(i) for body in bodies)]
    operands, results = [initial[i] for i in carried], [types[i] for i in carried]
    for number, body in enumerate(bodies):
        operands += body.close(builder, initial, carried)
        results += (type_of(x) for x in body.computed for _ in range(order.count(number)))

    blocks = [body.block for body in bodies]
    outputs: Iterator[Value] = iter(())
    if results or any(block.first_op is not block.last_op for block in blocks):
        properties = {"order": integers(tuple(order)), "carries": SizeAttr(len(carried))}
        op = builder.append(builder.innermost, ForEach, operands, results, properties, blocks)
        outputs = iter(op.results)
    final = dict(zip(carried, outputs))
    found = [body.result_columns(outputs, order.count(i)) for i, body in enumerate(bodies)]
    return [final.get(i, start) for i, start in enumerate(initial)], found


class _Body:
    def __init__(
        self, builder: BlockBuilder, state: list[Type], columns: Columns, trip: Trip
    ) -> None:
        varying = list(dict.fromkeys(tuple(x) for x in columns if len(set(x)) > 1))
        types = [type_of(x[0])._replace(narrow=narrowness.common(x)) for x in varying]
        with builder.region(Role.LOOP, [*state, *types]) as self.block:
            arguments = dict(zip(varying, self.block.args[len(state) :]))
            items = [arguments.get(tuple(column), column[0]) for column in columns]
            gives = trip(self.block.args[: len(state)], items)
        self._items: dict[Value, Sequence[Value]] = {x: column for column, x in arguments.items()}
        self._next_state, self._results = gives[: len(state)], gives[len(state) :]

    def changes(self, index: int) -> bool:
        return self._next_state[index] is not self.block.args[index]

    def close(
        self, builder: BlockBuilder, initial: Sequence[Value], carried: list[int]
    ) -> list[Value]:
        """End the block, without the state that never changes. Gives the items that it uses."""
        block, items = self.block, self._items
        unchanged: dict[Value, Value] = {
            block.args[i]: start for i, start in enumerate(initial) if i not in carried
        }
        self._results = [unchanged.get(x, x) for x in self._results]
        distinct = dict.fromkeys(self._results)
        self.computed = [x for x in distinct if block_of(x) is block and x not in items]
        """The results that must be yielded. The others are items, or come from outside."""
        builder.finish(block, [*(self._next_state[i] for i in carried), *self.computed])
        operands = [x for item, column in items.items() if item.first_use for x in column]
        substitute_arguments(block, unchanged | {x: x for x in items if not x.first_use})
        return operands

    def result_columns(self, outputs: Iterator[Value], trips: int) -> Columns:
        columns = self._items | {x: list(islice(outputs, trips)) for x in self.computed}
        return [columns.get(x, [x] * trips) for x in self._results]
