"""The derivative of each elementwise primitive.

A rule takes the upstream gradient `g`, the result `y` and the operands, and gives one operand's
gradient. `g >> d` is the chain rule's product, which keeps a zero `g` zero even if `d` is inf.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from mountain_goat.ir.builder import Builder
from mountain_goat.ir.known import splat_of
from mountain_goat.ir.types import Value, element_of


@dataclass(frozen=True, eq=False)
class Term:
    """An IR value with operators, so that the rules read as formulas."""

    builder: Builder
    value: Value

    def lift(self, other: Term | float) -> Term:
        if isinstance(other, Term):
            return other
        return Term(self.builder, self.builder.like(other, self.value))

    def apply(self, primitive: str, *others: Term | float) -> Term:
        operands = [self.lift(other).value for other in others]
        return Term(self.builder, self.builder.apply(primitive, self.value, *operands))

    def where(self, condition: Term, otherwise: Term | float = 0) -> Term:
        return condition.apply("select", self, self.lift(otherwise))

    def __rshift__(self, d: Term) -> Term:
        number = splat_of(d.value)
        return self.apply("mul" if number is not None and math.isfinite(number) else "chain", d)

    def __add__(self, other: Term | float) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.lift(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("mul", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.lift(other).apply("div", self)

    def __neg__(self) -> Term:
        return self.apply("neg")


def _winner(g: Term, comparison: str, mine: Term, other: Term) -> Term:
    """All of `g` to the operand that was picked, and half to each in a tie."""
    return g.where(mine.apply(comparison, other), (g * 0.5).where(mine.apply("eq", other)))


DERIVATIVES: dict[str, tuple[Callable[..., Term] | None, ...]] = {
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "sub": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "mul": (lambda g, y, a, b: g >> b, lambda g, y, a, b: g >> a),
    "div": (lambda g, y, a, b: g >> 1 / b, lambda g, y, a, b: g >> y * (-1 / b)),
    "mod": (lambda g, y, a, b: g, lambda g, y, a, b: g >> -a.apply("floordiv", b)),
    "pow": (
        lambda g, y, a, b: g >> (b >> a.apply("pow", b - 1)),
        lambda g, y, a, b: g >> (y >> a.apply("log")),
    ),
    "neg": (lambda g, y, x: -g,),
    "abs": (lambda g, y, x: g.where(x.apply("ge", 0), -g),),
    "maximum": (
        lambda g, y, a, b: _winner(g, "gt", a, b),
        lambda g, y, a, b: _winner(g, "gt", b, a),
    ),
    "minimum": (
        lambda g, y, a, b: _winner(g, "lt", a, b),
        lambda g, y, a, b: _winner(g, "lt", b, a),
    ),
    "relu": (lambda g, y, x: g.where(x.apply("ge", 0)),),
    "sqrt": (lambda g, y, x: g >> 0.5 / y,),
    "exp": (lambda g, y, x: g >> y,),
    "log": (lambda g, y, x: g >> 1 / x,),
    "log1p": (lambda g, y, x: g >> 1 / (x + 1),),
    "tanh": (lambda g, y, x: g >> 1 - y * y,),
    "sigmoid": (lambda g, y, x: g >> y * (1 - y),),
    "erf": (lambda g, y, x: g >> (-(x * x)).apply("exp") * (2 / math.sqrt(math.pi)),),
    "sin": (lambda g, y, x: g >> x.apply("cos"),),
    "cos": (lambda g, y, x: g >> -x.apply("sin"),),
    "select": (
        None,
        lambda g, y, pick, a, b: g.where(pick),
        lambda g, y, pick, a, b: g.lift(0).where(pick, g),
    ),
    "convert": (lambda g, y, x: Term(g.builder, g.builder.convert(g.value, element_of(x.value))),),
    # A rule of its own: as a select, it would lose the derivative wherever the upstream is zero.
    "chain": (lambda g, y, up, d: g >> d, lambda g, y, up, d: g >> up),
    **dict.fromkeys(["floordiv", "floor", "round", "stop_grad"], ()),
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "mix"], ()),
}
"""One rule per operand. A primitive that passes no gradient has none."""
