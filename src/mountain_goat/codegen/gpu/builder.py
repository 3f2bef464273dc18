"""Triton functions, and typed values with operators, so that generators read like their kernels.

A value is a scalar, or a tile whose axes are each 1 or a power of two. Every int carries the
interval that it lies in, and arithmetic is done in 32 bits just where that is sure to be enough.
"""

from __future__ import annotations

import enum
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from mountain_goat.ir import intervals
from mountain_goat.ir.intervals import ANYTHING, Interval

_INT32 = Interval(-(2**31), 2**31 - 1)


class Type(enum.StrEnum):
    BOOL, I8, I16, I32, I64 = "tl.int1", "tl.int8", "tl.int16", "tl.int32", "tl.int64"
    U8, U16, U32, U64 = "tl.uint8", "tl.uint16", "tl.uint32", "tl.uint64"
    F16, BF16, F32, F64 = "tl.float16", "tl.bfloat16", "tl.float32", "tl.float64"

    @property
    def is_real(self) -> bool:
        return "float" in self

    @property
    def is_index(self) -> bool:
        return self in (Type.I32, Type.I64)


Tile: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "Value | float"


def _int_type_for(*ranges: Interval) -> Type:
    return Type.I32 if all(interval.within(_INT32) for interval in ranges) else Type.I64


def common_tile(*tiles: Tile) -> Tile:
    given = [tile for tile in tiles if tile]
    assert len(set(map(len, given))) < 2, f"tiles of different ranks: {tiles}"
    assert all(len({*axis} - {1}) < 2 for axis in zip(*given)), f"tiles differ: {tiles}"
    return tuple(map(max, zip(*given)))


class Function:
    def __init__(self, name: str, parameters: Sequence[str]) -> None:
        self.name = name
        self._lines = ["@triton.jit", f"def {name}({', '.join(parameters)}):"]
        self._count = 0
        self._known: list[dict[str, str]] = [{}]
        """For each open block, the name of each pure expression emitted in it, for reuse (CSE)."""

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"

    def perform(self, statement: str) -> None:
        self._lines.append("    " * len(self._known) + statement)

    def named(self, expression: str, is_pure: bool = True) -> str:
        for known in self._known if is_pure else ():
            if expression in known:
                return known[expression]
        self._count += 1
        name = f"v{self._count}"
        self.perform(f"{name} = {expression}")
        if is_pure:
            self._known[-1][expression] = name
        return name

    def emit(self, type: Type, tile: Tile, expression: str, interval: Interval = ANYTHING) -> Value:
        return Value(self, self.named(expression), type, tile, interval)

    def constant(self, number: float, type: Type | None = None) -> Value:
        """A scalar constant. Without a `type`, it is the narrowest int that holds it."""
        if type is None or type.is_index:
            interval = Interval(int(number), int(number))
            type = type or _int_type_for(interval)
            return Value(
                self, f"tl.full([], {int(number)}, {type})", type, (), interval, int(number)
            )
        text = f"tl.full([], {number if type.is_real else int(number)!r}, {type})"
        is_minus_zero = number == 0 and math.copysign(1, number) < 0
        if type.is_real and (is_minus_zero or not math.isfinite(number)):
            # Python cannot spell these, or Triton would drop the sign.
            forms, integer = (("d", "q"), Type.I64) if type is Type.F64 else (("f", "i"), Type.I32)
            [bits] = struct.unpack(forms[1], struct.pack(forms[0], number))
            text = f"tl.full([], {bits}, {integer}).to({type}, bitcast=True)"
        return Value(self, text, type, (), ANYTHING, number)

    def program(self, axis: int, count: int | None = None) -> Value:
        interval = Interval(0, min(count or _INT32.high, _INT32.high) - 1)
        return self.emit(Type.I32, (), f"tl.program_id({axis})", interval)

    def programs(self, axis: int) -> Value:
        return self.emit(Type.I32, (), f"tl.num_programs({axis})", Interval(1, 65535))

    def lanes(self, count: int, axis: int, rank: int) -> Value:
        """The positions along one axis of a tile."""
        line = self.emit(Type.I32, (count,), f"tl.arange(0, {count})", Interval(0, count - 1))
        return line.expanded([axis], rank)

    def variable(self, initial: Value, tile: Tile = (), interval: Interval = ANYTHING) -> Variable:
        """A mutable value. If it is an int, `interval` must hold all its later values."""
        type = _int_type_for(interval) if initial.type.is_index else initial.type
        initial = initial.to(type).broadcast(common_tile(tile, initial.tile))
        # Triton treats a name as loop-carried only if the body rebinds it to another operation. So
        # each variable starts as a copy of its own, or `before = now` would be lost.
        own = self.named(f"tl.where({self.constant(True, Type.BOOL)}, {initial}, {initial})", False)
        return Variable(Value(self, own, type, initial.tile, interval))

    def barrier(self) -> None:
        self.perform("tl.debug_barrier()")

    def leave_if(self, condition: Value) -> None:
        with self.when(condition):
            self.perform("return")

    @contextmanager
    def _block(self, opening: str) -> Iterator[None]:
        self.perform(opening)
        self._known.append({})
        length = len(self._lines)
        yield
        if len(self._lines) == length:
            self.perform("pass")
        self._known.pop()

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        assert not condition.tile and condition.type is Type.BOOL
        with self._block(f"if {condition}:"):
            yield

    def either(self, condition: Value) -> Iterator[bool]:
        """Iterate over this to write both sides of a branch: True, and then False."""
        with self.when(condition):
            yield True
        with self._block("else:"):
            yield False

    def while_loop(self, starts: Value | None = None) -> Iterator[Variable]:
        """Iterate over this to write a while loop. It yields the variable that is its condition."""
        flag = self.variable(self.constant(True, Type.BOOL) if starts is None else starts)
        with self._block(f"while {flag.held}:"):
            yield flag

    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Iterate over this to write a loop's body. A loop of at most one trip is unrolled."""
        start, stop = (self.constant(x) if isinstance(x, int) else x for x in (start, stop))
        first, end = start.number, stop.number
        if first is not None and end is not None and end <= first + step:
            yield from [start] * (first < end)
            return
        interval = Interval(start.interval.low, max(start.interval.low, stop.interval.high - 1))
        type = _int_type_for(start.interval, stop.interval, Interval(0, stop.interval.high + step))
        self._count += 1
        counter = f"i{self._count}"
        bounds = start.to(type), stop.to(type)
        ends = ", ".join(x.literal if type is Type.I32 else x.name for x in bounds)
        with self._block(f"for {counter} in range({ends}, {step}):"):
            yield self.emit(type, (), f"tl.cast({counter}, {type})", interval)


