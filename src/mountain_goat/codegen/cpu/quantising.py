"""The kernels that quantise, dequantise and interleave blocks."""

from __future__ import annotations

from collections.abc import Callable

from mountain_goat.codegen.blocks import Fields, copy_block
from mountain_goat.codegen.bodies import Body, LaunchInfo
from mountain_goat.codegen.builder import Index
from mountain_goat.codegen.llvm_types import I8
from mountain_goat.ir.sizes import floordiv, product


def emit_blocks(each: Callable[[Body, Index, Index], None], body: Body) -> LaunchInfo:
    kernel = body.kernel
    for row in body.code.loop(body.begin, body.end):
        for block in body.code.loop(0, body.shape[1]):
            each(body, row, block)
    elements = max(access.format.block for access in kernel.accesses if access.format)
    return LaunchInfo(kernel.shape[0], product(kernel.shape) * elements)


def emit_interleave(body: Body) -> LaunchInfo:
    """Interleave the blocks of each band of rows in place, by way of a copy in scratch memory."""
    code, format, (rows, blocks) = body.code, body.kernel.accesses[0].format, body.kernel.shape
    assert format
    tensor, count = code.index(body.origins[0]), body.shape[1]
    band_bytes, vector = blocks * (format.band * format.bytes), I8.times(format.band)
    for band in code.loop(body.begin, body.end):
        start = tensor.at(band * body.frame.size(band_bytes), I8)
        for at in code.loop(0, body.frame.size(band_bytes), format.band):
            body.scratch.at(at, I8).store(start.at(at, I8).load(vector))
        for block in code.loop(0, count):
            for row in code.loop(0, format.band):
                source = Fields.of(body.scratch, format._replace(band=1), count, row, block)
                copy_block(source, Fields.of(start, format, count, row, block))
    bands = floordiv(rows, format.band)
    return LaunchInfo(bands, floordiv(bands * band_bytes, 2), band_bytes)
