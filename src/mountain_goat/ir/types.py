"""Tensor types, as plain Python values and as MLIR's `tensor<...>`.

A symbolic size shows as `?` in the MLIR type, and its polynomial rides in the encoding:
`tensor<?x8xf64, "n + 1">`. So does a narrow format: `tensor<8x64xf32, "as q8_0">`. The stages work
on `Type`; each attribute remembers its own.
"""

from __future__ import annotations

import enum
from functools import cache
from itertools import product, starmap
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from mountain_goat.formats import FORMATS, Format
from mountain_goat.ir.sizes import Shape, Size, parse_size

Value = SSAValue[Attribute]
Array = np.ndarray[Any, np.dtype[Any]]


class Element(enum.StrEnum):
    """Each is named as NumPy names it."""

    F32 = "float32"
    F64 = "float64"
    INT = "int64"
    BOOL = "bool"

    @property
    def is_real(self) -> bool:
        return self is F64 or self is F32

    @property
    def bytes(self) -> int:
        return 4 if self is F32 else 1 if self is BOOL else 8


F32, F64, INT, BOOL = Element.F32, Element.F64, Element.INT, Element.BOOL


class Origin(enum.IntEnum):
    """How a tensor came by a narrow format. Each allows all that those before it do."""

    STORED = enum.auto()
    """The format is only storage, and the numbers are exact in it."""
    GGUF = enum.auto()
    """As a .gguf file had it. If that is bf16, a product may round its other factor to match."""
    NARROW = enum.auto()
    """The program asked for it, so `save` writes it, and a var goes on rounding to bf16 or f16."""


class Narrowness(NamedTuple):
    format: Format
    origin: Origin = Origin.STORED

    def __str__(self) -> str:
        origin = "" if self.origin is Origin.NARROW else f" from {self.origin.name.lower()}"
        return f"as {self.format.name}{origin}"


class Type(NamedTuple):
    element: Element
    shape: Shape = ()
    narrow: Narrowness | None = None
    """A narrow tensor may stand wherever the wide one may. `ir/narrowness.py` has the rules."""

    @property
    def wide(self) -> Type:
        return Type(self.element, self.shape) if self.narrow else self

    @property
    def format(self) -> Format | None:
        return self.narrow and self.narrow.format

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)


_ELEMENT_TYPES: dict[Element, Attribute] = {
    F32: builtin.f32,
    F64: builtin.f64,
    INT: builtin.i64,
    BOOL: builtin.i1,
}
_NARROWNESSES = {str(x): x for x in starmap(Narrowness, product(FORMATS.values(), Origin))}


@cache
def attribute_of(type: Type) -> builtin.TensorType[Any]:
    symbolic = [size for size in type.shape if not isinstance(size, int)]
    encoding = "; ".join(map(str, [*symbolic, type.narrow] if type.narrow else symbolic))
    attribute = builtin.TensorType(
        _ELEMENT_TYPES[type.element],
        [size if isinstance(size, int) else builtin.DYNAMIC_INDEX for size in type.shape],
        builtin.StringAttr(encoding) if encoding else builtin.NoneAttr(),
    )
    attribute.__dict__["plain"] = type
    return attribute


def type_of(value: Value) -> Type:
    held = value.type.__dict__
    plain: Type = held.get("plain") or held.setdefault("plain", _read(value.type))
    return plain


def shape_of(value: Value) -> Shape:
    return type_of(value).shape


def element_of(value: Value) -> Element:
    return type_of(value).element


def _read(attribute: Attribute) -> Type:
    elements = {mlir: element for element, mlir in _ELEMENT_TYPES.items()}
    if not isinstance(attribute, builtin.TensorType) or attribute.element_type not in elements:
        raise VerifyException(f"{attribute} is not a ranked tensor of f32, f64, i64 or i1")
    encoding = attribute.encoding
    texts = encoding.data.split(";") if isinstance(encoding, builtin.StringAttr) else []
    narrow = _NARROWNESSES.get(texts[-1].strip()) if texts else None
    if len(texts) - bool(narrow) != attribute.get_shape().count(builtin.DYNAMIC_INDEX):
        raise VerifyException(f"{attribute} must name each of its ? sizes in its encoding")
    symbolic = map(read_size, texts)
    shape = (next(symbolic) if n == builtin.DYNAMIC_INDEX else n for n in attribute.get_shape())
    return Type(elements[attribute.element_type], tuple(shape), narrow)


def read_size(text: str) -> Size:
    try:
        return parse_size(text.strip())
    except (ValueError, SyntaxError):
        raise VerifyException(f"{text!r} is not a size") from None
