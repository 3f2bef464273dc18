"""Reverse-mode differentiation: each `mg.grad` becomes a forward pass and a backward pass.

The backward pass of a branch, a loop or a checkpoint recomputes that region's values instead of
storing them. Random state is an ordinary value, so recomputing draws the same numbers; and it
leaves out prints and checks. A loop over layers stores what `residuals.py` chooses.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from xdsl.ir import Block

from mountain_goat import limits
from mountain_goat.diagnostics import refusal
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import tensor_ops as ops
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.cloning import Cloner, captured
from mountain_goat.ir.for_each import Columns, Trip, build_for_each
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import Op, operations, refused, site_of
from mountain_goat.ir.types import Value
from mountain_goat.transforms.activity import active_values
from mountain_goat.transforms.adjoints import Adjoints
from mountain_goat.transforms.pullbacks import pull_back
from mountain_goat.transforms.residuals import saved_operations
from mountain_goat.transforms.tapes import Recorder, Tape


def gradient(outer: Cloner, body: Block, at: list[Value]) -> list[Value]:
    forward = _ForwardPass(outer.builder, active_values(body)).following(outer)
    results = forward.block(body, at)
    adjoints = Adjoints(forward)
    adjoints.add(control.yielded(body)[0], outer.builder.like(1, results[0]))
    forward.backward(body, adjoints)
    return [*results, *map(adjoints.take, body.args)]


def _saved(count: int, block: Block) -> list[Value]:
    """The residuals of a `ForEach` body: its `count` state arguments, and what it saves."""
    return [*block.args[:count], *(x for op in saved_operations(block) for x in op.results)]


class _ForwardPass(Recorder):
    """A forward pass that can then be run backward."""

    def __init__(self, builder: Builder, active: set[Value]) -> None:
        super().__init__(builder)
        self.active = active
        self.recomputing = False
        self.tapes: dict[Op, Tape] = {}
        self._residuals: dict[Op, list[Columns]] = {}
        """For each body of a `ForEach`, a column for each value that it saved."""
        self._restored: set[Op] = set()
        """The operations whose results were saved, and so are not recomputed."""

    def operation(self, op: Op) -> Sequence[Value]:
        if op in self._restored:
            self._restored.remove(op)
            return self.all(op.results)
        if isinstance(op, control.ForEach) and not self.active.isdisjoint(op.outputs):
            results, self._residuals[op] = self.for_each(op, partial(_saved, len(op.initial)))
            return results
        if self.recomputing and isinstance(op, control.Host) and not op.outputs:
            return []
        if not isinstance(op, control.For) or self.active.isdisjoint(op.outputs):
            return super().operation(op)
        if size_of(self[op.trips]) is None:
            self.tapes.pop(op, None)
            return super().operation(op)
        tape = self.tapes[op] = Tape(op, self)
        return tape.results

    def backward(self, block: Block, adjoints: Adjoints) -> None:
        for op in reversed(operations(block)[:-1]):
            if not any(result in adjoints and result in self.active for result in op.results):
                continue
            site = site_of(op)
            if site and self.builder.count > limits.OPERATIONS:
                message = f"the derivative is past the limit of {limits.OPERATIONS:,} operations"
                raise refusal(site, message)
            self.builder.site = site and site._replace(derivative=True)
            match op:
                case ops.TensorOp():
                    upstream = adjoints.take(op.result)
                    # Last first: in `x @ w`, x's gradient then comes just before what uses it.
                    for which, operand in reversed(list(enumerate(op.operands))):
                        if operand in self.active and (g := pull_back(op, which, upstream, self)):
                            adjoints.add(operand, g)
                case control.If() | control.Checkpoint():
                    self._backward_regions(op, adjoints)
                case control.ExactGrad() if self._used_by(op.body.block):
                    self._backward_regions(op, adjoints)
                case control.Custom():
                    self._backward_custom(op, adjoints)
                case control.Tabulate():
                    self._backward_tabulate(op, adjoints)
                case control.For():
                    self._backward_loop(op, adjoints)
                case control.ForEach():
                    self._backward_for_each(op, adjoints)
                case _:
                    message = (
                        "cannot take a gradient through a while loop, a break or a loop's return"
                    )
                    help = "use `for i in range(n)`, with an if to skip the steps not needed"
                    raise refused(op, message, help)

    def _used_by(self, *blocks: Block) -> list[Value]:
        """The active values that these blocks capture."""
        return [value for value in captured(blocks) if value in self.active]

    def _backward_regions(self, op: control.If | control.Transform, adjoints: Adjoints) -> None:
        is_branch = isinstance(op, control.If)
        blocks = [region.block for region in op.regions[: 1 + is_branch]]
        outer, inputs = self._used_by(*blocks), [] if is_branch else list(op.operands)
        totals = [adjoints.take(value) for value in outer]
        upstream = {out.index: adjoints.take(out) for out in op.outputs if out in adjoints}

        def side(block: Block) -> list[Value]:
            given = self.all(inputs)
            inner = self._region_backward(block, given, upstream, dict(zip(outer, totals)))
            return [inner.take(value) for value in (*outer, *block.args)]

        if isinstance(op, control.If):
            totals = self.builder.branch(self[op.condition], *(partial(side, x) for x in blocks))
        else:
            with self.builder.without_reuse():
                totals = side(*blocks)
        for value, total in zip(outer + inputs, totals):
            adjoints.add(value, total)

    def _backward_tabulate(self, op: control.Tabulate, adjoints: Adjoints) -> None:
        """A sequential loop, since several indices may add to the gradient of the same value."""
        builder, block, outer = self.builder, op.body.block, self._used_by(op.body.block)
        stacks = {out.index: adjoints.take(out) for out in op.outputs if out in adjoints}

        def over(indices: list[Value], totals: Sequence[Value]) -> list[Value]:
            if len(indices) < len(op.counts):
                count = self[op.counts[len(indices)]]
                return builder.for_loop(count, totals, lambda i, x: over([*indices, i], x))
            upstream = {n: reduce(builder.item, indices, stack) for n, stack in stacks.items()}
            inner = self._region_backward(block, indices, upstream, dict(zip(outer, totals)))
            return list(map(inner.take, outer))

        for value, total in zip(outer, over([], list(map(adjoints.take, outer)))):
            adjoints.add(value, total)

    def _backward_custom(self, op: control.Custom, adjoints: Adjoints) -> None:
        pairs = zip(control.yielded(op.body.block), op.outputs)
        uses_more = any(x in self.active and out in adjoints for x, out in pairs)
        if isinstance(op, control.CustomGrad) and uses_more:
            raise refused(
                op,
                "this gradient needs more than the first argument of a function with a custom_grad",
                "pass all that varies in the first argument, as a tree, or hide it with stop_grad",
            )
        given = [*map(adjoints.take, op.outputs), *self.all([*op.outputs, *op.inputs])]
        gradients = Cloner(self.builder).following(self).block(op.backward.block, given)
        for value, g in zip(op.inputs, gradients):
            adjoints.add(value, g)

    def _backward_loop(self, op: control.For, adjoints: Adjoints) -> None:
        builder, block, trips = self.builder, op.body.block, self[op.trips]
        outer = self._used_by(block)
        carried = [out.index for out in op.outputs if out in self.active]
        tape, count = self.tapes.get(op), len(carried) + len(outer)

        def body(done: Value, both: Sequence[Value]) -> list[Value]:
            counter = builder.apply("sub", builder.apply("sub", trips, builder.size(1)), done)
            if tape:
                state = tape.state_before(counter, both[count:])
            else:
                state = self._replayed(op, counter)
            upstream, totals = dict(zip(carried, both)), dict(zip(outer, both[len(carried) :]))
            inner = self._region_backward(block, [counter, *state], upstream, totals)
            gradients = map(inner.take, (*(block.args[i + 1] for i in carried), *outer))
            return [*gradients, *self.all(tape.carried(block.args[1:]) if tape else ())]

        start = [adjoints.take(value) for value in (*(op.outputs[i] for i in carried), *outer)]
        end = builder.for_loop(trips, start + (tape.final if tape else []), body)
        for value, total in zip((*(op.initial[i] for i in carried), *outer), end):
            adjoints.add(value, total)
        # Its writes are undone. An outer loop can go on from that, and so need keep no copy.
        for before, restored in zip(tape.carried(op.initial) if tape else (), end[count:]):
            if before.owner is op.parent and isinstance(op.parent_op(), control.For):
                self.mapping[before] = restored

    def _backward_for_each(self, op: control.ForEach, adjoints: Adjoints) -> None:
        """A reversed `ForEach`, whose results are the gradients of the items."""
        bodies, count = op.bodies, len(op.initial)
        outer = self._used_by(*(body.block for body in bodies))
        carried = [i for i in range(count) if op.outputs[i] in self.active]

        def reverse(body: control.Body, residuals: Columns) -> tuple[Columns, Trip]:
            block, saved = body.block, _saved(count, body.block)
            used = {
                i: x for i, (_, x) in enumerate(body.gives, count) if any(y in adjoints for y in x)
            }

            def trip(state: Sequence[Value], items: Sequence[Value]) -> list[Value]:
                self.mapping.update(zip([*block.args[count:], *saved], items))
                self._restored.update(saved_operations(block))
                upstream = dict(zip(carried, state))
                upstream.update(zip(used, items[len(items) - len(used) :]))
                totals = dict(zip(outer, state[len(carried) :]))
                inner = self._region_backward(block, self.all(block.args), upstream, totals)
                taken = (x for x, _ in body.items if x in self.active)
                return list(map(inner.take, (*(body.state[i] for i in carried), *outer, *taken)))

            upstreams = [list(map(adjoints.take, column)) for column in used.values()]
            columns = [*(self.all(column) for _, column in body.items), *residuals, *upstreams]
            return [column[::-1] for column in columns], trip

        start = list(map(adjoints.take, (*(op.outputs[i] for i in carried), *outer)))
        reversed_bodies = list(map(reverse, bodies, self._residuals[op]))
        end, gradients = build_for_each(
            self.builder, op.order.get_values()[::-1], start, reversed_bodies
        )
        for value, total in zip((*(op.initial[i] for i in carried), *outer), end):
            adjoints.add(value, total)
        for body, own in zip(bodies, gradients):
            for column, own_gradients in zip(
                (x for item, x in body.items if item in self.active), own
            ):
                for value, g in zip(column, reversed(own_gradients)):
                    adjoints.add(value, g)

    def _replayed(self, op: control.For, trips: Value) -> list[Value]:
        """Recompute the state after `trips`, for a loop that cannot have a tape."""
        initial, block = self.all(op.initial), op.body.block
        return self.builder.for_loop(trips, initial, lambda i, x: self._recompute(block, [i, *x]))

    def _region_backward(
        self,
        block: Block,
        arguments: Sequence[Value],
        upstream: dict[int, Value],
        totals: dict[Value, Value],
    ) -> Adjoints:
        """Pull `upstream` back through one run of `block`, adding to the outer `totals`."""
        self._recompute(block, arguments)
        adjoints, gives = Adjoints(self), control.yielded(block)
        for value, gradient in [*totals.items(), *((gives[i], g) for i, g in upstream.items())]:
            adjoints.add(value, gradient)
        self.backward(block, adjoints)
        return adjoints

    def _recompute(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        self.recomputing = True
        return self.block(block, arguments)
