"""Vector loads and stores of a tensor's elements, at any stride and with a masked tail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mountain_goat.codegen import half_floats
from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.indices import dot, known, least
from mountain_goat.codegen.llvm_types import DOUBLE, FLOAT, I1, I8, I16, I32, I64, LlvmType
from mountain_goat.formats import Format
from mountain_goat.ir.types import BOOL, F32, F64, INT, Element

LLVM_TYPES: dict[Element, LlvmType] = {F32: FLOAT, F64: DOUBLE, INT: I64, BOOL: I1}
LINE, PAGE = 64, 4096
"""The bytes in a cache line, and in a page."""
_WIDEST_SHUFFLE = 4


class Lanes(NamedTuple):
    """The width of a vector, and which of its lanes hold elements if not all do."""

    width: int
    mask: Value | None = None
    filled: int | None = None
    """How many of the first lanes the mask picks, if that is known now."""

    @staticmethod
    def up_to(code: Function, count: int, remaining: Index) -> Lanes:
        if count == 1 or (isinstance(remaining, int) and remaining >= count):
            return Lanes(count)
        if isinstance(remaining, int):
            mask = code.vector("i1", [lane < remaining for lane in range(count)])
            return Lanes(count, mask, max(remaining, 0))
        bound = code.index(least(remaining, count)).cast("trunc", "i32")
        return Lanes(count, code.vector("i32", range(count)) < bound)


ONE = Lanes(1)


def lanes_for(widest: int, length: Index) -> int:
    """The vector width for a row: the widest, or the least power of two that holds a short row."""
    if not isinstance(length, int):
        return widest
    return min(widest, 1 << (max(length, 1) - 1).bit_length())


def vectors(code: Function, count: Index, lanes: int) -> Iterator[tuple[Index, Lanes]]:
    """Loop over `count` elements: each vector's first, and its lanes."""
    whole = count // lanes * lanes
    yield from ((column, Lanes(lanes)) for column in code.loop(0, whole, lanes))
    for column in code.loop(whole, count, lanes):
        yield column, Lanes.up_to(code, lanes, count - column)


def in_memory(type: LlvmType) -> LlvmType:
    return type.of(I8.scalar) if type.scalar == I1.scalar else type


def ramp(code: Function, lanes: int, stride: Index) -> Value:
    if isinstance(stride, int):
        return code.vector(I64.scalar, [lane * stride for lane in range(lanes)])
    return code.vector(I64.scalar, range(lanes)) * stride


def joined(pieces: Sequence[Value]) -> Value:
    """One vector from a power of two of them."""
    while len(pieces) > 1:
        picks = [*range(2 * pieces[0].type.lanes)]
        pieces = [a.shuffle(b, picks) for a, b in zip(pieces[::2], pieces[1::2])]
    return pieces[0]


def load(base: Value, type: LlvmType, offset: Index, stride: Index, lanes: Lanes) -> Value:
    """Elements from `offset` on. With a stride of 0 the result is a scalar."""
    stored = in_memory(type)
    count = lanes.width if lanes.mask is None else lanes.filled
    if count and lanes.width > 1 and not _is_contiguous(offset, stride):
        value = _strided_load(base, stored, offset, stride, lanes.width, count)
        return value if stored == type else value.differs(0)
    address = _address(base, stored, offset, stride, lanes)
    if address.type.lanes == 1 and (lanes.mask is None or known(stride) == 0):
        value = address.load(stored.times(1 if known(stride) == 0 else lanes.width))
    else:
        vector = stored.times(lanes.width)
        name = "load" if address.type.lanes == 1 else "gather"
        name = f"llvm.masked.{name}.{vector.suffix}.{address.type.suffix}"
        zeros = base.code.constant(vector, 0)
        value = base.code.call(name, vector, address, *_masking(base.code, stored, lanes), zeros)
    return value if stored == type else value.differs(0)


def stored_as(type: LlvmType, format: Format | None) -> LlvmType:
    return in_memory(type) if format is None else I16 if format.bytes == 2 else I8


