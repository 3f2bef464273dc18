"""Narrow formats. They are a matter of storage alone: whatever reads one widens it as it loads.

GGUF's block formats all hold small unsigned codes in groups, and an element is
`(code - zero) * scale + minimum`. Each format says here where in a block those are, in terms of
`Fields`, so that NumPy and the code generators read blocks by the same few lines.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class Fields(Protocol):
    """The same part of several blocks. Offsets are in bytes."""

    def word(self, offset: int) -> Any:
        """32 bits, unsigned."""

    def half(self, offset: int) -> Any:
        """An f16, as an f32."""

    def short(self, offset: int) -> Any:
        """16 bits, as a word."""

    def byte(self, offset: int) -> Any:
        """8 bits, as a word."""

    def lookup(self, word: Any, table: bytes) -> Any:
        """With each of its bytes, which are below 16, replaced by that entry of the table."""

    def real(self, whole: Any) -> Any:
        """A small whole number, as an f32."""

    def from_bits(self, word: Any) -> Any:
        """The f32 that has these bits."""


Part = Callable[[Fields, int], Any]


class Coding(NamedTuple):
    bits: int
    zero: int
    halves: tuple[int, ...]
    """The offsets of the fields of 16 bits. All else is whole words, after any one odd byte."""
    codes: Part
    """Four codes in a word, by their number in fours."""
    scale: Part = lambda fields, group: fields.half(0)
    minimum: Part | None = None
    group: int = 32


class Format(NamedTuple):
    name: str
    bytes: int
    """Of a block."""
    block: int = 1
    """Elements along the last axis."""
    coding: Coding | None = None
    band: int = 1
    """So many rows are interleaved, field by field. In a file, it is always 1."""

    def offset(self, field: int, width: int, row: Any) -> Any:
        """Where in a band's blocks one row's field is."""
        return row * width + field * self.band

    @property
    def fields(self) -> list[tuple[int, int]]:
        """The offset and the bytes of each field of a block."""
        assert self.coding
        offset = self.bytes % 2
        fields = [(0, 1)] * offset
        while offset < self.bytes:
            fields.append((offset, 2 if offset in self.coding.halves else 4))
            offset += fields[-1][1]
        return fields


def _bits(word: Any, first: int, count: int) -> Any:
    """From each of its four bytes."""
    return word >> first & ((1 << count) - 1) * 0x01010101


def _byte(fields: Fields, start: int, index: int) -> Any:
    return fields.word(start + index // 4 * 4) >> index % 4 * 8 & 0xFF


def _four_bits(start: int) -> Part:
    return lambda fields, four: _bits(fields.word(start + four % 4 * 4), four // 4 * 4, 4)


def _five_bits(start: int) -> Part:
    def codes(fields: Fields, four: int) -> Any:
        # The product moves four neighbouring bits each to a byte of its own.
        fifths = (fields.word(start) >> 4 * four & 0xF) * 0x02040810 & 0x10101010
        return _four_bits(start + 4)(fields, four) | fifths

    return codes


def _k_nibbles(fields: Fields, four: int, start: int = 16) -> Any:
    return _bits(fields.word(start + four // 16 * 32 + four % 8 * 4), four // 8 % 2 * 4, 4)


def _k_five_bits(fields: Fields, four: int) -> Any:
    return _k_nibbles(fields, four, 48) | _bits(fields.word(16 + four % 8 * 4), four // 8, 1) << 4


def _k_six_bits(fields: Fields, four: int) -> Any:
    side, quarter = four // 32, four // 8 % 4
    low = _bits(fields.word(side * 64 + four % 16 * 4), quarter // 2 * 4, 4)
    return low | _bits(fields.word(128 + side * 32 + four % 8 * 4), quarter * 2, 2) << 4


def _k_factor(fields: Fields, group: int, which: int) -> Any:
    """A group's scale (0) or minimum (1): six bits of its own, times the block's f16."""
    own = _byte(fields, 4, group % 4 + 4 * which)
    own = own & 63 if group < 4 else _byte(fields, 8, group) >> 4 * which & 15 | own >> 6 << 4
    return fields.half(2 * which) * fields.real(own)


def _k_coding(bits: int, codes: Part) -> Coding:
    scale: Part = lambda fields, group: _k_factor(fields, group, 0)  # noqa: E731
    return Coding(bits, 0, (0, 2), codes, scale, lambda x, group: -_k_factor(x, group, 1))


def _with_minimum(bits: int, codes: Part) -> Coding:
    return Coding(bits, 0, (0, 2), codes, minimum=lambda fields, group: fields.half(2))


def _q6_scale(fields: Fields, group: int) -> Any:
    return fields.half(208) * (fields.real(_byte(fields, 192, group) ^ 0x80) - 128)


def _k_two_bits(fields: Fields, four: int, start: int = 16) -> Any:
    return _bits(fields.word(start + four // 32 * 32 + four % 8 * 4), four // 8 % 4 * 2, 2)


def _q2_factor(fields: Fields, group: int, which: int) -> Any:
    """A group's scale (0) or minimum (1): four bits of its own, times the block's f16."""
    return fields.half(80 + 2 * which) * fields.real(_byte(fields, 0, group) >> 4 * which & 15)


def _k_three_bits(fields: Fields, four: int) -> Any:
    return _k_two_bits(fields, four, 32) | _bits(fields.word(four % 8 * 4), four // 8, 1) << 2


def _q3_scale(fields: Fields, group: int) -> Any:
    low = _byte(fields, 96, group % 8) >> group // 8 * 4 & 15
    high = _byte(fields, 104, group % 4) >> group // 4 * 2 & 3
    return fields.half(108) * (fields.real(low | high << 4) - 32)


_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
"""What the four bits of IQ4 stand for, as ggml defines them."""


_FP4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
"""Twice the E2M1 numbers of the OCP's microscaling formats."""


