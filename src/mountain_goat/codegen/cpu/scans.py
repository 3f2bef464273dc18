"""Kernels that go along a dense row in order: running sums, and sorting."""

from collections.abc import Iterator

from mountain_goat.codegen.bodies import Demands
from mountain_goat.codegen.builder import Value
from mountain_goat.codegen.cpu.bodies import CpuBody
from mountain_goat.codegen.indices import least, unravel
from mountain_goat.codegen.memory import LLVM_TYPES
from mountain_goat.codegen.ordering import precedes, running_sum
from mountain_goat.ir.sizes import product


def _rows(body: CpuBody) -> Iterator[list[Value]]:
    """The address of each row of the operand, and of the result."""
    for flat in body.code.loop(body.begin, body.end):
        yield [body.code.index(base) for base in body.bases(unravel(flat, body.shape[:-1]))]


def emit_cumsum(body: CpuBody) -> Demands:
    for source, target in _rows(body):
        running_sum(body, source, target)
    return Demands(product(body.kernel.shape[:-1]), product(body.kernel.shape) * 3)


def emit_argsort(body: CpuBody) -> Demands:
    """A bottom-up merge sort of positions, which is stable."""
    code, shape, type = body.code, body.kernel.shape, LLVM_TYPES[body.kernel.accesses[0].element]
    length = code.index(body.shape[-1])
    for keys, order in _rows(body):
        for column in code.loop(0, length):
            order.at(column).store(column)
        run = code.variable(1)
        with code.forever() as leave_if:
            width = run.value
            leave_if(width >= length)
            for column in code.loop(0, length):
                body.scratch.at(column).store(order.at(column).load())
            for pair in code.loop(0, (length - 1) // (width * 2) + 1):
                start = width * 2 * pair
                middle, end = least(start + width, length), least(start + width * 2, length)
                left, right = code.variable(start), code.variable(middle)
                for column in code.loop(start, end):
                    i, j = (body.scratch.at(least(x.value, end - 1)).load() for x in (left, right))
                    a, b = (keys.at(position, type).load(type) for position in (i, j))
                    from_right = (right.value < end) & ((left.value >= middle) | precedes(b, a))
                    order.at(column).store(from_right.select(j, i))
                    right.value += from_right.select(1, 0)
                    left.value += from_right.select(0, 1)
            run.value = width * 2
    return Demands(product(shape[:-1]), product(shape) * 100, shape[-1] * 8)
