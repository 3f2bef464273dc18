"""What every part of the elaborator works with: the builder, the place, and ways to refuse."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mountain_goat import limits
from mountain_goat.diagnostics import CompileError, Note, Site, Span, refusal, surroundings
from mountain_goat.elaborate.scopes import Variable
from mountain_goat.elaborate.values import (
    Figure,
    Flexible,
    Meaning,
    Number,
    Setting,
    Tensor,
    Text,
    describe,
    map_leaves,
    show_shape,
)
from mountain_goat.interface import Interface
from mountain_goat.ir import control_ops, sizes
from mountain_goat.ir.builder import Builder
from mountain_goat.ir.known import polynomial_of, size_of, uniform_of
from mountain_goat.ir.operation import Op, site_of
from mountain_goat.ir.sizes import Provenance, Shape, Size
from mountain_goat.ir.types import (
    BOOL,
    F64,
    INT,
    Element,
    Type,
    Value,
    element_of,
    shape_of,
    type_of,
)

Message = Sequence[str | Size | Value]
"""Text, with sizes and ints that may be known only at run time."""


class Undecidable(Exception):
    """A def cannot be checked for all sizes at once, so it is checked at each call instead."""


class Context(ABC):
    def __init__(self, interface: Interface) -> None:
        self.builder = Builder()
        self.interface = interface
        self.real: Element = F64
        self.caller: Site | None = None
        self.ended: set[str] = set()
        """Names that were bound inside braces, and so may have ended with them."""
        self.defining = ""
        """The name of the def whose definition is being checked."""
        self.generic = False
        """Whether a def is being checked for all sizes."""
        self.origins: dict[Value, Span] = {}
        """Where the parameters of the def being checked were declared."""
        self.stream = Variable((self.builder.size(0), self.builder.size(0)))
        """The random stream: its key, and how many numbers it has given."""
        self.saved: dict[Text, Meaning] = {}
        """What the program is sure to have saved by now, by path."""
        self._work = 0

    @abstractmethod
    def call(
        self, function: Meaning, arguments: Sequence[Meaning], named: Mapping[str, Meaning]
    ) -> Meaning:
        """Built-ins that take functions call back into the evaluator."""

    # Places and errors

    def at(self, span: Span) -> None:
        self.builder.site = Site(span, self.caller)

    @property
    def site(self) -> Site:
        assert self.builder.site
        return self.builder.site

    def error(self, message: str, help: str = "", notes: Sequence[Note] = ()) -> CompileError:
        return refusal(self.site, message, help, notes)

    def spend(self, work: int = 1) -> None:
        self._work += work
        if self._work + self.builder.count > limits.OPERATIONS:
            raise self.error(
                f"the program unrolls to more than the limit of {limits.OPERATIONS:,} operations",
                "a loop over a range stays a loop, where calls and comprehensions are written out",
            )

    def origin(self, value: Value, axis: int) -> list[Note]:
        """A note on where one of the sizes of `value` came from."""
        size = shape_of(value)[axis]
        while isinstance(op := value.owner, Op) and not isinstance(op, control_ops.Host):
            holders = [x for x in op.operands if size in shape_of(x)]
            aligned = [x for x in holders if shape_of(x)[axis:][:1] == (size,)]
            if not holders:
                break
            value = (aligned or holders)[0]
        site = site_of(op) if isinstance(op, Op) else None
        span = site.user_span if site else self.origins.get(value)
        text = f"the size {size} comes from here"
        return [Note(span, text)] if span and span != self.site.span else []

    # Checks, made now if they can be and otherwise at run time

    def require(
        self, condition: Value, message: Message, help: str = "", notes: Sequence[Note] = ()
    ) -> None:
        known = uniform_of(condition)
        if known is None:
            self.check(condition, self.text(message), help, notes)
        elif not known:
            pieces = (size_of(x) if isinstance(x, Tensor) else x for x in message)
            raise self.error("".join(map(str, pieces)), help, notes)

    def require_equal(
        self, a: Size, b: Size, message: Message, help: str = "", notes: Sequence[Note] = ()
    ) -> None:
        if self.differ(a, b):
            raise self.error("".join(map(str, message)), help, notes)
        self.require(self.compare("eq", a, b), message, help, notes)

    def differ(self, a: Size, b: Size) -> bool:
        """Whether it is known now that two sizes are not always equal."""
        gap = a - b
        if isinstance(gap, int):
            return gap != 0
        provenances = sizes.provenances(gap)
        return Provenance.VARIABLE in provenances and Provenance.OPAQUE not in provenances

    def compare(self, comparison: str, a: Size | Value, b: Size | Value) -> Value:
        values = (x if isinstance(x, Tensor) else self.builder.size(x) for x in (a, b))
        return self.builder.apply(comparison, *values)

    def check(
        self, condition: Value, text: Text, help: str = "", notes: Sequence[Note] = ()
    ) -> None:
        operands = [condition]
        details = {"message": self.encode(text, operands), "place": self.place(help, notes)}
        self.builder.host(control_ops.Check, details, operands)

    def place(self, help: str = "", notes: Sequence[Note] = ()) -> tuple[str, str]:
        return surroundings(self.site, help, notes)

    def text(self, message: Message) -> Text:
        def part(piece: str | Size | Value) -> str | Figure:
            if isinstance(piece, str | int):
                return str(piece)
            return Figure(piece if isinstance(piece, Tensor) else self.builder.size(piece))

        return Text(tuple(map(part, message)))

    def joined(self, parts: Sequence[str | Setting | Figure]) -> Text:
        self.spend(len(parts))
        return Text(tuple(parts))

    def encode(self, text: Text, operands: list[Value]) -> list[Any]:
        """`text` as the host reads it. The tensors in it are added to `operands`."""
        encoded: list[Any] = []
        for part in text.parts:
            if isinstance(part, Figure):
                encoded.append({"operand": len(operands), "spec": part.spec})
                operands.append(part.value)
            else:
                encoded.append({"param": part.name} if isinstance(part, Setting) else part)
        return encoded

    # From what the program wrote to what an operation needs

    def tensor(self, meaning: Meaning, whole: bool = False, purpose: str = "this") -> Value:
        """`meaning` as a tensor. A flexible literal becomes ints if `whole`, and else reals."""
        if isinstance(meaning, Tensor):
            return meaning
        if isinstance(meaning, Number):
            if not whole or meaning.whole is None:
                return self.builder.full(meaning.real, self.real)
            if not -(2**63) <= meaning.whole < 2**63:
                raise self.error(
                    f"{meaning.whole} is too large for a 64-bit int", "write it as a real"
                )
            return self.builder.size(meaning.whole)
        if isinstance(meaning, Flexible):
            return self.builder.constant(meaning.whole) if whole else meaning.real
        help = "a def with no return gives none" if meaning is None else ""
        raise self.error(f"{purpose} needs a tensor, not {describe(meaning)}", help)

    def reals(self, meaning: Meaning, purpose: str = "this") -> Value:
        return self.builder.convert(self.tensor(meaning, purpose=purpose), self.real)

    def ints(self, meaning: Meaning, purpose: str) -> Value:
        value = self.tensor(meaning, whole=True, purpose=purpose)
        if element_of(value) is not INT:
            help = "int(x) truncates, and // divides ints" if element_of(value).is_real else ""
            raise self.error(f"{purpose} must be an int, not {describe(value)}", help)
        return value

    def settled(self, meaning: Meaning) -> Meaning:
        """`meaning` with each bare number as a rank-0 value: `0` an int, `0.0` a real."""
        return self.tensor(meaning, whole=True) if isinstance(meaning, Number) else meaning

    def solid(self, meaning: Meaning) -> Meaning:
        """`meaning` with nothing flexible left in it, as a variable holds it."""

        def leaf(part: Meaning) -> Meaning:
            return part.real if isinstance(part, Flexible) else self.settled(part)

        result: Meaning = map_leaves(leaf, meaning)
        return result

    def scalar_int(self, meaning: Meaning, purpose: str) -> Value:
        value = self.ints(meaning, purpose)
        if shape_of(value):
            raise self.error(f"{purpose} must be a single int, not {describe(value)}")
        return value

    def size(self, meaning: Meaning, purpose: str = "a size") -> Size:
        return self.fixed(polynomial_of(self.scalar_int(meaning, purpose)), purpose)

    def fixed(self, size: Size, purpose: str) -> Size:
        if Provenance.LOCAL in sizes.provenances(size):
            raise self.error(
                f"{purpose} must be known when the program starts, but this one is computed later",
                "a size is made of int constants, int params and other sizes, with no real "
                "on the way: n * 8 // 10, rather than int(0.8 * n)",
            )
        return size

    def shape(self, meanings: Sequence[Meaning]) -> Shape:
        shape = tuple(self.size(meaning) for meaning in meanings)
        for size in shape:
            self.require(self.compare("ge", size, 0), ["a size cannot be negative, but is ", size])
        return self.bounded(shape)

    def bounded(self, shape: Shape) -> Shape:
        if len(shape) > limits.RANK:
            raise self.error(f"a rank of {len(shape)} is past the limit of {limits.RANK}")
        count = 1
        for size in shape:
            count *= size if isinstance(size, int) and size else 1
        if count > limits.ELEMENTS:
            raise self.error(
                f"a tensor of shape {show_shape(shape)} is past the limit of "
                f"{limits.ELEMENTS:,} elements"
            )
        return shape

    def constant_int(self, meaning: Meaning, purpose: str) -> int:
        size = size_of(self.scalar_int(meaning, purpose))
        if isinstance(size, int):
            return size
        raise self.not_constant(purpose)

    def constant_bool(self, meaning: Meaning, purpose: str) -> bool:
        known = uniform_of(self.condition(meaning, purpose))
        if known is None:
            raise self.not_constant(purpose)
        return bool(known)

    def not_constant(self, purpose: str) -> Exception:
        if self.generic:
            return Undecidable()
        help = "a const is known while compiling; a param, a var and a loop's counter are not"
        return self.error(f"{purpose} must be a constant", help)

    def condition(self, meaning: Meaning, purpose: str) -> Value:
        value = self.tensor(meaning, whole=True, purpose=purpose)
        if element_of(value) is not BOOL:
            help = "compare it, as in x != 0"
            raise self.error(f"{purpose} must be true or false, not {describe(value)}", help)
        if any(size != 1 for size in shape_of(value)):
            help = "reduce it with any or all, or pick by element with where"
            raise self.error(f"{purpose} must be a single bool, not {describe(value)}", help)
        return self.builder.reshape(value, ())

    def axis(self, meaning: Meaning, value: Value, extra: int = 0) -> int:
        axis, rank = self.constant_int(meaning, "an axis"), len(shape_of(value)) + extra
        if not -rank <= axis < rank:
            raise self.error(f"there is no axis {axis} in {describe(value)}")
        return axis % rank

    def constant(self, number: float | bool) -> Value:
        return self.builder.constant(np.array(number, self.real if type(number) is float else None))

    def is_scalar_int(self, meaning: Meaning) -> bool:
        if isinstance(meaning, Number):
            return meaning.whole is not None
        return isinstance(meaning, Tensor) and type_of(meaning) == Type(INT)
