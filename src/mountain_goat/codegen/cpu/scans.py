"""Kernels that go along a dense row in order: running sums, and sorting."""

from collections.abc import Iterator
from functools import partial

from mountain_goat.codegen import memory
from mountain_goat.codegen.bodies import Body, LaunchInfo
from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.cpu import bitonic
from mountain_goat.codegen.indices import known, least, most, unravel
from mountain_goat.codegen.llvm_types import DOUBLE, I1, I64, LlvmType
from mountain_goat.codegen.memory import LLVM_TYPES, Lanes
from mountain_goat.ir.sizes import product
from mountain_goat.schedule.kernels import SHORT_SORT

_WORD_BITS = 61
"""With bit 61 set too, a word is a normal double, which any CPU can compare in vectors."""


def _rows(body: Body) -> Iterator[list[Value]]:
    """The address of each row of the operand, and of the result."""
    for flat in body.code.loop(body.begin, body.end):
        yield [body.code.index(base) for base in body.bases(unravel(flat, body.shape[:-1]))]


def emit_cumsum(body: Body) -> LaunchInfo:
    code, type = body.code, LLVM_TYPES[body.kernel.accesses[0].element]
    for source, target in _rows(body):
        total = code.variable(code.constant(DOUBLE if type.is_real else I64, 0))
        for column in code.loop(0, body.shape[-1]):
            total.value += source.at(column, type).load(type).cast("fpext", total.type.scalar)
            target.at(column, type).store(total.value.cast("fptrunc", type.scalar))
    return LaunchInfo(product(body.kernel.shape[:-1]), product(body.kernel.shape) * 3)


def emit_argsort(body: Body) -> LaunchInfo:
    shape = body.kernel.shape
    for source, order in _rows(body):
        _find_order(body, source, order, body.scratch)
    return LaunchInfo(product(shape[:-1]), product(shape) * 20, shape[-1] * 8 + bitonic.SPARE_BYTES)


def emit_sort(body: Body) -> LaunchInfo:
    """Equal reals are alike, and so need no stable sort, unless they are NaNs or zeros of both
    signs. A row with those goes by its order."""
    code, shape, type = body.code, body.kernel.shape, LLVM_TYPES[body.kernel.accesses[0].element]
    length, numbers, integer = body.shape[-1], body.scratch, f"i{type.bits}"
    for source, target in _rows(body):
        is_odd = code.variable(code.constant(I1.times(body.widest), 0))
        for column, lanes in _vectors(code, length, type):
            x = memory.load(source, type, column, 1, lanes)
            is_odd.value |= x.is_nan() | x.bitcast(integer).equals(-(2 ** (type.bits - 1)))
            numbers.at(column, type).store(x)
        for is_plain in code.either(~is_odd.value.any()):
            if is_plain:
                bitonic.sort(numbers, type, length)
                for column, lanes in _vectors(code, length, type):
                    x = memory.load(numbers, type, column, 1, lanes)
                    memory.store(target, x, column, 1, lanes)
            else:
                _find_order(body, source, numbers, numbers.at(length))
                for column in code.loop(0, length):
                    place = source.at(numbers.at(column).load(), type)
                    target.at(column, type).store(place.load(type))
    return LaunchInfo(product(shape[:-1]), product(shape) * 8, shape[-1] * 16 + bitonic.SPARE_BYTES)


def _find_order(body: Body, source: Value, order: Value, keys: Value) -> None:
    code, length, static = body.code, body.shape[-1], known(body.shape[-1])
    type = LLVM_TYPES[body.kernel.accesses[0].element]
    cases = [static <= SHORT_SORT] if static else code.either(code.index(length) <= SHORT_SORT)
    for is_short in cases:
        if is_short:
            _rank_sort(body, source, order, keys, type)
            continue
        for column, lanes in _vectors(code, length, I64):
            key = _key(memory.load(source, type, column, 1, lanes))
            keys.at(column).store(key.cast("zext", "i64"))
            memory.store(order, memory.ramp(code, lanes.width, 1) + column, column, 1, lanes)
        _argsort(source, type, keys, order, length, code.index(length).bit_length())


