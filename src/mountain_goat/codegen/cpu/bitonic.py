"""Batcher's bitonic sort of positive doubles, which has no branch that depends on them.

Every comparison leaves the lesser at the lower place. So a count that is no power of two sorts as
if infinities followed, and the comparisons with those are simply left out.
"""

from functools import partial

from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.indices import least
from mountain_goat.codegen.llvm_types import DOUBLE, LlvmType
from mountain_goat.codegen.target import Target

_REGISTERS = 8


def block_of(target: Target) -> int:
    """How many are sorted in registers. A count must be a multiple of this."""
    return _REGISTERS * _vector(target).lanes


def sort(numbers: Value, count: Index, room: Index) -> None:
    """`room` is a power of two that is at least `count`."""
    numbers.code.share("bitonic.sort", partial(_define, False), numbers, count, room)


def _merge(numbers: Value, count: Index, room: Index) -> None:
    """Sort what rises and then falls, or falls and then rises."""
    numbers.code.share("bitonic.merge", partial(_define, True), numbers, count, room)


def _define(is_bitonic: bool, code: Function) -> None:
    """Going depth first keeps all but the widest steps in cache."""
    (numbers, count, room), type = code.arguments, _vector(code.module.target)
    with code.when(count <= 0):
        code.leave()
    with code.when(room.equals(block_of(code.module.target))):
        _in_registers(numbers, type, is_bitonic)
        code.leave()
    half = room >> 1
    halves = (numbers, least(count, half), half), (numbers.at(half), count - half, half)
    if not is_bitonic:
        for each in halves:
            sort(*each)
        with code.when(count <= half):
            code.leave()
    for offset in code.loop(0, count - half, type.lanes):
        places = (
            numbers.at(offset if is_bitonic else half - type.lanes - offset),
            numbers.at(half + offset),
        )
        low, high = (place.load(type) for place in places)
        for place, vector in zip(places, _ordered(low, high, 0 if is_bitonic else type.lanes - 1)):
            place.store(vector)
    for each in halves:
        _merge(*each)


def _in_registers(numbers: Value, type: LlvmType, is_bitonic: bool) -> None:
    lanes, places = type.lanes, [numbers.at(n * type.lanes) for n in range(_REGISTERS)]
    vectors = [place.load(type) for place in places]
    powers = [1 << n for n in range((_REGISTERS * lanes).bit_length() - 1)]
    # In a step, each number meets the one whose place differs from its own in these bits.
    whole = [bits for n, power in enumerate(powers) for bits in (2 * power - 1, *powers[:n][::-1])]
    for bits in powers[::-1] if is_bitonic else whole:
        apart, within = divmod(bits, lanes)
        for n, vector in enumerate(vectors):
            if not apart:
                low, high = _ordered(vector, vector, within)
                vectors[n] = low.shuffle(high, [i + lanes * (i > i ^ within) for i in range(lanes)])
            elif n < n ^ apart:
                vectors[n], vectors[n ^ apart] = _ordered(vector, vectors[n ^ apart], within)
    for place, vector in zip(places, vectors):
        place.store(vector)


def _ordered(a: Value, b: Value, within: int) -> tuple[Value, Value]:
    """The lanes of `b` are not put back: what is bitonic is so backwards too."""
    b = b.shuffle(b, [lane ^ within for lane in range(b.type.lanes)]) if within else b
    return (a < b).select(a, b), (a > b).select(a, b)


def _vector(target: Target) -> LlvmType:
    return DOUBLE.times(target.vector_bytes // 8)
