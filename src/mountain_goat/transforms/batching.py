"""`vmap`: each value that differs from item to item gains a first axis.

Where items would take different paths, or have different sizes, a loop goes over them instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.ir import Block

from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.cloning import Cloner, captured
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import Op, site_of, walk
from mountain_goat.ir.sizes import Shape
from mountain_goat.ir.types import Type, Value, shape_of
from mountain_goat.transforms.activity import control_dependencies, dependent_values, sizes_bound

_SPECULATABLE = ops.Elementwise | ops.Reshaping | ops.Constant | ops.Reduce | control.Yield
"""A branch with only these can run for every item, and its results be selected."""


def batched(outer: Cloner, body: Block, inputs: list[Value]) -> list[Value]:
    batch = _Batcher(outer, body, inputs)
    has_effects = any(map(control.does_io, walk(body)))
    if has_effects or not batch.mapped.isdisjoint(sizes_bound(body)):
        batch.mapping.update(zip(body.args, inputs))
        used: list[Value] = list(body.args)
        return batch.map_sequentially(
            used, control.yielded(body), lambda x: x.block(body, x.all(used))
        )
    return batch.stacked_block(body, inputs)


class _Batcher(Cloner):
    def __init__(self, outer: Cloner, body: Block, inputs: list[Value]) -> None:
        super().__init__(outer.builder)
        self.following(outer)
        self.count, self.mapped = shape_of(inputs[0])[0], dependent_values(body)

    def stacked(self, value: Value) -> Value:
        """The clone of `value` with the batch axis, which is broadcast if it has none."""
        if value in self.mapped:
            return self[value]
        return self.builder.broadcast(self[value], (self.count, *shape_of(self[value])))

    def stacked_type(self, value: Value) -> Type:
        element, shape, _ = self.type_of(value)
        return Type(element, (self.count, *shape))

    def stacked_block(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        self.block(block, arguments)
        return list(map(self.stacked, control.yielded(block)))

    def operation(self, op: Op) -> Sequence[Value]:
        blocks = [region.block for region in op.regions]
        used = [x for x in (*op.operands, *captured(blocks)) if x in self.mapped]
        if not used:
            return super().operation(op)
        if isinstance(op, ops.TensorOp):
            branch, site = op.parent_op(), self.builder.site
            if site and isinstance(branch, control.If) and branch.condition in self.mapped:
                self.builder.site = site._replace(tentative=True)
            return [self._tensor(op)]
        if isinstance(op, control.Check):
            return self._check(op)
        if isinstance(op, control.Tabulate):
            return self._tabulate(op, used)
        if self.mapped.isdisjoint(control_dependencies(op)):
            return self._regions(op)
        inside = (x for block in blocks for x in walk(block))
        if isinstance(op, control.If) and all(isinstance(x, _SPECULATABLE) for x in inside):
            sides, picks = zip(*map(self.stacked_block, blocks)), self[op.condition]
            self.builder.site = site_of(op)
            select = partial(self.builder.apply, "select")
            return [select(self._per_item(picks, shape_of(a)), a, b) for a, b in sides]
        return self.map_sequentially(used, op.results, lambda item: item.operation(op))

    def map_sequentially(
        self, used: list[Value], results: Sequence[Value], run: Callable[[Cloner], Sequence[Value]]
    ) -> list[Value]:
        builder, whole = self.builder, {value: self[value] for value in used}

        def body(index: Value, stacks: Sequence[Value]) -> list[Value]:
            self.mapping.update({x: builder.item(stack, index) for x, stack in whole.items()})
            given = run(Cloner(builder).following(self))
            return [builder.put(stack, x, index) for stack, x in zip(stacks, given)]

        blanks = [builder.zeros(self.stacked_type(x)) for x in results]
        filled = builder.for_loop(builder.size(self.count), blanks, body)
        self.mapping.update(whole)
        return filled

    def _tabulate(self, op: control.Tabulate, used: list[Value]) -> Sequence[Value]:
        """The batch axis becomes one more axis of the table."""
        builder, whole = self.builder, {value: self[value] for value in used}

        def body(indices: Sequence[Value]) -> list[Value]:
            self.mapping.update({x: builder.item(stack, indices[0]) for x, stack in whole.items()})
            return Cloner(builder).following(self).block(op.body.block, indices[1:])

        stacks = self.tabulated([builder.size(self.count), *self.all(op.counts)], body)
        self.mapping.update(whole)
        return stacks

    def _check(self, op: control.Check) -> Sequence[Value]:
        """Check all the items at once, and report the first that fails."""
        builder, passed = self.builder, self.stacked(op.inputs[0])

        def fail() -> Sequence[Value]:
            places = builder.iota(self.count)
            last = builder.broadcast(builder.size(self.count - 1), (self.count,))
            first = builder.reduce_all("min", builder.apply("select", passed, last, places))
            inputs = [builder.item(self.stacked(x), first) for x in op.inputs]
            return builder.host_like(op, inputs, [])

        return builder.branch(builder.reduce_all("min", passed), list, fail)

    def _regions(self, op: Op) -> Sequence[Value]:
        builder, body = self.builder, op.regions[0].block

        def as_results(values: Sequence[Value]) -> list[Value]:
            pairs = zip(values, op.results)
            return [self.stacked(x) if result in self.mapped else self[x] for x, result in pairs]

        def run(block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
            self.block(block, arguments)
            return as_results(control.yielded(block)[isinstance(op, control.While) :])

        def repeat(state: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
            following = run(body, state)
            return self[control.yielded(body)[0]], following

        match op:
            case control.If():
                sides = (partial(run, region.block) for region in op.regions)
                return builder.branch(self[op.condition], *sides)
            case control.For():
                trips, initial = self[op.trips], as_results(op.initial)
                return builder.for_loop(trips, initial, lambda i, x: run(body, [i, *x]))
            case control.While():
                return builder.while_loop(as_results(op.initial), repeat)
            case control.Checkpoint():
                return builder.transform(type(op), [], builder.block([], partial(run, body)))
        assert isinstance(op, control.Custom)
        blocks = [
            builder.block(list(map(self.stacked_type, x.args)), partial(self.stacked_block, x))
            for x in (op.body.block, op.backward.block)
        ]
        return builder.transform(type(op), list(map(self.stacked, op.operands)), *blocks)

    def _tensor(self, op: ops.TensorOp) -> Value:
        builder, shape = self.builder, self.stacked_type(op.result).shape
        settings = {name: shape if name == "shape" else x for name, x in op.settings.items()}
        match op:
            case ops.Broadcast():
                small = shape_of(self[op.input])[1:]
                padded = (self.count, *[1] * (len(shape) - len(small) - 1), *small)
                return builder.broadcast(builder.reshape(self[op.input], padded), shape)
            case ops.Matmul():
                return self._product(op)
            case ops.Window():
                return self._window(op)
            case ops.Gather() if op.input not in self.mapped:
                return builder.gather(self[op.input], list(map(self.stacked, op.indices)))
            case ops.Gather() | ops.Scatter():
                operands, count = list(map(self.stacked, op.operands)), len(op.indices)
                items = self._per_item(builder.iota(self.count), shape_of(operands[-1]))
                operands.insert(-count, items)
                return builder.build(type(op), *operands, **settings)
            case ops.Transpose():
                settings["permutation"] = (0, *(axis + 1 for axis in op.order))
            case ops.Windows():
                settings["spacing"] = (settings["spacing"][0] + 1, *settings["spacing"][1:])
            case ops.Reduce() | ops.Concat():
                name = "over" if isinstance(op, ops.Reduce) else "along"
                settings[name] = tuple(axis + 1 for axis in settings[name])
        return builder.build(type(op), *map(self.stacked, op.operands), **settings)

    def _product(self, op: ops.Matmul) -> Value:
        """A matrix that the items share is not batched, so that they make one large product."""
        builder, multiply = self.builder, partial(self.builder.build, ops.Matmul, **op.settings)
        left, right = (self.type_of(x).shape for x in op.operands)
        if op.right not in self.mapped and len(right) == 2:
            return multiply(self[op.left], self[op.right])
        if op.left not in self.mapped and len(left) == 2 and right[-1] == 1:
            transposed = (builder.swap_last(self[x]) for x in (op.right, op.left))
            return builder.swap_last(multiply(*transposed))
        padded = (self.count, *[1] * (len(left) - len(right)), *right)
        each = builder.reshape(self.stacked(op.right), padded)
        wide = builder.broadcast(each, (self.count, *left[:-2], *right[-2:]))
        return multiply(self.stacked(op.left), wide)

    def _window(self, op: ops.Window) -> Value:
        builder, steps, whole = self.builder, op.steps.get_values(), op.operands[0]
        starts = op.operands[len(op.operands) - len(steps) :]
        part = self.stacked(op.part) if isinstance(op, ops.Update) else None
        box = shape_of(part) if part else self.stacked_type(op.result).shape
        if self.mapped.isdisjoint(starts):
            window = [builder.size(0), *self.all(starts)], (1, *steps)
            x = self.stacked(whole)
            return builder.update(x, part, *window) if part else builder.slice(x, *window, box)
        # Each item has a box of its own, whose entries are picked along the axes that are cut.
        axes = enumerate(zip(starts, steps, box[1:], self.type_of(whole).shape), 1)
        cut = max(
            i for i, (start, step, n, all) in axes if (size_of(start), step, n) != (0, 1, all)
        )
        grid = box[: cut + 1]

        def places(axis: int) -> Value:
            counted = builder.iota(grid[axis + 1])
            offsets = builder.apply("mul", counted, builder.like(steps[axis], counted))
            laid = builder.reshape(offsets, (grid[axis + 1], *[1] * (cut - axis - 1)))
            first = self._per_item(self.stacked(starts[axis]), grid)
            return builder.apply("add", first, builder.broadcast(laid, grid))

        indices = [self._per_item(builder.iota(self.count), grid), *map(places, range(cut))]
        if part:
            return builder.scatter("set", self.stacked(whole), part, indices)
        return builder.gather(self[whole], indices[whole not in self.mapped :])

    def _per_item(self, each: Value, shape: Shape) -> Value:
        """Broadcast a vector with one element for each item to a batched shape."""
        column = self.builder.reshape(each, (self.count, *[1] * (len(shape) - 1)))
        return self.builder.broadcast(column, shape)
