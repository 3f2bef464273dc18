"""Matrix products on the grid: tiles staged in shared memory, and the epilogue from registers."""

from __future__ import annotations

from mountain_goat.codegen.abi import BLOCK_THREADS
from mountain_goat.codegen.accumulators import Accumulator
from mountain_goat.codegen.bodies import Body, Demands
from mountain_goat.codegen.builder import Index, Value
from mountain_goat.codegen.gpu import grid
from mountain_goat.codegen.gpu.kernels import emit_element, threads_for
from mountain_goat.codegen.indices import known, least, unravel
from mountain_goat.codegen.matrices import Matrix
from mountain_goat.codegen.memory import LLVM_TYPES, ONE
from mountain_goat.ir.sizes import ceildiv, product
from mountain_goat.schedule.kernels import Fold, Reduction

_THREADS_DOWN, _THREADS_ACROSS = 8, 16
_DEPTH = 16
_DEPTH_PER_SUM = 1024
"""A deeper product is added up in blocks of this much, which keeps f32 accurate."""
_BLOCKS_TO_FILL_A_GPU = 256


def emit_product(body: Body) -> Demands:
    kernel = body.kernel
    assert kernel.factors
    *batch, rows, columns, depth = (
        n if isinstance(n, int) else 1 << 10 for n in (*kernel.shape, kernel.factors.depth)
    )
    if min(rows, columns, depth) <= _DEPTH:
        return _one_thread_each(body)
    large = product([*batch, ceildiv(rows, 64), ceildiv(columns, 64)])
    return _tiled(body, 64 if isinstance(large, int) and large >= _BLOCKS_TO_FILL_A_GPU else 32)


def _factors(body: Body, batch: list[Index]) -> tuple[Matrix, Matrix]:
    """Both with the summed axis across."""
    factors, bases = body.kernel.factors, body.bases(batch)
    assert factors
    type = LLVM_TYPES[body.kernel.accesses[factors.left].element]
    left, right = (
        Matrix(
            body.code.index(bases[access]),
            type,
            body.strides[access][axis],
            body.frame.size(step),
            body.kernel.accesses[access].format,
        )
        for access, axis, step in (
            (factors.left, -2, factors.left_step),
            (factors.right, -1, factors.right_step),
        )
    )
    return left, right


def _finish(body: Body, indices: list[Index], total: Value) -> None:
    factors = body.kernel.factors
    assert factors
    if factors.result is not None:
        body.code.index(body.bases(indices)[factors.result]).store(total)
    emit_element(body, indices, {0: total})


def _one_thread_each(body: Body) -> Demands:
    code, kernel = body.code, body.kernel
    assert kernel.factors
    depth = body.frame.size(kernel.factors.depth)
    for flat in grid.one_each(code, body.frame.size(product(kernel.shape))):
        *batch, row, column = indices = unravel(flat, body.shape)
        left, right = _factors(body, batch)
        total = Accumulator(
            body,
            Reduction(kernel.accesses[kernel.factors.left].element, Fold.DOT),
            1,
            kernel.factors.depth,
        )
        for step in code.loop(0, depth):
            total.add([left.at(row, step).load(0, ONE), right.at(column, step).load(0, ONE)], ONE)
        _finish(body, indices, total.by_lane())
    return threads_for(product(kernel.shape))


def _tiled(body: Body, side: int) -> Demands:
    code, kernel = body.code, body.kernel
    assert kernel.factors
    *_, rows, columns = body.shape
    depth = body.frame.size(kernel.factors.depth)
    tiles = (*kernel.shape[:-2], ceildiv(kernel.shape[-2], side), ceildiv(kernel.shape[-1], side))
    *batch, down, across = unravel(grid.block(code), [body.frame.size(size) for size in tiles])
    top, first = down * side, across * side
    left, right = _factors(body, batch)
    type, zero = left.type, code.constant(left.type, 0)
    # One element of padding spreads a column of the stage over the banks of shared memory.
    stages = [Matrix(grid.shared(code, type, _DEPTH * (side + 1)), type, 1, side + 1) for _ in "ab"]
    y, x = unravel(grid.thread(code), [_THREADS_DOWN, _THREADS_ACROSS])
    my_rows = [y + i for i in range(0, side, _THREADS_DOWN)]
    my_columns = [x + j for j in range(0, side, _THREADS_ACROSS)]
    results = [(row, column) for row in my_rows for column in my_columns]

    totals = [code.variable(zero) for _ in results]
    for start in code.loop(0, depth, _DEPTH_PER_SUM):
        sums = [code.variable(zero) for _ in results]
        for done in code.loop(start, least(start + _DEPTH_PER_SUM, depth), _DEPTH):
            _stage(left.at(top, done), rows - top, depth - done, stages[0], side)
            _stage(right.at(first, done), columns - first, depth - done, stages[1], side)
            grid.barrier(code)
            for step in range(_DEPTH):
                a = [stages[0].at(row, step).load(0, ONE) for row in my_rows]
                b = [stages[1].at(column, step).load(0, ONE) for column in my_columns]
                for (p, q), each in zip(((p, q) for p in a for q in b), sums):
                    each.value = p.fma(q, each.value)
            grid.barrier(code)
        for total, each in zip(totals, sums):
            total.value += each.value

    for (row, column), total in zip(results, totals):
        with code.when((code.index(top + row) < rows) & (code.index(first + column) < columns)):
            _finish(body, [*batch, top + row, first + column], total.value)
    return Demands(product(tiles), 0)


def _stage(source: Matrix, lines: Index, depth: Index, stage: Matrix, side: int) -> None:
    """Copy a tile, with zeros past its edges. Neighbouring threads read neighbouring elements."""
    code = stage.start.code
    for base in range(0, side * _DEPTH, BLOCK_THREADS):
        if known(source.across) == 1:
            line, step = unravel(grid.thread(code) + base, [side, _DEPTH])
        else:
            step, line = unravel(grid.thread(code) + base, [_DEPTH, side])
        inside = (code.index(line) < lines) & (code.index(step) < depth)
        element = source.at(inside.select(line, 0), inside.select(step, 0)).load(0, ONE)
        stage.at(line, step).start.store(inside.select(element, 0))
