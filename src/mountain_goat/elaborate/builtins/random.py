"""The random stream. Draw i is a hash of the key and i, so draws fuse like any arithmetic."""

import math
from collections.abc import Callable

from mountain_goat.elaborate import checks, coerce
from mountain_goat.elaborate.builtins.reductions import positions
from mountain_goat.elaborate.builtins.shapes import spread
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.values import Meaning, tensors_in
from mountain_goat.ir import sizes
from mountain_goat.ir.sizes import Shape
from mountain_goat.ir.types import F32, F64, Element, Value

_BITS = 63


def seed(context: Context, first: Meaning, *more: Meaning) -> None:
    key = coerce.scalar_int(context, first, "a seed")
    builder = context.builder
    # Keys are hashed, as near ones would give one stream shifted. Subtracting keeps 0 at 0.
    zero = builder.size(0)
    key = builder.apply("sub", builder.apply("mix", zero, key), builder.apply("mix", zero, zero))
    for part in more:
        key = builder.apply("mix", key, coerce.scalar_int(context, part, "a seed"))
    context.stream.value = (key, zero)


def _bits(context: Context, shape: Shape) -> Value:
    builder = context.builder
    key, drawn = tensors_in(context.stream.value)
    context.stream.value = (key, builder.apply("add", drawn, builder.size(sizes.product(shape))))
    offsets = positions(builder, shape, range(len(shape)))
    counters = builder.apply("add", builder.broadcast(drawn, shape), offsets)
    return builder.apply("mix", builder.broadcast(key, shape), counters)


def _fractions(context: Context, shape: Shape, element: Element) -> Value:
    """In [0, 1), from only as many bits as `element` holds exactly."""
    builder, digits = context.builder, 24 if element is F32 else 53
    bits = _bits(context, shape)
    whole = builder.apply("floordiv", bits, builder.like(2 ** (_BITS - digits), bits))
    real = builder.convert(whole, element)
    return builder.apply("mul", real, builder.like(2.0**-digits, real))


def uniform(context: Context, *shape: Meaning) -> Value:
    return _fractions(context, coerce.shape(context, spread(shape)), context.real)


def normal(context: Context, *shape: Meaning) -> Value:
    """Box and Muller's transform, in f64 so that the tails are whole at either precision."""
    apply, like = context.builder.apply, context.builder.like
    extent = coerce.shape(context, spread(shape))
    u, v = _fractions(context, extent, F64), _fractions(context, extent, F64)
    radius = apply("sqrt", apply("mul", apply("log", apply("sub", like(1, u), u)), like(-2, u)))
    angle = apply("mul", v, like(math.tau, v))
    return coerce.reals(context, apply("mul", radius, apply("cos", angle)))


def random_int(context: Context, limit: Meaning, *shape: Meaning) -> Value:
    top = coerce.scalar_int(context, limit, "random_int's limit")
    extent = coerce.shape(context, spread(shape))
    checks.require_that(context, top, "gt", 0, ["random_int needs a limit above 0, not ", top])
    bits = _bits(context, extent)
    return context.builder.apply("mod", bits, context.builder.broadcast(top, extent))


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    function.__name__: function for function in (seed, uniform, normal, random_int)
}
