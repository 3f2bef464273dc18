"""Calling `grad(f)`: the body of `f` becomes the region of an `mg.grad`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from mountain_goat import limits
from mountain_goat.elaborate import coerce
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.patterns import TensorPattern, converted
from mountain_goat.elaborate.values import (
    Flexible,
    Gradient,
    Meaning,
    Number,
    Tensor,
    map_leaves,
    named_leaves,
    parameters_of,
    tensors_in,
)
from mountain_goat.elaborate.wording import describe
from mountain_goat.ir.blocks import Role
from mountain_goat.ir.control_ops import types_of
from mountain_goat.ir.types import element_of, shape_of


def gradient(
    context: Context, function: Gradient, arguments: Sequence[Meaning], named: Mapping[str, Meaning]
) -> Meaning:
    if not arguments:
        raise context.error("a gradient needs its first argument, given by position")
    name, pattern = next(iter(parameters_of(function).items()), ("x", None))
    point = converted(pattern, arguments[0], partial(_real_if_declared, context))
    if isinstance(point, Number) or coerce.is_scalar_int(point):
        point = coerce.reals(context, point)
    point = coerce.solid(context, point)
    leaves = named_leaves(point, name)
    named_reals = {n: x for n, x in leaves if isinstance(x, Tensor) and element_of(x).is_real}
    reals = list(named_reals.values())
    if not reals:
        raise context.error(
            f"a gradient is taken with respect to reals, and {describe(point)} has none",
            "ints have no slope: write 1.0 for 1, or convert with tensor(x)",
        )

    def replaced(values: Sequence[Tensor], others_too: bool) -> Meaning:
        remaining = iter(values)

        def leaf(x: Meaning) -> Meaning:
            if isinstance(x, Tensor) and element_of(x).is_real:
                return next(remaining)
            return context.builder.like(0, x) if others_too and isinstance(x, Tensor) else x

        result: Meaning = map_leaves(leaf, point)
        return result

    before = context.stream.value
    with context.builder.region(Role.BRANCH, types_of(reals)) as block:
        site, context.gradients = context.builder.site, context.gradients + 1
        try:
            if context.gradients > limits.GRADIENT_ORDER:
                raise context.error(
                    f"gradients are nested deeper than the limit of {limits.GRADIENT_ORDER}"
                )
            meaning = context.call(
                function.of, [replaced(block.args, False), *arguments[1:]], named
            )
        finally:
            context.builder.site, context.gradients = site, context.gradients - 1
        loss = (
            coerce.reals(context, meaning)
            if isinstance(meaning, Tensor | Number | Flexible)
            else None
        )
        if loss is None or any(size != 1 for size in shape_of(loss)):
            message = f"grad needs a function that gives one number, not {describe(meaning)}"
            raise context.error(message, "reduce the result with sum or mean")
    drawn = [] if context.stream.value is before else tensors_in(context.stream.value)
    value, *rest = context.builder.gradient(reals, block, [loss, *drawn])
    context.notebook.leaf_names[value.owner] = list(named_reals)
    if drawn:
        context.stream.value = tuple(rest[: len(drawn)])
    slope = replaced(rest[len(drawn) :], True)
    return (value, slope) if function.with_value else slope


def _real_if_declared(context: Context, pattern: TensorPattern, meaning: Meaning) -> Meaning:
    converts = pattern.element.is_real and isinstance(meaning, Tensor | Number)
    return coerce.reals(context, meaning) if converts else meaning
