"""Matrix products: a tile for each program, with Triton's software pipeline for the operands, and
the epilogue applied straight to the accumulators."""

from __future__ import annotations

from mountain_goat.codegen.gpu import scalars
from mountain_goat.codegen.gpu.bodies import Body, Evaluation, Position
from mountain_goat.codegen.gpu.builder import Type, Value, below, both
from mountain_goat.ir.sizes import Size, ceildiv, product, terms
from mountain_goat.schedule.gpu.tiles import ProductShapes, planned, product_tile, span_of
from mountain_goat.schedule.kernels import Kernel, Read, cost_of

_GROUP_ROWS = 8
"""This many rows of tiles run together, so that they share their operands in L2."""
_COST_OF_A_TILE = 12


def shapes_of(kernel: Kernel) -> ProductShapes:
    factors, (*batch, rows, columns) = kernel.factors, kernel.shape
    assert factors
    reads = (kernel.strides[x.access] for x in kernel.body if isinstance(x, Read))
    tiles_read = sum(0 not in strides[-2:] for strides in reads)
    epilogue = 2 * tiles_read + len(kernel.written) + cost_of(*kernel.body) // _COST_OF_A_TILE
    element = kernel.accesses[factors.left].element
    along = factors.left_step == factors.right_step == 1 and kernel.parts == 1
    return ProductShapes(
        element, product(batch), rows, columns, factors.depth, factors.may_round, along, epilogue
    )


def _divides(count: int, size: Size) -> bool:
    return all(coefficient % count == 0 for _, coefficient in terms(size))


def emit_product(body: Body) -> None:
    kernel, code, factors, source = body.kernel, body.code, body.kernel.factors, body.source
    assert factors
    shapes = shapes_of(kernel)
    tile = product_tile(shapes, body.chip, kernel.parts)
    span = span_of(factors.depth, kernel.parts)
    source.warps, source.stages = tile.warps, tile.stages
    source.tiling = f"{tile}" + f", its depth in {kernel.parts} parts" * (kernel.parts > 1)
    source.operations[tile.on_tensor_cores] = 2 * tile.rows * tile.columns * planned(span)

    down, across = ceildiv(shapes.rows, tile.rows), ceildiv(shapes.columns, tile.columns)
    part, matrix, number = body.grid_position([kernel.parts, shapes.matrices, down * across])
    row, column = _grouped(number, body.size(down), body.size(across))
    at = [
        *(Position(x.index) for x in body.along(slice(None, -2), matrix)),
        *body.along(slice(-2, -1), row * tile.rows + code.lanes(tile.rows, 0, 2)),
        *body.along(slice(-1, None), column * tile.columns + code.lanes(tile.columns, 1, 2)),
    ]
    type = scalars.TYPES[shapes.element]
    start = part * body.size(span)
    end = (start + body.size(span)).least(body.size(factors.depth))

    def load(side: int, first: Value, axes: list[int], along: int) -> Value:
        """A tile of the left (0) or the right (1) factor, with the depth along one axis. `axes`
        is the order of the result's rows and columns in it."""
        (access, step), rank = sides[side], 2 + tile.is_thin
        own = [x.mapped(lambda y: y.permuted(axes).expanded([0, 1], rank)) for x in at]
        offsets, mask = body.offsets(access, own), body.mask(access, own)
        if kernel.accesses[access].is_blocks:
            return body.load_blocks(access, offsets, mask, first, tile.depth, end, rank)
        places = first + code.lanes(tile.depth, along, rank)
        mask = both(mask, None if _divides(tile.depth, factors.depth) else below(places, end))
        return body.load(access, [*offsets, places * body.size(step)], mask)

    sides = (factors.left, factors.left_step), (factors.right, factors.right_step)
    total = code.variable(code.constant(0, type), tile[: 2 + tile.is_thin])
    operand = Type.BF16 if tile.on_tensor_cores else type
    for first in code.loop(start, end, tile.depth):
        if tile.is_thin:  # Each lane has sums of its own, for every row and column.
            left, right = (load(side, first, [0, 1], 2) for side in (0, 1))
            total.set(left.call("tl.fma", right, total.get()))
            continue
        left = load(0, first, [0, 1], 1).to(operand).broadcast((tile.rows, tile.depth))
        if kernel.accesses[factors.right].is_blocks:  # They are decoded along rows.
            right = load(1, first, [1, 0], 1).to(operand).permuted([1, 0])
        else:
            right = load(1, first, [0, 1], 0).to(operand)
        total.set(left.dot(right.broadcast((tile.depth, tile.columns)), total.get()))
    result = total.get().reduced("sum", 2) if tile.is_thin else total.get()
    _epilogue(body, at, result, part * body.size(product(kernel.shape)))


def _grouped(number: Value, down: Value, across: Value) -> tuple[Value, Value]:
    """A tile's row and column in grouped order: down a group of rows, and then across."""
    per_group = (across * _GROUP_ROWS).most(1)
    group, within = number // per_group, number % per_group
    height = (down - group * _GROUP_ROWS).least(_GROUP_ROWS).most(1)
    row, column = group * _GROUP_ROWS + within % height, within // height
    return row.within(0, down.interval.high - 1), column.within(0, across.interval.high - 1)


def _epilogue(body: Body, at: list[Position], total: Value, part_offset: Value) -> None:
    factors = body.kernel.factors
    assert factors
    Evaluation(body, at, {0: total}).store(body.kernel.stores)
    if (result := factors.result) is not None:
        body.write(result, [*body.offsets(result, at), part_offset], total, body.mask(result, at))
