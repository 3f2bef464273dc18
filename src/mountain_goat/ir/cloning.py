"""Cloning IR through the builder, which simplifies it on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, Self

from xdsl.ir import Block

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import sizes
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.for_each import Columns, build_for_each
from mountain_goat.ir.known import size_of, splat_of
from mountain_goat.ir.operation import Op, operations, site_of, walk
from mountain_goat.ir.sizes import Size
from mountain_goat.ir.types import Narrowness, Type, Value, element_of, shape_of, type_of


class Cloner:
    """Subclasses override `operation` to copy some operations differently."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.mapping: dict[Value, Value] = {}
        self.sizes: dict[str, Size] = {}
        """The copy of each size that varies."""

    def following(self, outer: Cloner) -> Self:
        """Share another cloner's mappings of values and sizes."""
        self.mapping, self.sizes = outer.mapping, outer.sizes
        return self

    def __getitem__(self, value: Value) -> Value:
        """The copy of `value`. A value from outside the copied IR stands for itself."""
        return self.mapping.get(value, value)

    def all(self, values: Iterable[Value]) -> list[Value]:
        return [self.mapping.get(value, value) for value in values]

    def resized(self, setting: Any) -> Any:
        """A size, a shape or any other setting, as the copy has it."""
        if not self.sizes:
            return setting
        return sizes.within(setting, lambda size: sizes.substitute(size, self.sizes))

    def settings_of(self, op: ops.TensorOp) -> dict[str, Any]:
        return {name: self.resized(each) for name, each in op.settings.items()}

    def type_of(self, value: Value) -> Type:
        """The type that the clone of `value` has or will have, without its format."""
        return Type(element_of(value), self.resized(shape_of(value)))

    def block(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        """Copy the operations of `block` to where the builder stands, and give what it yields."""
        self.mapping.update(zip(block.args, arguments))
        for op in operations(block)[:-1]:
            self.builder.site = site_of(op)
            self.mapping.update(zip(op.results, self.operation(op)))
        return self.all(control.yielded(block))

    def operation(self, op: Op) -> Sequence[Value]:
        builder, operands = self.builder, self.all(op.operands)
        match op:
            case ops.BindSize():
                name = op.value.data
                size = self.sizes[str(name)] = builder.vary(operands[0], sizes.bound_of(name), name)
                return [builder.size(size)]
            case ops.TensorOp():
                return [builder.build(type(op), *operands, **self.settings_of(op))]
            case control.Host():
                if isinstance(op, control.Check) and splat_of(operands[0]):
                    return []
                outputs = [self.type_of(x)._replace(narrow=type_of(x).narrow) for x in op.outputs]
                return builder.host_like(op, operands, outputs)
            case control.For():
                body = op.body.block
                trips, *initial = operands
                return builder.for_loop(
                    trips, initial, lambda i, state: self.block(body, [i, *state]), narrow_state(op)
                )
            case control.While():

                def repeat(state: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
                    again, *following = self.block(op.body.block, state)
                    return again, following

                return builder.while_loop(operands, repeat, narrow_state(op))
            case control.ForEach():
                return self.for_each(op)[0]
            case control.If():
                if (choice := splat_of(operands[0])) is not None:
                    return self.block(op.regions[0 if choice else 1].block)
                sides = (partial(self.block, region.block) for region in op.regions)
                return builder.branch(operands[0], *sides)
            case control.Tabulate():
                return self.tabulated(operands, partial(self.block, op.body.block))
            case control.Transform():
                blocks = [self._cloned_block(region.block) for region in op.regions]
                return builder.transform(type(op), operands, *blocks)
        raise AssertionError(f"{op.name} cannot be copied")

    def _cloned_block(self, block: Block) -> Block:
        return self.builder.block(list(map(self.type_of, block.args)), partial(self.block, block))

    def for_each(
        self, op: control.ForEach, noted: Callable[[Block], Sequence[Value]] = lambda _: ()
    ) -> tuple[list[Value], list[Columns]]:
        """Clone the loop. Also gives, for each body, a column for each value that `noted` names."""

        def trip(block: Block, state: Sequence[Value], items: Sequence[Value]) -> list[Value]:
            return self.block(block, [*state, *items]) + self.all(noted(block))

        bodies = op.bodies
        results, columns = build_for_each(
            self.builder,
            op.order.get_values(),
            self.all(op.initial),
            [([self.all(column) for _, column in x.items], partial(trip, x.block)) for x in bodies],
            narrow_state(op),
        )
        for body, own in zip(bodies, columns):
            results += chain(*own[: len(body.gives)])
        return results, [own[len(body.gives) :] for body, own in zip(bodies, columns)]

    def tabulated(
        self, counts: Sequence[Value], body: Callable[[Sequence[Value]], Sequence[Value]]
    ) -> Sequence[Value]:
        return self.builder.tabulate(counts, self.builder.block(control.types_of(counts), body))

    def bring(self, values: Iterable[Value]) -> None:
        """Copy the operations that define these values, where they have no copy yet."""
        for value in values:
            if value not in self.mapping and isinstance(op := value.owner, Op):
                self.builder.site = site_of(op)
                self.mapping.update(zip(op.results, self.operation(op)))


def narrow_state(loop: control.For | control.While | control.ForEach) -> list[Narrowness | None]:
    return [type_of(value).narrow for value in loop.outputs[: len(loop.initial)]]


def clone_function(
    function: control.Function, cloner: Callable[[Builder], Cloner] = Cloner
) -> control.Function:
    block = function.body.block
    builder = Builder(function.argument_types)
    results = cloner(builder).block(block, builder.root.args)
    return builder.function_with(function.properties, results)


def captured(blocks: Iterable[Block]) -> list[Value]:
    """The values that these blocks use but do not define, in order of first use."""
    defined: set[Value] = set()
    used: dict[Value, None] = {}
    for block in blocks:
        defined.update(block.args)
        for op in walk(block):
            used.update(dict.fromkeys(op.operands))
            defined.update(op.results)
            for region in op.regions:
                defined.update(region.block.args)
    return [value for value in used if value not in defined]


def varying_sizes(values: Iterable[Value]) -> list[Size]:
    """The symbols that vary, in the shapes of these values and in those that are sizes."""
    extents = (size for value in values for size in (size_of(value) or 0, *shape_of(value)))
    return list(map(sizes.of_atom, sizes.varying_in(extents)))


def binders(block: Block) -> dict[Size, ops.BindSize]:
    return {op.value.data: op for op in walk(block) if isinstance(op, ops.BindSize)}
