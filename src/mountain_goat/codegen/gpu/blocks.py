"""Dequantising blocks to reals, and quantising reals to blocks, with a block to each lane."""

from __future__ import annotations

import math
from typing import NamedTuple

from mountain_goat.codegen.gpu.bodies import Body, Position
from mountain_goat.codegen.gpu.builder import Mask, Pointer, Type, Value
from mountain_goat.formats import Q8_0
from mountain_goat.ir.sizes import ceildiv
from mountain_goat.schedule.gpu.tiles import padded, planned

_BLOCKS_AT_ONCE = 32


class _Fields(NamedTuple):
    """As `formats.Fields`. Blocks are aligned only to two bytes."""

    start: Pointer
    mask: Mask

    def _short(self, offset: int) -> Value:
        return self.start.at(offset // 2).load(self.mask)

    def word(self, offset: int) -> Value:
        return self._short(offset).to(Type.U32) | self._short(offset + 2).to(Type.U32) << 16

    def half(self, offset: int) -> Value:
        return self._short(offset).bitcast(Type.F16).to(Type.F32)

    def short(self, offset: int) -> Value:
        return self._short(offset).to(Type.U32)

    def lookup(self, word: Value, table: bytes) -> Value:
        first, *others = (int.from_bytes(table[at : at + 4], "little") for at in range(0, 16, 4))
        found = word.like(0)
        for shift in range(0, 32, 8):
            pick, four = word >> shift & 15, word.like(first)
            for number, other in enumerate(others, 1):
                four = (pick >> 2).equals(number).select(word.like(other), four)
            found |= (four >> (pick & 3) * 8 & 0xFF) << shift
        return found

    def real(self, whole: Value) -> Value:
        return whole.to(Type.F32)


def _blocks(body: Body) -> tuple[Position, Position]:
    total = body.extent(slice(None))
    count = min(_BLOCKS_AT_ONCE, padded(planned(total)))
    body.source.warps = 4
    [program] = body.grid_position([ceildiv(total, count)])
    row, block = body.along(slice(None), program * count + body.code.lanes(count, 0, 2))
    return row, block


def _start(body: Body, access: int, number: Value) -> Pointer:
    format = body.kernel.accesses[access].format
    assert format
    return body.pointer(access).cast(Type.U16).at(number * (format.bytes // 2))


def _source(body: Body, row: Position, block: Position) -> Pointer:
    """The block of the first operand that the second operand numbers at each position."""
    return _start(body, 0, body.load(1, body.offsets(1, [row, block]), row.mask))


def emit_repack(body: Body) -> None:
    format, (row, block) = body.kernel.accesses[0].format, _blocks(body)
    assert format
    source, target = (
        _source(body, row, block),
        _start(body, 2, row.index * body.shape[1] + block.index),
    )
    for half in range(format.bytes // 2):
        target.at(half).store(source.at(half).load(row.mask), row.mask)


def emit_widen(body: Body) -> None:
    format, (row, block) = body.kernel.accesses[0].format, _blocks(body)
    assert format and format.coding
    coding, fields = format.coding, _Fields(_source(body, row, block), row.mask)
    byte = body.code.lanes(4, 1, 2)
    first = [*body.offsets(2, [row]), block.index * format.block]
    for group in range(format.block // coding.group):
        scale = coding.scale(fields, group)
        minimum = coding.minimum and coding.minimum(fields, group)
        for four in range(group * coding.group // 4, (group + 1) * coding.group // 4):
            codes = coding.codes(fields, four) >> (byte * 8).to(Type.U32) & 0xFF
            reals = (fields.real(codes) - coding.zero) * scale
            offsets = [*first, byte + four * 4]
            body.write(2, offsets, reals if minimum is None else reals + minimum, row.mask)


def emit_narrow(body: Body) -> None:
    """Quantise, to the same bits as `formats.narrowed`."""
    format, (row, block), code = body.kernel.accesses[1].format, _blocks(body), body.code
    assert format

    def reals(lanes: Value) -> Value:
        offsets = [*body.offsets(0, [row]), block.index * format.block, lanes]
        return body.load(0, offsets, row.mask).to(Type.F32)

    def along(kind: str, x: Value) -> Value:
        return x.reduced(kind, 1).expanded([0], 2)

    x = reals(lanes := code.lanes(format.block, 1, 2))
    largest, start = along("max", abs(x)), _start(body, 1, row.index * body.shape[1] + block.index)
    if format.name == Q8_0.name:
        scale = largest / 127
        ratio = _finite_or(x * _finite_or(scale.like(1) / scale, 0), 0)
        whole = ratio.to(Type.I32)
        codes = whole + ((ratio - whole.to(Type.F32)) * 2).to(Type.I32)
    else:
        first = along("min", abs(x).equals(largest).select(lanes, format.block))
        extreme = along("min", lanes.equals(first).select(x, math.inf))
        scale = largest.is_nan().select(largest, extreme) / -8
        inverse, lanes = _finite_or(scale.like(1) / scale, 0), code.lanes(format.block // 2, 1, 2)
        low, high = (
            _finite_or(reals(lanes + half) * inverse + 8.5, 0).to(Type.I32).least(15)
            for half in (0, format.block // 2)
        )
        codes = low + high * 16
    start.store(_finite_or(scale, math.nan).to(Type.F16).bitcast(Type.U16), row.mask)
    start.cast(Type.U8).at(lanes + 2).store(codes, row.mask)


def _finite_or(x: Value, otherwise: float) -> Value:
    return (abs(x) < math.inf).select(x, otherwise)
