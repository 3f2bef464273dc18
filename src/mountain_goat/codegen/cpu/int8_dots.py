"""Int8 dot products of unsigned codes and signed bytes, four to a lane, for each `Target.dots`.

Each instruction is emulated where it is missing, so any machine can test any of them.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from mountain_goat.codegen.builder import Value
from mountain_goat.codegen.llvm_types import LlvmType

_WIDEST_PAIRED = 6


class Dots(NamedTuple):
    instruction: str
    bits: int
    """The bits in a code."""

    @property
    def planes(self) -> int:
        """How many parts a code is split into: two nibbles where `vpmaddubsw` would saturate."""
        return 2 if self.instruction == "pairs" and self.bits > _WIDEST_PAIRED else 1

    @property
    def chain(self) -> int:
        """How many times `add` may be chained on one partial sum before it could overflow."""
        largest = 2 * 127 * (2 ** (self.bits // self.planes) - 1)
        return 2**15 // largest if self.instruction == "pairs" else 8

    @property
    def shift(self) -> int:
        """What `split` subtracts from each code, to make it a signed byte."""
        return 128 if self.instruction == "signed" and self.bits == 8 else 0

    def split(self, codes: Value) -> list[Value]:
        if self.planes > 1:
            return [codes & 0x0F0F0F0F, codes >> 4 & 0x0F0F0F0F]
        return [codes ^ 0x80808080 if self.shift else codes]

    def add(self, partial: Value | None, codes: Value, other: Value) -> Value:
        """Add the dot product of each four bytes to `partial`. Both operands are vectors of i32."""
        code, target, type = codes.code, codes.code.module.target, codes.type
        a, b, width = codes.bitcast("i8"), other.bitcast("i8"), 32 * type.lanes
        if self.instruction == "pairs":
            pairs = _pmadd("ub.sw", "ubs.w", a, b)
            return pairs if partial is None else _opaque(partial + pairs)
        partial = codes.like(0) if partial is None else partial
        if target.has("dotprod"):
            return code.call(f"llvm.aarch64.neon.sdot.v4i32.{a.type.suffix}", type, partial, a, b)
        if self.instruction == "unsigned" and target.has(
            "avx512vnni" if width == 512 else "avxvnni"
        ):
            return code.call(f"llvm.x86.avx512.vpdpbusd.{width}", type, partial, a, b)
        return partial + summed_products(
            a, b, "sext" if self.instruction == "signed" else "zext", 4
        )

    def total(self, planes: list[Value]) -> Value:
        """From the partial sum of each plane, to one int for each lane."""
        if self.instruction != "pairs":
            return planes[0]
        parts = (_pmadd("wd", "w.d", x, x.like(16**plane)) for plane, x in enumerate(planes))
        return reduce(Value.__add__, parts)


def _opaque(total: Value) -> Value:
    """Hide a sum from LLVM, which would reassociate the chain into a tree that spills registers."""
    if not total.code.module.target.has("avx2") or total.type.lanes > 16:
        return total
    return total.code.emit(total.type, f'call {total.type} asm sideeffect "", "=x,0"({total})')


def _pmadd(avx2: str, avx512: str, a: Value, b: Value) -> Value:
    code, width = a.code, a.type.bits * a.type.lanes
    result = LlvmType(f"i{2 * a.type.bits}", a.type.lanes // 2)
    if width == 256 and code.module.target.has("avx2"):
        return code.call(f"llvm.x86.avx2.pmadd.{avx2}", result, a, b)
    if width == 512 and code.module.target.has("avx512bw"):
        return code.call(f"llvm.x86.avx512.pmadd{avx512}.512", result, a, b)
    return summed_products(a, b, "zext" if a.type.bits == 8 else "sext", 2)


def summed_products(a: Value, b: Value, extension: str, count: int) -> Value:
    """The sums of the products of `count` neighbours."""
    wide, lanes = f"i{count * a.type.bits}", a.type.lanes // count
    products = a.cast(extension, wide) * b.cast("sext", wide)
    return reduce(Value.__add__, (products.subvector(i, lanes, count) for i in range(count)))
