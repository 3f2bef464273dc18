"""`vmap` and `tabulate`: many independent calls of one function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.builtins.structure import function_of
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.patterns import TensorPattern, converted
from mountain_goat.elaborate.tracing import Arguments, Named, trace
from mountain_goat.elaborate.values import (
    Derived,
    Flexible,
    Meaning,
    Number,
    leaves,
    map_leaves,
    parameters_of,
    replace_tensors,
    tensors_in,
)
from mountain_goat.ir import intervals, sizes
from mountain_goat.ir.control_ops import Vmap, does_io, types_of
from mountain_goat.ir.operation import refused, walk
from mountain_goat.ir.sizes import Size
from mountain_goat.ir.types import INT, Value, shape_of

_FIRST = Number.of(0)


class _Streams:
    """Gives each item a random stream of its own, keyed by one draw from the outer stream."""

    def __init__(self, context: Context) -> None:
        self._context, self._draws = context, False
        self._key, self._drawn = tensors_in(context.stream.value)

    @contextmanager
    def of_item(self, number: Value) -> Iterator[None]:
        builder, stream = self._context.builder, self._context.stream
        outer, place = stream.value, builder.apply("add", self._drawn, number)
        stream.value = own = builder.apply("mix", self._key, place), builder.size(0)
        yield
        self._draws, stream.value = stream.value != own, outer

    def move_past(self, count: Size) -> None:
        if self._draws:
            builder = self._context.builder
            drawn = builder.apply("add", self._drawn, builder.size(count))
            self._context.stream.value = self._key, drawn


def vmap(context: Context, f: Meaning, axes: Meaning = _FIRST) -> Derived:
    builder = context.builder

    def as_declared(pattern: TensorPattern, x: Meaning) -> Meaning:
        return coerce.tensor(context, x, pattern.element is INT) if isinstance(x, Flexible) else x

    def call(arguments: Arguments, named: Named) -> Meaning:
        each = axes if isinstance(axes, tuple) else (axes,) * len(arguments)
        if len(each) != len(arguments):
            raise context.error(f"vmap has {len(each)} axes, for {len(arguments)} arguments")
        patterns = dict(enumerate(parameters_of(f).values()))
        mapped = {
            i: coerce.concrete(context, converted(patterns.get(i), arguments[i], as_declared))
            for i, axis in enumerate(each)
            if axis is not None
        }
        stacks = _stacks(context, [(x, each[i]) for i in mapped for x in tensors_in(mapped[i])])
        count, streams = shape_of(stacks[0])[0], _Streams(context)

        def item(values: Sequence[Value]) -> Meaning:
            remaining = iter(values)
            given = [
                replace_tensors(mapped[i], remaining) if i in mapped else x
                for i, x in enumerate(arguments)
            ]
            with streams.of_item(values[-1]):
                return context.call(f, given, named)

        inputs = [*stacks, builder.iota(count)]
        traced = trace(context, "vmap", Vmap.argument_types(types_of(inputs)), item)
        outputs = builder.transform(Vmap, inputs, traced.block)
        for output in outputs:
            coerce.bounded(context, shape_of(output))
        streams.move_past(count)
        return traced.outcome(context, outputs)

    return Derived(function_of(context, "vmap", f), call, axes, keeps_types=False)


def _stacks(context: Context, tensors: list[tuple[Value, Meaning]]) -> list[Value]:
    """The tensors with their mapped axis moved first, checked to agree in its size."""
    if not tensors:
        raise context.error("vmap needs a tensor to go over, among the arguments given by position")
    stacks: list[Value] = []
    for x, given in tensors:
        if not shape_of(x):
            help = "for an argument that all items share, write none, as in axes = (0, none)"
            raise context.error(f"vmap cannot go over {describe(x)}, which has no axis", help)
        axis = coerce.axis(context, given, x)
        moved = context.builder.transpose(x, sorted(range(len(shape_of(x))), key=axis.__ne__))
        count, (own, *rest) = shape_of((*stacks, moved)[0])[0], shape_of(moved)
        message = ["the axes that vmap goes over differ in size: ", count, " and ", own]
        checks.require_equal(context, count, own, message, notes=checks.origin(context, x, axis))
        stacks.append(context.builder.reshape(moved, (count, *rest)))
    return stacks


def tabulate(context: Context, f: Meaning, size: Meaning, *more: Meaning) -> Meaning:
    """A tuple of sizes gives `f` a tuple of indices."""
    builder, function, given = context.builder, function_of(context, "tabulate", f), (size, *more)
    shape, streams = coerce.shape(context, list(leaves(given))), _Streams(context)
    counts = list(map(builder.size, shape or (1,)))

    def entry(indices: Sequence[Value]) -> Meaning:
        number, remaining = builder.size(0), iter(indices)
        for index, count in zip(indices, counts):
            intervals.counts(index, intervals.of_size(0), intervals.of_value(count))
            number = builder.apply("add", builder.apply("mul", number, count), index)
        with streams.of_item(number):
            return context.call(function, map_leaves(lambda _: next(remaining), given), {})

    traced = trace(context, "tabulate", types_of(counts), entry)
    for op in filter(does_io, walk(traced.block)):
        message = "a function under tabulate cannot print, or use files, text or the clock"
        raise refused(op, message, "its calls run in no order: use a for loop, or vmap")
    outputs = builder.tabulate(counts, traced.block)
    for output in outputs:
        coerce.bounded(context, shape_of(output))
    streams.move_past(sizes.product(shape))
    stacks = [builder.reshape(x, shape + shape_of(x)[len(counts) :]) for x in outputs]
    return traced.outcome(context, stacks)


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    "vmap": vmap,
    "tabulate": tabulate,
    # What a kernel's author needs for choosing the size of a block.
    "on_gpu": lambda context: context.constant(context.interface.device == "cuda"),
    "operand_bytes": lambda context: context.constant(
        2 if context.is_mixed else context.real.bytes
    ),
}
