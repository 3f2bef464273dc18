"""sin, cos and pow without the C library. All work in f64, and need a fused multiply-add.

sin and cos are within 4 ulp up to 2^31, and lose accuracy gradually beyond.
"""

import math

from mountain_goat.codegen.builder import Value
from mountain_goat.codegen.transcendental import exp, log, log_error, polynomial

_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_TERMS = 9


def double_sine(x: Value, quarter_turns: int) -> Value:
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
    """x to the power y. Unless `exact`, it is only accurate enough to round to f32."""
    magnitude = abs(x)
    logarithm = log(magnitude)
    exponent = y * logarithm
    result = exp(exponent)
    if exact:
        # Correct for the rounding of the logarithm and the product, which exp would magnify.
        error = y.fma(log_error(magnitude, logarithm), y.fma(logarithm, -exponent))
        result = ((abs(error) < 1e-3) & (result < math.inf)).select(
            result.fma(error, result), result
        )
    is_integer = y.equals(y.intrinsic("floor"))
    odd = is_integer & (y * 0.5).differs((y * 0.5).intrinsic("floor"))
    result = magnitude.equals(1).select(1, result)
    result = odd.select(result.intrinsic("copysign", x), result)
    result = ((x < 0) & (x > -math.inf) & ~is_integer).select(math.nan, result)
    return y.equals(0).select(1, result)