class Variable(NamedTuple):
    held: Value

    def get(self) -> Value:
        held = self.held
        return Value(
            held.code, held.code.named(held.name, False), held.type, held.tile, held.interval
        )

    def set(self, value: Value) -> None:
        held = self.held
        held.code.perform(f"{held} = {value.to(held.type).broadcast(held.tile)}")


class Value:
    """Python numbers take the type of the other operand. `//` and `%` are for numbers from 0 up."""

    def __init__(
        self,
        code: Function,
        name: str,
        type: Type,
        tile: Tile = (),
        interval: Interval = ANYTHING,
        number: float | None = None,
    ) -> None:
        self.code, self.name, self.type, self.tile = code, name, type, tile
        self.interval = _INT32 if type is Type.I32 and not interval.within(_INT32) else interval
        self.number = number
        """Its value, if it is a constant."""
        self.bf16: Value | None = None
        """The bf16 value that it was widened from, if any, so that narrowing it again is free."""

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        if self.number is None:
            raise TypeError("a Triton value is not known while generating code")
        return bool(self.number)

    @property
    def literal(self) -> str:
        """A small int constant as a Python literal, which adopts the other operand's type."""
        is_plain = self.number is not None and self.type.is_index and self.interval.within(_INT32)
        return f"({self.number})" if is_plain else self.name

    def like(self, number: Operand) -> Value:
        if isinstance(number, Value):
            return number
        return self.code.constant(number, None if self.type.is_index else self.type)

    def to(self, type: Type) -> Value:
        if type is self.type:
            return self
        if self.bf16 is not None and self.bf16.type is type:
            return self.bf16
        if self.number is not None and self.type.is_index and type.is_index:
            return self.code.constant(self.number, type)
        interval = self.interval if self.type.is_index else ANYTHING
        interval = {Type.BOOL: Interval(0, 1), Type.U8: Interval(0, 255)}.get(self.type, interval)
        result = self.code.emit(type, self.tile, f"{self}.to({type})", interval)
        result.bf16 = self if self.type is Type.BF16 and type.is_real else None
        return result

    def bitcast(self, type: Type) -> Value:
        return self.code.emit(type, self.tile, f"{self}.to({type}, bitcast=True)")

    def within(self, low: int, high: int) -> Value:
        """The same int, which the caller promises to be from `low` to `high`."""
        interval = Interval(max(low, self.interval.low), min(high, self.interval.high))
        return Value(self.code, self.name, self.type, self.tile, interval, self.number)

    # Shapes

    def _rearranged(self, tile: Tile, form: str) -> Value:
        if self.bf16 is not None:
            return self.bf16._rearranged(tile, form).to(self.type)
        return self.code.emit(self.type, tile, form.format(self), self.interval)

    def expanded(self, axes: Sequence[int], rank: int) -> Value:
        """Add axes of size 1 up to `rank`. Its own axes go to the positions `axes`, in order."""
        if not self.tile or len(self.tile) == rank:
            return self
        tile = tuple(self.tile[axes.index(i)] if i in axes else 1 for i in range(rank))
        items = ", ".join(":" if axis in axes else "None" for axis in range(rank))
        return self._rearranged(tile, f"{{}}[{items}]")

    def broadcast(self, tile: Tile) -> Value:
        assert common_tile(self.tile, tile) == tile
        if tile == self.tile:
            return self
        return self._rearranged(tile, f"tl.broadcast_to({{}}, {list(tile)})")

    def reshaped(self, tile: Tile) -> Value:
        assert math.prod(tile) == math.prod(self.tile)
        if not self.tile or tile == self.tile:
            return self.broadcast(tile)
        return self._rearranged(tile, f"tl.reshape({{}}, {list(tile)})")

    def permuted(self, order: Sequence[int]) -> Value:
        if not self.tile or list(order) == sorted(order):
            return self
        tile = tuple(self.tile[axis] for axis in order)
        return self._rearranged(tile, f"tl.permute({{}}, {list(order)})")

    def gather(self, places: Value) -> Value:
        """Its elements at these flat positions."""
        if self.type is Type.BOOL:
            return self.to(Type.I32).gather(places).differs(0)
        count, wanted = math.prod(self.tile), math.prod(places.tile)
        inside = places.most(0).least(count - 1).to(Type.I32)
        flat = self.reshaped((count,)), inside.reshaped((wanted,))
        text = "tl.gather({}, {}, 0)".format(*flat)
        picked = self.code.emit(self.type, (wanted,), text, self.interval)
        return picked.reshaped(places.tile) if places.tile else picked.item()

    def item(self) -> Value:
        """The one element of a tile, as a scalar."""
        if not self.tile:
            return self
        return self.reshaped((1,)).reduced("max", 0)

    def reduced(self, kind: str, axis: int) -> Value:
        """The sum, max or min along an axis, which is dropped. NaNs propagate."""
        if self.type is Type.BOOL:
            return self.to(Type.I32).reduced(kind, axis).differs(0)
        tile, x, interval = self.tile[:axis] + self.tile[axis + 1 :], self, self.interval
        if kind == "sum" and self.type.is_index:
            interval = intervals.RULES["mul"](interval, Interval(0, self.tile[axis]))
            x = self.to(_int_type_for(interval))
        combine = {"max": "largest", "min": "least"}.get(kind) if self.type.is_real else None
        text = f"tl.reduce({x}, {axis}, {combine})" if combine else f"tl.{kind}({x}, {axis})"
        return self.code.emit(x.type, tile, text, interval)

    def opaque(self) -> Value:
        """The same value, whose origin Triton's rewrites cannot see. LLVM removes the call."""
        return self.call("libdevice.copysign", self) if self.type.is_real else self

    def cumsum(self, axis: int) -> Value:
        x = self.to(Type.F64 if self.type.is_real else Type.I64)
        return self.code.emit(x.type, x.tile, f"tl.cumsum({x}, {axis})")

    def dot(self, other: Value, total: Value | None = None) -> Value:
        """The matrix product, added to `total`. It is in bf16, f32 or f64, and never TF32."""
        assert self.type is other.type and self.tile[-1] == other.tile[-2]
        type = Type.F32 if self.type is Type.BF16 else self.type
        exact = "" if self.type is Type.BF16 else ', input_precision="ieee"'
        text = f"tl.dot({self}, {other}, {total}{exact}, out_dtype={type})"
        return self.code.emit(type, (*self.tile[:-1], other.tile[-1]), text)

    # Arithmetic

    def call(self, function: str, *others: Operand) -> Value:
        operands = [self, *map(self.like, others)]
        assert all(x.type is self.type for x in operands)
        tile = common_tile(*(x.tile for x in operands))
        arguments = ", ".join(str(x.broadcast(tile)) for x in operands)
        return self.code.emit(self.type, tile, f"{function}({arguments})")

    def _unify(self, other: Value, *ranges: Interval) -> tuple[str, str, Type]:
        if not self.type.is_index:
            assert self.type is other.type, f"{self.type} meets {other.type}"
            return self.name, other.name, self.type
        type = _int_type_for(self.interval, other.interval, *ranges)
        a, b = self.to(type), other.to(type)
        return a.name, b.literal, type

    def _binary(self, form: str, given: Operand, rule: str = "") -> Value:
        other, interval = self.like(given), ANYTHING
        if self.type.is_index and rule:
            interval = intervals.RULES[rule](self.interval, other.interval)
            if interval.low == interval.high:
                return self.code.constant(interval.low)
            if other.number == {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}.get(rule, 0.5):
                return self
            if self.number == {"add": 0, "mul": 1}.get(rule, 0.5):
                return other
        a, b, type = self._unify(other, interval)
        return self.code.emit(type, common_tile(self.tile, other.tile), form.format(a, b), interval)

    def __add__(self, other: Operand) -> Value:
        return self._binary("{} + {}", other, "add")

    def __sub__(self, other: Operand) -> Value:
        return self._binary("{} - {}", other, "sub")

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._binary("{} * {}", other, "mul")

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Value:
        return self * -1  # Triton's own is `0 - x`, which never gives -0.

    def __truediv__(self, other: Operand) -> Value:
        """Correctly rounded, which Triton's `/` is only in f64."""
        return self.call("tl.div_rn", other) if self.type is Type.F32 else self.approx_div(other)

    def approx_div(self, other: Operand) -> Value:
        return self._binary("{} / {}", other)

    def __floordiv__(self, other: Value | int) -> Value:
        return self._binary("{} // {}", other, "floordiv")

    def __mod__(self, other: Value | int) -> Value:
        if self.interval.low >= 0 and self.interval.high < self.like(other).interval.low:
            return self
        return self._binary("{} % {}", other, "mod")

    def truncated_div(self, other: Value) -> Value:
        """The quotient rounded towards zero, for ints of either sign."""
        return self._binary("{} // {}", other)

    def least(self, other: Value | int) -> Value:
        return self._extreme(self.like(other), "minimum", "le")

    def most(self, other: Value | int) -> Value:
        return self._extreme(self.like(other), "maximum", "ge")

    def _extreme(self, other: Value, name: str, wins: str) -> Value:
        for a, b in ((self, other), (other, self)):
            if intervals.always(wins, a.interval, b.interval):
                return a
        return self._binary(f"tl.{name}({{}}, {{}})", other, name)

    def __and__(self, other: Value | int) -> Value:
        return self._binary("{} & {}", other)

    def __or__(self, other: Value | int) -> Value:
        return self._binary("{} | {}", other)

    def __xor__(self, other: Value | int) -> Value:
        return self._binary("{} ^ {}", other)

    def __lshift__(self, other: Value | int) -> Value:
        return self._binary("{} << {}", other)

    def __rshift__(self, other: Value | int) -> Value:
        count = self.like(other)
        return self._binary("{} >> {}", count if self.type.is_index else count.to(self.type))

    def __invert__(self) -> Value:
        return self ^ 1

    def __abs__(self) -> Value:
        return self.call("tl.abs") if self.type.is_real else self.most(-self)

    def _compare(self, symbol: str, given: Operand) -> Value:
        a, b = self, self.like(given)
        tile = common_tile(a.tile, b.tile)
        if a.type.is_index:
            a, b = a._clamped_near(b, tile), b._clamped_near(a, tile)
        return self.code.emit(Type.BOOL, tile, "{0} {3} {1}".format(*a._unify(b), symbol))

    def _clamped_near(self, other: Value, tile: Tile) -> Value:
        """Clamp a 64-bit int that is broadcast against `other`, so that they compare in 32 bits."""
        low, high = other.interval.low - 1, other.interval.high + 1
        gains = self.tile != tile and Interval(low, high).within(_INT32)
        return self.most(low).least(high) if gains and not self.interval.within(_INT32) else self

    def __lt__(self, other: Operand) -> Value:
        result, limit = self._compare("<", other), self.like(other).interval
        for outcome, comparison in enumerate(("ge", "lt")):
            if self.type.is_index and intervals.always(comparison, self.interval, limit):
                result.number = outcome
        return result

    def __le__(self, other: Operand) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Value:
        return self._compare("==", other)

    def differs(self, other: Operand) -> Value:
        return self._compare("!=", other)

    def is_nan(self) -> Value:
        return self.differs(self)

    def select(self, chosen: Operand, otherwise: Operand) -> Value:
        values = (x for x in (chosen, otherwise) if isinstance(x, Value))
        model = next(values, self.code.constant(0))
        a, b = model.like(chosen), model.like(otherwise)
        interval = intervals.RULES["select"](None, a.interval, b.interval)
        if a.bf16 is not None and b.number == 0:
            return self.select(a.bf16, 0).to(a.type)
        a, b = (x.to(_int_type_for(interval)) if x.type.is_index else x for x in (a, b))
        assert self.type is Type.BOOL and a.type is b.type
        tile = common_tile(self.tile, a.tile, b.tile)
        return self.code.emit(a.type, tile, f"tl.where({self}, {a}, {b})", interval)


