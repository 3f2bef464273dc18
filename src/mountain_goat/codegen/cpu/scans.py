"""Kernels that go along a dense row in order: running sums, and sorting."""

from collections.abc import Iterator

from mountain_goat.codegen import memory
from mountain_goat.codegen.bodies import Demands, running_sum
from mountain_goat.codegen.builder import Function, Value
from mountain_goat.codegen.cpu.bodies import CpuBody
from mountain_goat.codegen.indices import known, least, most, unravel
from mountain_goat.codegen.llvm_types import I1, I64, LlvmType
from mountain_goat.codegen.memory import LLVM_TYPES, Lanes
from mountain_goat.ir.sizes import product

_SMALL_HEAP = 16
_DIGIT_BITS = 11
_SHORT_ROW = 96


def _rows(body: CpuBody) -> Iterator[list[Value]]:
    """The address of each row of the operand, and of the result."""
    for flat in body.code.loop(body.begin, body.end):
        yield [body.code.index(base) for base in body.bases(unravel(flat, body.shape[:-1]))]


def emit_cumsum(body: CpuBody) -> Demands:
    for source, target in _rows(body):
        running_sum(body, source, target)
    return Demands(product(body.kernel.shape[:-1]), product(body.kernel.shape) * 3)


def emit_argsort(body: CpuBody) -> Demands:
    """Keys become unsigned ints in the same order, and are dealt by their leading digits until the
    heaps are small. One pass of insertion then finishes. Each step is stable."""
    code, shape, type = body.code, body.kernel.shape, LLVM_TYPES[body.kernel.accesses[0].element]
    length, keys = code.index(body.shape[-1]), body.scratch
    for source, order in _rows(body):
        if (known(body.shape[-1]) or _SHORT_ROW + 1) <= _SHORT_ROW:
            _count_places(body, source, order, type)
            continue
        for column in code.loop(0, length):
            keys.at(column).store(_key(source.at(column, type).load(type)).cast("zext", "i64"))
            order.at(column).store(column)
        code.share("sort.deal", _define_deal, keys, order, keys.at(length), length)
        code.share("sort.insert", _define_insert, keys, order, length)
    return Demands(product(shape[:-1]), product(shape) * 60, shape[-1] * 24 + 128)


def _count_places(body: CpuBody, source: Value, order: Value, type: LlvmType) -> None:
    """In a short row, each element counts those that go before it: more work, but no branches."""
    code, length, whole = body.code, body.shape[-1], LlvmType(f"i{type.bits}")
    keys, lanes = body.scratch, code.module.target.vector_bytes * 8 // type.bits
    for column in code.loop(0, length, lanes):
        reals = memory.load(source, type, column, 1, Lanes.up_to(code, lanes, length - column))
        keys.at(column, whole).store(_key(reals) ^ -(2 ** (type.bits - 1)))
    for first in code.loop(0, length, lanes):
        mine = keys.at(first, whole).load(whole.times(lanes))
        positions = code.vector(whole.scalar, range(lanes)) + code.index(first).cast(
            "trunc", whole.scalar
        )
        places, end = code.variable(mine.like(0)), least(first + lanes, length)
        for start, stop, ties_lose in ((0, first, True), (first, end, None), (end, length, False)):
            for other in code.loop(start, stop):
                theirs = keys.at(other, whole).load(whole)
                before = theirs <= mine if ties_lose else theirs < mine
                if ties_lose is None:
                    earlier = code.index(other).cast("trunc", whole.scalar) < positions
                    before |= theirs.equals(mine) & earlier
                places.value -= before.cast("sext", whole.scalar)
        spare = keys.at(length + lanes, whole)
        spare.store(places.value)
        for lane in code.loop(0, end - first):
            order.at(spare.at(lane, whole).load(whole).cast("zext", "i64")).store(first + lane)


def _key(x: Value) -> Value:
    """NaNs go last, and the two zeros are equal."""
    if not x.type.is_real:
        return x ^ -(2**63)
    bits = (x + 0.0).cast("bitcast", f"i{x.type.bits}")
    ordered = (bits < 0).select(~bits, bits ^ -(2 ** (x.type.bits - 1)))
    return x.is_nan().select(-1, ordered)


def _define_deal(code: Function) -> None:
    keys, order, spare, count = code.arguments
    low, high = code.variable(-1), code.variable(0)
    with code.when(count > _SMALL_HEAP):
        for index in code.loop(0, count):
            key = keys.at(index).load()
            low.value, high.value = (
                low.value.intrinsic("umin", key),
                high.value.intrinsic("umax", key),
            )
    with code.when((count <= _SMALL_HEAP) | low.value.equals(high.value)):
        code.leave()

    def length(x: Value) -> Value:
        return 64 - code.call("llvm.ctlz.i64", I64, x, code.constant(I1, 0))

    shift = most(length(high.value - low.value) - least(length(count), _DIGIT_BITS), 0)
    heaps, ends = (high.value - low.value >> shift) + 1, code.stack(I64, 1 << _DIGIT_BITS)
    for heap in code.loop(0, heaps):
        ends.at(heap).store(0)
    for index in code.loop(0, count):
        end = ends.at(keys.at(index).load() - low.value >> shift)
        end.store(end.load() + 1)
    total = code.variable(0)
    for heap in code.loop(0, heaps):
        size = ends.at(heap).load()
        ends.at(heap).store(total.value)
        total.value += size
    for index in code.loop(0, count):
        key = keys.at(index).load()
        end = ends.at(key - low.value >> shift)
        place = end.load()
        spare.at(place * 2).store(key)
        spare.at(place * 2 + 1).store(order.at(index).load())
        end.store(place + 1)
    for index in code.loop(0, count):
        keys.at(index).store(spare.at(index * 2).load())
        order.at(index).store(spare.at(index * 2 + 1).load())
    total.value = code.index(0)
    for heap in code.loop(0, heaps):
        start, total.value = total.value, ends.at(heap).load()
        with code.when(total.value - start > _SMALL_HEAP):
            code.invoke(code.name, keys.at(start), order.at(start), spare, total.value - start)


def _define_insert(code: Function) -> None:
    keys, order, count = code.arguments
    for index in code.loop(1, count):
        key, position, place = keys.at(index).load(), order.at(index).load(), code.variable(index)
        with code.forever() as leave_if:
            leave_if(place.value.equals(0))
            before = keys.at(place.value - 1).load()
            leave_if(before.compare("ule", "", key))
            keys.at(place.value).store(before)
            order.at(place.value).store(order.at(place.value - 1).load())
            place.value -= 1
        keys.at(place.value).store(key)
        order.at(place.value).store(position)
