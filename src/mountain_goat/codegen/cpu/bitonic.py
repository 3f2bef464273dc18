"""Batcher's bitonic sort of reals that are not NaN, with no branch that depends on the data.

Every comparison leaves the lesser value at the lower index. So a count that is not a power of two
sorts as if padded with infinities, and the comparisons with those are left out.
"""

import math
from functools import partial

from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.indices import least, round_up
from mountain_goat.codegen.llvm_types import LlvmType

_REGISTERS = 8
SPARE_BYTES = (_REGISTERS + 1) * 64
"""How far past the end of its numbers a sort may write."""


def sort(numbers: Value, type: LlvmType, count: Index) -> None:
    code = numbers.code
    vector = type.times(code.module.target.vector_bytes * 8 // type.bits)
    padded = code.index(round_up(count, _REGISTERS * vector.lanes))
    for column in code.loop(count, padded, vector.lanes):
        numbers.at(column, type).store(code.constant(vector, math.inf))
    _call(vector, False, numbers, padded, code.index(1) << (padded - 1).bit_length())


def _call(type: LlvmType, is_bitonic: bool, numbers: Value, count: Index, capacity: Index) -> None:
    """`capacity` is a power of two that is at least `count`. A bitonic sequence, which rises and
    then falls, or falls and then rises, has only to be merged."""
    name = f"bitonic.{'merge' if is_bitonic else 'sort'}.{type.suffix}"
    numbers.code.call_outlined(name, partial(_define, type, is_bitonic), numbers, count, capacity)


def _define(type: LlvmType, is_bitonic: bool, code: Function) -> None:
    """The recursion is depth first, which keeps all but the widest steps in cache."""
    numbers, count, capacity = code.arguments
    with code.when(count <= 0):
        code.leave()
    with code.when(capacity.equals(_REGISTERS * type.lanes)):
        _in_registers(numbers, type, _REGISTERS, type.lanes, _network(type.lanes, is_bitonic))
        code.leave()
    for ways in (8, 4) if is_bitonic else ():  # Several steps for each pass through memory.
        apart = capacity // ways
        steps = [type.lanes * ways >> n for n in range(1, ways.bit_length())]
        with code.when(count.equals(capacity) & (apart >= _REGISTERS * type.lanes)):
            for offset in code.loop(0, apart, type.lanes):
                _in_registers(numbers.at(offset, type), type, ways, apart, steps)
            for first in code.loop(0, ways):
                _call(type, True, numbers.at(first * apart, type), apart, apart)
            code.leave()
    half = capacity >> 1
    halves = (numbers, least(count, half), half), (numbers.at(half, type), count - half, half)
    if not is_bitonic:
        for each in halves:
            _call(type, False, *each)
        with code.when(count <= half):
            code.leave()
    for offset in code.loop(0, count - half, type.lanes):
        lower = offset if is_bitonic else half - type.lanes - offset
        places = numbers.at(lower, type), numbers.at(half + offset, type)
        low, high = (place.load(type) for place in places)
        ordered = _compare_exchange(low, high, 0 if is_bitonic else type.lanes - 1)
        for place, vector in zip(places, ordered):
            place.store(vector)
    for each in halves:
        _call(type, True, *each)


def _network(lanes: int, is_bitonic: bool) -> list[int]:
    """Each step compares every number with the one whose index differs in these bits."""
    powers = [1 << n for n in range((_REGISTERS * lanes).bit_length() - 1)]
    whole = [bits for n, power in enumerate(powers) for bits in (2 * power - 1, *powers[:n][::-1])]
    return powers[::-1] if is_bitonic else whole


def _in_registers(
    numbers: Value, type: LlvmType, count: int, stride: Index, steps: list[int]
) -> None:
    lanes, places = type.lanes, [numbers.at(n * stride, type) for n in range(count)]
    vectors = [place.load(type) for place in places]
    for bits in steps:
        apart, within = divmod(bits, lanes)
        for n, vector in enumerate(vectors):
            if not apart:
                low, high = _compare_exchange(vector, vector, within)
                vectors[n] = low.shuffle(high, [i + lanes * (i > i ^ within) for i in range(lanes)])
            elif n < (other := n ^ apart):
                vectors[n], vectors[other] = _compare_exchange(vector, vectors[other], within)
    for place, vector in zip(places, vectors):
        place.store(vector)


def _compare_exchange(a: Value, b: Value, within: int) -> tuple[Value, Value]:
    """The minima and maxima of `a` and `b`, after permuting the lanes of `b` by xor with `within`.
    They are not permuted back, since a bitonic sequence is also bitonic in reverse."""
    b = b.shuffle(b, [lane ^ within for lane in range(b.type.lanes)]) if within else b
    return (a < b).select(a, b), (a > b).select(a, b)
