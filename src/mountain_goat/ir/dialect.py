"""The dialect as xDSL registers, parses and prints it."""

import io
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, Float32Type, Float64Type, ModuleOp
from xdsl.ir import Dialect
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from mountain_goat.ir.control_ops import CONTROL_OPS, Function
from mountain_goat.ir.operation import SizeAttr
from mountain_goat.ir.tensor_ops import TENSOR_OPS

MG = Dialect("mg", [*TENSOR_OPS, *CONTROL_OPS], [SizeAttr])


class _Parser(Parser):
    """xDSL prints some reals as their bits in hexadecimal, as MLIR does, but would read those
    back as whole numbers."""

    class _TensorLiteralElement(Parser._TensorLiteralElement):
        def to_type(self, parser: AttrParser, type: Any) -> Any:
            if isinstance(type, Float32Type | Float64Type) and self.span.text.startswith("0x"):
                width = type.compile_time_size
                return type.unpack(
                    (int(self.span.text, 16) % 256**width).to_bytes(width, "little"), 1
                )[0]
            return super().to_type(parser, type)


def parse_module(text: str, name: str) -> ModuleOp:
    context = Context()
    context.load_dialect(Builtin)
    context.load_dialect(MG)
    return _Parser(context, text, name).parse_module()


def module_text(functions: list[Function], generic: bool = False) -> str:
    for function in functions:
        if function.parent:
            function.parent.detach_op(function)
    stream = io.StringIO()
    # MLIR before version 17 has no syntax for properties.
    printer = Printer(stream, print_generic_format=generic, print_properties_as_attributes=generic)
    printer.print_op(ModuleOp([*functions]))
    return stream.getvalue() + "\n"
