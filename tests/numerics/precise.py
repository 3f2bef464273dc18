"""The transcendental functions to far more digits than a double holds."""

from collections.abc import Callable
from decimal import Decimal, localcontext
from functools import cache
from itertools import count

_DIGITS = 40


def value(name: str, *arguments: float) -> Decimal:
    """For finite arguments at which the function is finite."""
    exact = [Decimal(x) for x in arguments]
    # Small arguments cancel against 1, and large angles against multiples of pi.
    cancelled = abs(exact[0].adjusted()) if name in ("log1p", "tanh", "sin", "cos") else 0
    with localcontext(prec=_DIGITS + cancelled):
        return _FUNCTIONS[name](*exact)


def _series(first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    total = term = first
    for k in count(1):
        term *= ratio(k)
        if total + term == total:
            return total
        total += term


@cache
def _pi() -> Decimal:
    with localcontext(prec=400):
        return _series(Decimal(2), lambda k: Decimal(k) / (2 * k + 1))


def _sin(x: Decimal) -> Decimal:
    x %= 2 * _pi()
    return _series(x, lambda k: -x * x / (2 * k * (2 * k + 1)))


def _tanh(x: Decimal) -> Decimal:
    small = (-2 * abs(x)).exp()
    return ((1 - small) / (1 + small)).copy_sign(x)


def _sigmoid(x: Decimal) -> Decimal:
    small = (-abs(x)).exp()
    return (1 if x >= 0 else small) / (1 + small)


def _erf(x: Decimal) -> Decimal:
    if abs(x) > 10:
        return Decimal(1).copy_sign(x)
    return _series(x, lambda k: 2 * x * x / (2 * k + 1)) * 2 * (-x * x).exp() / (+_pi()).sqrt()


_FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "exp": Decimal.exp,
    "log": Decimal.ln,
    "log1p": lambda x: (1 + x).ln(),
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "erf": _erf,
    "sin": _sin,
    "cos": lambda x: _sin(x + _pi() / 2),
    "pow": lambda x, y: (+x) ** y,
}
