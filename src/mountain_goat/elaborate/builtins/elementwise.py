"""Elementwise built-ins. Each applies to a tree leaf by leaf."""

from collections.abc import Callable
from functools import partial

from mountain_goat.elaborate import arithmetic, coerce
from mountain_goat.elaborate.broadcasting import broadcast
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.narrowing import narrow
from mountain_goat.elaborate.trees import tree_map
from mountain_goat.elaborate.values import Flexible, Meaning, Number, Tensor, is_tree
from mountain_goat.ir.types import BOOL, INT, Value, element_of


def matrix(context: Context, name: str, meaning: Meaning) -> Meaning:
    """The core language's functions refuse a bare number."""
    if isinstance(meaning, Number):
        shown = f"{meaning.real:g}"
        help = (
            f"a bare number is only for scaling: write [[{shown}]], or tensor({shown}) for rank 0"
        )
        raise context.error(f"{name} needs a matrix, not a scalar", help)
    return meaning


def _core(name: str) -> Callable[..., Meaning]:
    return lambda context, x: arithmetic.apply(context, name, matrix(context, name, x))


def _unary(name: str) -> Callable[..., Meaning]:
    return lambda context, x: arithmetic.apply(context, name, x)


def _binary(name: str) -> Callable[..., Meaning]:
    return lambda context, a, b: arithmetic.apply(context, name, a, b)


def _leafwise(function: Callable[[Context, Meaning], Meaning]) -> Callable[..., Meaning]:
    return lambda context, x: tree_map(context, partial(function, context), [x])


def ge(context: Context, a: Meaning, b: Meaning) -> Meaning:
    if isinstance(b, Number):
        matrix(context, "ge", a)
    return tree_map(
        context, partial(coerce.reals, context), [arithmetic.apply(context, "ge", a, b)]
    )


def where(context: Context, condition: Meaning, a: Meaning, b: Meaning) -> Meaning:
    if any(map(is_tree, (condition, a, b))):
        return tree_map(context, partial(where, context), (condition, a, b))
    if not isinstance(condition, Tensor) or element_of(condition) is not BOOL:
        message = f"where needs bools to choose by, not {describe(condition)}"
        raise context.error(message, "compare it, as in x != 0")
    sides = arithmetic.promote(context, "select", (a, b))
    return context.builder.apply("select", *broadcast(context, "select", [condition, *sides]))


def to_int(context: Context, x: Meaning) -> Value:
    if isinstance(x, Number) and x.whole is None and not abs(x.real) < 2**63:
        raise context.error(f"{x.real:g} is too large for a 64-bit int")
    return context.builder.convert(coerce.tensor(context, x, whole=True, purpose="int"), INT)


def to_real(context: Context, x: Meaning) -> Value:
    return coerce.reals(context, x, "tensor")


def stop_grad(context: Context, x: Meaning) -> Meaning:
    if isinstance(x, Number | Flexible):
        return x
    value = coerce.tensor(context, x, purpose="stop_grad")
    return context.builder.apply("stop_grad", value) if element_of(value).is_real else value


FUNCTIONS: dict[str, Callable[..., Meaning]] = {
    "narrow": narrow,
    **{name: _core(name) for name in ("relu", "exp", "sqrt", "log")},
    **{
        name: _unary(name)
        for name in ("tanh", "sigmoid", "erf", "sin", "cos", "abs", "floor", "round", "log1p")
    },
    **{name: _binary(name) for name in ("maximum", "minimum")},
    "ge": ge,
    "where": where,
    "int": _leafwise(to_int),
    "tensor": _leafwise(to_real),
    "stop_grad": _leafwise(stop_grad),
}