def _levels(start: int, levels: tuple[int, ...] = _IQ4_LEVELS, zero: int = 128) -> Part:
    def codes(fields: Fields, four: int) -> Any:
        nibbles = _four_bits(start + four // 8 * 16)(fields, four % 8)
        return fields.lookup(nibbles, bytes(level + zero for level in levels))

    return codes


def _fp4_scale(fields: Fields, group: int) -> Any:
    """2 ** (byte - 128), as two factors, since the smallest are subnormal."""
    byte = fields.byte(0)
    return fields.from_bits((byte >> 1) + 63 << 23) * fields.from_bits((byte + 1 >> 1) + 63 << 23)


def _iq4_scale(fields: Fields, group: int) -> Any:
    low, high = fields.word(4) >> 4 * group & 15, fields.short(2) >> 2 * group & 3
    return fields.half(0) * (fields.real(low | high << 4) - 32)


_Q2_K = Coding(
    2,
    0,
    (80, 82),
    _k_two_bits,
    lambda x, group: _q2_factor(x, group, 0),
    lambda x, group: -_q2_factor(x, group, 1),
    group=16,
)
BYTE, F16, BF16 = Format("uint8", 1), Format("f16", 2), Format("bf16", 2)
Q8_0 = Format("q8_0", 34, 32, Coding(8, 128, (0,), lambda x, i: x.word(2 + 4 * i) ^ 0x80808080))
Q4_0 = Format("q4_0", 18, 32, Coding(4, 8, (0,), _four_bits(2)))
FORMATS = {
    each.name: each
    for each in (
        *(F16, BF16, Q8_0, Q4_0),
        Format("q4_1", 20, 32, _with_minimum(4, _four_bits(4))),
        Format("q5_0", 22, 32, Coding(5, 16, (0,), _five_bits(2))),
        Format("q5_1", 24, 32, _with_minimum(5, _five_bits(4))),
        Format("iq4_nl", 18, 32, Coding(8, 128, (0,), _levels(2))),
        Format("iq4_xs", 136, 256, Coding(8, 128, (0, 2), _levels(8), _iq4_scale)),
        Format("mxfp4", 17, 32, Coding(5, 12, (), _levels(1, _FP4_LEVELS, 12), _fp4_scale)),
        Format("q2_k", 84, 256, _Q2_K),
        Format("q3_k", 110, 256, Coding(3, 4, (108,), _k_three_bits, _q3_scale, group=16)),
        Format("q4_k", 144, 256, _k_coding(4, _k_nibbles)),
        Format("q5_k", 176, 256, _k_coding(5, _k_five_bits)),
        Format("q6_k", 210, 256, Coding(6, 32, (208,), _k_six_bits, _q6_scale, group=16)),
    )
}
WRITABLE = (BF16, F16, Q8_0, Q4_0)
"""Those that a program can round to."""

BAND = 16
"""With so many rows interleaved, each lane of a vector works on a result of its own."""

ROUNDED_FACTOR = Format("q8_factor", 48, 32)
"""The other factor of a product with blocks: 32 signed bytes, and as f32 their scale, and the
scaled sums of them all, of the first half and of the second."""


def dtype_of(name: str) -> np.dtype[Any]:
    """Of a format, or of an element as NumPy names it. An item of the array is a whole block.
    bf16 is opaque too, since importing `ml_dtypes` can take longer than loading a model."""
    if name in FORMATS and name != F16.name:
        return np.dtype([(name, f"V{FORMATS[name].bytes}")])
    return np.dtype("float16" if name == F16.name else name)


def format_of(dtype: np.dtype[Any]) -> Format | None:
    return FORMATS.get(dtype.names[0]) if dtype.names else F16 if dtype.name == "float16" else None


def unbanded(bands: NDArray[Any], format: Format) -> NDArray[Any]:
    """From rows of blocks that are interleaved as `format` says, to those of a file."""
    (rows, blocks), band = bands.shape, format.band
    data = bands.view(np.uint8).reshape(rows // band, blocks, band * format.bytes)
    parts = [
        data[..., at * band : (at + width) * band].reshape(rows // band, blocks, band, width)
        for at, width in format.fields
    ]
    return np.concatenate(parts, -1).swapaxes(1, 2).copy().view(bands.dtype).reshape(bands.shape)


class _Blocks(NamedTuple):
    data: NDArray[np.uint8]

    def word(self, offset: int) -> Any:
        return self.data[:, offset : offset + 4].view("<u4")

    def half(self, offset: int) -> Any:
        return self.data[:, offset : offset + 2].view("<f2").astype(np.float32)

    def short(self, offset: int) -> Any:
        return self.data[:, offset : offset + 2].view("<u2").astype(np.uint32)

    def byte(self, offset: int) -> Any:
        return self.data[:, offset : offset + 1].astype(np.uint32)

    def lookup(self, word: Any, table: bytes) -> Any:
        return np.frombuffer(table, np.uint8)[word.view(np.uint8)].view("<u4")

    def real(self, whole: Any) -> Any:
        return whole.astype(np.float32)

    def from_bits(self, word: Any) -> Any:
        return word.view(np.float32)


@np.errstate(all="ignore")
def widened(stored: NDArray[Any]) -> NDArray[np.float32]:
    format = format_of(stored.dtype)
    if format is BF16:
        return np.asarray(stored.view("<u2").astype(np.uint32) << 16).view(np.float32)
    if format is None or (coding := format.coding) is None:
        return stored.astype(np.float32)
    fields = _Blocks(stored.ravel().view(np.uint8).reshape(-1, format.bytes))
    groups, fours = [], coding.group // 4
    for group in range(format.block // coding.group):
        words = [coding.codes(fields, group * fours + four) for four in range(fours)]
        codes = np.hstack(words).view(np.uint8).astype(np.float32)
        reals = (codes - coding.zero) * coding.scale(fields, group)
        groups.append(reals + coding.minimum(fields, group) if coding.minimum else reals)
    return np.hstack(groups).reshape(*stored.shape[:-1], stored.shape[-1] * format.block)


@np.errstate(all="ignore")
def narrowed(reals: NDArray[Any], format: Format) -> NDArray[Any]:
    """As the `gguf` package rounds, but that a block with a NaN or an inf is all NaN."""
    x, dtype = np.asarray(reals, np.float32), dtype_of(format.name)
    if format.coding is None:
        from ml_dtypes import bfloat16

        return x.astype(bfloat16 if format is BF16 else dtype).view(dtype)
    shape, x = (*x.shape[:-1], x.shape[-1] // format.block), x.reshape(-1, format.block)
    extreme = np.take_along_axis(x, abs(x).argmax(1, keepdims=True), 1)
    scale = abs(extreme) / 127 if format is Q8_0 else extreme / -8
    ratio = x * np.where(np.isfinite(1 / scale), 1 / scale, 0)
    if format is Q8_0:
        whole = np.trunc(ratio)
        codes = np.nan_to_num(whole + np.trunc(2 * (ratio - whole))).astype(np.int8).view(np.uint8)
    else:
        codes = np.minimum(np.nan_to_num(ratio + 8.5), 15).astype(np.uint8)
        codes = codes[:, :16] | codes[:, 16:] << 4
    half = np.where(np.isfinite(scale), scale, np.nan).astype("<f2")
    return np.hstack([half.view(np.uint8), codes]).view(dtype).reshape(shape)