Mask: TypeAlias = Value | None
"""None where every lane is in use."""


def both(*masks: Mask) -> Mask:
    total = None
    for mask in {mask.name: mask for mask in masks if mask is not None}.values():
        total = mask if total is None else total & mask
    return total


def below(position: Value, end: Value) -> Mask:
    return None if position.interval.high < end.interval.low else position < end


def masked(value: Value, mask: Mask, otherwise: Operand) -> Value:
    return value if mask is None else mask.select(value, otherwise)


class Pointer(NamedTuple):
    code: Function
    name: str
    type: Type
    tile: Tile = ()

    @staticmethod
    def at_address(address: Value, type: Type, is_aligned: bool = False) -> Pointer:
        """Triton vectorises loads only through a pointer that it is told is aligned to 16 bytes."""
        text = f"{address}.to(tl.pointer_type({type}))"
        text = f"tl.multiple_of({text}, 16)" if is_aligned else text
        return Pointer(address.code, address.code.named(text), type)

    def at(self, *offsets: Value | int) -> Pointer:
        """Add offsets, smallest tile first, which keeps 64-bit arithmetic off the large tiles."""
        pointer = self
        values = [self.code.constant(x) if isinstance(x, int) else x for x in offsets]
        for offset in sorted(values, key=lambda x: (len(x.tile), math.prod(x.tile))):
            if offset.number != 0:
                name = self.code.named(f"{pointer.name} + {offset.literal}")
                pointer = self._replace(name=name, tile=common_tile(pointer.tile, offset.tile))
        return pointer

    def cast(self, type: Type) -> Pointer:
        name = self.code.named(f"{self.name}.to(tl.pointer_type({type}))")
        return self._replace(name=name, type=type)

    def _broadcast(self, mask: Mask, tile: Tile = ()) -> tuple[str, Tile]:
        tile = common_tile(self.tile, tile, () if mask is None else mask.tile)
        name = self.name if tile == self.tile else f"tl.broadcast_to({self.name}, {list(tile)})"
        return name, tile

    def load(self, mask: Mask = None, is_pure: bool = False) -> Value:
        """Lanes that are masked give zeros. It is pure if the kernel never writes there."""
        name, tile = self._broadcast(mask)
        text = f"tl.load({name})" if mask is None else f"tl.load({name}, {mask}, 0)"
        return Value(self.code, self.code.named(text, is_pure), self.type, tile)

    def store(self, value: Value, mask: Mask = None) -> None:
        name, _ = self._broadcast(mask, value.tile)
        self.code.perform(f"tl.store({name}, {value.to(self.type)}, {mask})")

    def atomic_max(self, value: Value) -> None:
        self.code.perform(f"tl.atomic_max({self.name}, {value.to(self.type)})")
