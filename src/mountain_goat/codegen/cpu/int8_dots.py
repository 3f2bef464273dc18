"""Multiplying unsigned codes by signed bytes, four to a lane, in each `Target.dots` way.

Each instruction has a portable stand-in with the same result, so any machine can test any way.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from mountain_goat.codegen.builder import Value
from mountain_goat.codegen.llvm_types import LlvmType

_WIDEST_PAIRED = 6


class Dots(NamedTuple):
    way: str
    bits: int
    """Of a code."""

    @property
    def planes(self) -> int:
        """`vpmaddubsw` saturates on whole bytes, so their two nibbles are multiplied apart."""
        return 2 if self.way == "pairs" and self.bits > _WIDEST_PAIRED else 1

    @property
    def chain(self) -> int:
        """How many products a partial sum can take in."""
        largest = 2 * 127 * (2 ** (self.bits // self.planes) - 1)
        return 2**15 // largest if self.way == "pairs" else 8

    @property
    def shift(self) -> int:
        """What `split` takes from each code."""
        return 128 if self.way == "signed" and self.bits == 8 else 0

    def split(self, codes: Value) -> list[Value]:
        if self.planes > 1:
            return [codes & 0x0F0F0F0F, codes >> 4 & 0x0F0F0F0F]
        return [codes ^ 0x80808080 if self.shift else codes]

    def add(self, partial: Value | None, codes: Value, other: Value) -> Value:
        """Both factors come as words."""
        code, target, type = codes.code, codes.code.module.target, codes.type
        a, b, width = codes.seen_as("i8"), other.seen_as("i8"), 32 * type.lanes
        if self.way == "pairs":
            pairs = _in_pairs("ub.sw", "ubs.w", a, b)
            return pairs if partial is None else _pinned(partial + pairs)
        partial = codes.like(0) if partial is None else partial
        if target.has("dotprod"):
            return code.call(f"llvm.aarch64.neon.sdot.v4i32.{a.type.suffix}", type, partial, a, b)
        if self.way == "unsigned" and target.has("avx512vnni" if width == 512 else "avxvnni"):
            return code.call(f"llvm.x86.avx512.vpdpbusd.{width}", type, partial, a, b)
        return partial + summed_products(a, b, "sext" if self.way == "signed" else "zext", 4)

    def total(self, planes: list[Value]) -> Value:
        """From the partial sum of each plane, to one int for each lane."""
        if self.way != "pairs":
            return planes[0]
        parts = (_in_pairs("wd", "w.d", x, x.like(16**plane)) for plane, x in enumerate(planes))
        return reduce(Value.__add__, parts)


def _pinned(total: Value) -> Value:
    """LLVM would turn the chain of sums into a tree, which needs more registers than there are."""
    if not total.code.module.target.has("avx2") or total.type.lanes > 16:
        return total
    return total.code.emit(total.type, f'call {total.type} asm sideeffect "", "=x,0"({total})')


def _in_pairs(avx2: str, avx512: str, a: Value, b: Value) -> Value:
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
    return reduce(Value.__add__, (products.stretch(i, lanes, count) for i in range(count)))
