"""Inline exp, log, tanh, erf and the like, at any vector width, each within 4 ulp.

Every lane does the same arithmetic, so a scalar and a vector give the same bits.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mountain_goat.codegen.builder import Value
from mountain_goat.codegen.llvm_types import I32, LlvmType


class _Format(NamedTuple):
    integer: str
    """The integer type of the same width."""
    fraction_bits: int
    bias: int
    exp_range: tuple[float, float]
    """Outside this range, exp is 0 or inf."""
    ln2: tuple[float, float]
    """ln 2 in two parts (Cody-Waite). The first is so short that multiples of it are exact."""
    exp_series: Sequence[float]
    """The coefficients of (exp(r) - 1) / r, for r up to half of ln 2."""
    log_terms: int
    erf_near: Sequence[float]
    """Chebyshev fit of erf(x) / x - 1, in x squared, for x up to 1."""
    erf_far: Sequence[float]
    """Chebyshev fit of erfc(x) exp(x squared), in (x - 2) / (x + 2), for x from 1."""
    erf_limit: float


_FORMATS = {
    "float": _Format(
        "i32", 23, 127, (-104.0, 89.0), (0.693359375, -2.1219444005469057e-4),
        (1, 0.5, 0.166665763, 0.041666463, 0.00836323574, 0.00139337336), 4,
        (0.12837916584835093, -0.37612626666720334, 0.11283594715160218, -0.026854212010626412,
         0.005189087423433974, -0.000801686428716587, 7.875875062685488e-05),
        (0.25539564033045964, -0.4271858882870654, 0.24166402506158718, -0.07897195229375492,
         0.003592670700682327, 0.006837366787588274),
        4.0,
    ),
    "double": _Format(
        "i64", 52, 1023, (-746.0, 710.0), (0.6931471803691238, 1.9082149292705877e-10),
        [1 / math.factorial(k + 1) for k in range(13)], 10,
        (0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
         0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707,
         -1.492473690741966e-05, 1.6447424703317362e-06, -1.6208483801871705e-07,
         1.3720064546777686e-08, -7.795898827002142e-10),
        (0.25539567631050575, -0.4271858474139579, 0.24165819424246987, -0.07897858101585253,
         0.00373289240349224, 0.006997461747753573, -0.0008471431980760424,
         -0.0009819773208131022, 4.3554202452705896e-05, 0.00017436697232946864,
         2.754312818566672e-05, -2.7647305443610053e-05, -1.4067532694582058e-05,
         1.820143195975009e-06, 3.917059299925389e-06),
        6.0,
    ),
}  # fmt: skip


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _at_most(x: Value, limit: float) -> Value:
    return (x > limit).select(limit, x)  # NaN passes.


class _Exponent(NamedTuple):
    real: Value
    bits: Value
    """The exponent plus twice the format's bias, in the low bits."""


def _reduce_range(x: Value) -> tuple[_Exponent, Value, Value]:
    """Range reduction: n, r and (exp(r) - 1) / r, where x = n ln 2 + r."""
    format = _FORMATS[x.type.scalar]
    # Adding this rounds to a whole number, and leaves that number in the low bits.
    magic = x.like(1.5 * 2**format.fraction_bits + 2 * format.bias)
    shifted = x.fma(math.log2(math.e), magic)
    n = shifted - magic
    r = n.fma(-format.ln2[1], n.fma(-format.ln2[0], x))
    exponent = _Exponent(n, shifted.cast("bitcast", format.integer))
    return exponent, r, polynomial(r, format.exp_series)


def _two_to(biased: Value, like: Value) -> Value:
    return (biased << _FORMATS[like.type.scalar].fraction_bits).cast("bitcast", like.type.scalar)


def _ldexp(x: Value, n: _Exponent) -> Value:
    """x 2^n, rounded once."""
    code, type = x.code, x.type
    if type.bits * type.lanes == 512 and code.module.target.has("avx512f"):
        name = f"llvm.x86.avx512.mask.scalef.p{'s' if type.bits == 32 else 'd'}.512"
        every_lane = code.constant(LlvmType(f"i{type.lanes}"), -1)
        usual_rounding = code.constant(I32, 4)
        return code.call(name, type, x, n.real, x, every_lane, usual_rounding)
    half = n.bits >> 1  # Two steps reach the subnormals and infinity.
    return x * _two_to(half, x) * _two_to(n.bits - half, x)


