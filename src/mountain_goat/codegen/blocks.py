"""Quantising and dequantising on the CPU, one block at a time."""

from __future__ import annotations

from typing import NamedTuple

from mountain_goat.codegen import half_floats, memory
from mountain_goat.codegen.bodies import Body
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.llvm_types import FLOAT, I1, I8, I16, I32
from mountain_goat.codegen.memory import LLVM_TYPES, Lanes
from mountain_goat.formats import F16, Q8_0, ROUNDED_FACTOR, Format

SCALE_AT, SUMS_AT = 32, 36
"""Byte offsets in a block of `ROUNDED_FACTOR`: a product's left operand, quantised to int8."""
_ROUNDER = 1.5 * 2**23
"""Adding this leaves the nearest whole number in an f32's low bits."""
_BYTE_SHUFFLES = {
    16: ("ssse3", "llvm.x86.ssse3.pshuf.b.128"),
    32: ("avx2", "llvm.x86.avx2.pshuf.b"),
    64: ("avx512bw", "llvm.x86.avx512.pshuf.b.512"),
}
"""By the bytes in a vector."""


class Fields(NamedTuple):
    """Reads the fields of one block in each of `lanes` neighbouring rows. A band is a group of rows
    whose blocks are interleaved, so that one vector load gets the same field of each."""

    start: Value
    """The address of the band's interleaved blocks."""
    format: Format
    row: Index
    """The first row, counted within the band."""
    lanes: int = 1

    @staticmethod
    def of(tensor: Value, format: Format, blocks: Index, row: Index, block: Index) -> Fields:
        """`blocks` is how many each row has."""
        first = (row // format.band * blocks + block) * (format.band * format.bytes)
        return Fields(tensor.at(first, I8), format, row % format.band)

    def place(self, offset: int, width: int) -> Value:
        return self.start.at(self.format.offset(offset, width, self.row), I8)

    def word(self, offset: int) -> Value:
        """Four bytes, loaded as such, since a file's blocks are not aligned."""
        return self.place(offset, 4).load(I8.times(4 * self.lanes)).bitcast("i32")

    def half(self, offset: int) -> Value:
        return half_floats.widened(self.place(offset, 2).load(I16.times(self.lanes)), F16)

    def short(self, offset: int) -> Value:
        return self.place(offset, 2).load(I16.times(self.lanes)).cast("zext", "i32")

    def byte(self, offset: int) -> Value:
        return self.place(offset, 1).load(I8.times(self.lanes)).cast("zext", "i32")

    def lookup(self, word: Value, table: bytes) -> Value:
        code, picks = word.code, word.bitcast("i8")
        feature, name = _BYTE_SHUFFLES.get(picks.type.lanes, ("", ""))
        if not (name and code.module.target.has(feature)):
            return _selected(picks, table).bitcast("i32")
        entries = picks.like(0)
        for lane, entry in enumerate(table * (picks.type.lanes // len(table))):
            entries = entries.with_lane(lane, code.constant(I8, entry))
        return code.call(name, picks.type, entries, picks).bitcast("i32")

    def real(self, whole: Value) -> Value:
        return whole.cast("sitofp", FLOAT.scalar)

    def from_bits(self, word: Value) -> Value:
        return word.bitcast(FLOAT.scalar)


def _selected(picks: Value, table: bytes) -> Value:
    """A lookup for any target: a tree of selects, with a level for each bit."""
    if (half := len(table) // 2) == 0:
        return picks.like(table[0])
    low, high = _selected(picks, table[:half]), _selected(picks, table[half:])
    return (picks & half).equals(0).select(low, high)


def _source(body: Body, row: Index, block: Index) -> Fields:
    """The block of a kernel's first operand that its second operand numbers at this position."""
    code, format, pitch = body.code, body.kernel.accesses[0].format, body.strides[0][0]
    assert format
    number = code.index(body.bases([row, block])[1])
    number = number if body.kernel.accesses[1].operand is None else number.load()
    return Fields.of(code.index(body.origins[0]), format, pitch, number // pitch, number % pitch)


def copy_block(source: Fields, target: Fields) -> None:
    for offset, width in source.format.fields:
        target.place(offset, width).store(source.place(offset, width).load(I8.times(width)))


def repack_block(body: Body, row: Index, block: Index) -> None:
    format, start = body.kernel.accesses[2].format, body.code.index(body.origins[2])
    assert format
    copy_block(_source(body, row, block), Fields.of(start, format, body.shape[1], row, block))


def widen_block(body: Body, row: Index, block: Index) -> None:
    code, fields, bases = body.code, _source(body, row, block), body.bases([row])
    format, coding = fields.format, fields.format.coding
    type = LLVM_TYPES[body.kernel.accesses[2].element]
    assert coding
    for group, first in enumerate(range(0, format.block, coding.group)):
        words = code.constant(I32.times(coding.group // 4), 0)
        for four in range(words.type.lanes):
            words = words.with_lane(four, coding.codes(fields, first // 4 + four))
        codes = words.bitcast("i8").cast("zext", "i32") - coding.zero
        reals = fields.real(codes) * coding.scale(fields, group)
        reals = reals + coding.minimum(fields, group) if coding.minimum else reals
        place = code.index(bases[2]).at(block * format.block + first, type)
        place.store(reals.cast("fpext", type.scalar))


def narrow_block(body: Body, row: Index, block: Index) -> None:
    """Quantise one block, to the same bits as `formats.narrowed`."""
    code, (source, target), bases = body.code, body.kernel.accesses, body.bases([row])
    format, type = target.format, LLVM_TYPES[source.element]
    assert format
    start, lanes = code.index(bases[0]), Lanes(format.block)
    x = memory.load_narrow(start, type, source.format, block * format.block, 1, lanes)
    x = x.cast("fptrunc", FLOAT.scalar)
    # Magnitudes keep their order when compared as ints, and NaN then beats them all.
    magnitudes = abs(x).bitcast("i32")
    largest = magnitudes.reduce("smax")
    fields = Fields.of(code.index(bases[1]), format, body.shape[1], row, block)
    if format == ROUNDED_FACTOR:
        _round_factor(x, largest.bitcast("float") / 127, fields.start)
        return
    if format.name == Q8_0.name:
        scale = largest.bitcast("float") / 127
        ratio = _finite_or(x * _finite_or(1 / scale, 0), 0)
        whole = ratio.cast("fptosi", "i32")
        codes = whole + ((ratio - fields.real(whole)) * 2).cast("fptosi", "i32")
    else:
        hits = magnitudes.equals(largest).bitcast("i32")
        scale = x.lane(code.call("llvm.cttz.i32", I32, hits, code.constant(I1, 0))) / -8
        ratio = _finite_or(x * _finite_or(1 / scale, 0) + 8.5, 0)
        codes = ratio.cast("fptosi", "i32").intrinsic("smin", 15)
        codes = codes.subvector(0, 16) | codes.subvector(16, 16) << 4
    fields.place(0, 2).store(half_floats.narrowed(_finite_or(scale, float("nan")), F16))
    words = codes.cast("trunc", "i8").bitcast("i32")
    for word in range(words.type.lanes):
        fields.place(2 + 4 * word, 4).store(words.lane(word).bitcast("i16"))


def _round_factor(x: Value, scale: Value, place: Value) -> None:
    codes = x.fma(_finite_or(1 / scale, 0), _ROUNDER).bitcast("i32") - 0x4B400000
    place.store(codes.cast("trunc", "i8"))
    first, second = (codes.subvector(start, 16).reduce("add") for start in (0, 16))
    sums = (scale * each.cast("sitofp", FLOAT.scalar) for each in (first + second, first, second))
    for index, real in enumerate((scale, *sums)):
        place.at(SCALE_AT + 4 * index, I8).store(real)


def _finite_or(x: Value, otherwise: float) -> Value:
    return (abs(x) < float("inf")).select(x, otherwise)
