"""Tensor types, as plain Python values and as MLIR's `tensor<...>`.

A symbolic size shows as `?` in the MLIR type, and its polynomial rides in the encoding:
`tensor<?x8xf64, "n + 1">`. The stages work on `Type`; each attribute remembers its own.
"""

from __future__ import annotations

import enum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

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


class Type(NamedTuple):
    element: Element
    shape: Shape = ()

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)


_ELEMENT_TYPES: dict[Element, Attribute] = {
    F32: builtin.f32,
    F64: builtin.f64,
    INT: builtin.i64,
    BOOL: builtin.i1,
}


@cache
def attribute_of(type: Type) -> builtin.TensorType[Any]:
    symbolic = "; ".join(str(size) for size in type.shape if not isinstance(size, int))
    attribute = builtin.TensorType(
        _ELEMENT_TYPES[type.element],
        [size if isinstance(size, int) else builtin.DYNAMIC_INDEX for size in type.shape],
        builtin.StringAttr(symbolic) if symbolic else builtin.NoneAttr(),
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
    if len(texts) != attribute.get_shape().count(builtin.DYNAMIC_INDEX):
        raise VerifyException(f"{attribute} must name each of its ? sizes in its encoding")
    symbolic = map(read_size, texts)
    shape = (next(symbolic) if n == builtin.DYNAMIC_INDEX else n for n in attribute.get_shape())
    return Type(elements[attribute.element_type], tuple(shape))


def read_size(text: str) -> Size:
    try:
        return parse_size(text.strip())
    except (ValueError, SyntaxError):
        raise VerifyException(f"{text!r} is not a size") from None
