"""`einsum`, as products of two operands at a time, the one with the smallest result first."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from itertools import chain, combinations
from typing import NamedTuple

from mountain_goat.elaborate import arithmetic, checks, coerce
from mountain_goat.elaborate.broadcasting import expand
from mountain_goat.elaborate.builtins.reductions import positions
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.messages import describe
from mountain_goat.elaborate.values import Meaning, Text
from mountain_goat.ir import sizes
from mountain_goat.ir.sizes import Shape, Size
from mountain_goat.ir.types import Value, shape_of

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_RECIPE = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")
_DOTS = "".join(map(chr, range(0x3B1, 0x3C1)))
"""Letters for the axes that `...` stands for."""
_USUAL_SIZE = 1000


class _Factor(NamedTuple):
    value: Value
    letters: str


def einsum(context: Context, recipe: Meaning, first: Meaning, *more: Meaning) -> Value:
    values = arithmetic.promote(context, "mul", (first, *more))
    terms, wanted = _parsed(context, recipe, values)
    extents: dict[str, Size] = {}
    for letter, size in zip("".join(terms), chain(*map(shape_of, values))):
        known = extents[letter] = size if extents.get(letter, 1) == 1 else extents[letter]
        name = "..." if letter in _DOTS else letter
        if size != 1:
            message = [f"in einsum, {name} is both ", known, " and ", size]
            checks.require_equal(context, known, size, message)
    builder = context.builder

    def shape(letters: Iterable[str]) -> Shape:
        return coerce.bounded(context, tuple(extents[letter] for letter in letters))

    def arranged(factor: _Factor, *groups: str) -> Value:
        """With an axis for each group, and summed over the letters in none."""
        value, letters = factor
        kept = [letters.index(letter) for group in groups for letter in group]
        rest = [axis for axis in range(len(letters)) if axis not in kept]
        moved = builder.transpose(builder.reduce("sum", value, rest), kept + rest)
        return builder.reshape(moved, tuple(sizes.product(shape(group)) for group in groups))

    def diagonal(value: Value, term: str) -> _Factor:
        value, own = expand(context, value, shape(term)), "".join(dict.fromkeys(term))
        if own != term:
            indices = [positions(builder, shape(own), [own.index(x)]) for x in term]
            value = builder.gather(value, indices)
        return _Factor(value, own)

    def needed(pair: tuple[int, int]) -> list[str]:
        later = wanted + "".join(x.letters for i, x in enumerate(factors) if i not in pair)
        return [x for x in dict.fromkeys("".join(factors[i].letters for i in pair)) if x in later]

    def cost(pair: tuple[int, int]) -> int:
        bounds = (sizes.bound_of(extents[letter]) for letter in needed(pair))
        return math.prod(n if isinstance(n, int) else _USUAL_SIZE for n in bounds)

    factors = list(map(diagonal, values, terms))
    while len(factors) > 1:
        context.spend(len(factors) ** 3)
        pair = min(combinations(range(len(factors)), 2), key=cost)
        kept, b, a = needed(pair), factors.pop(pair[1]), factors.pop(pair[0])
        shared, rows, columns = (
            "".join(x for x in kept if (x in a.letters, x in b.letters) == sides)
            for sides in ((True, True), (True, False), (False, True))
        )
        summed = "".join(x for x in a.letters if x in b.letters and x not in kept)
        batch = [shared] * bool(shared)
        left, right = arranged(a, *batch, rows, summed), arranged(b, *batch, summed, columns)
        product, letters = builder.matmul(left, right, context.is_mixed), shared + rows + columns
        factors.append(_Factor(builder.reshape(product, shape(letters)), letters))
    return arranged(factors[0], *wanted)


def _parsed(context: Context, recipe: Meaning, values: list[Value]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result."""
    text = recipe.constant if isinstance(recipe, Text) else None
    if not (found := _RECIPE.fullmatch((text or "?").replace(" ", ""))):
        shown = describe(recipe) if text is None else repr(text)
        raise context.error(f'einsum needs a constant such as "ij,jk->ik", not {shown}')
    written, terms, dots = found[1].split(","), [], ""
    if len(written) != len(values):
        raise context.error(f"this einsum names {len(written)} operands, but has {len(values)}")
    for term, value in zip(written, values):
        spare = len(shape_of(value)) - len(term.replace("...", ""))
        if spare < 0 or (spare and "..." not in term):
            raise context.error(f"in einsum, '{term}' does not fit {describe(value)}")
        own = _DOTS[len(_DOTS) - spare :]
        terms.append(term.replace("...", own))
        for letter, size in zip(terms[-1], shape_of(value)):
            first = shape_of(value)[terms[-1].index(letter)]
            message = [f"in einsum, {letter} is both ", first, " and ", size]
            checks.require_equal(context, first, size, message)
        dots = max(dots, own, key=len)
    once = "".join(sorted(x for x in found[1] if x.isalpha() and found[1].count(x) == 1))
    wanted = ("..." + once if found[2] is None else found[2]).replace("...", dots)
    if dots not in wanted:
        raise context.error("the operands of this einsum have a ..., so its result needs one")
    for letter in wanted:
        if wanted.count(letter) > 1 or letter not in "".join(terms):
            fault = "twice" if wanted.count(letter) > 1 else "that no operand has"
            raise context.error(f"the result of this einsum has the letter {letter} {fault}")
    return terms, wanted


FUNCTIONS: dict[str, Callable[..., Meaning]] = {"einsum": einsum}