def load_narrow(
    base: Value, type: LlvmType, format: Format | None, offset: Index, stride: Index, lanes: Lanes
) -> Value:
    if format is None:
        return load(base, type, offset, stride, lanes)
    bits = load(base, stored_as(type, format), offset, stride, lanes)
    if type.is_real:
        return half_floats.widened(bits, format).cast("fpext", type.scalar)
    return bits.cast("zext", type.scalar)


def _is_contiguous(offset: Index, stride: Index) -> bool:
    return known(stride) in (0, 1) and (isinstance(offset, int) or offset.type.lanes == 1)


def _strided_load(
    base: Value, type: LlvmType, offset: Index, stride: Index, width: int, count: int
) -> Value:
    """A strided or indexed load of `count` lanes, by a shuffle or by scalar loads. Both beat a
    gather."""
    step, is_scattered = known(stride), not _is_contiguous(offset, 1)
    value = base.code.constant(type.times(width), 0)
    if step and abs(step) <= _WIDEST_SHUFFLE and count > 1 and not is_scattered:
        # Whole vectors cover the span. The last overlaps, so as to read nothing past its end.
        reach = (count - 1) * step
        first, span = base.at(offset + min(reach, 0), type), abs(reach) + 1
        piece = min(width, 1 << span.bit_length() - 1)
        starts = [min(n * piece, span - piece) for n in range(lanes_for(span, -(-span // piece)))]
        whole = joined([first.at(start, type).load(type.times(piece)) for start in starts])
        places = [start + lane for start in starts for lane in range(piece)]
        picks = [places.index(lane * step - min(reach, 0)) for lane in range(count)]
        zeros = base.code.constant(whole.type, 0)
        return whole.shuffle(zeros, picks + [len(places)] * (width - count))
    for lane in range(count):
        start = base.code.index(offset).lane(lane) if is_scattered else offset
        address = base.at(start, type).at(dot([lane], [stride]), type)
        value = value.with_lane(lane, address.load(type))
    return value


def store(base: Value, value: Value, offset: Index, stride: Index, lanes: Lanes) -> None:
    assert lanes.width == 1 or known(stride) != 0, "the lanes would all go to one place"
    stored = in_memory(value.type)
    value = value.cast("zext", stored.scalar).splat(lanes.width)
    if known(stride) == -1 and lanes.mask is None and lanes.width > 1 and _is_contiguous(offset, 1):
        value = value.shuffle(value, [*reversed(range(lanes.width))])
        offset, stride = offset - (lanes.width - 1), 1
    address = _address(base, stored, offset, stride, lanes)
    if address.type.lanes == 1 and lanes.mask is None:
        address.store(value)
    elif address.type.lanes == 1 and lanes.filled and not base.code.module.target.has("avx512f"):
        # Without AVX-512, a masked store is slow or missing, so store a shorter vector.
        picks = [*range(lanes.filled)]
        address.store(value.shuffle(value, picks) if lanes.filled > 1 else value.lane(0))
    else:
        name = "store" if address.type.lanes == 1 else "scatter"
        name = f"llvm.masked.{name}.{value.type.suffix}.{address.type.suffix}"
        base.code.invoke(name, value, address, *_masking(base.code, stored, lanes))


def prefetch(address: Value, level: int = 2) -> None:
    """Prefetch into that level of cache. An invalid address is harmless."""
    reading, locality, data = (address.code.constant(I32, flag) for flag in (0, 4 - level, 1))
    address.code.invoke("llvm.prefetch.p0", address, reading, locality, data)


def _address(base: Value, type: LlvmType, offset: Index, stride: Index, lanes: Lanes) -> Value:
    if lanes.width == 1 or known(stride) == 0:
        return base.at(offset, type)
    if isinstance(offset, Value) and offset.type.lanes > 1:
        return base.at(offset + ramp(base.code, lanes.width, stride), type)
    start = base.at(offset, type)
    return start if known(stride) == 1 else start.at(ramp(base.code, lanes.width, stride), type)


def _masking(code: Function, type: LlvmType, lanes: Lanes) -> tuple[Value, Value]:
    mask = code.constant(I1.times(lanes.width), 1) if lanes.mask is None else lanes.mask
    return code.constant(I32, type.bits // 8), mask
