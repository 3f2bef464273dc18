"""`vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.builtins.structure import function_of
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.patterns import TensorPattern, converted
from mountain_goat.elaborate.tracing import Arguments, Named, trace
from mountain_goat.elaborate.values import (
    Derived,
    Flexible,
    Meaning,
    Number,
    parameters_of,
    refilled,
    tensors_in,
)
from mountain_goat.elaborate.wording import describe
from mountain_goat.ir.control_ops import Vmap, types_of
from mountain_goat.ir.types import INT, Value, shape_of

_FIRST = Number.of(0)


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
            i: coerce.solid(context, converted(patterns.get(i), arguments[i], as_declared))
            for i, axis in enumerate(each)
            if axis is not None
        }
        stacks = _stacks(context, [(x, each[i]) for i in mapped for x in tensors_in(mapped[i])])
        count, (key, drawn) = shape_of(stacks[0])[0], tensors_in(context.stream.value)
        draws = False

        def item(values: Sequence[Value]) -> Meaning:
            nonlocal draws
            remaining, place = iter(values), builder.apply("add", drawn, values[-1])
            given = [
                refilled(mapped[i], remaining) if i in mapped else x
                for i, x in enumerate(arguments)
            ]
            outer = context.stream.value
            context.stream.value = own = builder.apply("mix", key, place), builder.size(0)
            result = context.call(f, given, named)
            draws, context.stream.value = context.stream.value is not own, outer
            return result

        inputs = [*stacks, builder.iota(count)]
        traced = trace(context, "vmap", Vmap.argument_types(types_of(inputs)), item)
        outputs = builder.transform(Vmap, inputs, traced.block)
        for output in outputs:
            coerce.bounded(context, shape_of(output))
        if draws:
            context.stream.value = key, builder.apply("add", drawn, builder.size(count))
        return traced.outcome(context, outputs)

    return Derived(function_of(context, "vmap", f), call, axes, keeps_types=False)


def _stacks(context: Context, tensors: list[tuple[Value, Meaning]]) -> list[Value]:
    """Each with its axis first, all of one size."""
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


FUNCTIONS: dict[str, Callable[..., Meaning]] = {"vmap": vmap}
