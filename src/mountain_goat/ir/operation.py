"""What all operations of the dialect share, and the attributes they carry."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, cast

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Data
from xdsl.irdl import IRDLOperation, irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from mountain_goat.diagnostics import CompileError, Site, refusal
from mountain_goat.ir.sizes import Size
from mountain_goat.ir.types import Element, Type, Value, attribute_of, read_size, type_of

Integers = builtin.DenseArrayBase[builtin.I64]


class Op(IRDLOperation):
    def require(self, condition: object, complaint: str) -> None:
        if not condition:
            raise VerifyException(f"{self.name}: {complaint}")

    def require_result(self, expected: Type) -> None:
        found = type_of(self.results[0]).wide
        self.require(
            found == expected.wide, f"the result should be {_show(expected)}, not {_show(found)}"
        )

    def require_types(self, values: Sequence[Value], expected: Sequence[Type], what: str) -> None:
        found = [type_of(value).wide for value in values]
        self.require(found == [type.wide for type in expected], f"{what} do not match")


def _show(type: Type) -> str:
    return f"{type.element}[{', '.join(map(str, type.shape))}]"


def site_of(op: Op) -> Site | None:
    """Where in the source `op` came from. IR that was parsed from text has no sites."""
    return op.__dict__.get("site")


def refused(op: Op, message: str, help: str) -> CompileError:
    return refusal(site, message, help) if (site := site_of(op)) else CompileError(message)


def operations(block: Block) -> list[Op]:
    found: list[Any] = []
    op = block.first_op
    while op is not None:
        found.append(op)
        op = op.next_op
    return found


def walk(block: Block) -> Iterator[Op]:
    """Every operation in `block` and the blocks inside it, in program order."""
    for op in operations(block):
        yield op
        for region in op.regions:
            yield from walk(region.block)


@cache
def integers(values: tuple[int, ...]) -> Integers:
    return builtin.DenseArrayBase.from_list(builtin.i64, values)


@lru_cache(maxsize=4096)
def word(text: str) -> builtin.StringAttr:
    return builtin.StringAttr(text)


@irdl_attr_definition
class SizeAttr(Data[Size]):
    name = "mg.size"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Size:
        with parser.in_angle_brackets():
            return read_size(parser.parse_str_literal())

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_string_literal(str(self.data))


def property_of(setting: Any) -> Attribute:
    """A tuple of ints, a word, an array or a size, as an operation holds it."""
    if isinstance(setting, np.ndarray):
        type = attribute_of(Type(Element(setting.dtype.name), setting.shape))
        return builtin.DenseIntOrFPElementsAttr(type, builtin.BytesAttr(setting.tobytes()))
    if isinstance(setting, tuple):
        return integers(setting)
    return word(setting) if isinstance(setting, str) else SizeAttr(setting)


def setting_of(attribute: Attribute) -> Any:
    return attribute.data if isinstance(attribute, Data) else cast(Integers, attribute).get_values()
