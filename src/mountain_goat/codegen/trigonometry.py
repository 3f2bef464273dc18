"""sin, cos and pow without the C library. All work in f64, and need a fused multiply-add.

sin and cos are within 4 ulp up to 2^31, and lose accuracy gradually beyond.
"""

import math
from collections.abc import Callable

from mountain_goat.codegen.builder import Value
from mountain_goat.codegen.transcendental import exp, log, log_shortfall, polynomial

_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_TERMS = 9


def _turned(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2)."""
    n = (x * (2 / math.pi)).intrinsic("roundeven")
    r = x
    for part in _HALF_PI:
        r = n.fma(-part, r)
    r = (abs(r) > 1).select(0, r)  # Only where x is so large that its phase is lost.
    square = r * r
    odd = polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, _TERMS)])
    sine = x.equals(0).select(x, (r * square).fma(odd, r))
    cosine = polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in range(_TERMS)])
    n = n + quarter_turns
    quadrant = n - (n * 0.25).intrinsic("floor") * 4
    value = (quadrant.equals(0) | quadrant.equals(2)).select(sine, cosine)
    return (quadrant >= 2).select(-value, value)


def power(x: Value, y: Value, exact: bool = True) -> Value:
    """Unless `exact`, it is only good enough for rounding to f32."""
    size = abs(x)
    logarithm = log(size)
    exponent = y * logarithm
    result = exp(exponent)
    if exact:
        # What rounding took from the logarithm and from the product, which exp would magnify.
        lost = y.fma(log_shortfall(size, logarithm), y.fma(logarithm, -exponent))
        result = ((abs(lost) < 1e-3) & (result < math.inf)).select(result.fma(lost, result), result)
    whole = y.equals(y.intrinsic("floor"))
    odd = whole & (y * 0.5).differs((y * 0.5).intrinsic("floor"))
    result = size.equals(1).select(1, result)
    result = odd.select(result.intrinsic("copysign", x), result)
    result = ((x < 0) & (x > -math.inf) & ~whole).select(math.nan, result)
    return y.equals(0).select(1, result)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "sin": lambda x: _turned(x, 0),
    "cos": lambda x: _turned(x, 1),
}