def _rank_sort(body: Body, source: Value, order: Value, keys: Value, type: LlvmType) -> None:
    """Rank sort, for a short row: each element counts those before it, with no branches."""
    code, length, integer = body.code, body.shape[-1], LlvmType(f"i{type.bits}")
    lanes = code.module.target.vector_bytes * 8 // type.bits
    for column in code.loop(0, length, lanes):
        reals = memory.load(source, type, column, 1, Lanes.up_to(code, lanes, length - column))
        keys.at(column, integer).store(_key(reals) ^ -(2 ** (type.bits - 1)))
    for first in code.loop(0, length, lanes):
        mine = keys.at(first, integer).load(integer.times(lanes))
        ramp = code.vector(integer.scalar, range(lanes))
        positions = ramp + code.index(first).cast("trunc", integer.scalar)
        ranks, end = code.variable(mine.like(0)), least(first + lanes, length)
        for start, stop, ties_lose in ((0, first, True), (first, end, None), (end, length, False)):
            for other in code.loop(start, stop):
                theirs = keys.at(other, integer).load(integer)
                before = theirs <= mine if ties_lose else theirs < mine
                if ties_lose is None:
                    earlier = code.index(other).cast("trunc", integer.scalar) < positions
                    before |= theirs.equals(mine) & earlier
                ranks.value -= before.cast("sext", integer.scalar)
        spare = keys.at(length + lanes, integer)
        spare.store(ranks.value)
        for lane in code.loop(0, end - first):
            order.at(spare.at(lane, integer).load(integer).cast("zext", "i64")).store(first + lane)


def _key(x: Value) -> Value:
    """An unsigned int that sorts as `x` does, with NaNs last and the two zeros equal."""
    if not x.type.is_real:
        return x ^ -(2**63)
    bits = (x + 0.0).cast("bitcast", f"i{x.type.bits}")
    ordered = (bits < 0).select(~bits, bits ^ -(2 ** (x.type.bits - 1)))
    return x.is_nan().select(-1, ordered)


def _argsort(
    source: Value, type: LlvmType, keys: Value, order: Value, count: Index, bits: Value
) -> None:
    """Sort the indices in `order` by their `keys`. An index takes up to `bits` bits."""
    name, define = f"argsort.{type.suffix}", partial(_define_argsort, type)
    source.code.call_outlined(name, define, source, keys, order, count, bits)


def _define_argsort(type: LlvmType, code: Function) -> None:
    """Pack each key's leading bits and its index into one word, so that sorting words is stable. If
    key bits were dropped, sort each run of ties again, recursively."""
    source, words, order, count, bits = code.arguments
    vector = I64.times(code.module.target.vector_bytes // 8)
    first = words.load().splat(vector.lanes)
    lows, highs = code.variable(first), code.variable(first)
    for column, lanes in _vectors(code, count, I64):
        key = words.at(column).load(vector)
        key = key if lanes.mask is None else lanes.mask.select(key, first)
        lows.value = lows.value.intrinsic("umin", key)
        highs.value = highs.value.intrinsic("umax", key)
    low, high = lows.value.reduce("umin"), highs.value.reduce("umax")
    with code.when(low.equals(high)):
        code.leave()

    dropped = most((high - low).bit_length() + bits - _WORD_BITS, 0)
    for column, lanes in _vectors(code, count, I64):
        key, position = words.at(column).load(vector), memory.load(order, I64, column, 1, lanes)
        words.at(column).store((key - low >> dropped << bits) | position | 1 << _WORD_BITS)
    bitonic.sort(words, DOUBLE, count)
    for column, lanes in _vectors(code, count, I64):
        position = words.at(column).load(vector) & (code.index(1) << bits) - 1
        memory.store(order, position, column, 1, lanes)

    # The last run goes first, since sorting one overwrites some words after it.
    end = code.variable(count)
    for back in code.loop(0, code.index(dropped).equals(0).select(0, count)):
        start = count - 1 - back
        difference = (words.at(start).load() ^ words.at(most(start - 1, 0)).load()) >> bits
        with code.when(difference.differs(0) | start.equals(0)):
            with code.when(end.value - start > 1):
                for index in code.loop(start, end.value):
                    key = _key(source.at(order.at(index).load(), type).load(type))
                    words.at(index).store(key.cast("zext", "i64"))
                _argsort(source, type, words.at(start), order.at(start), end.value - start, bits)
            end.value = start


def _vectors(code: Function, count: Index, type: LlvmType) -> Iterator[tuple[Index, Lanes]]:
    return memory.vectors(code, count, code.module.target.vector_bytes * 8 // type.bits)
