"""Reading quantised blocks as reals, straight into registers.

Each lane decodes one word of four codes, and neighbouring lanes take neighbouring words, so the
loads of a warp are coalesced. The lanes put their own numbers through the formulas of `formats.py`.
"""

from __future__ import annotations

import math
import struct
from functools import reduce
from typing import Any

from mountain_goat.codegen.gpu.builder import Mask, Operand, Pointer, Type, Value, below, both
from mountain_goat.formats import Format, Part

_UNSIGNED = {1: Type.U8, 2: Type.U16, 4: Type.U32}
_TWO_TO_THE_23 = 0x4B000000
"""As an f32, whose low bits count in ones. The instruction that converts ints is much slower."""


class _Fields:
    """As `formats.Fields`, for a block in each lane."""

    def __init__(self, start: Pointer, format: Format, mask: Mask) -> None:
        self._start, self._mask, self._alignment = start, mask, math.gcd(format.bytes, 4)

    def _bits(self, offset: Value | int, count: int) -> Value:
        unit = min(count, self._alignment)
        first = self._start.at(offset).cast(_UNSIGNED[unit])
        pieces = [first.at(i).load(self._mask, is_pure=True) for i in range(count // unit)]
        whole, *higher = (piece.to(Type.U32) for piece in pieces)
        return reduce(Value.__or__, (x << 8 * unit * i for i, x in enumerate(higher, 1)), whole)

    def word(self, offset: Value | int) -> Value:
        return self._bits(offset, 4)

    def half(self, offset: int) -> Value:
        return self.short(offset).to(Type.U16).bitcast(Type.F16).to(Type.F32)

    def short(self, offset: int) -> Value:
        return self._bits(offset, 2)

    def byte(self, offset: int) -> Value:
        return self._bits(offset, 1)

    def lookup(self, word: Value, table: bytes) -> Value:
        a, b, c, d = map(word.like, struct.unpack("<4I", table))
        picks = _bytes_of(word | word >> 4, 0, 0x4420)
        low, high = _bytes_of(a, b, picks & 0x7777), _bytes_of(c, d, picks & 0x7777)
        return _bytes_of(low, high, picks >> 1 & 0x4444 | 0x3210)

    def real(self, whole: Value) -> Value:
        return self.from_bits(whole | _TWO_TO_THE_23) - 2**23

    def from_bits(self, word: Value) -> Value:
        return word.bitcast(Type.F32)


class _InHalf(Value):
    """A group's number, which compares as if it were from `low` to `high`. Its arithmetic assumes
    no such thing, since the other half's lanes do that too, and must stay inside their block."""

    def __init__(self, group: Value, low: int, high: int) -> None:
        super().__init__(group.code, group.name, group.type, group.tile, group.interval)
        self._assumed = group.within(low, high)

    def __lt__(self, other: Operand) -> Value:
        return self._assumed < other


def _bytes_of(low: Value, high: Operand, picks: Operand) -> Value:
    """Four of the eight bytes of two words, as the four low nibbles of `picks` say."""
    signed = (low.like(x).bitcast(Type.I32) for x in (high, picks))
    return low.bitcast(Type.I32).call("libdevice.byte_perm", *signed).bitcast(Type.U32)


def dequantised(
    rows: Pointer, format: Format, mask: Mask, first: Value, count: int, end: Value, rank: int = 2
) -> Value:
    """A tile of `count` elements of each row, from `first` on, with zeros from `end` on. `rows`
    has the address of each one's first block, and `mask` says which rows exist."""
    code, coding = rows.code, format.coding
    assert coding
    fours = first // 4 + code.lanes(count // 4, rank - 1, rank)
    block = fours // (format.block // 4)
    fields = _Fields(rows.at(block * format.bytes), format, both(mask, below(fours, end // 4)))
    four: Any = fours % (format.block // 4)  # The formulas take a tile as they would an int.
    group, groups = four // (coding.group // 4), format.block // coding.group

    def spread(x: Value) -> Value:
        return x.expanded(range(rank), rank + 1)

    def factor(part: Part) -> Value:
        """A format may have a different formula for each half of a block."""
        if groups == 1:
            return spread(part(fields, 0))
        halves: Any = (_InHalf(group, x, x + groups // 2 - 1) for x in (0, groups // 2))
        early, late = (part(fields, half) for half in halves)
        return spread(
            early if early.name == late.name else (group < groups // 2).select(early, late)
        )

    codes = _bytes_of(
        spread(coding.codes(fields, four)), _TWO_TO_THE_23, code.lanes(4, rank, rank + 1) + 0x7540
    )
    reals = (fields.from_bits(codes) - (2**23 + coding.zero)) * factor(coding.scale)
    reals = reals + factor(coding.minimum) if coding.minimum else reals
    return reals.reshaped((*reals.tile[:-2], count))