def exp(x: Value) -> Value:
    low, high = _FORMATS[x.type.scalar].exp_range
    # Lanes that give 0 are kept out of the arithmetic, which is slow when it underflows.
    underflows = x < low
    n, r, series = _reduce_range(underflows.select(0, _at_most(x, high)))
    return underflows.select(0, _ldexp(series.fma(r, 1), n))


def sigmoid(x: Value) -> Value:
    # exp of a negative number, which needs none of exp's handling of overflow.
    format, down = _FORMATS[x.type.scalar], -abs(x)
    underflows, lift = down < format.exp_range[0], 2 * format.fraction_bits
    n, r, series = _reduce_range(underflows.select(0, down))
    lifted = series.fma(r, 1) * _two_to(n.bits + (lift - format.bias), x)
    small = underflows.select(0, lifted) * 2.0**-lift
    return (x >= 0).select(1, small) / (small + 1)


def tanh(x: Value) -> Value:
    magnitude = _at_most(abs(x), 20)
    n, r, series = _reduce_range(magnitude + magnitude)
    scale = _two_to(n.bits - _FORMATS[x.type.scalar].bias, x)
    expm1 = (series * r).fma(scale, scale - 1)  # exp(2x) - 1, without cancellation
    return (expm1 / (expm1 + 2)).intrinsic("copysign", x)


def _frexp(x: Value) -> tuple[Value, Value]:
    """f and n, where x = (1 + f) 2^n and 1 + f is within a factor of root 2 of 1."""
    format, scalar = _FORMATS[x.type.scalar], x.type.scalar
    subnormal = x < 2.0 ** (1 - format.bias)
    bits = subnormal.select(x * 2.0**format.fraction_bits, x).cast("bitcast", format.integer)
    root_half = x.like(math.sqrt(0.5)).cast("bitcast", format.integer)
    n = bits.binary("ashr", "", bits - root_half, format.fraction_bits)
    f = (bits - (n << format.fraction_bits)).cast("bitcast", scalar) - 1
    exponent = n.cast("trunc", "i32").cast("sitofp", scalar)
    return f, subnormal.select(exponent - format.fraction_bits, exponent)


def _atanh_tail(square: Value) -> Value:
    """2 atanh(s) / s - 2, given s squared."""
    terms = _FORMATS[square.type.scalar].log_terms
    return square * polynomial(square, [2 / (2 * k + 3) for k in range(terms)])


def log(x: Value) -> Value:
    format = _FORMATS[x.type.scalar]
    f, exponent = _frexp(x)
    # log(1 + f) = 2 atanh(s), arranged so that the leading term f is exact.
    s = f / (f + 2)
    half_f_squared, rest = f * f * 0.5, _atanh_tail(s * s)
    small = s.fma(half_f_squared + rest, exponent * format.ln2[1]) - half_f_squared
    result = exponent.fma(format.ln2[0], small + f)
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log_error(x: Value, logarithm: Value) -> Value:
    """The rounding error in `logarithm`, which is `log(x)`. It needs a fused multiply-add."""
    high, low = _FORMATS[x.type.scalar].ln2
    f, exponent = _frexp(x)
    divisor = f + 2
    s = f / divisor
    s_error = (s.fma(-divisor, f) - s * (f - (divisor - 2))) / divisor
    small = s.fma(_atanh_tail(s * s), exponent.fma(low, s_error * s.fma(s, 1) * 2))
    return exponent.fma(high, -logarithm) + s * 2 + small


def log1p(x: Value) -> Value:
    rounded = x + 1
    plain = log(rounded)
    corrected = plain + (x - (rounded - 1)) / rounded
    ordinary = (rounded > 0) & (rounded < math.inf)
    return rounded.equals(1).select(x, ordinary.select(corrected, plain))


def erf(x: Value) -> Value:
    format = _FORMATS[x.type.scalar]
    magnitude = _at_most(abs(x), format.erf_limit)
    square = magnitude * magnitude
    near = magnitude.fma(polynomial(square, format.erf_near), magnitude)
    n, r, series = _reduce_range(-square)  # It is bounded, so needs none of exp's care.
    bell = series.fma(r, 1) * _two_to(n.bits - format.bias, x)
    far = (-bell).fma(polynomial((magnitude - 2) / (magnitude + 2), format.erf_far), 1)
    return (magnitude < 1).select(near, far).intrinsic("copysign", x)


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
