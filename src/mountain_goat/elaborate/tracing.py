"""Calling a function inside a region of its own, for a transformation to work on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Block

from mountain_goat import limits
from mountain_goat.elaborate import coerce, control
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import (
    Meaning,
    Tensor,
    Text,
    leaves,
    replace_tensors,
    tensors_in,
)
from mountain_goat.ir.types import Type, Value

Arguments = Sequence[Meaning]
Named = Mapping[str, Meaning]


class Traced(NamedTuple):
    block: Block
    """It gives the tensors in `result`, and then the random stream if it `draws`."""
    result: Meaning
    draws: bool

    def outcome(self, context: Context, values: Sequence[Value]) -> Meaning:
        """Rebuild the result from the region operation's outputs, and advance the random stream."""
        remaining = iter(values)
        result = replace_tensors(self.result, remaining)
        if self.draws:
            context.stream.value = replace_tensors(context.stream.value, remaining)
        return result


def trace(
    context: Context, name: str, types: Sequence[Type], call: Callable[[Sequence[Value]], Meaning]
) -> Traced:
    before, site = context.stream.value, context.builder.site
    result: Meaning = None

    def body(arguments: Sequence[Value]) -> list[Value]:
        nonlocal result
        meaning = call(arguments)
        context.builder.site = site
        result = coerce.concrete(context, meaning)
        for leaf in leaves(result):
            if not (leaf is None or isinstance(leaf, Tensor) or _is_constant(leaf)):
                raise context.error(
                    f"{name} needs a function that gives tensors, not {describe(leaf)}"
                )
        return tensors_in((result, () if context.stream.value == before else context.stream.value))

    is_derivative = name in ("grad", "jvp")
    context.gradients += is_derivative
    try:
        if context.gradients > limits.GRADIENT_ORDER:
            raise context.error(
                f"gradients are nested deeper than the limit of {limits.GRADIENT_ORDER}"
            )
        block = context.builder.block(types, body)
        draws = context.stream.value != before
    finally:
        context.gradients -= is_derivative
        context.stream.value = before
    control.require_visible(context, result, f"function under {name}")
    return Traced(block, result, draws)


def _is_constant(leaf: Meaning) -> bool:
    return isinstance(leaf, Text) and leaf.constant is not None
