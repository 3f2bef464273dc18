"""The kernels that widen blocks to reals, copy blocks, and quantise reals to blocks."""

from __future__ import annotations

import math

from mountain_goat.codegen.gpu.bodies import Body, Position
from mountain_goat.codegen.gpu.builder import Pointer, Type, Value, both
from mountain_goat.codegen.gpu.dequantising import dequantised
from mountain_goat.formats import Q8_0
from mountain_goat.ir.sizes import ceildiv
from mountain_goat.schedule.gpu.tiles import padded, planned

_BLOCKS_AT_ONCE = 32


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
    return body.pointer(access).at(number * format.bytes)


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
    lanes = body.code.lanes(padded(format.bytes), 1, 2)
    mask = both(row.mask, lanes < format.bytes)
    target.at(lanes).store(source.at(lanes).load(mask), mask)


def emit_widen(body: Body) -> None:
    format, (row, block), code = body.kernel.accesses[0].format, _blocks(body), body.code
    assert format
    first, end = code.constant(0), code.constant(format.block)
    reals = dequantised(_source(body, row, block), format, row.mask, first, format.block, end)
    offsets = [*body.offsets(2, [row]), block.index * format.block, code.lanes(format.block, 1, 2)]
    body.write(2, offsets, reals, row.mask)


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
    start.cast(Type.F16).store(_finite_or(scale, math.nan), row.mask)
    start.at(lanes + 2).store(codes, row.mask)


def _finite_or(x: Value, otherwise: float) -> Value:
    return (abs(x) < math.inf).select(x, otherwise)
