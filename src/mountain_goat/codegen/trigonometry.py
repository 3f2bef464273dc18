"""sin and cos without the C library. They need a fused multiply-add.

In f64 they are within 4 ulp up to 2^31, and lose accuracy gradually beyond.
"""

import math

from mountain_goat.codegen.builder import Value
from mountain_goat.codegen.transcendental import polynomial

_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
_FLOAT_HALF_PI = 1.570796251296997, 7.549789415861596e-08, 5.390302529957765e-15
"""pi / 2 as the sum of three f32, all rounded down so that a zero keeps its sign."""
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


def float_sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2), for an f32 up to 2^16."""
    magic = x.like(1.5 * 2**23 + quarter_turns)
    shifted = x.fma(2 / math.pi, magic)
    n, quadrant, r = shifted - magic, shifted.bitcast("i32"), x
    for part in _FLOAT_HALF_PI:
        r = n.fma(-part, r)
    cosine, sinc = (
        polynomial(r * r, [(-1) ** k / math.factorial(2 * k + odd) for k in range(5)])
        for odd in (0, 1)
    )
    magnitude = (quadrant & 1).equals(0).select(r * sinc, cosine)
    return (magnitude.bitcast("i32") ^ (quadrant & 2) << 30).bitcast("float")
