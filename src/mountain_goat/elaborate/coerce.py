"""From what the program wrote to what an operation needs."""

from __future__ import annotations

from collections.abc import Sequence

from mountain_goat import limits
from mountain_goat.elaborate import checks
from mountain_goat.elaborate.context import Context, Undecidable
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import Flexible, Meaning, Number, Tensor, Text, map_leaves
from mountain_goat.ir import sizes
from mountain_goat.ir.known import polynomial_of, size_of, splat_of
from mountain_goat.ir.printing import show_shape
from mountain_goat.ir.sizes import Provenance, Shape, Size
from mountain_goat.ir.types import BOOL, INT, Type, Value, element_of, shape_of, type_of


def tensor(context: Context, meaning: Meaning, whole: bool = False, purpose: str = "this") -> Value:
    """`meaning` as a tensor. A flexible literal becomes ints if `whole`, and else reals."""
    if isinstance(meaning, Tensor):
        return meaning
    if isinstance(meaning, Number):
        if not whole or meaning.whole is None:
            return context.builder.full(meaning.real, context.real)
        if not -(2**63) <= meaning.whole < 2**63:
            message = f"{meaning.whole} is too large for a 64-bit int"
            raise context.error(message, "write it as a real")
        return context.builder.size(meaning.whole)
    if isinstance(meaning, Flexible):
        return context.builder.constant(meaning.whole) if whole else meaning.real
    help = "a def with no return gives none" if meaning is None else ""
    raise context.error(f"{purpose} needs a tensor, not {describe(meaning)}", help)


def reals(context: Context, meaning: Meaning, purpose: str = "this") -> Value:
    return context.builder.convert(tensor(context, meaning, purpose=purpose), context.real)


def ints(context: Context, meaning: Meaning, purpose: str) -> Value:
    value = tensor(context, meaning, whole=True, purpose=purpose)
    if element_of(value) is not INT:
        help = "int(x) truncates, and // divides ints" if element_of(value).is_real else ""
        raise context.error(f"{purpose} must be an int, not {describe(value)}", help)
    return value


def settled(context: Context, meaning: Meaning) -> Meaning:
    """`meaning` with each bare number as a rank-0 value: `0` an int, `0.0` a real."""
    return tensor(context, meaning, whole=True) if isinstance(meaning, Number) else meaning


def as_written(context: Context, meaning: Meaning, purpose: str) -> Value:
    """`meaning` as a tensor, where nothing asks for ints or for reals."""
    return tensor(context, settled(context, meaning), purpose=purpose)


def concrete(context: Context, meaning: Meaning) -> Meaning:
    """`meaning` with every literal in it given a definite element type, as a var needs."""

    def leaf(part: Meaning) -> Meaning:
        return part.real if isinstance(part, Flexible) else settled(context, part)

    result: Meaning = map_leaves(leaf, meaning)
    return result


def scalar_int(context: Context, meaning: Meaning, purpose: str) -> Value:
    value = ints(context, meaning, purpose)
    if shape_of(value):
        raise context.error(f"{purpose} must be a single int, not {describe(value)}")
    return value


def size(context: Context, meaning: Meaning, purpose: str = "a size") -> Size:
    polynomial = polynomial_of(scalar_int(context, meaning, purpose))
    if Provenance.LOCAL not in sizes.provenances(polynomial):
        return polynomial
    if (varied := context.builder.varied(polynomial)) is not None:
        return varied
    raise context.error(
        f"{purpose} must be known when the program starts, but this one is computed later",
        "a size is made of int constants, int params and other sizes, with no real on the way: "
        "n * 8 // 10, rather than int(0.8 * n). The length of a slice, such as x[:n], is one too",
    )


def shape(context: Context, meanings: Sequence[Meaning]) -> Shape:
    shape = tuple(size(context, meaning) for meaning in meanings)
    for extent in shape:
        checks.require_that(
            context, extent, "ge", 0, ["a size cannot be negative, but is ", extent]
        )
    return bounded(context, shape)


def bounded(context: Context, shape: Shape) -> Shape:
    if len(shape) > limits.RANK:
        raise context.error(f"a rank of {len(shape)} is past the limit of {limits.RANK}")
    count = 1
    for size in map(sizes.bound_of, shape):
        count *= size if isinstance(size, int) and size else 1
    if count > limits.ELEMENTS:
        raise context.error(
            f"a tensor of shape {show_shape(shape)} is past the limit of "
            f"{limits.ELEMENTS:,} elements"
        )
    return shape


def constant_int(context: Context, meaning: Meaning, purpose: str) -> int:
    size = size_of(scalar_int(context, meaning, purpose))
    if isinstance(size, int):
        return size
    raise not_constant(context, purpose)


def constant_bool(context: Context, meaning: Meaning, purpose: str) -> bool:
    known = splat_of(condition(context, meaning, purpose))
    if known is None:
        raise not_constant(context, purpose)
    return bool(known)


def flag(context: Context, meaning: Meaning, purpose: str, default: bool = False) -> bool:
    """A built-in's optional constant bool."""
    return default if meaning is None else constant_bool(context, meaning, purpose)


def constant_string(context: Context, meaning: Meaning, purpose: str) -> str:
    if not isinstance(meaning, Text):
        raise context.error(f"{purpose} must be a string, not {describe(meaning)}")
    if meaning.constant is None:
        raise not_constant(context, purpose)
    return meaning.constant


def not_constant(context: Context, purpose: str) -> Exception:
    if context.defining:
        return Undecidable()
    help = "a const is known while compiling; a param, a var and a loop's counter are not"
    return context.error(f"{purpose} must be a constant", help)


def condition(context: Context, meaning: Meaning, purpose: str) -> Value:
    value = tensor(context, meaning, whole=True, purpose=purpose)
    if element_of(value) is not BOOL:
        help = "compare it, as in x != 0"
        raise context.error(f"{purpose} must be true or false, not {describe(value)}", help)
    if any(size != 1 for size in shape_of(value)):
        help = "reduce it with any or all, or pick by element with where"
        raise context.error(f"{purpose} must be a single bool, not {describe(value)}", help)
    return context.builder.reshape(value, ())


def axis(context: Context, meaning: Meaning, value: Value, extra: int = 0) -> int:
    axis, rank = constant_int(context, meaning, "an axis"), len(shape_of(value)) + extra
    if not -rank <= axis < rank:
        raise context.error(f"there is no axis {axis} in {describe(value)}")
    return axis % rank


def axes(context: Context, meaning: Meaning, value: Value) -> list[int]:
    """From one axis, or a tuple of them."""
    return [axis(context, x, value) for x in (meaning if isinstance(meaning, tuple) else [meaning])]


def is_scalar_int(meaning: Meaning) -> bool:
    if isinstance(meaning, Number):
        return meaning.whole is not None
    return isinstance(meaning, Tensor) and type_of(meaning) == Type(INT)
