"""Gradients, forward mode, and the ways to steer a backward pass. The prelude builds on these."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count

from xdsl.ir import Block

from mountain_goat.elaborate import coerce, trees
from mountain_goat.elaborate.builtins.structure import function_of
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.patterns import TensorPattern, converted
from mountain_goat.elaborate.prelude import from_prelude
from mountain_goat.elaborate.tracing import Arguments, Named, trace
from mountain_goat.elaborate.values import (
    Closure,
    Derived,
    Flexible,
    Meaning,
    Number,
    Tensor,
    leaves,
    map_leaves,
    named_leaves,
    parameters_of,
    replace_tensors,
    tensors_in,
)
from mountain_goat.ir import control_ops as control
from mountain_goat.ir.cloning import captured
from mountain_goat.ir.control_ops import types_of
from mountain_goat.ir.operation import operations
from mountain_goat.ir.types import Value, element_of, shape_of


def _is_real(leaf: Meaning) -> bool:
    return isinstance(leaf, Tensor) and element_of(leaf).is_real


def _reals(tree: Meaning) -> list[Value]:
    return list(filter(_is_real, tensors_in(tree)))


def _with_reals(tree: Meaning, values: Sequence[Value]) -> Meaning:
    remaining = iter(values)
    result: Meaning = map_leaves(lambda x: next(remaining) if _is_real(x) else x, tree)
    return result


def _first(context: Context, f: Meaning, arguments: Arguments) -> Meaning:
    """The first argument, as reals: what a derivative of `f` is taken with respect to."""

    def as_declared(pattern: TensorPattern, meaning: Meaning) -> Meaning:
        converts = pattern.element.is_real and isinstance(meaning, Tensor | Number)
        return coerce.reals(context, meaning) if converts else meaning

    if not arguments:
        raise context.error("a gradient needs its first argument, given by position")
    point = converted(next(iter(parameters_of(f).values()), None), arguments[0], as_declared)
    if isinstance(point, Number) or coerce.is_scalar_int(point):
        point = coerce.reals(context, point)
    if not _reals(point := coerce.concrete(context, point)):
        raise context.error(
            f"a gradient is taken with respect to reals, and {describe(point)} has none",
            "ints have no slope: write 1.0 for 1, or convert with tensor(x)",
        )
    return point


def _gradient(name: str) -> Callable[..., Meaning]:
    def make(context: Context, f: Meaning, aux: Meaning = None) -> Derived:
        has_aux = coerce.flag(context, aux, "aux")

        def call(arguments: Arguments, named: Named) -> Meaning:
            point, site = _first(context, f, arguments), context.site

            def loss(reals: Sequence[Value]) -> Meaning:
                result = context.call(f, [_with_reals(point, reals), *arguments[1:]], named)
                context.builder.site = site
                return _as_loss(context, result, has_aux)

            reals = _reals(point)
            traced = trace(context, "grad", types_of(reals), loss)
            outputs = context.builder.transform(control.Grad, reals, traced.block)
            paths = named_leaves(point, next(iter(parameters_of(f)), "x"))
            context.findings.leaf_names[outputs[0].owner] = [n for n, x in paths if _is_real(x)]
            flat = replace_tensors(point, (context.builder.like(0, x) for x in tensors_in(point)))
            value = traced.outcome(context, outputs)
            gradient = _with_reals(flat, outputs[-len(reals) :])
            if name == "grad":
                return (gradient, value[1]) if isinstance(value, tuple) else gradient
            return value, gradient

        return Derived(function_of(context, name, f), call)

    return make


def _as_loss(context: Context, result: Meaning, has_aux: bool) -> Meaning:
    is_pair = isinstance(result, tuple) and len(result) == 2
    if has_aux:
        if not (isinstance(result, tuple) and is_pair):
            message = f"with aux, the function must give (loss, extra), not {describe(result)}"
            raise context.error(message)
        return _as_loss(context, result[0], False), result[1]
    if isinstance(result, Tensor | Number | Flexible):
        loss = coerce.reals(context, result)
        if all(size == 1 for size in shape_of(loss)):
            return loss
    message = f"grad needs a function that gives one number, not {describe(result)}"
    if is_pair:
        raise context.error(message, "for a loss and an extra, pass aux = true")
    raise context.error(message, "reduce the result with sum or mean")


def jvp(context: Context, f: Meaning, x: Meaning, direction: Meaning) -> Meaning:
    point = _first(context, function_of(context, "jvp", f), [x])
    along = trees.conform(context, direction, point, "a direction must be like the point")
    reals = _reals(point)
    traced = trace(
        context, "jvp", types_of(reals), lambda at: context.call(f, [_with_reals(point, at)], {})
    )
    outputs = context.builder.transform(control.Jvp, reals + _reals(along), traced.block)
    tangents = replace_tensors(traced.result, iter(outputs[len(outputs) // 2 :]))
    return traced.outcome(context, outputs), tangents


def checkpoint(context: Context, f: Meaning) -> Derived:
    def call(arguments: Arguments, named: Named) -> Meaning:
        traced = trace(context, "checkpoint", [], lambda _: context.call(f, arguments, named))
        outputs = context.builder.transform(control.Checkpoint, [], traced.block)
        return traced.outcome(context, outputs)

    return Derived(function_of(context, "checkpoint", f), call)


def custom_grad(context: Context, f: Meaning, backward: Meaning, exact: Meaning = None) -> Derived:
    is_exact = coerce.flag(context, exact, "exact")
    kind = control.ExactGrad if is_exact else control.CustomGrad

    def call(arguments: Arguments, named: Named) -> Meaning:
        point, rest, site = _first(context, f, arguments), arguments[1:], context.site
        reals = _reals(point)

        def forward(at: Sequence[Value]) -> Meaning:
            return context.call(f, [_with_reals(point, at), *rest], named)

        if is_exact and not context.gradients:  # Inference need not wait for the rule to compile.
            return forward(reals)
        traced = trace(context, "custom_grad", types_of(reals), forward)
        gives = types_of(control.yielded(traced.block))

        def pull(given: Sequence[Value]) -> list[Value]:
            upstream, result = (
                replace_tensors(traced.result, iter(given[i:])) for i in (0, len(gives))
            )
            x, stream = _with_reals(point, given[-len(reals) :]), context.stream.value
            gradient = context.call(backward, [upstream, result, x, *rest], named)
            context.builder.site, context.stream.value = site, stream
            opening = "a gradient must be like its argument"
            return _reals(trees.conform(context, gradient, point, opening))

        blocks = traced.block, context.builder.block(gives * 2 + types_of(reals), pull)
        return traced.outcome(context, context.builder.transform(kind, reals, *blocks))

    f, backward = (function_of(context, "custom_grad", each) for each in (f, backward))
    return Derived(f, call, backward)


def _through_prelude(name: str) -> Callable[..., Meaning]:
    """A transform that the prelude defines. A def is not variadic, so the prelude's gets `f` with
    all but its first argument bound."""

    def make(context: Context, f: Meaning) -> Derived:
        function = function_of(context, name, f)

        def call(arguments: Arguments, named: Named) -> Meaning:
            def bound(first: Arguments, _: Named) -> Meaning:
                return context.call(f, [*first, *arguments[1:]], named)

            given = [Derived(function, bound), _first(context, f, arguments)]
            return context.call(from_prelude(context, f"_{name}"), given, {})

        return Derived(function, call)

    return make


def replay(context: Context, f: Meaning) -> Derived:
    """`f`, always drawing what a call now would draw, and never printing."""
    stream = context.stream.value

    def call(arguments: Arguments, named: Named) -> Meaning:
        outer = context.stream.value, context.is_replaying
        context.stream.value, context.is_replaying = stream, True
        try:
            return context.call(f, arguments, named)
        finally:
            context.stream.value, context.is_replaying = outer

    return Derived(function_of(context, "replay", f), call, stream)


def pullback(context: Context, f: Closure | Derived, wanted: Sequence[int], key: str) -> Derived:
    """Takes the arguments of `f`, and under the name `key` a gradient, or none, for each leaf of
    its result. Gives the gradients of the `wanted` leaves of the arguments, and prints nothing."""

    def call(arguments: Arguments, named: Named) -> Meaning:
        given = tuple(arguments), {name: x for name, x in named.items() if name != key}

        def loss(point: Arguments, _: Named) -> Meaning:
            varied, position = dict(zip(wanted, leaves(point[0]))), count()
            result = context.call(f, *map_leaves(lambda x: varied.get(next(position), x), given))
            pairs = tuple(x for x in zip(leaves(named[key]), leaves(result)) if x[0] is not None)
            return context.call(from_prelude(context, "_weighted_sum"), [pairs], {})

        gradient = _gradient("grad")(context, Derived(f, loss, keeps_types=False))
        outer, context.is_replaying, flat = context.is_replaying, True, leaves(given)
        try:
            return context.call(gradient, [tuple(flat[i] for i in wanted)], {})
        finally:
            context.is_replaying = outer

    return Derived(f, call)


def autodiff_modes(context: Context, f: Meaning, x: Meaning) -> Meaning:
    """Whether `jvp`, and whether `grad`, can go through `f` at an argument like `x`."""

    def kinds(block: Block) -> Iterator[type]:
        """The types of the operations that may depend on `x`."""
        dependent.update(block.args)
        for op in operations(block):
            blocks = [region.block for region in op.regions]
            if not dependent.isdisjoint([*op.operands, *captured(blocks)]):
                dependent.update(op.results)
                yield type(op)
                if not isinstance(op, control.CustomGrad):
                    bodies = blocks[:1] if isinstance(op, control.ExactGrad) else blocks
                    yield from (kind for inner in bodies for kind in kinds(inner))

    dependent: set[Value] = set()
    with context.builder.scratch(types_of(_reals(x))) as block:
        context.call(f, [_with_reals(x, block.args)], {})
        seen = set(kinds(block))
    obstacles = {"forward": control.CustomGrad, "reverse": control.While}
    return {mode: context.constant(kind not in seen) for mode, kind in obstacles.items()}


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    **{name: _gradient(name) for name in ("grad", "value_and_grad")},
    **{name: _through_prelude(name) for name in ("jacobian", "hessian")},
    **{f.__name__: f for f in (jvp, checkpoint, custom_grad, replay, autodiff_modes)},
}
