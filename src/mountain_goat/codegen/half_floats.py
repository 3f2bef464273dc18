"""Conversions between f32 and the bits of a bf16 or an f16, rounding to nearest even."""

from __future__ import annotations

from mountain_goat.codegen.builder import Value
from mountain_goat.formats import BF16, Format

_REBIAS = 127 - 15 << 23


def _has_f16(value: Value) -> bool:
    target = value.code.module.target
    return not target.is_x86 or target.has("f16c")


def widened(bits: Value, format: Format) -> Value:
    if format == BF16:
        return (bits.cast("zext", "i32") << 16).cast("bitcast", "float")
    if _has_f16(bits):
        return bits.cast("bitcast", "half").cast("fpext", "float")
    bits = bits.cast("zext", "i32")
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + (magnitude < 0x7C00).select(magnitude.like(_REBIAS), 2 * _REBIAS)
    subnormal = (magnitude.cast("sitofp", "float") * 2.0**-24).cast("bitcast", "i32")
    return ((magnitude < 0x400).select(subnormal, normal) | bits >> 15 << 31).cast(
        "bitcast", "float"
    )


def narrowed(real: Value, format: Format) -> Value:
    x = real.cast("fptrunc", "float")
    bits = x.cast("bitcast", "i32")
    if format == BF16:
        nearest = x.is_nan().select(bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
        return (nearest >> 16).cast("trunc", "i16")
    if _has_f16(x):
        return x.cast("fptrunc", "half").cast("bitcast", "i16")
    magnitude = bits & 0x7FFFFFFF
    normal = (magnitude - _REBIAS + 0xFFF + (magnitude >> 13 & 1) >> 13).intrinsic("umin", 0x7C00)
    # Adding 0.5 leaves an f32 whose last place is that of a subnormal f16.
    subnormal = (abs(x) + 0.5).cast("bitcast", "i32") - 0x3F000000
    magnitude = x.is_nan().select(0x7E00, (abs(x) < 2.0**-14).select(subnormal, normal))
    return (magnitude | bits >> 31 << 15).cast("trunc", "i16")
