"""Column kernels: a reduction over leading axes, a strip of columns at a time.

Each column is summed in index order. With one lane, this is also every reduction of -O0.
"""

from collections.abc import Iterator
from math import ceil

from mountain_goat.codegen import memory
from mountain_goat.codegen.accumulators import Accumulator
from mountain_goat.codegen.bodies import Body, LaunchInfo, Values
from mountain_goat.codegen.builder import Index
from mountain_goat.codegen.cpu.blocking import even_share
from mountain_goat.codegen.indices import known, unravel
from mountain_goat.codegen.memory import Lanes
from mountain_goat.ir.sizes import ceildiv, product
from mountain_goat.schedule.kernels import Reduction, cost_of

_STRIP, _WIDE_STRIP = 4, 8
"""In vectors. A sum of plain products has registers for the wider, and is bound by latency."""


def emit_columns(body: Body) -> LaunchInfo:
    code, kernel = body.code, body.kernel
    kept = len(kernel.shape) - kernel.reduced - 1
    length = body.shape[-1]
    count = memory.lanes_for(body.widest, length)
    cheap = body.optimise and cost_of(*kernel.body) < 40
    most = _WIDE_STRIP if 2 < cost_of(*kernel.body) <= 4 else _STRIP
    vectors = even_share(ceil((known(length) or 2 * count) / count), most if cheap else 1)
    width = vectors * count
    strips = ceildiv(kernel.shape[-1], width)
    depth = product(kernel.shape[kept:-1])
    *elementwise, reduction = kernel.body
    assert isinstance(reduction, Reduction)
    *stores, result = kernel.stores
    wanted = [*reduction.arguments, *(store.value for store in stores)]
    uniform = [index for index in range(len(elementwise)) if not body.varies[index]]
    even = count == 1 or (known(length) or 1) % width == 0

    def emit_strip(start: list[Index], first: Index, is_full: bool) -> None:
        columns = [first + vector * count for vector in range(vectors)]
        masks = [Lanes(count) if is_full else Lanes.up_to(code, count, length - c) for c in columns]
        totals = [Accumulator(body, reduction, count, depth) for _ in columns]
        for bases in _terms(body, start, kept):
            scalars: Values = {}
            body.evaluate(uniform, scalars, bases)
            for column, lanes, total in zip(columns, masks, totals):
                values = dict(scalars)
                body.evaluate(wanted, values, bases, column, lanes)
                total.add([values[index] for index in reduction.arguments], lanes)
                for store in stores:
                    body.store(store, values, bases, column, lanes)
        for column, lanes, total in zip(columns, masks, totals):
            body.store(result, {result.value: total.per_lane()}, start, column, lanes)

    for unit in code.loop(body.begin, body.end):
        *outer, strip = unravel(unit, [*body.shape[:kept], body.frame.size(strips)])
        first: Index = 0 if strips == 1 else strip * width
        last = length - length % width if isinstance(length, int) else first
        is_settled = even or strips == 1
        for is_full in [even] if is_settled else code.either(code.index(first + width) <= length):
            emit_strip(body.bases(outer), first if is_full else last, is_full)
    return LaunchInfo(product(kernel.shape[:kept]) * strips, body.work())


def _terms(body: Body, bases: list[Index], axis: int) -> Iterator[list[Index]]:
    """Loop over the reduced axes from this one on."""
    if axis == len(body.shape) - 1:
        yield bases
        return
    for index in body.code.loop(0, body.shape[axis]):
        yield from _terms(body, body.advanced(bases, [index], axis), axis + 1)
